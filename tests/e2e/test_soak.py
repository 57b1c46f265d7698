"""Real jobs of random shape, with random faults. PSRUN_SOAK_JOBS says how many."""

import contextlib
import os
import random
import signal

import pytest
from harness import read, wait_until
from hosts import Job

JOBS = int(os.environ.get("PSRUN_SOAK_JOBS", 48))

# A process has printed all its numbers before it says that it is up, so a lost line would show.
ROLE = """
    #!/bin/bash
    . ./plan.$PSRUN_NAME
    [ $daemon = 1 ] && (setsid sleep 600 &)
    [ $stubborn = 1 ] && trap '' TERM
    [ $filtered = 1 ] && exec > >(cat) 2>&1
    seq $lines
    echo $PSRUN_NODE_RANK > node.$PSRUN_NAME
    echo $$ > up.$PSRUN_NAME
    [ $flood = 1 ] && yes flood | head -n 1000000 &
    [ $PSRUN_ROLE = pserver ] && exec sleep 600
    until [ -e go ]; do sleep 0.01; done
    [ -e complain.$PSRUN_NAME ] && psctl notify fail on purpose
    exit $(cat status.$PSRUN_NAME)
    """
SMALL_DISK = 'mkdir "$0" && mount -t tmpfs -o size=64k none "$0" && exec "$@"'


class Soak:
    """One job. Each fault returns the status that the nodes which are left must end with."""

    def __init__(self, lab, rng):
        self.lab, self.rng = lab, rng
        self.servers = [f"pserver.{n}" for n in range(rng.randrange(4))]
        self.trainers = [f"trainer.{n}" for n in range(rng.randrange(1, 6))]
        self.lines = {n: rng.choice([0, 3, 1000, 100_000]) for n in self.servers + self.trainers}
        lab.write("role", ROLE)
        for name, lines in self.lines.items():
            odds = {"daemon": 0.3, "stubborn": 0.15, "flood": 0.1, "filtered": 0.2}
            if name in self.servers:
                # One that ignores SIGTERM and still writes would count as cut short while saving.
                odds.update(rng.choice([{"stubborn": 0}, {"flood": 0, "filtered": 0}]))
            traits = [f"{trait}={int(rng.random() < chance)}" for trait, chance in odds.items()]
            lab.write(f"plan.{name}", " ".join([*traits, f"lines={lines}"]))
            lab.write(f"status.{name}", "0")

    def start(self, hosts, flags, full_disk):
        counts = ["--server_num", len(self.servers), "--worker_num", len(self.trainers)]
        self.job = Job(self.lab, hosts, *counts, "--grace", 0.2, "--server_wait", 0, *flags)
        ranks = list(range(len(self.job.addresses)))
        self.rank = self.rng.choice(ranks)
        self.full_disk = self.rng.choice(ranks) if full_disk else None
        for rank in self.rng.sample(ranks, len(ranks)):
            small = ["unshare", "--mount", "sh", "-c", SMALL_DISK, f"logs{rank}"]
            self.job.start(rank, "./role", via=small if rank == self.full_disk else [])

    def wait_until_up(self):
        wait_until(lambda: all(read(self.lab.dir / f"up.{name}") for name in self.lines))
        # A node with nothing to run may not have the plan yet.
        wait_until(lambda: all("ENDPOINT" in node.err for node in self.job.nodes.values()))

    def let_time_pass(self, most):
        self.lab.spawn("sleep", f"{self.rng.random() * most:.3f}").expect(0)

    def signal_role(self, name, number):
        os.kill(int(read(self.lab.dir / f"up.{name}")), number)

    def no_fault(self):
        self.lab.write("go", "")
        return 0

    def role_exits(self, frozen=False):
        failing, status = self.rng.choice(self.trainers), self.rng.randrange(1, 124)
        for name in self.lines:
            if frozen and name != failing:
                self.signal_role(name, signal.SIGSTOP)
        self.lab.write(f"status.{failing}", str(status))
        self.lab.write("go", "")
        return status

    def role_exits_among_frozen_ones(self):
        return self.role_exits(frozen=True)

    def role_says_fail(self):
        self.lab.write(f"complain.{self.rng.choice(self.trainers)}", "")
        self.no_fault()
        return 1

    def role_is_killed(self):
        number = self.rng.choice([signal.SIGKILL, signal.SIGSEGV, signal.SIGUSR1])
        self.signal_role(self.rng.choice(list(self.lines)), number)
        return 128 + number

    def psrun_is_stopped(self):
        number = self.rng.choice([signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])
        self.job.nodes[self.rank].send(number)
        return 128 + number

    def psrun_is_killed(self):
        self.job.nodes.pop(self.rank).send(signal.SIGKILL)
        return 125

    def supervisor_is_killed(self):
        os.kill(self.job.nodes[self.rank].supervisor, signal.SIGKILL)
        self.job.nodes.pop(self.rank).expect(137)
        return 125

    @contextlib.contextmanager
    def frozen_node(self):
        supervisor = self.job.nodes[self.rank].supervisor
        os.kill(supervisor, signal.SIGSTOP)
        yield
        os.kill(supervisor, signal.SIGCONT)

    def node_pauses(self):
        with self.frozen_node():
            status = self.rng.choice([self.no_fault, self.role_exits])()
            self.let_time_pass(0.5)
        return status

    def machine_pauses(self):
        paused = self.lab.survivors()
        self.lab.spawn("kill", "-STOP", *paused).process.wait()
        status = self.rng.choice([self.no_fault, self.role_exits])()
        self.let_time_pass(0.5)
        self.lab.spawn("kill", "-CONT", *self.rng.sample(paused, len(paused))).process.wait()
        return status

    def node_freezes(self):
        with self.frozen_node():
            for rank in self.job.nodes.keys() - {self.rank}:
                self.job.nodes[rank].expect(125)
        return 125

    def link_drops_out(self):
        self.job.hosts[self.rank].cut()
        status = self.rng.choice([self.no_fault, self.role_exits])()
        self.let_time_pass(1)
        self.job.hosts[self.rank].mend()
        return status

    def link_is_cut(self):
        self.job.hosts[self.rank].cut()
        return 125

    def check_output(self):
        consoles = {rank: node.out for rank, node in self.job.nodes.items()}
        for name, count in self.lines.items():
            rank = int(read(self.lab.dir / f"node.{name}"))
            assert rank not in consoles or consoles[rank].count(f"[{name}] ") >= count, name
            if rank in consoles and rank != self.full_disk:
                file = name.replace("pserver", "serverlog").replace("trainer", "workerlog")
                numbers = "".join(f"{n + 1}\n" for n in range(count))
                assert self.lab.log(file, f"logs{rank}").startswith(numbers), name


