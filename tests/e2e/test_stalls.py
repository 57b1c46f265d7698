"""When --stall_timeout must keep quiet, and when it must not."""

import os
import signal

import pytest
from harness import wait_until
from hosts import BLOCK, Job

PRINTS = "for i in $(seq 60); do echo step; sleep 0.1; done; touch done"
COMPUTES = "until [ -e done ]; do :; done"


def two_trainers(lab, nodes, first, second):
    script = f"if [ $PSRUN_INDEX = 0 ]; then {first}; else {second}; fi"
    counts = ("--server_num", 0, "--worker_num", 2)
    return Job(lab, nodes, *counts, "--stall_timeout", 2).start_all("sh", "-c", script)


@pytest.mark.parametrize(("nodes", "silent"), [(1, COMPUTES), (2, f"({COMPUTES}); true")])
def test_a_silent_trainer_that_works_beside_one_that_prints_is_well(lab, nodes, silent):
    two_trainers(lab, nodes, PRINTS, silent).expect(0)


@pytest.mark.parametrize("nodes", [1, 2])
def test_work_without_progress_anywhere_is_a_stall(lab, nodes):
    assert "stalled" in two_trainers(lab, nodes, COMPUTES, COMPUTES).expect_one_verdict(124)


def test_tensorflows_workers_are_watched(lab):
    script = "[ $PSRUN_ROLE = chief ] || exec sleep 600; while echo step; do sleep 0.1; done"
    flags = ("--framework", "tensorflow", "--worker_num", 1, "--stall_timeout", 2)
    assert "trainer.0 stalled" in lab.psrun(*flags, "sh", "-c", script).expect(124).err


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_pause_of_the_whole_machine_counts_for_nothing(lab, nodes):
    script = "until [ -e go ]; do echo up; sleep 0.1; done"
    job = Job(lab, nodes, "--server_num", 0, "--stall_timeout", 2, "--node_timeout", 2)
    job.run_script(script)
    paused = sorted(lab.survivors())
    for number in (signal.SIGSTOP, signal.SIGCONT):
        lab.spawn("kill", f"-{number}", *paused).process.wait()
        lab.spawn("sleep", 3 if number == signal.SIGSTOP else 0.5).expect(0)
    lab.write("go", "")
    job.expect(0)


def test_a_frozen_leader_blames_itself(lab):
    job = Job(lab, 2, "--node_timeout", 1).run_script(BLOCK)
    leader = job.nodes[0].supervisor
    os.kill(leader, signal.SIGSTOP)
    wait_until(lambda: not job.nodes[1].running)
    os.kill(leader, signal.SIGCONT)
    assert "the leader's psrun on 127.0.0.1 was held up" in job.expect(125)[0]
    assert lab.result("logs0")["cause"]["host"] == "127.0.0.1"
