"""A Python function as the program of a job, and the values that it returns."""

import re
import sys

import pytest
from python_callers import run_pytest, script

pytestmark = pytest.mark.usefixtures("package_from_the_build")


@pytest.mark.parametrize("flags", ["", "local_nodes=2", "framework='torch'"])
def test_a_function_in_a_script_returns_values_of_its_own_types(lab, flags):
    text = f"""
        import dataclasses, functools

        @dataclasses.dataclass
        class Box:
            content: object

        def work(box, factor):
            return Box(box.content * factor + psrun.identity().index)

        if __name__ == "__main__":
            call = [functools.partial(work, factor=10), Box(4)]
            result = psrun.run(call, server_num=0, worker_num=2, {flags})
            assert result.values == {{"trainer.0": Box(40), "trainer.1": Box(41)}}
            assert not list(result.log_dir.glob(".call*"))
    """
    script(lab, text).expect(0)


def test_a_function_in_a_package_that_runs_with_m_may_use_multiprocessing(lab):
    lab.write("pack/numbers.py", "BASE = 40")
    text = """
        import multiprocessing, psrun

        def double(number):
            return 2 * number

        def work():
            from .numbers import BASE
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return BASE + pool.apply(double, [1])

        if __name__ == "__main__":
            print("got", psrun.run(work, server_num=0, worker_num=1).values)
    """
    lab.write("pack/main.py", text)
    assert "got {'trainer.0': 42}" in lab.spawn(sys.executable, "-m", "pack.main").expect(0).out


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
@pytest.mark.parametrize("package", [False, True])
def test_a_function_in_a_test_module(lab, mode, package):
    text = """
        import psrun

        class Name(str):
            pass

        def name():
            return Name(psrun.identity().name)

        def test_it(psrun_job):
            value = psrun_job(name, server_num=1, worker_num=1).wait().values["pserver.0"]
            assert value == "pserver.0" and type(value) is Name
    """
    lab.write("my-tests/deep/test_it.py", text)
    if package:
        lab.write("my-tests/deep/__init__.py", "")
    assert "1 passed" in run_pytest(lab, f"--import-mode={mode}").expect(0).out


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("def f(): pass\nRUN", 'put that launch under `if __name__ == "__main__":`'),
        ("if __name__ == '__main__':\n  def f(): pass\n  RUN", "define it outside"),
        ("def f(): return threading.Lock()\nif __name__ == '__main__': RUN", "can be pickled"),
        ("def f(): 1 / 0\nif __name__ == '__main__': RUN", "caller.py f\n.*ZeroDivisionError"),
    ],
)
def test_a_function_that_cannot_work_says_why(lab, text, said):
    caller = script(lab, text.replace("RUN", "psrun.run(f, server_num=0, worker_num=1)"))
    assert re.search(f"JobFailed: psrun: job failed.*{said}", caller.expect(1).err, re.DOTALL)


def test_values_are_those_of_the_last_attempt(lab):
    text = """
        def work():
            me = psrun.identity()
            if (me.index, me.restart_count) == (0, 0):
                return "stale"
            if me.index == 0:
                psrun.fail("again")
                sys.exit(1)
            while not list(pathlib.Path(me.log_dir).glob(".call*/*.value")) or me.restart_count:
                time.sleep(0.005)
            sys.exit(1)

        if __name__ == "__main__":
            result = psrun.run(work, server_num=0, max_restart=1, check=False)
            assert (result.attempts, result.values) == (2, {})
    """
    script(lab, text).expect(0)