LOSSES = [Soak.node_freezes, Soak.link_is_cut]
CUTS = [Soak.link_drops_out, Soak.link_is_cut]
FAULTS = [
    Soak.no_fault,
    Soak.role_exits,
    Soak.role_exits_among_frozen_ones,
    Soak.role_says_fail,
    Soak.role_is_killed,
    Soak.psrun_is_stopped,
    Soak.psrun_is_killed,
    Soak.supervisor_is_killed,
    Soak.node_pauses,
    Soak.machine_pauses,
    Soak.node_freezes,
    *CUTS,
]


@contextlib.contextmanager
def cpu_load(lab, rng):
    burners = [lab.spawn("sh", "-c", "while :; do :; done") for _ in range(rng.randrange(3))]
    yield
    for burner in burners:
        burner.send(signal.SIGKILL)
    wait_until(lambda: not lab.survivors())


@pytest.mark.parametrize("seed", range(JOBS))
def test_a_random_job_ends_rightly_and_loses_nothing(lab, request, seed):
    rng, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    hosts = rng.randrange(2 if fault in LOSSES + CUTS else 1, 4)
    full_disk = rng.random() < 0.15
    if fault in CUTS or full_disk:
        network = request.getfixturevalue("network")
        hosts = [network.add(f"host{n}") for n in range(hosts)]
    soak = Soak(lab, rng)
    with cpu_load(lab, rng):
        soak.start(hosts, ["--node_timeout", 2] if fault in LOSSES else [], full_disk)
        soak.wait_until_up()
        soak.job.expect(fault(soak))
    soak.check_output()


@pytest.mark.parametrize("seed", range(JOBS // 8))
def test_a_signal_at_any_moment_of_the_start_leaves_nothing(lab, seed):
    rng = random.Random(seed)
    soak = Soak(lab, rng)
    with cpu_load(lab, rng):
        soak.start(rng.randrange(1, 4), ["--join_timeout", 2], full_disk=False)
        soak.let_time_pass(0.03)
        soak.job.nodes[soak.rank].send(rng.choice([signal.SIGTERM, signal.SIGKILL]))
        assert all(node.process.wait(60) != 0 for node in soak.job.nodes.values())
