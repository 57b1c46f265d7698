"""Signals behind programs that run the trainer: shells, `conda run`, `uv run` and their kind."""

import os
import shutil
import signal
import sys

import pytest
from frameworks import conda_environment
from harness import read, wait_until

TRAINER = """
    import os, signal, sys, time
    for name in sys.argv[1:]:
        signal.signal(signal.Signals[name], lambda number, _: note(signal.Signals(number).name))
    def note(text):
        print(text, file=open("got", "a"), flush=True)
    open("up", "w")
    while not os.path.exists("go"):
        time.sleep(0.01)
    print("saving", flush=True)
    note("saved")
    """
# The two ways of wrappers: it dies of a signal and takes the output along, or it passes it on.
CAPTURES = """
    import subprocess, sys
    subprocess.run(["bash", "-c", '"$@"; exit', "-", *sys.argv[2:]], input=b"", capture_output=True)
    """
FORWARDS = """
    import signal, subprocess, sys
    child = subprocess.Popen(sys.argv[2:])
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    child.wait()
    """


@pytest.fixture(
    params=[
        "captures",
        "forwards",
        "timeout",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("conda", "micromamba", "uv")),
    ]
)
def wrapper(request, lab):
    if request.param == "timeout":
        return ["timeout", 600, sys.executable]
    if request.param in ("captures", "forwards"):
        script = lab.write("wrap.py", CAPTURES if request.param == "captures" else FORWARDS)
        return [sys.executable, script, "run", sys.executable]
    tools = conda_environment("tools", "python=3.12", "conda", "uv")
    lab.env.update(CONDA_NO_PLUGINS="true", UV_OFFLINE="1", UV_CACHE_DIR=str(lab.dir / "uv"))
    return {
        "conda": [tools / "bin/conda", "run", "-p", tools, "python"],
        "micromamba": [shutil.which("micromamba"), "run", "-p", tools, "python"],
        "uv": [tools / "bin/uv", "run", "--no-project", "--python", sys.executable],
    }[request.param]


def start(lab, *words, grace=600):
    lab.write("trainer.py", TRAINER)
    run = lab.psrun("--server_num=0", "--worker_num=1", "--grace", grace, *words)
    wait_until((lab.dir / "up").exists)
    return run


def finish(lab, run, status, *awaited):
    wait_until(lambda: all(word in read(lab.dir / "got") for word in awaited))
    lab.psctl("status").expect(0)
    lab.write("go", "")
    run.expect(status)
    return read(lab.dir / "got").split()


def test_a_trainer_gets_one_sigterm_and_can_save(lab, wrapper):
    run = start(lab, *wrapper, "trainer.py", "SIGTERM")
    run.send(signal.SIGTERM)
    assert finish(lab, run, 143, "SIGTERM") == ["SIGTERM", "saved"]


def test_a_trainer_gets_its_user_signal(lab, wrapper):
    run = start(lab, *wrapper, "trainer.py", "SIGUSR1")
    run.send(signal.SIGUSR1)
    assert finish(lab, run, 0, "SIGUSR1")[-1] == "saved"


@pytest.mark.parametrize(
    ("traps", "handled", "got"),
    [
        ("trap 'echo shell >> got' USR1", "", {"shell"}),
        ("trap 'echo shell >> got' USR1", "SIGUSR1", {"shell", "SIGUSR1"}),
        ("trap true EXIT; trap 'echo shell >> got' USR1", "", {"shell"}),
        ("trap true EXIT", "$HANDLED", {"SIGUSR1"}),
    ],
)
def test_a_user_signal_goes_to_those_that_handle_it(lab, traps, handled, got):
    lab.env["HANDLED"] = "SIGUSR1"
    script = f"#!/bin/bash\n{traps}\n{sys.executable} trainer.py {handled} &\nwait; wait\n"
    run = start(lab, lab.write("batch.sh", script))
    run.send(signal.SIGUSR1)
    assert set(finish(lab, run, 0, *got)) == {*got, "saved"}


def test_a_user_signal_that_nobody_handles_ends_the_trainer(lab):
    run = start(lab, "sh", "-c", f"{sys.executable} trainer.py; exit $?")
    run.send(signal.SIGUSR1)
    run.expect(128 + signal.SIGUSR1)


@pytest.mark.parametrize("helper", ["['cat', sys.argv[-1]]", "[sys.executable, *sys.argv]"])
def test_a_trainer_is_not_taken_for_the_wrapper_of_its_helper(lab, helper):
    os.mkfifo(lab.dir / "data")
    starts_helper = f"""
    import os, subprocess, sys
    if "HELPER" in os.environ:
        open("data").read()
    subprocess.Popen({helper}, env=dict(os.environ, HELPER="1"))
    sys.argv.pop()"""
    run = start(lab, lab.write("parent.py", starts_helper + TRAINER), "SIGTERM", "data")
    run.send(signal.SIGTERM)
    assert finish(lab, run, 143, "SIGTERM") == ["SIGTERM", "saved"]
