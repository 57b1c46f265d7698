"""--restart process: a built-in server comes back from its last save."""

import random
import re
import sys

import pytest
from frameworks import refusal
from hosts import Job
from tables import PYTHON, kill, role, start

ALONE = ("--restart=process", "--max_restart=9", "--replicas=1")


def restarts(lab, folder="logs"):
    return {each["name"]: each["restarts"] for each in lab.result(folder)["processes"]}


def test_an_asynchronous_one_has_its_last_save_and_psrun_says_what_is_lost(lab):
    code = """
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        table.push(range(100), ones(100))
        client.save("state")
        later = client.table("later", 2, optimizer=SUBTRACT)
        table.set_lr(2)
        table.push(range(30), ones(30))
        later.push(range(5), ones(5))
        print("up")
        until("go")
        assert len(later) == 0 and (table.pull(range(100)) == -1).all()
        table.push([0], ones(1))
        assert table.pull([0]).tolist() == [[-3, -3]]
    """
    run = start(lab, code, *ALONE, servers=1).wait_for("] up")
    kill(lab, "pserver.0")
    lab.write("go", "")
    said = f"pserver.0 is back with 100 rows, as saved in {lab.dir}/state; 35 row updates of"
    assert said in run.expect(0).err
    assert restarts(lab) == {"pserver.0": 1, "trainer.0": 0}


@pytest.mark.parametrize(
    ("mode", "saves", "reason"),
    [("async", False, ", since nothing was saved"), ("sync", True, " of a synchronous job")],
)
def test_one_that_would_lose_too_much_fails_the_job_at_once(lab, mode, saves, reason):
    code = f"""
        client = ps.Client(mode={mode!r})
        table = client.table("t", 2)
        if {saves}:
            client.save("state")
        table.push(range(7), ones(7))
        client.barrier()
        print("up")
        until("go")
    """
    run = start(lab, code, *ALONE, servers=1).wait_for("] up")
    kill(lab, "pserver.0")
    assert f"cannot come back without losing 7 row updates{reason}" in run.expect(1).err
    assert restarts(lab)["pserver.0"] == 1


def test_held_pushes_and_a_finished_trainer_outlive_it(lab):
    code = """
        client = ps.Client(mode="sync")
        table = client.table("t", 2, optimizer=SUBTRACT)
        client.barrier()
        if me.index == 0:
            table.push(range(7), ones(7))
            print("up")
            until("go")
            assert client.barrier([1]) == [1] and (table.pull(range(7)) == -1).all()
    """
    run = start(lab, code, *ALONE, servers=1, trainers=2).wait_for("] up")
    kill(lab, "pserver.0")
    run.wait_for("is back, and had no rows yet")
    lab.write("go", "")
    run.expect(0)


def test_a_save_that_is_gone_fails_the_job(lab):
    code = """
        client = ps.Client()
        client.save("state")
        os.rename("state", "moved")
        print("up")
        until("go")
    """
    run = start(lab, code, *ALONE).wait_for("] up")
    kill(lab, "pserver.1")
    assert re.search(r"job failed: pserver.1 .*/1\.rows is missing", run.expect(1).err)


def test_barriers_and_saves_stay_in_step_whenever_servers_are_killed(lab):
    code = """
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        client.save("state")
        print("up")
        step = done = 0
        while not done:
            step += 1
            table.push(range(50), ones(50))
            steps, done = client.barrier([step, os.path.exists("go")])
            assert steps == 2 * step
            if step % 5 == 0:
                client.save("state", extra=b"%d" % step)
            if step % 15 == 0:
                assert client.load("state") == b"%d" % step
        if me.index == 0:
            print("missing", int(2 * 50 * step + table.pull(range(50))[:, 0].sum()))
    """
    job = Job(lab, 2, "--builtin_servers", *ALONE).start_all(*role(lab, code), env=PYTHON)
    job.nodes[0].wait_for("] up")
    order = [0, 1] * 2
    random.Random(0).shuffle(order)
    for turn, server in enumerate(order):
        kill(lab, f"pserver.{server}", "logs0")
        job.nodes[server].wait_for(
            f"warning: pserver.{server} is back", order[: turn + 1].count(server)
        )
    lab.write("go", "")
    job.expect(0)
    said = "".join(node.err for node in job.nodes.values())
    lost = sum(map(int, re.findall(r"warning: .*; (\d+) row updates", said)))
    assert f"missing {lost}\n" in job.nodes[0].out
    assert restarts(lab, "logs0") == {
        "pserver.0": 2,
        "pserver.1": 2,
        "trainer.0": 0,
        "trainer.1": 0,
    }


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_the_first_load_of_a_restarted_trainer_changes_nothing(lab, mode):
    code = f"""
        client = ps.Client(mode={mode!r})
        table = client.table("t", 2, optimizer=SUBTRACT)
        extra = client.load("state", missing_ok=True)
        if me.restart_count == 0:
            client.save("state", b"saved")
            table.push([1], ones(1))
            client.barrier()
            if me.index == 0:
                sys.exit(1)
            until("go")
        else:
            assert extra == b"saved" and table.pull([1]).tolist() == [[-2, -2]]
            open("go", "w")
        assert client.load("state") == b"saved" and len(table) == 0
    """
    start(lab, code, "--restart=trainer", "--max_restart=1", trainers=2).expect(0)


def test_any_role_is_restarted_alone_until_the_restarts_are_used(lab):
    script = "echo life $PSRUN_RESTART_COUNT $PSRUN_RESTART $PSRUN_ENDPOINT; exec sleep 600"
    run = lab.psrun("--restart=process", "--max_restart=2", "sh", "-c", script)
    run.wait_for("life 0 process", 4)
    for name in ("pserver.1", "trainer.0"):
        kill(lab, name)
        run.wait_for(f"[{name}] life 1")
    kill(lab, "pserver.0")
    run.expect(137)
    assert restarts(lab) == {"pserver.0": 0, "pserver.1": 1, "trainer.0": 1, "trainer.1": 0}
    assert (
        len({line.split()[-1] for line in lab.log("serverlog.1").splitlines() if "life" in line})
        == 1
    )


@pytest.mark.parametrize("framework", ["torch", "mpi", "dmlc", "tensorflow"])
def test_frameworks_that_cannot_survive_it_are_refused(lab, framework):
    said = refusal(lab, "--framework", framework, *ALONE, sys.executable)
    assert "--restart" in said and "restarted alone" in said


def test_train_refuses_it(lab):
    run = lab.psrun("--restart=process", "--max_restart=1", "train", "--mode=async")
    assert "use --restart trainer" in run.expect(1).err and "epoch" not in run.out
