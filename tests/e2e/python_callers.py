"""Scripts and pytest runs that use the Python package of the build."""

import sys
import textwrap

import pytest
from harness import BUILD

ROLE = """
    import os, subprocess, sys, time
    if sys.argv[1:] == ["daemon"]:
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    print("up in attempt", os.environ["PSRUN_RESTART_COUNT"])
    while not os.path.exists("go"):
        time.sleep(0.005)
"""
PRELUDE = """
import json, os, pathlib, signal, sys, threading, time
import psrun

def raised(kind, call, *args, **keywords):
    try:
        call(*args, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")
"""


@pytest.fixture
def package_from_the_build(lab):
    lab.env.update(PYTHONPATH=str(BUILD / "python"), PATH="/usr/bin:/bin")
    lab.write("role.py", ROLE)


def script(lab, text):
    lab.write("caller.py", PRELUDE + textwrap.dedent(text))
    return lab.spawn(sys.executable, "-u", "caller.py")


def run_pytest(lab, *words):
    return lab.spawn(sys.executable, "-m", "pytest", "-q", *words)
