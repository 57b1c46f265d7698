"""--preload: a waiting Python becomes the process, and the script cannot tell."""

import re
import signal
import sys

import pytest
from frameworks import cluster, refusal  # noqa: F401
from harness import read, wait_until
from hosts import ElasticJob

ONE_TRAINER = ["--server_num", 0, "--worker_num", 1]

# It notes each import, and which attempt's variables the process had at that time.
HEAVY = """
    import os, sys
    print("importing"), print("a warning", file=sys.stderr)
    BORN = open("/proc/self/environ").read().split("PSRUN_RESTART_COUNT=")[1][0]
    with open("imports", "a") as file:
        print(os.getpid(), file=file)
    """
PORTRAIT = """
    import json, os, signal, sys, threading
    import heavy
    main = {key: str(value).split(" at ")[0] for key, value in globals().items() if key[0] == "_"}
    masks = [line for line in open("/proc/self/status") if line[:4] in ("SigB", "SigI", "SigC")]
    files = [os.readlink(f"/proc/self/fd/{n}").split(":")[0] for n in range(3)]
    print(json.dumps([
        dict(os.environ), sys.argv, sys.path, main, masks, files, os.listdir("/proc/self/fd"),
        threading.active_count(), open("/proc/self/cmdline").read(), sys.stdin.read(),
        os.getsid(0) == os.getpid(), str(sys.exc_info()), type(os.environ).__name__,
    ], sort_keys=True))
    raise ValueError("bad gradient")
    """
# The first life fails once its successor has imported the module.
RESTARTS = """
    import os, time, heavy
    life = os.environ["PSRUN_RESTART_COUNT"]
    print(f"life {life}, born in {heavy.BORN}")
    while life == "0" and len(open("imports").readlines()) < 2:
        time.sleep(0.01)
    raise SystemExit(life == "0")
    """


@pytest.fixture(autouse=True)
def heavy(lab):
    lab.write("heavy.py", HEAVY)


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]])
def test_the_script_sees_what_a_fresh_process_does(lab, program):
    lab.write("job.py", PORTRAIT)
    lab.write("site/sitecustomize.py", "import os; os.environ['CUSTOMISED'] = 'yes'")

    def portrait(*flags):
        env = {"PYTHONPATH": str(lab.dir / "site")}
        lab.psrun(*ONE_TRAINER, "--job_id=j", *flags, *program, "a b", "", env=env).expect(1)
        varying = r'psrun-\w{6}|RUN_ID": "\w+|\b6\d\d\d\b'  # The private folder, and ports.
        return re.sub(varying, "", lab.log("workerlog.0"))

    assert portrait("--preload", "heavy") == (fresh := portrait())
    assert fresh.startswith("importing\na warning\n") and '"CUSTOMISED": "yes"' in fresh
    assert len(read(lab.dir / "imports").split()) == 2


@pytest.mark.parametrize("restart", ["job", "trainer"])
def test_a_restart_takes_the_waiting_python_and_has_no_pause(lab, restart):
    flags = ["--preload", "heavy", "--max_restart", 1, "--restart", restart]
    run = lab.psrun(*ONE_TRAINER, *flags, lab.write("job.py", RESTARTS)).expect(0)
    assert "life 1, born in 0" in run.out and " in 0 ms" in run.err
    assert str(lab.result()["processes"][0]["pid"]) == read(lab.dir / "imports").split()[1]


def test_a_module_that_has_read_a_changed_variable_is_imported_afresh(lab):
    lab.write("picky.py", "import os; LIFE = os.environ.get('PSRUN_RESTART_COUNT')")
    script = lab.write("job.py", "\n    import picky; print('picky', picky.LIFE)" + RESTARTS)
    run = lab.psrun(*ONE_TRAINER, "--preload", "picky,heavy", "--max_restart", 1, script).expect(0)
    assert "picky 1" in run.out and "life 1, born in 1" in run.out
    assert "may depend on PSRUN_RESTART_COUNT" in run.out


