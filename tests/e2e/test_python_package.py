"""The Python package, used as people use it: from their own scripts and their own pytest."""

import os
import re
import shutil
import signal
import sys

import pytest
from harness import ROOT, wait_until
from python_callers import run_pytest, script

EXAMPLE = ROOT / "configs/examples/testing"
pytestmark = pytest.mark.usefixtures("package_from_the_build")


@pytest.mark.parametrize("words", [(), ("--numprocesses", 2)])
def test_the_manuals_example_passes(lab, words):
    shutil.copytree(EXAMPLE, lab.dir / "example")
    assert "4 passed" in run_pytest(lab, "example", *words).expect(0).out
    assert not (lab.dir / "logs").exists()


def test_history_and_tolerated_failures_of_a_real_job(lab):
    code = """
        import psrun
        script = "[ $PSRUN_RESTART_COUNT$PSRUN_NAME = 1trainer.0 ] || exit 3"
        result = psrun.run(["sh", "-c", script], server_num=0, tolerate=1, max_restart=1)
        print([each.cause and each.cause.exit_code for each in result.history])
        print([each.tolerated for each in result.processes.values()])
        """
    run = lab.spawn(sys.executable, lab.write("launch.py", code))
    assert run.expect(0).out == "[3, None]\n[False, True]\n"


def test_the_manual_shows_the_example_as_it_is():
    assert (EXAMPLE / "test_model.py").read_text() in (ROOT / "docs/testing.md").read_text()


def test_a_role_loads_only_what_it_uses(lab):
    text = """
        import sys, psrun
        assert "psrun_sdk" not in sys.modules
        import psrun_sdk
        assert all(getattr(psrun, name) is getattr(psrun_sdk, name) for name in psrun_sdk.__all__)
        assert not [name for name in sys.modules if name.startswith(("psrun.", "subprocess"))]
        assert all(hasattr(psrun, name) for name in psrun.__all__) and not hasattr(psrun, "nothing")
        psrun.fail("no data")
    """
    lab.write("role.py", text)
    assert "no data" in lab.psrun("--server_num", 0, "role.py").expect(1).err


def test_keywords_become_flags_and_the_result_has_the_logs(lab):
    lab.write("show.py", "import os, sys; print(sys.executable, sys.argv[1:], os.environ['A'])")
    text = """
        import datetime
        result = psrun.run(
            [pathlib.Path("show.py"), "--lr", 0.1, "a b"], server_num=0, worker_num=3,
            env={"A": "x, y=z", "B": 1}, console=["trainer.0", "trainer.2"], no_prefix=True,
            print_config=False, log_dir=pathlib.Path("my logs"), job_id="mine", gpus=None,
            grace=0.5, timeout=datetime.timedelta(minutes=1))
        assert (result.status, result.exit_code, result.cause) == ("succeeded", 0, None)
        assert (result.job_id, result.attempts) == ("mine", 1)
        assert result.log_dir == pathlib.Path("my logs").absolute()
        assert result.log("trainer.1") == f"{sys.executable} ['--lr', '0.1', 'a b'] x, y=z\\n"
        assert [process.exit_code for process in result.processes.values()] == [0, 0, 0]
        assert "it has trainer.0, " in str(raised(ValueError, result.log, "trainer.3"))
    """
    caller = script(lab, text).expect(0)
    assert len(caller.out.splitlines()) == 2 and "[trainer" not in caller.out
    assert "succeeded" in caller.err and "ENDPOINT" not in caller.err


def test_a_module_and_a_job_file_can_be_the_program(lab):
    lab.write("go", "")
    lab.write("job.yaml", "roles: {pserver: {count: 0}, trainer: {command: [role.py]}}")
    text = """
        assert "up in" in psrun.run(["-m", "role"], server_num=0).log("trainer.0")
        assert "up in" in psrun.run(config="job.yaml").log("trainer.0")
        assert psrun.run("role.py", dry_run=True).processes == {}
    """
    script(lab, text).expect(0)


@pytest.mark.parametrize("flags", ["", "local_nodes=2", "max_restart=1", "log_level='error'"])
def test_a_failure_raises_the_failure_block(lab, flags):
    text = f"""
        import pickle
        words = ["sh", "-c", "[ $PSRUN_NAME = trainer.1 ] || exec sleep 600; echo bad; exit 3"]
        error = pickle.loads(pickle.dumps(raised(psrun.JobFailed, psrun.run, words, {flags})))
        pathlib.Path("block").write_text(str(error))
        assert (error.result.status, error.result.exit_code) == ("failed", 3)
        assert (error.result.cause.process, error.result.cause.tail[-1]) == ("trainer.1", "bad")
    """
    caller = script(lab, text).expect(0)
    block = (lab.dir / "block").read_text()
    assert block.startswith("psrun: job failed: trainer.1 exited with status 3\n")
    assert caller.err.endswith(block + "\n")


