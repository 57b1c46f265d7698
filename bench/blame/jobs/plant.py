"""Gives the Python jobs their steps, and the fault that corpus.py describes."""

from __future__ import annotations

import contextlib
import ctypes
import io
import itertools
import os
import pickle
import random
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Callable, Iterator, TypeVar

T = TypeVar("T")

NAME = os.environ["PSRUN_NAME"]
IS_CULPRIT = os.environ["CULPRIT"] == NAME
FAULT, *TRAITS = os.environ["FAULT"].split("-")
MANNER = ("slow" if "slow" in TRAITS else "") if IS_CULPRIT else os.environ["VICTIMS"]
IS_SERVER = os.environ["PSRUN_ROLE"] == "pserver"
TRAINERS = int(os.environ["TRAINER_NUM"])


def addresses(variable: str) -> list[tuple[str, int]]:
    pairs = (each.split(":") for each in os.environ[variable].split(","))
    return [(host, int(port)) for host, port in pairs]


def dial_servers(connect: Callable[[tuple[str, int]], T]) -> Iterator[T]:
    for address in addresses("ENDPOINTS"):
        while True:
            try:
                yield connect(address)
                break
            except ConnectionRefusedError:
                time.sleep(0.02)


def strike() -> None:
    Path("struck").write_text(str(time.monotonic()))
    if FAULT == "exit":
        print("the loss is not finite", file=sys.stderr)
        os._exit(1)
    elif FAULT == "error":
        float("0,25")
    elif FAULT == "eof":
        pickle.load(io.BytesIO())
    elif FAULT == "refused":
        socket.create_connection(("127.0.0.1", 5000))
    elif FAULT == "early":
        sys.exit(0)
    elif FAULT == "segv":
        ctypes.string_at(0)
    elif FAULT == "abort":
        os.abort()
    elif FAULT == "kill":
        signal.raise_signal(signal.SIGKILL)
    elif FAULT == "absent":
        time.sleep(600)


def steps() -> Iterator[int]:
    for step in itertools.count():
        if step % 20 == 0:
            print("step", step)
        time.sleep(random.uniform(0, 0.004))  # Stands for computing.
        if IS_CULPRIT and step >= 3 and os.path.exists("strike"):
            strike()
        yield step


@contextlib.contextmanager
def job() -> Iterator[contextlib.ExitStack]:
    """Closes what is put on the stack, and then ends in this process's manner."""
    try:
        with contextlib.ExitStack() as stack:
            yield stack
    except Exception:
        if MANNER == "silent":
            sys.exit(1)
        raise
    finally:
        if MANNER == "slow":
            time.sleep(random.uniform(0.1, 1.5))
