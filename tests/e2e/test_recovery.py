"""Restarts."""

import signal

import pytest
from hosts import Job

ALL_UP = "echo $PSRUN_RESTART_COUNT >> up; until [ $(grep -c $PSRUN_RESTART_COUNT up) = 4 ]; "
ALL_UP += "do sleep 0.01; done; "


def test_the_whole_job_restarts_on_all_nodes_with_nothing_left_over(lab):
    # The daemon holds a lock for as long as it lives.
    script = f"""
        exec 9> lock.$PSRUN_NAME; flock -n 9 || exit 99; (setsid sleep 600 &)
        echo $PSRUN_RESTART_COUNT $PSRUN_NODE_RANK; {ALL_UP}
        [ $PSRUN_RESTART_COUNT = 2 ] && exit; [ $PSRUN_NAME = trainer.1 ] && exit 3; sleep 600"""
    job = Job(lab, 2, "--max_restart", 2).start_all("sh", "-c", script)
    assert "at attempt 3" in job.expect(0)[0]
    assert lab.log("serverlog.1", "logs1") == "0 1\n1 1\n2 1\n"
    for pause in ("500 ms (restart 1 of 2)", "1 s (restart 2 of 2)"):
        assert all(f"restarting the job in {pause}" in node.err for node in job.nodes.values())
    assert lab.result("logs0")["attempts"] == 3


def test_when_restarts_run_out_the_last_failure_is_the_cause(lab):
    lab.psrun("--max_restart", 1, "sh", "-c", "exit $((PSRUN_RESTART_COUNT + 3))").expect(4)
    assert (lab.result()["attempts"], lab.result()["cause"]["exit_code"]) == (2, 4)


def test_a_stall_is_restarted(lab):
    script = "[ $PSRUN_RESTART_COUNT = 1 ] || sleep 600"
    lab.psrun("--max_restart", 1, "--stall_timeout", 2, "sh", "-c", script).expect(0)


@pytest.mark.parametrize("script", ["echo up; sleep 600", "echo up; exit 1"])
def test_a_stop_request_never_restarts(lab, script):
    run = lab.psrun("--max_restart", 100, "sh", "-c", script)
    run.wait_for("restarting" if "exit" in script else "] up").send(signal.SIGTERM)
    run.expect(143)
    assert lab.result()["status"] == "stopped"


def test_a_program_that_cannot_start_never_restarts(lab):
    assert "restarting" not in lab.psrun("--max_restart", 5, lab.write("x", "junk")).expect(126).err


@pytest.mark.parametrize(("allowed", "status"), [(2, 0), (1, 3)])
def test_only_the_failed_trainer_restarts(lab, allowed, status):
    script = """echo life $PSRUN_RESTART_COUNT; case $PSRUN_NAME$PSRUN_RESTART_COUNT in
        trainer.1[01]) sleep 600 & exit 3;; trainer.12) touch go;; esac
        until [ -e go ]; do sleep 0.01; done"""
    job = Job(lab, 2, "--restart", "trainer", "--max_restart", allowed)
    job.start_all("sh", "-c", script).expect(status)
    assert lab.log("workerlog.1", "logs1").split()[1::2] == list("012"[: allowed + 1])
    assert lab.log("workerlog.0", "logs0") == lab.log("serverlog.1", "logs1") == "life 0\n"
    assert [p["restarts"] for p in lab.result("logs0")["processes"]] == [0, 0, 0, allowed]


def test_a_server_is_not_restarted_alone(lab):
    script = "[ $PSRUN_NAME = pserver.0 ] && exit 3; sleep 600"
    run = lab.psrun("--restart", "trainer", "--max_restart", 5, "sh", "-c", script).expect(3)
    assert "restarting" not in run.err


@pytest.mark.parametrize(
    "flags", ["--framework torch", "--framework mpi", "--framework dmlc", "--with_gloo 1"]
)
def test_lone_restarts_are_refused_where_they_cannot_work(lab, flags):
    run = lab.psrun(*flags.split(), "--restart", "trainer", "--max_restart", 1, "true").expect(2)
    assert "cannot be restarted alone" in run.err
