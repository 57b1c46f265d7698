"""Trainers that use psrun.ps on the built-in servers."""

import os
import signal
import textwrap

from harness import BUILD, client_python, status, wait_until

PYTHON = {"PYTHONPATH": str(BUILD / "python")}
PRELUDE = """
import os, signal, sys, threading, time, traceback
import numpy as np, psrun, pytest
from psrun import ps
me = psrun.identity()
SUBTRACT = ps.SGD(lr=1)
def ones(count, width=2): return np.ones((count, width), np.float32)
def until(name):
    while not os.path.exists(name): time.sleep(0.01)
"""
# It made the saves in tests/fixtures/ps, and checks one that is there. `extra` is $COPIES long.
SAMPLE = """
    extra = b"step 3" * int(os.environ.get("COPIES", 1))
    client = ps.Client()
    items = client.table("items", 2, optimizer=ps.Adam(lr=0.5), admit_after=2, max_age=3)
    users = client.table("users", 1, optimizer=SUBTRACT)
    if not os.path.exists("state"):
        for ids in (range(8), range(6), [0, 1]):
            items.push(ids, ones(len(ids)))
        users.push([-1, 2**40], [[1], [2]])
        client.save("state", extra=extra)
    assert client.load("state") == extra
    saved = ps.read("state")
    assert list(saved) == ["items", "users"]
    for ids, rows in (saved["users"], users.export()):
        assert (ids.tolist(), rows.tolist()) == ([-1, 2**40], [[-1], [-2]])
    # Adam's state goes on, id 6 had one push, and ids 2 to 5 are the first to be too old.
    items.push([0, 6], -ones(2))
    items.push([9], ones(1))
    ids, rows = items.export()
    assert ids.tolist() == [0, 1, 6]
    assert rows[:, 0].tolist() == pytest.approx([-1 - 0.5 * 0.071 / 0.271, -1, 0.5], abs=1e-4)
"""
# Likewise for the chain of incremental saves.
CHAIN = """
    client = ps.Client()
    halves = client.table("halves", 2, optimizer=SUBTRACT, dtype="float16")
    recent = client.table("recent", 2, optimizer=SUBTRACT, dtype="bfloat16", max_age=2)
    if not os.path.exists("state"):
        for ids in (range(300), [7], [7, 300]):
            halves.push(ids, ones(len(ids)))
            ages = range(20) if len(ids) == 300 else range(1, 20)
            recent.push(ages, ones(len(ages)))
            client.save("state", extra=b"%d ids" % len(ids), incremental=True)
    assert client.load("state") == b"2 ids" and len(os.listdir("state")) == 3
    for ids, rows in (halves.export(), ps.read("state")["halves"]):
        assert ids.tolist() == [*range(301)]
        assert rows[:, 0].tolist() == [-1] * 7 + [-3] + [-1] * 293
    assert recent.export()[0].tolist() == [*range(1, 20)]
    assert ps.open("state")["recent"].lookup([0, 1]).tolist() == [[0, 0], [-3, -3]]
"""


def role(lab, code):
    return client_python(lab), lab.write("role.py", PRELUDE + textwrap.dedent(code))


def start(lab, code, *flags, servers=2, trainers=1, **options):
    counts = ["--builtin_servers", "--server_num", servers, "--worker_num", trainers]
    options["env"] = {**PYTHON, **options.get("env", {})}
    return lab.psrun(*counts, *flags, *role(lab, code), **options)


def kill(lab, name, folder="logs"):
    def running():
        (found,) = [each for each in status(lab, folder)["processes"] if each["name"] == name]
        return found["state"] in ("running", "ready") and found["pid"]

    os.kill(wait_until(running, name), signal.SIGKILL)
