"""When trainers that have called membership() outlive a change, and when they do not."""

import os
import signal
import sys

import pytest
from harness import pid_of, status, wait_until
from hosts import ElasticJob
from tables import PYTHON

MEMBER = """
    import os, sys, time, psrun
    me, seen = psrun.identity(), None
    while not os.path.exists("go"):
        if not (me.name == "trainer.0" and seen and sys.argv[1:] == ["once"]):
            now = psrun.membership()
        if seen != (seen := (now.epoch, now.trainer_count)):
            print(f"life {me.restart_count}, epoch {now.epoch}: {now.trainer_count} trainers")
        if os.path.exists("fail." + me.name):
            os.remove("fail." + me.name)
            sys.exit(3)
        time.sleep(0.01)
"""


@pytest.fixture
def member(lab):
    lab.env.update(PYTHON)
    return sys.executable, "-u", lab.write("member.py", MEMBER)


def elastic(lab, nodes, nnodes, *flags):
    return ElasticJob(lab, nodes, nnodes, "--workers_per_node=1", "--log_dir=logs0", *flags)


def test_one_that_does_not_take_up_a_resize_costs_a_new_attempt_and_is_named(lab, member):
    job = elastic(lab, 2, "1:2", "--last_call=0", "--grace=0.5")
    first = job.start(0, *member, "once").wait_for("1 trainers")
    wait_until(lambda: status(lab, "logs0").get("survives"))
    job.start(1, *member, "once")
    first.wait_for("life 1, epoch 0: 2 trainers")
    assert "trainer.0 did not call membership() within --grace" in first.err
    assert job.finish() == [2, 2]


def test_a_resize_is_a_new_attempt_unless_all_trainers_have_declared(lab, member):
    job = elastic(lab, 3, "2:3", "--last_call=0")
    script = f'[ $PSRUN_NAME = trainer.1 ] || exec "$@"; {job.script}'
    first = job.start(0, "sh", "-c", script, "sh", *member)
    job.start(1, "sh", "-c", script, "sh", *member).wait_for("attempt 0")
    first.wait_for("life 0")
    job.start(2, "sh", "-c", script, "sh", *member)
    first.wait_for("life 1, epoch 0: 3 trainers")
    assert job.finish() == [2, 3]


@pytest.mark.parametrize("framework", ["ps", "torch"])
def test_a_signal_replaces_a_member_alone_but_its_own_error_restarts_the_job(
    lab, member, framework
):
    flags = ["--server_num=0", "--worker_num=2", "--max_restart=2"]
    flags += ["--framework=torch"] * (framework == "torch")
    run = lab.psrun(*flags, *member).wait_for("life 0, epoch 0", 2)
    os.kill(pid_of(lab, "trainer.1"), signal.SIGKILL)
    run.wait_for("[trainer.1] life 1, epoch 1").wait_for("[trainer.0] life 0, epoch 1")
    assert status(lab)["epoch"] == 1
    lab.write("fail.trainer.1", "")
    run.wait_for("[trainer.0] life 1, epoch 0")
    lab.write("go", "")
    assert run.expect(0) and lab.result()["attempts"] == 2


def test_restart_process_works_in_an_elastic_job(lab):
    job = elastic(lab, 2, "1:2", "--last_call=30", "--restart=process", "--max_restart=1")
    job.add(0, 1).wait_for_attempt(0, 0, 1)
    os.kill(status(lab, "logs0")["processes"][1]["pid"], signal.SIGKILL)
    job.nodes[1].wait_for("attempt 1: 1 of 2")
    assert job.finish() == [2] and job.nodes[0].out.count("attempt") == 1


@pytest.mark.parametrize("loss", ["give_notice", "kill"])
def test_members_outlive_their_leader(lab, member, loss):
    job = elastic(lab, 3, "2:3", "--last_call=30")
    job.masters = [0, 1]
    for node in range(3):
        job.start(node, *member)
    for node in job.nodes.values():
        node.wait_for("epoch 0: 3 trainers")
    wait_until(lambda: status(lab, "logs0").get("survives"))
    getattr(job, loss)(0)
    for node in job.nodes.values():
        node.wait_for("life 0, epoch 1: 2 trainers")
    assert job.finish() == [2]
    assert job.events("leader_changed", "attempt") == [(0,)]


def test_members_wait_in_place_while_the_job_has_too_few_nodes(lab, member):
    job = elastic(lab, 3, "2:2")
    first = job.start(0, *member)
    job.start(1, *member).wait_for("2 trainers")
    wait_until(lambda: status(lab, "logs0").get("survives"))
    job.give_notice(1)
    job.start(2, *member)
    first.wait_for("life 0, epoch 2: 2 trainers")
    assert job.finish() == [2]