def test_bad_input_gets_a_remedy(lab):
    text = """
        def says(kind, *args, **flags):
            return str(raised(kind, psrun.run, *args, **flags))

        assert "--worker_num" in says(psrun.JobFailed, "role.py", worker_nun=2)
        result = psrun.run("role.py", worker_num="many", check=False)
        assert result.exit_code == 2 and "worker_num" in result.cause.reason
        assert psrun.run("missing.py", check=False).exit_code == 127
        assert "separate words" in says(psrun.JobFailed, "role.py --lr 1")
        assert "env['A'] cannot take None" in says(TypeError, "role.py", env={"A": None})
        assert "top level" in says(TypeError, lambda: 1)
        assert "another folder" in says(OSError, "role.py", log_dir="role.py/logs")
    """
    script(lab, text).expect(0)
    typed = lab.spawn(sys.executable, "-c", "import psrun\ndef f(): pass\npsrun.run(f)")
    assert "f is not defined in a file" in typed.expect(1).err


def test_the_package_alone_says_how_to_get_the_programs(lab):
    lab.env.update(PYTHONPATH=str(ROOT / "roles/sdk/python"), PATH=str(lab.dir))
    assert "put build/python on PYTHONPATH" in script(lab, "psrun.run('role.py')").expect(1).err


@pytest.mark.parametrize("flags", ["", "local_nodes=2"])
def test_a_killed_process_restarts_the_job(lab, flags):
    text = f"""
        with psrun.start("role.py", server_num=2, worker_num=2, max_restart=1, {flags}) as job:
            job.wait_for("up in attempt 0", process="trainer", count=2)
            job.kill("pserver.1")
            job.wait_for("up in attempt 1", process="trainer.1")
            assert job.running and job.log("trainer.1").count("up in") == 2
            pathlib.Path("go").touch()
            assert job.wait(timeout=60).attempts == 2
    """
    script(lab, text).expect(0)


@pytest.mark.parametrize("flags", ["", "local_nodes=2"])
def test_kill_waits_for_the_process_to_start(lab, flags):
    text = f"""
        with psrun.start(["sleep", 600], {flags}) as job:
            job.kill("trainer.1", signal.SIGUSR1)
            cause = job.wait(check=False).cause
            assert (cause.process, cause.signal) == ("trainer.1", signal.SIGUSR1)
            assert "ended before" in str(raised(psrun.JobFailed, job.kill, "trainer.0"))
    """
    script(lab, text).expect(0)


def test_waiting_ends_with_the_time_limit_or_the_job(lab):
    text = """
        with psrun.start("role.py") as job:
            job.wait_for("up in")
            assert "| [" in str(raised(TimeoutError, job.wait_for, "never", timeout=0.05))
            assert "still running" in str(raised(TimeoutError, job.wait, timeout=0))
            assert "it has pserver.0" in str(raised(ValueError, job.wait_for, "up", "trainer.7"))
            assert "no process" in str(raised(ValueError, job.kill, "trainer.7"))
            pathlib.Path("go").touch()
            error = raised(psrun.JobFailed, job.wait_for, "never")
            assert "ended before it printed 'never'" in str(error) and error.result.exit_code == 0
            job.wait_for("up in", "trainer.1")
        error = raised(psrun.JobFailed, psrun.start("false").wait_for, "never", "trainer.0")
        assert "psrun: job failed: " in str(error)
        error = raised(psrun.JobFailed, psrun.start("true", nonsense=1).wait_for, "never")
        assert "--nonsense" in str(error)
    """
    script(lab, text).expect(0)


def test_an_earlier_jobs_files_are_not_taken_for_this_ones(lab):
    text = """
        flags = dict(log_dir="same", server_num=0)
        for _ in range(5):
            psrun.run(["echo", "old"], **flags)
            job = psrun.start(["echo", "new"], **flags)
            raised(psrun.JobFailed, job.wait_for, "old")
            assert job.log_dir.name == "same"
        assert psrun.run("true", dry_run=True, **flags).processes == {}
    """
    script(lab, text).expect(0)


