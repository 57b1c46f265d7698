"""Real jobs of random shape, with random faults. PSRUN_SOAK_JOBS says how many."""

import contextlib
import json
import math
import os
import random
import re
import shutil
import signal

import pytest
from harness import BUILD, ROOT, children, client_python, read, wait_until
from hosts import ElasticJob, Job
from survival import survive

JOBS = int(os.environ.get("PSRUN_SOAK_JOBS", 64))
EARLY_SIGNALS = JOBS // 10
WITH_TABLES = WITH_COPIES = math.ceil(JOBS / 100)
COUNTING = ROOT / "tests/e2e/jobs/counting_rows.py"

# A process has printed all its numbers before it says that it is up, so a lost line would show.
# It waits by reading a silent pipe, since starting `sleep` would take half of the soak's time.
ROLE = """
    #!/bin/bash
    . ./plan.$PSRUN_NAME
    [ $daemon = 1 ] && (setsid sleep 600 &)
    [ $stubborn = 1 ] && trap '' TERM
    [ $filtered = 1 ] && exec > >(cat) 2>&1
    seq $lines
    echo $PSRUN_NODE_RANK > node.$PSRUN_NAME
    psctl notify ready
    echo $$ > up.$PSRUN_NAME
    [ $flood = 1 ] && yes flood | head -n 1000000 &
    [ $PSRUN_ROLE = pserver ] && exec sleep 600
    until [ -e go ] || [ -e go.$PSRUN_NAME ]; do read -t 0.01 <> silent; done
    [ -e complain.$PSRUN_NAME ] && psctl notify fail on purpose
    exit $(cat status.$PSRUN_NAME)
    """
SMALL_DISK = 'mkdir "$0" && mount -t tmpfs -o size=64k none "$0" && exec "$@"'

# None of these may change how a job ends.
EXTRAS = [
    "--setup=sh -c 'echo set up; setsid sleep 600 &'",
    "--on_end=psctl report",
    "--config=order.yaml",
    "--secret_file=secret",
    "--debug",
    "--timestamps",
    "--split_stderr",
    "--stall_timeout=10m",
    "--builtin_servers",
]
QUESTIONS = [["status"], ["status", "--json"], ["metrics"], ["stacks"], ["logs", "trainer.0"]]


@pytest.fixture(autouse=True)
def only_failures_are_kept(request, tmp_path):
    """The logs of thousands of jobs would fill the disk."""
    failed = request.session.testsfailed
    yield
    if request.session.testsfailed == failed:
        shutil.rmtree(tmp_path)


class Soak:
    """One job. Each fault returns the status that the nodes which are left must end with."""

    def __init__(self, lab, rng, flags):
        self.lab, self.rng = lab, rng
        self.flags = [*flags, *(extra for extra in EXTRAS if rng.random() < 0.2)]
        builtin = "--builtin_servers" in self.flags
        servers = [f"pserver.{n}" for n in range(rng.randrange(builtin, 4))]
        least = 2 if "--tolerate=1" in flags else 1
        self.trainers = [f"trainer.{n}" for n in range(rng.randrange(least, 6))]
        self.counts = ["--server_num", len(servers), "--worker_num", len(self.trainers)]
        names = self.trainers + ([] if builtin else servers)
        self.lines = {name: rng.choice([0, 3, 1000, 100_000]) for name in names}
        lab.write("role", ROLE)
        os.mkfifo(lab.dir / "silent")
        lab.write("secret", "a secret of the soak", 0o600)
        lab.write("order.yaml", "roles: {trainer: {after: pserver}}" if servers else "format: 1")
        for name, lines in self.lines.items():
            odds = {"daemon": 0.3, "stubborn": 0.15, "flood": 0.1, "filtered": 0.2}
            if name in servers or "--end_with=trainer.0" in flags:
                # One that ignores SIGTERM and still writes would count as cut short while saving.
                odds.update(rng.choice([{"stubborn": 0}, {"flood": 0, "filtered": 0}]))
            if "--debug" in self.flags:
                odds["filtered"] = 0  # A terminal is too slow for a filter to finish in this grace.
            traits = [f"{trait}={int(rng.random() < chance)}" for trait, chance in odds.items()]
            lab.write(f"plan.{name}", " ".join([*traits, f"lines={lines}"]))
            lab.write(f"status.{name}", "0")

    def start(self, hosts, full_disk=False):
        flags = [*self.counts, "--grace", 0.2, "--server_wait", 0, *self.flags]
        self.job = Job(self.lab, hosts, *flags)
        ranks = list(range(len(self.job.addresses)))
        self.rank = self.rng.choice(ranks)
        self.full_disk = self.rng.choice(ranks) if full_disk else None
        for rank in self.rng.sample(ranks, len(ranks)):
            small = ["unshare", "--mount", "sh", "-c", SMALL_DISK, f"logs{rank}"]
            self.job.start(rank, "./role", via=small if rank == self.full_disk else [])

    def psctl(self, *words):
        via = ["nsenter", f"--target={self.job.nodes[self.rank].pid}", "--mount"]
        inside = via if self.rank == self.full_disk else []
        return self.lab.psctl("--log_dir", self.lab.dir / f"logs{self.rank}", *words, via=inside)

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

    def role_is_restarted(self):
        victim = self.rng.choice(list(self.lines))
        pid = int(read(self.lab.dir / f"up.{victim}"))
        for name in [victim] if "--restart=process" in self.flags else self.lines:
            (self.lab.dir / f"up.{name}").unlink()
        os.kill(pid, signal.SIGKILL)
        self.wait_until_up()
        return self.no_fault()

    def failure_is_tolerated(self):
        self.role_exits()
        return 0

    def one_trainer_ends_the_job(self):
        self.lab.write("go.trainer.0", "")
        return 0

    def psctl_stops_it(self):
        self.psctl("stop").expect(0)
        return 143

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

    def check_records(self, status):
        if 0 not in self.job.nodes or self.full_disk == 0:
            return
        events = [json.loads(line) for line in self.lab.log("events.jsonl", "logs0").splitlines()]
        assert events[-1]["exit_code"] == self.lab.result("logs0")["exit_code"] == status
        starts, exits = (
            sorted((each["process"], each["pid"]) for each in events if each["event"] == kind)
            for kind in ("process_started", "process_exited")
        )
        assert status == 125 or (starts == exits and len(starts) >= len(self.lines))
        hooked = "--on_end=psctl report" in self.flags
        assert (self.lab.dir / "logs0/report.html").exists() == hooked


