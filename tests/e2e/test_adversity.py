"""The true ending, in spite of a dead disk, a slow reader or a system that has nothing to spare."""

import os
import signal
import subprocess

import pytest
from harness import PSRUN, state, wait_until
from hosts import UNTIL_EVENT

# Nobody reads this pipe, so a write to the log never returns, as on a dead network mount.
DEAD_LOG = f"""
    [ $PSRUN_NAME = trainer.0 ] || exec sleep 600
    {UNTIL_EVENT % "trainer.0"}
    mkfifo dead; mv dead logs/workerlog.0; seq 1000000; echo "still" "here"; """


@pytest.mark.parametrize(
    ("flags", "script", "status", "words"),
    [
        ([], "exit 3", 3, "| still here"),
        (["--timeout", 4], "sleep 600", 124, "--timeout"),
        ([], "touch waiting; sleep 600", 143, "stopped by SIGTERM"),
    ],
)
def test_a_log_that_blocks_holds_nothing_up(lab, flags, script, status, words):
    run = lab.psrun(*flags, "sh", "-c", DEAD_LOG + script)
    if status == 143:
        wait_until((lab.dir / "waiting").exists)
        run.send(signal.SIGTERM)
    assert words in run.expect(status).err and "the log folder does not answer" in run.err


def test_a_log_that_answers_again_has_every_line(lab):
    run = lab.psrun("--console", "none", "sh", "-c", DEAD_LOG + "touch waiting; sleep 600")
    wait_until((lab.dir / "waiting").exists)
    reader = lab.spawn("head", "-n", 1_000_001, "logs/workerlog.0").expect(0)
    assert reader.out == "".join(f"{n + 1}\n" for n in range(1_000_000)) + "still here\n"
    run.send(signal.SIGTERM)
    assert "does not answer" not in run.expect(143).err and lab.result()["status"] == "stopped"


def test_a_deleted_log_folder_still_gets_the_result(lab):
    script = "echo first; until [ -s logs/workerlog.0 ]; do sleep 0.01; done; rm -r logs; echo last"
    lab.psrun("--server_num", 0, "--worker_num", 1, "sh", "-c", script + "; exit 3").expect(3)
    assert lab.result()["cause"]["tail"] == ["first", "last"]
    assert "warning" not in lab.psrun("true").expect(0).err


# As on a busy machine, it is not reading its pipe yet when the role exits.
LATE_FILTER = "exec 3<&0 <&-; for ((i = 0; i < 10000; i++)); do :; done; exec cat <&3"


@pytest.mark.parametrize("status", [0, 3])
@pytest.mark.parametrize("stage", ["tee copy", "sleep 0.3; cat", "sort", LATE_FILTER])
def test_output_in_a_roles_own_filter_is_not_lost(lab, stage, status):
    script = f"exec > >({stage}) 2>&1; seq 5; echo the 'end'; exit {status}"
    run = lab.psrun("--server_num", 0, "--worker_num", 1, "bash", "-c", script).expect(status)
    assert lab.log("workerlog.0").endswith("5\nthe end\n")
    assert ("| the end" in run.err) == (status != 0)


@pytest.mark.parametrize("status", [0, 3])
def test_a_slow_reader_of_a_fan_out_gets_every_line(lab, status):
    script = "seq 200000; touch $PSRUN_NAME; until [ -e trainer.0 -a -e trainer.1 ]; do :; done"
    flags = ("--local_nodes", 2, "--server_num", 0)
    run = lab.psrun(*flags, "sh", "-c", f"{script}; exit {status}", stdout=subprocess.PIPE)
    wait_until((lab.dir / "logs/result.json").exists)
    text = b""
    for _ in range(8):
        text += os.read(run.process.stdout.fileno(), 4096)
        lab.spawn("sleep", 1).expect(0)
    assert (text + run.process.communicate()[0]).count(b"\n") == 400_000
    run.expect(status)


@pytest.mark.parametrize(("ssh", "status"), [("./refuse", 125), ("./missing", 127)])
def test_an_old_result_does_not_stand_for_a_launch_that_failed(lab, ssh, status):
    lab.psrun("true").expect(0)
    lab.write("hosts", "127.0.0.2\n"), lab.write("refuse", "#!/bin/sh\nexit 255\n")
    lab.psrun("--hostfile", "hosts", "--ssh", ssh, "true").expect(status)
    assert (lab.result()["status"], lab.result()["exit_code"]) == ("failed", status)
    assert lab.result("logs/history/1")["status"] == "succeeded"


def test_fail_outlasts_a_psrun_that_is_held_up(lab):
    script = "echo up; until [ -e go ]; do sleep 0.01; done; psctl notify fail stale data; exit 0"
    run = lab.psrun("--server_num", 0, "--worker_num", 1, "sh", "-c", script).wait_for("] up")
    os.kill(run.supervisor, signal.SIGSTOP)
    wait_until(lambda: state(run.supervisor) == "T")
    lab.write("go", "")
    lab.spawn("sleep", 1).expect(0)
    os.kill(run.supervisor, signal.SIGCONT)
    assert "reported a failure: stale data" in run.expect(1).err


@pytest.mark.parametrize("threads", range(4))
def test_no_room_for_a_thread_gives_125_and_a_remedy(lab, threads):
    if b"san_init" in PSRUN.read_bytes():
        pytest.skip("sanitizers need an unlimited address space")
    # Each thread's stack takes 1 GiB of the address space.
    limits = ["prlimit", f"--stack={1 << 30}", f"--as={(threads << 30) + (600 << 20)}"]
    assert "ulimit" in lab.psrun("true", via=limits).expect(125).err
