"""Real jobs of random shape, with random faults. PSRUN_SOAK_JOBS says how many."""

import contextlib
import os
import random
import signal

import pytest
from harness import children, read, wait_until
from hosts import Job

JOBS = int(os.environ.get("PSRUN_SOAK_JOBS", 40))
FAULTS = ["none", "exit", "role signal", "stop", "psrun killed", "node killed", "pause"]

# Each process notes how much it has printed before it waits, so a lost line would show.
ROLE = """
    #!/bin/sh
    . ./plan.$PSRUN_NAME
    [ $daemon = 1 ] && (setsid sleep 600 &)
    [ $stubborn = 1 ] && trap '' TERM
    seq $lines
    echo $$ > up.$PSRUN_NAME
    [ $PSRUN_ROLE = pserver ] && exec sleep 600
    until [ -e go ]; do sleep 0.01; done
    exit $status
    """


def strike(fault, rng, lab, job, names):
    """Returns the status that the nodes which are left must end with."""
    rank = rng.choice(list(job.nodes))
    if fault == "role signal":
        number = rng.choice([signal.SIGKILL, signal.SIGSEGV, signal.SIGUSR1])
        os.kill(int(read(lab.dir / f"up.{rng.choice(names)}")), number)
        return 128 + number
    if fault == "stop":
        job.nodes[rank].send(signal.SIGTERM)
        return 143
    if fault == "psrun killed":
        job.nodes.pop(rank).send(signal.SIGKILL)
        return 125
    if fault == "node killed":
        os.kill(job.nodes[rank].supervisor, signal.SIGKILL)
        job.nodes.pop(rank).expect(137)
        return 125
    paused = children(job.nodes[rank].pid) if fault == "pause" else []
    for pid in paused:
        os.kill(pid, signal.SIGSTOP)
    lab.write("go", "")
    for pid in paused:
        lab.spawn("sleep", f"{rng.random() / 2:.2f}").expect(0)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
    return 3 if fault == "exit" else 0


@pytest.mark.parametrize("seed", range(JOBS))
def test_a_random_job_ends_rightly_and_loses_nothing(lab, seed):
    rng = random.Random(seed)
    servers, trainers, fault = rng.randrange(4), rng.randrange(1, 6), rng.choice(FAULTS)
    names = [f"pserver.{n}" for n in range(servers)] + [f"trainer.{n}" for n in range(trainers)]
    failing = rng.choice(names[servers:]) if fault == "exit" else None
    lines = {name: rng.choice([0, 3, 1000, 100_000]) for name in names}
    for name in names:
        traits = f"daemon={int(rng.random() < 0.3)} stubborn={int(rng.random() < 0.15)}"
        lab.write(f"plan.{name}", f"{traits} lines={lines[name]} status={3 * (name == failing)}")
    lab.write("role", ROLE)

    flags = ["--server_num", servers, "--worker_num", trainers, "--grace", 0.2, "--server_wait", 0]
    job = Job(lab, rng.randrange(1, 4), *flags).start_all("./role")
    wait_until(lambda: all(read(lab.dir / f"up.{name}") for name in names))
    for rank, node in job.nodes.items():
        # A node with nothing to run may not have the plan yet.
        wait_until(lambda node=node: "ENDPOINT" in node.err, f"node {rank}")
    status = strike(fault, rng, lab, job, names)

    job.expect(status)
    wait_until(lambda: not lab.survivors())
    for rank, node in job.nodes.items():
        for process in lab.result(f"logs{rank}")["processes"]:
            if process["host"] == job.addresses[rank]:
                count = lines[process["name"]]
                numbers = "".join(f"{n + 1}\n" for n in range(count))
                assert read(process["log"]).startswith(numbers), process["name"]
                assert node.out.count(f"[{process['name']}] ") >= count
