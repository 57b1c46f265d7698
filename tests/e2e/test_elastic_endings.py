"""A job whose nodes come and go ends truly, and says so in one voice."""

import os
import signal

from harness import read, wait_until
from hosts import BLOCK, SAY, WORK, ElasticJob


def test_the_last_leader_runs_the_hook_without_its_quorum(lab):
    job = ElasticJob(lab, 3, "1:3", "--join_timeout=2", "--last_call=60", "--on_end=touch hooked")
    job.add(0).nodes[0].wait_for("--last_call")
    job.add(1, 2).nodes[0].wait_for("attempt 0: 0 of 3")
    for node in (1, 2):
        os.kill(job.nodes[node].supervisor, signal.SIGSTOP)
    job.kill(1)
    job.kill(2)
    job.expect(125)
    assert (lab.dir / "hooked").exists()


def test_a_save_that_fails_after_a_notice_is_told(lab):
    script = f"trap 'echo OSError: disk full; exit 1' TERM; {WORK}"
    job = ElasticJob(lab, 2, "1:2", script=script).add(0, 1).wait_for_attempt(0, 0, 1)
    leaving = job.nodes[1]
    job.give_notice(1).wait_for_attempt(1, 0)
    for run in (leaving, job.nodes[0]):
        assert "its last save may be missing: OSError: disk full" in run.err
    assert job.finish() == [2, 1]


def test_a_node_that_comes_too_late_leaves_the_result_alone(lab):
    job = ElasticJob(lab, 2, "1:2", "--last_call=0", "--log_dir=logs0").add(0)
    job.finish()
    result = lab.log("result.json", "logs0")
    job.add(1, flags=["--join_timeout=0.5"]).nodes[1].expect(125)
    assert lab.log("result.json", "logs0") == result


def test_a_node_that_has_finished_may_go_without_a_restart(lab):
    script = f"[ $PSRUN_NODE_RANK != 0 ] && {{ {SAY}; exit; }}; {WORK}"
    job = ElasticJob(lab, 4, "1:3", "--last_call=60", script=script).add(0, 1, 2)
    wait_until(lambda: read(lab.dir / "logs0/events.jsonl").count("process_exited") == 2)
    job.add(3).nodes[3].wait_for("spare")
    job.give_notice(1).kill(2)
    wait_until(lambda: job.events("node_lost", "host"))
    assert job.finish() == [3]


def test_a_fan_outs_result_names_the_node_that_was_killed(lab):
    script = f"echo $PPID > psrun.$CURRENT_ID; {BLOCK}"
    run = lab.psrun("--local_nodes=3", "--server_num=0", "sh", "-c", script).wait_for("] up", 3)
    supervisor = int(read(lab.dir / "psrun.2"))
    guardian = int(read(f"/proc/{supervisor}/stat").rsplit(")", 1)[1].split()[1])
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in (supervisor, guardian):
            os.kill(pid, number)
    assert "127.0.0.3" in run.expect(125).err
    assert (lab.result()["exit_code"], lab.result()["cause"]["host"]) == (125, "127.0.0.3")


def test_a_fan_outs_result_has_the_login_that_failed(lab):
    login = lab.write("login", "#!/bin/sh\nuntil [ -e logs/.psrun ]; do sleep 0.01; done; exit 255")
    hosts = lab.write("hosts", "127.0.0.1\n127.0.0.2\n")
    run = lab.psrun("--hostfile", hosts, "--ssh", login, "true").expect(125)
    assert lab.result()["exit_code"] == 125 and lab.result()["cause"]["reason"] in run.err
