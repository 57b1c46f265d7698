"""--replicas: the built-in servers keep copies of their rows, and move them."""

import os
import signal

import pytest
from frameworks import refusal
from harness import pid_of, status, wait_until
from hosts import ElasticJob, Job
from tables import PYTHON, kill, role, start

ALONE = ("--restart=process", "--max_restart=9")
COUNTING = """
    client = ps.Client()
    table = client.table("t", 2, optimizer=SUBTRACT)
    ids, pushes = np.arange(5000) + 5000 * os.getpid(), 0
    psrun.membership()
    while not os.path.exists("go"):
        table.push(ids, ones(len(ids)))
        pushes += 1
        if pushes == 1: print("up")
        psrun.membership()
        time.sleep(0.002)
    assert (table.pull(ids) == -pushes).all()
"""


def slots(lab, folder="logs"):
    return [each["copies"] for each in status(lab, folder).get("slots", [])]


def kill_and_await_repair(lab, name, folder="logs"):
    def lives():
        return {each["name"]: each["restarts"] for each in status(lab, folder)["processes"]}[name]

    before, life = slots(lab, folder), lives()
    kill(lab, name, folder)
    wait_until(lambda: lives() > life)
    wait_until(lambda: slots(lab, folder) == before, "the copies")


def test_no_update_is_lost_when_each_server_is_killed_and_nothing_was_saved(lab):
    run = start(lab, COUNTING, *ALONE, servers=3, trainers=2).wait_for("] up", 2)
    assert slots(lab) == [[f"pserver.{i}", f"pserver.{(i + 1) % 3}"] for i in range(3)]
    assert "0     pserver.0  pserver.1" in lab.psctl("status").expect(0).out
    for index in (0, 1, 2, 0):
        kill_and_await_repair(lab, f"pserver.{index}")
    lab.write("go", "")
    assert "are lost" not in run.expect(0).err and lab.result()["attempts"] == 1


def test_a_synchronous_job_has_the_bits_of_an_undisturbed_one(lab):
    code = """
        import hashlib
        client, dice = ps.Client(mode="sync"), np.random.default_rng(me.index)
        kinds = dict(dtype="bfloat16", seed=1), dict(admit_after=2, max_rows=30_000, max_age=40)
        tables = [client.table(str(kind), 8, optimizer=ps.Adam(), **kind) for kind in kinds]
        step, last = 0, int(os.environ.get("STEPS", 0))
        while True:
            for table in tables:
                ids = dice.integers(0, 100_000, 2000)
                table.push(ids, np.sin(table.pull(ids) + step))
            step += 1
            if step % 50 == 0:
                client.save(f"state{last}", incremental=True)
                if step % 100 == 0: client.load(f"state{last}")
            if step == 20: print("up")
            if client.barrier([step == last if last else os.path.exists("go")])[0]: break
        parts = [part.tobytes() for table in tables for part in table.export()]
        print("result", step, hashlib.md5(b"".join(parts)).hexdigest())
    """
    run = start(lab, code, *ALONE, servers=3, trainers=2).wait_for("] up", 2)
    for index in (1, 2, 0):
        kill_and_await_repair(lab, f"pserver.{index}")
    lab.write("go", "")
    steps, digest = run.expect(0).out.split()[-2:]
    plain = start(lab, code, servers=3, trainers=2, env={"STEPS": steps}).expect(0)
    assert plain.out.split()[-1] == digest


def test_loaded_rows_have_their_copies_too(lab):
    code = """
        client = ps.Client()
        table, ids = client.table("t", 64, optimizer=SUBTRACT), np.arange(100_000)
        table.push(ids, ones(len(ids), 64))
        client.save("state")
        table.push(ids, ones(len(ids), 64))
        client.load("state")
        __import__("shutil").rmtree("state")
        print("up")
        until("go")
        assert (table.pull(ids) == -1).all()
    """
    run = start(lab, code, "--replicas=2").wait_for("] up")
    kill(lab, "pserver.0")
    run.wait_for("going on without pserver.0, since other servers have its rows")
    lab.write("go", "")
    run.expect(0)


@pytest.mark.parametrize("saves", [False, True])
def test_when_all_copies_are_lost_the_rules_for_one_copy_hold(lab, saves):
    code = f"""
        client = ps.Client()
        table = client.table("t", 2, optimizer=SUBTRACT)
        table.push(range(100), ones(100))
        if {saves}: client.save("state")
        table.push(range(100), ones(100))
        print("up")
        until("go")
        assert (table.pull(range(100)) == -1).all()
    """
    run = start(lab, code, *ALONE).wait_for("] up")
    pids = [pid_of(lab, f"pserver.{index}") for index in range(2)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    lab.write("go", "")
    run.expect(0 if saves else 1)
    assert ("row updates of the last" if saves else "since nothing was saved") in run.err


def test_a_second_loss_before_any_repair_fails_the_job(lab):
    run = start(lab, COUNTING, "--replicas=2").wait_for("] up")
    kill(lab, "pserver.0")
    run.wait_for("going on without pserver.0")
    kill(lab, "pserver.1")
    run.expect(137)
    assert lab.result()["cause"]["process"] == "pserver.1"


def test_copies_are_on_different_nodes(lab):
    flags = ["--builtin_servers", "--server_num=4", "--worker_num=2", *ALONE]
    job = Job(lab, 2, *flags).start_all(*role(lab, COUNTING), env=PYTHON)
    job.nodes[0].wait_for("] up")
    assert all({int(name[-1]) // 2 for name in each} == {0, 1} for each in slots(lab, "logs0"))
    kill_and_await_repair(lab, "pserver.3", "logs0")
    lab.write("go", "")
    job.expect(0)


def test_one_copy_moves_off_a_node_that_has_a_notice(lab):
    flags = ["--builtin_servers", "--last_call=0", "--workers_per_node=1", "--log_dir=logs0"]
    job = ElasticJob(lab, 2, "1:2")
    job.flags = ("--nnodes=1:2", "--servers_per_node=1", *flags)
    job.start(0, *role(lab, COUNTING), env=PYTHON).wait_for("] up")
    wait_until(lambda: status(lab, "logs0").get("survives"))
    job.start(1, *role(lab, COUNTING), env=PYTHON).wait_for("] up")
    wait_until(lambda: sorted(slots(lab, "logs0")) == [["pserver.0"], ["pserver.1"]])
    job.give_notice(0)
    assert job.finish() == [1]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--builtin_servers", "--server_num=2", "--replicas=3"], "the job has only 2"),
        (
            ["--builtin_servers", "--nnodes=1:4", "--master=127.0.0.1", "--replicas=2"],
            "at its smallest only 1",
        ),
        (["--server_num=2", "--replicas=2"], "add --builtin_servers"),
    ],
)
def test_copies_that_cannot_be_had_are_refused(lab, flags, reason):
    assert reason in refusal(lab, *flags, "true")


def test_a_client_that_cannot_follow_the_slots_is_refused(lab):
    code = """
        del os.environ["PSRUN_HEALTH"]
        with pytest.raises(ps.Error, match="must see psrun's private folder"):
            ps.Client()
    """
    start(lab, code, "--replicas=2").expect(0)
