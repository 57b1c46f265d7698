"""Whom the built-in servers wait for, whom they do not give up on, and who is named meanwhile."""

import os
import signal

import pytest
from harness import pid_of, wait_until
from hosts import NODES, Job
from tables import PYTHON, role, start


@NODES
@pytest.mark.parametrize(
    "ending", ["pass", "os._exit(0)", "ps.Client(); os._exit(0)", "ps.Client(); 1 / 0", "1 / 0"]
)
def test_a_trainer_that_exited_0_or_was_tolerated_holds_nobody_up(lab, nodes, ending):
    code = f"""
        if me.index == 1:
            {ending}
        else:
            client = ps.Client(mode="sync")
            assert client.barrier([1]) == [1]
            client.save("state")
    """
    start(lab, code, *nodes, "--tolerate=1", trainers=2).expect(0)
    assert (lab.dir / "state").exists()


def test_a_busy_server_notices_a_dead_trainer(lab):
    code = """
        client = ps.Client()
        table = client.table("t", 2)
        if me.index == 0:
            pytest.raises(ps.TrainerLost, client.barrier).match("trainer 1 is gone")
            open("go", "w")
        elif me.index == 1 and me.restart_count == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        while not os.path.exists("go"):
            table.push(range(1000), ones(1000))
    """
    start(lab, code, "--restart=trainer", "--max_restart=1", servers=1, trainers=4).expect(0)


def test_a_save_in_a_signal_handler_does_not_wait_for_a_dead_server(lab):
    code = """
        client = ps.Client()
        def save(*_):
            pytest.raises(ps.PeerLost, client.save, "state").match("server 1 at .* is gone")
            sys.exit("gave up")
        signal.signal(signal.SIGTERM, save)
        print("up")
        until("go")
    """
    run = start(lab, code, "--grace=inf").wait_for("] up")
    os.kill(pid_of(lab, "pserver.1"), signal.SIGKILL)
    assert "gave up" in run.expect(137).out


def two_hosts(lab, network, code):
    """The trainer's and the server's."""
    flags = ["--builtin_servers", "--server_num=1", "--server_nodes=1", "--worker_num=1"]
    job = Job(lab, [network.add(name) for name in "ab"], *flags, "--worker_nodes=0")
    job.start_all("--start_port=7000", *role(lab, code), env=PYTHON).nodes[0].wait_for("] up")
    return job


COUNTING = """
    client = ps.Client(mode={mode!r})
    table, pushes = client.table("t", {width}, optimizer=SUBTRACT), 0
    print("up")
    while not os.path.exists("go"):
        table.push(range(20_000), ones(20_000, {width}))
        pushes += 1
        if pushes % 3 == 0:
            assert client.barrier([pushes]) == [pushes]
    client.barrier()
    assert (table.pull(range(20_000)) == -pushes).all()
"""


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_reset_connections_lose_and_double_nothing(lab, network, mode):
    job = two_hosts(lab, network, COUNTING.format(mode=mode, width=1))
    for _ in range(30):
        wait_until(lambda: "ESTAB" in job.hosts[1].run("ss", "-KH", "sport", "=", ":7000"))
    lab.write("go", "")
    job.expect(0)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_server_that_is_suspended_for_minutes_is_named_and_not_given_up(lab, network):
    job = two_hosts(lab, network, COUNTING.format(mode="async", width=200))
    server = pid_of(lab, "pserver.0")
    os.kill(server, signal.SIGSTOP)
    with pytest.raises(AssertionError, match="still waiting"):
        wait_until(lambda: not job.nodes[0].running, timeout=200)
    assert "trainer.0 has waited 30 s for pserver.0, which does not answer" in job.nodes[0].err
    os.kill(server, signal.SIGCONT)
    lab.write("go", "")
    job.expect(0)


def test_a_long_wait_names_who_is_missing(lab):
    code = """
        if me.index == 1:
            ps.Client()
        if me.index > 0:
            until("go")
        ps.Client().save("state")
    """
    run = start(lab, code, trainers=3)
    run.wait_for("trainer.0 has waited 30 s in save() for trainer.1, trainer.2 (not connected yet)")
    lab.write("go", "")
    run.expect(0)


def test_a_server_that_is_stuck_on_its_disk_is_the_cause_of_the_hang(lab):
    code = """
        import glob
        client = ps.Client()
        client.save("state")
        if me.index == 0:
            (path,) = glob.glob("state/*/1.rows")
            os.remove(path), os.mkfifo(path)
        psrun.beat()
        client.load("state")
    """
    run = start(lab, code, "--stall_timeout=5", trainers=2).expect(124)
    assert "job failed: pserver.1 is stuck on its disk, reading " in run.err