LOSSES = [Soak.node_freezes, Soak.link_is_cut]
CUTS = [Soak.link_drops_out, Soak.link_is_cut]
FAULTS = [
    [Soak.no_fault],
    [Soak.role_exits],
    [Soak.role_exits_among_frozen_ones],
    [Soak.role_says_fail],
    [Soak.role_is_killed],
    [Soak.role_is_restarted, "--max_restart=1"],
    [Soak.role_is_restarted, "--max_restart=1", "--restart=process"],
    [Soak.failure_is_tolerated, "--tolerate=1"],
    [Soak.one_trainer_ends_the_job, "--end_with=trainer.0"],
    [Soak.psctl_stops_it],
    [Soak.psrun_is_stopped],
    [Soak.psrun_is_killed],
    [Soak.supervisor_is_killed],
    [Soak.node_pauses],
    [Soak.machine_pauses],
    [Soak.node_freezes, "--node_timeout=2"],
    [Soak.link_drops_out],
    [Soak.link_is_cut, "--node_timeout=2"],
]


@contextlib.contextmanager
def cpu_load(lab, rng):
    """Jobs run side by side, so one job's burners slow the others too."""
    count = 2 if rng.random() < 0.1 else 0
    burners = [lab.spawn("sh", "-c", "while :; do :; done") for _ in range(count)]
    yield
    for burner in burners:
        burner.send(signal.SIGKILL)
    wait_until(lambda: not lab.survivors())


@pytest.mark.parametrize("seed", range(JOBS - EARLY_SIGNALS - WITH_TABLES - WITH_COPIES))
def test_a_random_job_ends_rightly_and_loses_nothing(lab, request, seed):
    rng, (fault, *flags) = random.Random(seed), FAULTS[seed % len(FAULTS)]
    hosts = rng.randrange(2 if fault in LOSSES + CUTS else 1, 4)
    full_disk = rng.random() < 0.15
    if fault in CUTS or full_disk:
        network = request.getfixturevalue("network")
        hosts = [network.add(f"host{n}") for n in range(hosts)]
    soak = Soak(lab, rng, flags)
    with cpu_load(lab, rng):
        soak.start(hosts, full_disk)
        soak.wait_until_up()
        if rng.random() < 0.3:
            soak.psctl(*rng.choice(QUESTIONS)).expect(0)
        status = fault(soak)
        soak.job.expect(status)
    soak.check_output()
    soak.check_records(status)


@pytest.mark.parametrize("seed", range(EARLY_SIGNALS))
def test_a_signal_at_any_moment_of_the_start_leaves_nothing(lab, seed):
    rng = random.Random(seed)
    soak = Soak(lab, rng, ["--join_timeout=2"])
    with cpu_load(lab, rng):
        soak.start(rng.randrange(1, 4))
        soak.let_time_pass(0.03)
        soak.job.nodes[soak.rank].send(rng.choice([signal.SIGTERM, signal.SIGKILL]))
        assert all(node.process.wait(60) != 0 for node in soak.job.nodes.values())


@pytest.mark.parametrize("seed", range(WITH_TABLES))
def test_tables_keep_every_saved_step_while_nodes_come_and_go(lab, seed):
    rng = random.Random(seed)
    flags = ["--builtin_servers", "--servers_per_node=1", "--last_call=0", "--max_restart=2"]
    job = ElasticJob(lab, 5, "2:5", *flags, script=f"exec {client_python(lab)} {COUNTING}")
    job.masters = range(5)
    lab.env["PYTHONPATH"] = str(BUILD / "python")
    newcomers = iter(range(3, 5))

    def settle(after):
        """Returns the first later attempt in which the trainers of all nodes are at work."""

        def running():
            assert all(node.running for node in job.nodes.values())
            texts = [node.out for node in job.nodes.values()]
            found = [re.findall(rf"attempt (\d+) of {len(texts)} runs", text) for text in texts]
            return [n for n in found[0] if int(n) > after and all(n in each for each in found)]

        return int(wait_until(running, f"an attempt after {after}")[0])

    with cpu_load(lab, rng):
        job.add(0, 1, 2)
        attempt = settle(-1)
        for _ in range(2):
            node = rng.choice(list(job.nodes))
            event = rng.choice(["arrival", "crash"] + ["notice", "kill"] * (len(job.nodes) > 2))
            if event == "arrival":
                job.add(next(newcomers))
            elif event == "crash":
                os.kill(rng.choice(children(job.nodes[node].supervisor)), signal.SIGKILL)
            elif event == "kill":
                job.kill(node)
            else:
                job.give_notice(node)
            attempt = settle(attempt)
        lab.write("go", "")
        job.expect(0)
    assert read(lab.dir / "broken") == ""


@pytest.mark.parametrize("seed", range(WITH_COPIES))
def test_tables_with_copies_count_every_push_while_trainers_go_on(lab, network, seed):
    rng = random.Random(-seed)
    with cpu_load(lab, rng):
        survive(lab, network, rng, faults=2)