def test_a_waiting_python_that_was_killed_is_done_without(lab):
    script = "import os, heavy; print('up'); os.environ['PSRUN_RESTART_COUNT'] == '0' and input()"
    flags = ["--preload", "heavy", "--max_restart", 1, "--stdin", "trainer.0"]
    run = lab.psrun(*ONE_TRAINER, *flags, lab.write("job.py", script), stdin=-1)
    standby = wait_until(lambda: read(lab.dir / "imports").split()[1:])
    lab.spawn("kill", "-KILL", *standby).expect(0)
    wait_until(lambda: int(standby[0]) not in lab.survivors())
    run.process.stdin.close()
    assert run.expect(0).out.count("] up") == 2


def test_a_newcomer_imports_before_it_joins(lab):
    script = """
        import os, time
        line = "attempt $PSRUN_RESTART_COUNT: $PSRUN_NODE_RANK of $PSRUN_NODE_COUNT"
        print(os.path.expandvars(line))
        import heavy
        print("born in", heavy.BORN)
        while not os.path.exists("go"):
            time.sleep(0.01)
        """
    job = ElasticJob(lab, 2, "1:2", "--last_call", 0, "--preload", "heavy")
    job.start(0, lab.write("job.py", script))
    job.wait_for_attempt(0, 0).start(1, lab.dir / "job.py").wait_for("born in 0")
    assert job.wait_for_attempt(1, 0, 1).finish() == [1, 2]


@pytest.mark.parametrize("nodes", [[], ["--local_nodes", 2]])
def test_a_module_that_cannot_be_imported_starts_nothing(lab, nodes):
    script = lab.write("job.py", "open('ran', 'w')")
    run = lab.psrun(*nodes, "--preload", "json,hevy", script).expect(2)
    assert "No module named 'hevy'" in run.err and not (lab.dir / "ran").exists()


def test_a_module_may_come_from_the_set_up(lab):
    script = lab.write("job.py", "import late")
    lab.psrun(*ONE_TRAINER, "--preload", "late", "--setup", "touch late.py", script).expect(0)


def test_a_python_that_ignores_the_hook_never_gets_the_script(lab):
    python = lab.write("python3", f'#!/bin/sh\nexec {sys.executable} -I "$@"')
    script = lab.write("job.py", "open('ran', 'w')")
    run = lab.psrun("--python", python, "--preload", "json", script).expect(2)
    assert "ignores PYTHONPATH" in run.err and not (lab.dir / "ran").exists()


def test_an_import_that_hangs_can_be_interrupted_and_has_a_limit(lab):
    lab.write("stuck.py", "import time; time.sleep(600)")
    words = ["--preload", "heavy,stuck", lab.write("job.py", "")]
    run = lab.psrun(*words)
    wait_until(lambda: read(lab.dir / "imports"))
    run.send(signal.SIGINT)
    run.expect(130)
    assert "imports have not ended" in lab.psrun("--join_timeout", 1, *words).expect(124).err


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["true"], "no role is a Python program"),
        ([sys.executable, "-I", "heavy.py"], "-I, -E and -S"),
        (["--framework", "mpi", "heavy.py"], "out of turn"),
    ],
)
def test_what_cannot_be_preloaded_is_refused(lab, words, why):
    assert why in refusal(lab, "--preload", "json", *words)


@pytest.mark.frameworks
def test_ddp_restarts_with_torch_already_imported(lab, cluster):  # noqa: F811
    script = """
        import os, sys, time
        assert "torch._dynamo" in sys.modules
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.ones(1))
        dist.destroy_process_group()
        print("total", int(total), "threads", torch.get_num_threads())
        while os.environ["PSRUN_RESTART_COUNT"] == "0":
            time.sleep(0.01)
            assert len(open("imports").readlines()) < 4
        """
    flags = ["--framework", "torch", "--preload", "heavy,torch", "--max_restart", 1]
    (run,) = cluster.run(1, *flags, "--env", "OMP_NUM_THREADS=1", lab.write("job.py", script))
    assert run.out.count("total 2 threads 1") == 4 and "no use" not in run.out