@pytest.mark.parametrize("log_dir", [None, "same"])
def test_jobs_run_side_by_side(lab, log_dir):
    text = f"""
        from concurrent.futures import ThreadPoolExecutor

        def one(number):
            job = psrun.start(["echo", number], server_num=0, log_dir={log_dir!r})
            all_started.wait()
            return job.wait()

        all_started = threading.Barrier(8)
        results = list(ThreadPoolExecutor(8).map(one, range(8)))
        assert [int(result.log("trainer.1")) for result in results] == list(range(8))
    """
    script(lab, text).expect(0)


def test_a_job_from_the_command_line_keeps_its_folder(lab):
    other = lab.psrun("role.py").wait_for("up in", count=4)
    text = """
        with psrun.start(["sleep", 600], log_dir="logs") as job:
            job.kill("trainer.0")
            assert job.wait(check=False).cause.process == "trainer.0"
    """
    script(lab, text).expect(0)
    lab.write("go", "")
    other.expect(0)


def test_leaving_the_block_stops_the_job_at_any_stage(lab):
    text = """
        descriptors = os.listdir("/proc/self/fd")
        for wait in (False, True):
            with psrun.start(["role.py", "daemon"]) as job:
                if wait:
                    job.wait_for("up in", count=4)
            assert not job.running
            assert (job.stop().status, job.stop().exit_code) == ("stopped", 143)
        assert os.listdir("/proc/self/fd") == descriptors
    """
    script(lab, text).expect(0)


def test_a_job_outlives_the_thread_that_started_it_and_a_forked_child(lab):
    text = """
        jobs = []
        thread = threading.Thread(target=lambda: jobs.append(psrun.start("role.py")))
        thread.start()
        thread.join()
        os.waitpid(os.fork() or os._exit(0), 0)
        jobs[0].wait_for("up in", count=4)
        pathlib.Path("go").touch()
        jobs[0].wait()
    """
    script(lab, text).expect(0)


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGKILL, ""), (signal.SIGKILL, "local_nodes=2"), (signal.SIGINT, "")],
)
def test_nothing_outlives_pytest(lab, number, flags):
    text = f"""
        import os, pathlib, time

        def test_it(psrun_job):
            job = psrun_job(["role.py", "daemon"], {flags})
            job.wait_for("up in", count=4)
            if not (loader := os.fork()):
                time.sleep(600)
            pathlib.Path("pid").write_text(str(loader))
            os.rename("pid", "loader")
            job.wait()
    """
    lab.write("test_it.py", text)
    runner = run_pytest(lab)
    wait_until((lab.dir / "loader").exists)
    loader = int((lab.dir / "loader").read_text())
    runner.send(number)
    wait_until(lambda: lab.survivors() == [loader], "all but the test's own child to go")
    os.kill(loader, signal.SIGKILL)
    wait_until(lambda: not lab.survivors())


def test_the_fixture_fails_a_test_whose_job_failed_and_stops_the_others(lab):
    text = """
        import time

        def until_over(job):
            while job.running:
                time.sleep(0.005)

        def test_waited(psrun_job):
            psrun_job(["sh", "-c", "exit 3"]).wait()

        def test_unnoticed(psrun_job):
            until_over(psrun_job(["sh", "-c", "exit 4"]))

        def test_expected(psrun_job):
            psrun_job("false").wait(check=False)

        def test_killed(psrun_job):
            job = psrun_job("role.py")
            job.kill("trainer.0")
            until_over(job)

        def test_left_running(psrun_job, tmp_path):
            global left
            left = [psrun_job("role.py"), psrun_job("role.py")]
            assert [job.log_dir.parent for job in left] == [tmp_path, tmp_path]

        def test_afterwards():
            assert [job.running for job in left] == [False, False]
    """
    lab.write("test_it.py", text)
    out = run_pytest(lab).expect(1).out
    assert "2 failed, 4 passed" in out
    assert re.findall(r"^E .*JobFailed: psrun: job failed: .* status (\d)", out, re.M) == ["3", "4"]


def test_newer_keys_of_the_result_are_exposed_and_unknown_ones_skipped(lab):
    text = f"""
        from psrun._result import parse_result
        sample = pathlib.Path("{ROOT}/tests/fixtures/results/format-1/result.json")
        data = json.loads(sample.read_text())
        old = parse_result(data, sample.parent, {{}})
        assert old.history == [] and not old.processes["trainer.0"].tolerated
        data["history"] = [dict(attempt=0, nodes=2, seconds=1.5, cause=data["cause"], more=1)]
        data["processes"][1]["tolerated"] = True
        new = parse_result(data, sample.parent, {{}})
        assert new.history == [psrun.Attempt(0, 2, 1.5, old.cause)]
        assert new.processes["trainer.0"].tolerated
    """
    script(lab, text).expect(0)
