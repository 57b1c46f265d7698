"""No process outlives the job. The `lab` fixture checks that after every test; these provoke it."""

import os
import signal

import pytest
from harness import read, state, wait_until

DAEMON = "(setsid sh -c 'trap \"\" TERM HUP; (sleep 600 &); echo daemon; sleep 600' &); "


def test_a_wrappers_children_end_with_it(lab):
    script = "sleep 600 & sleep 600 & [ $PSRUN_NAME = trainer.1 ] && exit 5; wait"
    lab.psrun("sh", "-c", script).expect(5)
    assert not lab.survivors()


@pytest.mark.parametrize("status", [0, 7])
def test_daemonised_grandchildren_are_swept_up(lab, status):
    script = DAEMON + f"until [ -e go ]; do sleep 0.01; done; exit {status}"
    run = lab.psrun("sh", "-c", script).wait_for("] daemon", 4)
    lab.write("go", "")
    run.expect(status)
    assert not lab.survivors()


def test_a_grandchild_that_holds_stdout_does_not_hold_the_job(lab):
    lab.psrun("--grace", "inf", "sh", "-c", "sleep 600 & printf last").expect(0)
    assert lab.log("workerlog.0") == "last"


@pytest.mark.parametrize(
    "helper",
    [
        "trap 'exec setsid sleep 600' TERM; touch up; while :; do sleep 0.01; done",
        "sleep 600 & exec setsid sh -c 'touch up; wait; sleep 600; :'",
    ],
    ids=["leaves the group", "is reaped outside it"],
)
def test_a_group_that_empties_without_a_signal_is_seen_to_end(lab, helper):
    script = f"({helper}) & until [ -e up ]; do sleep 0.01; done"
    run = lab.psrun("--grace=1", "--server_num=0", "--worker_num=1", "sh", "-c", script)
    assert "outlives SIGKILL" not in run.expect(0).err


def test_closing_stdout_is_not_an_exit(lab):
    lab.psrun("sh", "-c", "exec >&- 2>&-; sleep 0.1; exit 6").expect(6)


@pytest.mark.parametrize("victim", ["guardian", "its group", "supervisor"])
def test_sigkill_to_psrun_leaves_nothing(lab, victim):
    script = DAEMON + "echo $PSRUN_HEALTH > health; trap '' TERM; sleep 600"
    run = lab.psrun("sh", "-c", script, start_new_session=True).wait_for("] daemon", 4)
    socket = wait_until(lambda: read(lab.dir / "health").strip())[len("ipc://") :]
    target = {"guardian": run.pid, "its group": -run.pid, "supervisor": run.supervisor}[victim]
    os.kill(target, signal.SIGKILL)
    run.expect(137 if victim == "supervisor" else -9)
    wait_until(lambda: not lab.survivors())
    assert not os.path.exists(os.path.dirname(socket))
    assert "was killed" in lab.result()["cause"]["reason"]


def test_a_killed_supervisor_leaves_its_result_beside_its_own_logs(lab):
    words = ("sh", "-c", "echo up; sleep 600")
    first = lab.psrun(*words).wait_for("] up", 4)
    second = lab.psrun("--job_id", "second", *words).wait_for("] up", 4)
    os.kill(second.supervisor, signal.SIGKILL)
    second.expect(137)
    assert not (lab.dir / "logs/result.json").exists()
    result = lab.result("logs/job-second")
    assert (result["job_id"], result["status"], result["exit_code"]) == ("second", "failed", 137)
    assert lab.log("job-second/workerlog.0") == "up\n"
    os.kill(first.pid, signal.SIGTERM)
    first.expect(143)


@pytest.mark.parametrize("killed", [False, True])
def test_children_from_before_psrun_are_spared(lab, killed):
    shell = ["sh", "-c", 'sleep 600 & echo $! > agent; exec "$@"', "sh"]
    script = "echo up; until [ -e go ]; do sleep 0.01; done"
    run = lab.psrun("sh", "-c", script, via=shell).wait_for("] up", 4)
    if killed:
        os.kill(run.supervisor, signal.SIGKILL)
    lab.write("go", "")
    run.expect(137 if killed else 0)
    agent = int(read(lab.dir / "agent"))
    assert lab.survivors() == [agent]
    os.kill(agent, signal.SIGKILL)
    wait_until(lambda: state(agent) in ("", "Z"))


def test_it_works_as_pid_1(lab, network):
    via = ["unshare", "--pid", "--fork", "--mount-proc"]
    run = lab.psrun("sh", "-c", DAEMON + "sleep 600", via=via).wait_for("] daemon", 4)
    os.kill(run.supervisor, signal.SIGTERM)
    run.expect(143)


def test_exits_are_seen_when_sigchld_was_ignored(lab):
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    lab.psrun("sh", "-c", "exit 8", preexec_fn=ignore).expect(8)
