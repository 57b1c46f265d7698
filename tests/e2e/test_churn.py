"""Random losses and arrivals of real nodes, leaders too. PSRUN_CHURN_EVENTS says how many."""

import contextlib
import os
import random
import signal

import pytest
from harness import read, wait_until
from hosts import ElasticJob

EVENTS = int(os.environ.get("PSRUN_CHURN_EVENTS", 10))
EVENTS_A_JOB = 10
HOSTS, LEAST, MOST = 5, 2, 4

# All processes of an attempt share a lock, which its first can take only once the last attempt's
# are all gone. That includes the daemon, which only psrun's sweep ends.
ROLE = """
    #!/bin/bash
    exec 8> gate; flock 8
    exec 9> alive
    last=$(cat newest 2> /dev/null || echo -1)
    if (( PSRUN_RESTART_COUNT > last )); then
        flock -n 9 || echo "attempt $last still ran at the start of the next" >> broken
        echo $PSRUN_RESTART_COUNT > newest
    elif (( PSRUN_RESTART_COUNT < last )); then
        echo "attempt $PSRUN_RESTART_COUNT started after $last" >> broken
    fi
    flock -s 9; exec 8>&-
    (setsid sleep 600 &)
    (( RANDOM % 4 )) || trap '' TERM
    echo $PSRUN_NODE_COUNT $PSRUN_NODE_RANK ${PSRUN_ENDPOINT%:*} >> attempt.$PSRUN_RESTART_COUNT
    until [ -e go ]; do sleep 0.02; done
    touch done.$PSRUN_RESTART_COUNT.$PSRUN_NODE_RANK
"""


class Churn:
    def __init__(self, lab, network, rng):
        self.lab, self.rng = lab, rng
        self.hosts = [network.add(f"host{n}") for n in range(HOSTS)]
        flags = ["--node_timeout=2", "--last_call=0.2", "--grace=0.2", "--log_dir=logs0"]
        self.job = ElasticJob(lab, self.hosts, f"{LEAST}:{MOST}", *flags)
        self.job.masters = range(HOSTS)
        self.cut = set()
        self.losses = [0] * HOSTS
        lab.write("role", ROLE)

    def newest(self):
        return int(read(self.lab.dir / "newest") or -1)

    def roster(self):
        """The hosts of the newest attempt, by rank, once it has started on all of them."""
        lines = [
            line.split() for line in read(self.lab.dir / f"attempt.{self.newest()}").splitlines()
        ]
        assert len({line[1] for line in lines}) == len(lines), f"two leaders made a plan: {lines}"
        whole = lines and len(lines) == int(lines[0][0])
        return [self.job.addresses.index(line[2]) for line in sorted(lines)] if whole else []

    def settle(self, after=-1):
        sound = set(self.job.nodes) - self.cut

        def settled():
            assert all(self.job.nodes[node].running for node in sound), "a sound node has ended"
            roster = self.roster() if self.newest() > after else []
            return set(roster) <= sound and len(roster) == min(len(sound), MOST) and roster

        return wait_until(settled, f"an attempt after {after} on {sound}")

    def arrive(self, node):
        if node in self.cut:
            self.cut.remove(node)
            return self.hosts[node].mend()
        self.job.start(node, "./role")
        # Otherwise a spare that is still on its way might be taken for one that can step in.
        wait_until(lambda: (self.job.addresses[node],) in self.joined[self.seen :], "its arrival")

    @property
    def joined(self):
        return self.job.events("node_joined", "host")

    def lose(self, node, how):
        if how == "cut":
            self.cut.add(node)
            return self.hosts[node].cut()
        run = self.job.nodes.pop(node)
        supervisor = run.supervisor
        if how == "whole":
            self.kill_whole(node, run, supervisor)
        else:
            os.kill(
                supervisor if how == "supervisor" else run.pid,
                signal.SIGTERM if how == "notice" else signal.SIGKILL,
            )
        assert run.process.wait(60) != 0

    def kill_whole(self, node, run, supervisor):
        """As when a container goes: nothing is left on the host to say goodbye or to sweep."""
        own = os.readlink(f"/proc/{supervisor}/ns/net")
        for pid in (run.pid, supervisor):
            os.kill(pid, signal.SIGSTOP)
        while pids := [pid for pid in self.lab.survivors() if network_of(pid) == own]:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def step(self, roster):
        """One loss or arrival that the job must outlive. Returns the new roster."""
        away = [node for node in range(HOSTS) if node in self.cut or node not in self.job.nodes]
        # A third loss without notice would have its host set aside.
        victims = [node for node in roster if self.losses[node] < 2]
        self.seen, attempt = len(self.joined), self.newest()
        if away and (len(roster) == LEAST or self.rng.random() < 0.4):
            node = self.rng.choice(away)
            print(f"attempt {attempt} on {roster}: {node} arrives")
            self.arrive(node)
            return self.settle()
        node = roster[0] if self.rng.random() < 0.5 else self.rng.choice(roster)
        ways = ["notice", "guardian", "supervisor", "whole", "cut"]
        how = self.rng.choice(ways) if node in victims else "notice"
        self.losses[node] += how != "notice"
        print(f"attempt {attempt} on {roster}: {node} is lost: {how}")
        self.lose(node, how)
        return self.settle(attempt)


def network_of(pid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


@pytest.mark.parametrize("seed", range(EVENTS // EVENTS_A_JOB))
def test_the_job_outlives_random_losses_and_arrivals(lab, network, seed):
    churn = Churn(lab, network, random.Random(seed))
    job = churn.job
    for node in range(MOST):
        job.start(node, "./role")
    roster = churn.settle()
    for _ in range(EVENTS_A_JOB):
        roster = churn.step(roster)
    for node in churn.cut:
        job.nodes[node].send(signal.SIGTERM)
        job.nodes.pop(node).expect(143)
    assert not (lab.dir / "logs0/result.json").exists()
    for node in set(job.nodes) - set(roster):
        job.nodes[node].wait_for("as a spare")

    sizes = job.finish()
    last = len(sizes) - 1
    assert len(list(lab.dir.glob(f"done.{last}.*"))) == sizes[-1] == len(roster)
    assert job.events("attempt_ended", "attempt") == [(number,) for number in range(last + 1)]
    assert read(lab.dir / "broken") == ""
