"""The real cause of a failure or a hang."""

import os
import random
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import ROOT
from hosts import Job

CASCADE = ROOT / "tests/e2e/jobs/socket_cascade.py"
PAIR = ("--server_num", 1, "--worker_num", 1)
ALL_UP = "touch $PSRUN_NAME; until [ $(ls *.[0-9] | wc -l) = 4 ]; do sleep 0.01; done; "


def name_the_cascades_culprit(lab, cleanup, nodes):
    if nodes == 1:
        block = lab.psrun(*PAIR, CASCADE, cleanup).expect(1).err
    else:
        job = Job(lab, 2, "--server_nodes", 1, "--worker_nodes", 0)
        block = job.start_all(CASCADE, cleanup).expect_one_verdict(1)
    assert "job failed: pserver.0" in block
    assert "| Traceback (most" in block and "| ValueError: bad gradient" in block
    return block


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_culprit_is_named_though_its_victim_exits_first(lab, nodes):
    assert "victims   trainer.0" in name_the_cascades_culprit(lab, 1, nodes)


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_the_culprit_is_named_in_50_runs_of_50(lab, nodes):
    rng = random.Random(nodes)
    for _ in range(50):
        name_the_cascades_culprit(lab, rng.choice([0, rng.uniform(0, 2)]), nodes)


def test_a_bind_error_is_the_cause_and_not_the_refused_connections(lab):
    script = """
        import os, pathlib, socket, time
        host, port = os.environ["ENDPOINTS"].split(":")
        if os.environ["TRAINING_ROLE"] == "TRAINER":
            try:
                socket.create_connection((host, int(port)))
            finally:
                pathlib.Path("pid").write_text(str(os.getpid()))
        pid = pathlib.Path("pid")
        while not pid.exists() or os.path.exists(f"/proc/{pid.read_text()}"):
            time.sleep(0.01)
        held = socket.create_server((host, int(port)))
        socket.socket().bind((host, int(port)))
        """
    run = lab.psrun(*PAIR, "--settle", 60, lab.write("job.py", script)).expect(1)
    assert "job failed: pserver.0" in run.err and "remedy    another program holds" in run.err


def test_it_says_when_only_victims_were_seen(lab):
    script = "[ $PSRUN_NAME = trainer.1 ] || exec sleep 600; echo Connection refused; exit 5"
    assert "only victims" in lab.psrun("--settle", 0.1, "sh", "-c", script).expect(5).err


def test_an_ordinary_failure_does_not_wait_to_settle(lab):
    script = "[ $PSRUN_NAME = trainer.1 ] || exec sleep 600; echo Connection refused; seq 9; exit 5"
    lab.psrun("--settle", "inf", "sh", "-c", script).expect(5)


def test_a_long_traceback_is_shown_whole(lab):
    calls = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(12))
    lab.write("job.py", calls + "def f12(): import nonesuch\nprint('earlier')\nf0()\n")
    block = lab.psrun("job.py").expect(1).err
    assert "| Traceback" in block and all(f"in f{n}\n" in block for n in range(13))
    assert "earlier" not in block and "remedy    install the module" in block


def test_identical_failures_are_folded(lab):
    script = "trap '' TERM; " + ALL_UP + "echo 'No space left on device'; exit 1"
    block = lab.psrun("sh", "-c", script).expect(1).err
    assert re.search(r"likewise  (\S+, ){2}\S+ failed in the same way", block)
    assert "remedy    the disk is full" in block


@pytest.fixture
def small_cgroup():
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    parent = f"/sys/fs/cgroup/memory{own['memory']}" if "memory" in own else "/sys/fs/cgroup"
    folder = Path(parent, f"psrun-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot create a cgroup: {error}")
    try:
        limit = folder / ("memory.limit_in_bytes" if "memory" in own else "memory.max")
        if not limit.exists():
            pytest.skip("no memory controller")
        limit.write_text("150M")
        yield ["sh", "-c", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "sh"]
    finally:
        folder.rmdir()


