"""Real TensorFlow."""

import os
import signal

import pytest
from frameworks import CONFIGS, JOBS
from harness import pid_of

pytestmark = pytest.mark.frameworks
TENSORFLOW = ("--framework", "tensorflow")


def test_the_job_ends_with_its_chief_on_two_nodes(cluster, lab):
    counts = ["--server_num", 1, "--worker_num", 2]
    leader, _ = cluster.run(2, *TENSORFLOW, *counts, JOBS / "tf_ps.py")
    assert "[chief.0] OK loss" in leader.out
    stopped = {each["name"] for each in lab.result()["processes"] if each["stopped_by_psrun"]}
    assert stopped == {"pserver.0", "trainer.0", "trainer.1"}


def test_the_example(cluster):
    (run,) = cluster.run(1, "--config", CONFIGS / "tensorflow.yaml", "--worker_num", 1)
    assert "[chief.0] slope 3.00" in run.out


def test_mirrored_workers_need_no_servers(cluster):
    for run in cluster.run(2, *TENSORFLOW, "--server_num", 0, JOBS / "tf_mirrored.py"):
        assert "OK slope 3.00 from 2 replicas" in run.out


def test_a_killed_worker_is_restarted_alone_but_a_killed_server_ends_the_job(cluster, lab):
    flags = ["--server_num", 1, "--worker_num", 1, "--restart", "trainer", "--max_restart", 3]
    (run,) = cluster.start(1, *TENSORFLOW, *flags, JOBS / "tf_ps.py", 1_000_000)
    run.wait_for("epoch 1 ")
    os.kill(pid_of(lab, "trainer.0"), signal.SIGKILL)
    run.wait_for("serving worker 0", count=2)
    # There is no other worker, so these epochs run on the new one.
    run.wait_for("] epoch ", count=run.out.count("] epoch ") + 3)
    assert (run.out.count("serving ps 0"), run.out.count("] epoch 0 ")) == (1, 1)

    os.kill(pid_of(lab, "pserver.0"), signal.SIGKILL)
    run.expect(128 + signal.SIGKILL)
    assert lab.result()["cause"]["process"] == "pserver.0"
