"""Looking inside a job."""

import os
import re
import shutil
import sys
import tempfile

import pytest
from harness import PSCTL, ROOT, status, wait_until
from hosts import BLOCK, UNTIL_GO, Job


def test_status_shows_every_process_from_any_node(lab):
    job = Job(lab, 3).run_script("psctl notify progress $PSRUN_INDEX 8; " + BLOCK)
    for node in job.nodes.values():
        node.wait_for("] up", 2)
    live = status(lab, "logs1")
    assert live["status"] == "running" and len(live["processes"]) == 6
    for process in live["processes"]:
        assert process["host"] == f"127.0.0.{process['index'] + 1}"
        assert process["progress"] == {"done": process["index"], "total": 8}
        assert (process["state"], process["restarts"]) == ("ready", 0)
        assert process["seconds"] > 0 and process["rss_bytes"] > 0 <= process["cpu_seconds"]
    table = lab.psctl("status", "--log-dir=logs2").expect(0).out
    assert re.search(r"trainer.1 +127.0.0.2 +\d+ +ready .* [KM]iB +0 +1/8", table)

    lab.psctl("--log_dir", "logs2", "stop").expect(0)
    assert "stopped by psctl stop on 127.0.0.3" in job.expect_one_verdict(143)
    assert status(lab, "logs0") == lab.result("logs0")


def test_kill_reaches_a_process_on_another_node(lab):
    job = Job(lab, 3).run_script(BLOCK)
    mistyped = lab.psctl("--log_dir", "logs1", "kill", "tranier.2").expect(2)
    assert "Did you mean trainer.2?" in mistyped.err
    job.nodes[2].wait_for("] up", 2)
    lab.psctl("--log_dir", "logs1", "kill", "trainer.2", "--signal", "usr1").expect(0)
    assert "trainer.2 was killed by SIGUSR1" in job.expect_one_verdict(138)


def test_logs_follow_a_process_on_another_node(lab):
    script = rf"printf 'a\377\n'; seq 100000; {UNTIL_GO}; echo more; "
    script += "until [ -e end ]; do sleep 0.01; done"
    job = Job(lab, 2).run_script(script)
    one = lab.psctl("--log_dir", "logs0", "logs", "-f", "trainer.1").wait_for("up")
    both = lab.psctl("--log_dir", "logs1", "logs", "-f", "pserver")
    lab.write("go", "")
    one.wait_for("more"), both.wait_for("[pserver.0] more"), both.wait_for("[pserver.1] more")
    lab.write("end", "")
    job.expect(0), both.expect(0)
    assert one.expect(0).out == lab.log("workerlog.1", "logs1")


def test_a_finished_job_still_has_a_status_and_logs(lab):
    lab.psrun("--server_num", 0, "--worker_num", 1, "sh", "-c", "printf bye; exit 3").expect(3)
    assert "cause: trainer.0 exited with status 3" in lab.psctl("status").expect(0).out
    assert lab.psctl("logs").expect(0).out == "[trainer.0] bye\n"
    assert "no job is running" in lab.psctl("stop").expect(1).err


def test_a_result_of_format_1_opens(lab):
    folder = ROOT / "tests/fixtures/results/format-1"
    text = lab.psctl("--log_dir", folder, "status").expect(0).out
    assert text.startswith("job sample: failed, exit status 3\n")
    assert re.search(r"pserver.0 .* stopped .*\ntrainer.0 .* exit 3 ", text)


def test_mistakes_are_named(lab):
    assert "--log_dir" in lab.psctl("status").expect(1).err
    lab.write("logs/result.json", '{"format": 99}')
    assert "newer psrun" in lab.psctl("status").expect(1).err
    for words in [[], ["dance"], ["notify", "progress", "x", "1"], ["kill", "a", "--signal", "X"]]:
        assert "expected" in lab.psctl(*words).expect(2).err


@pytest.mark.parametrize("env", [{}, {"PSRUN_HEALTH": "ipc:///nowhere/health"}])
def test_notify_is_harmless_outside_psrun(lab, env):
    run = lab.psctl("notify", "fail", "-x", env=env).expect(0)
    assert run.out + run.err == ""


def test_whatever_a_role_sends_the_job_goes_on(lab):
    script = """
        import os, zmq
        dealer = zmq.Context().socket(zmq.DEALER)
        dealer.connect(os.environ["PSRUN_HEALTH"])
        own = {"format": 1, "name": os.environ["PSRUN_NAME"]}
        for bad in [b"", b"\\xff", b"[" * 8000, b"7", bytes(60000)]:
            dealer.send(bad)
        for bad in [{"type": 1}, {"type": "progress", "done": 1e300, "total": ""}, {"type": "ask"}]:
            dealer.send_json({**own, **bad})
        dealer.send_json({**own, "type": "fail", "restart_count": 5})
        assert dealer.recv_json() == {"ok": True}
        """
    lab.psrun("--python", sys.executable, lab.write("job.py", script)).expect(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_another_user_cannot_reach_the_job(lab):
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        psctl = shutil.copy(PSCTL, public)
        run = lab.psrun("--log_dir", f"{public}/logs", "sh", "-c", UNTIL_GO).wait_for("] up")
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        assert "another user" in lab.spawn(*nobody, psctl, "stop", cwd=public).expect(1).err
        wait_until(lambda: status(lab, f"{public}/logs")["status"] == "running")
        lab.write("go", "")
        run.expect(0)