@pytest.mark.parametrize(
    ("code", "for_memory"), [("b'x' * 2**30", True), ("import os; os.kill(0, 9)", False)]
)
def test_a_kill_for_memory_is_told_from_other_kills(small_cgroup, lab, code, for_memory):
    flags = ("--server_num", 0, "--worker_num", 1)
    run = lab.psrun(*flags, sys.executable, "-c", code, via=small_cgroup).expect(137)
    assert ("ran out of memory" in run.err) == for_memory


@pytest.mark.parametrize(("then", "status"), [("exit 7", 7), ("exit 0", 1), ("exec sleep 600", 1)])
def test_a_role_can_say_why_it_fails(lab, then, status):
    script = f"[ $PSRUN_NAME = trainer.1 ] || exec sleep 600; psctl notify fail loss is NaN; {then}"
    run = lab.psrun("sh", "-c", script).expect(status)
    assert re.search("job failed: trainer.1 .*: loss is NaN", run.err)


@pytest.mark.parametrize("late", [None, "pserver.1", "trainer.0"])
def test_ready_means_that_it_said_so_or_listens(lab, late):
    script = f"""
        import os, select, socket, subprocess, time
        host, port = os.environ["PSRUN_ENDPOINT"].split(":")
        if os.environ["PSRUN_NAME"] == "{late}":
            time.sleep(600)
        if os.environ["PSRUN_ROLE"] == "pserver":
            select.select([socket.create_server((host, int(port)))], [], [])
            raise SystemExit("psrun connected")
        subprocess.run(["psctl", "notify", "ready"])
        time.sleep(600)
        """
    run = lab.psrun(
        "--ready_timeout", 3, "--timeout", 600 if late else 4, lab.write("j.py", script)
    )
    expected = f"{late} was not ready within" if late else "did not end within --timeout"
    assert expected in run.expect(124).err


def test_a_silent_trainer_is_named_with_its_state_and_stack(lab):
    script = """
        import os, time
        def load_batch():
            time.sleep(600)
        print("started")
        if os.environ["PSRUN_NAME"] != "trainer.0":
            load_batch()
        while True:
            print("step"), time.sleep(0.02)
        """
    lab.write("job.py", script)
    run = lab.psrun("--stall_timeout", 2, "sh", "-c", "python3 job.py; true").expect(124)
    assert "job failed: trainer.1 stalled: no output" in run.err
    assert re.search(r"stuck     trainer.1: sleeping \(S\).*\n.*job.py:3 in load_batch", run.err)
    result = lab.result()
    assert (result["status"], result["cause"]["tail"]) == ("timed_out", ["started"])


def test_once_a_trainer_beats_its_output_does_not_count(lab):
    script = "psctl notify beat; while :; do echo busy; sleep 0.02; done"
    assert "no beat" in lab.psrun("--stall_timeout", 1, "sh", "-c", script).expect(124).err


def test_beats_keep_a_quiet_trainer_alive(lab):
    script = "while :; do psctl notify beat; sleep 0.1; done"
    run = lab.psrun("--stall_timeout", 2, "--timeout", 3, "sh", "-c", script).expect(124)
    assert "did not end within --timeout" in run.err


@pytest.mark.parametrize("name", ["pserver.1", "trainer.1"])
def test_when_all_wait_on_a_frozen_process_that_one_is_named(lab, name):
    job = Job(lab, 2, "--stall_timeout", 3).start_all("train", "--epochs", 100000)
    job.nodes[0].wait_for("epoch 1/")
    lab.psctl("--log_dir", "logs0", "kill", name, "--signal", "STOP").expect(0)
    block = job.expect_one_verdict(124)
    assert f"job failed: {name} is frozen" in block and f"{name}: stopped (T)" in block


def test_a_stopped_process_is_reported_with_no_timeout_set(lab):
    run = lab.psrun("sh", "-c", "[ $PSRUN_NAME != trainer.1 ] || kill -STOP $$")
    pid = re.search(r"trainer.1 \(pid (\d+)\) was stopped", run.wait_for("kill -CONT").err)[1]
    os.kill(int(pid), signal.SIGCONT)
    run.expect(0)
