"""The C++ client's functions (roles/ps/python/api.cpp), and the thread that calls them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import queue
import threading
from concurrent import futures
from concurrent.futures import Future
from ctypes import POINTER, c_bool, c_char_p, c_double, c_float, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, Callable, TypeVar

from ._command import find_program

T = TypeVar("T")


class Error(RuntimeError):
    """A request was turned down and changed nothing."""


class PeerLost(Error):
    """A peer is gone, and what was sent to it may not have taken effect."""


class TrainerLost(PeerLost):
    """A barrier cannot complete unless a trainer comes back."""


class OptimizerSpec(ctypes.Structure):
    _fields_ = [
        ("rule", c_uint32),
        *((name, c_float) for name in ("lr", "l1", "l2", "eps", "beta1", "beta2")),
    ]


class TableSpec(ctypes.Structure):
    _fields_ = [
        ("width", c_uint32),
        ("optimizer", OptimizerSpec),
        ("init_range", c_float),
        *((name, c_uint32) for name in ("seed", "admit_after", "max_age")),
        ("max_rows", ctypes.c_uint64),
        ("precision", c_uint32),
        *((name, ctypes.c_uint16) for name in ("any_rule", "normal_init")),
    ]


class Pull(ctypes.Structure):
    _fields_ = [(name, c_size_t) for name in ("table", "count", "ids", "rows", "first_values")]


StartOver = ctypes.CFUNCTYPE(None)
TakeBytes = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)
TakeRows = ctypes.CFUNCTYPE(
    None, c_char_p, c_size_t, c_size_t, c_void_p, c_size_t, c_void_p, c_size_t
)

_ROWS = (c_void_p, c_size_t, c_size_t, c_void_p, c_void_p)
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "open": (c_void_p, c_bool, c_bool, c_double),
    "finish": (c_void_p,),
    "table": (c_void_p, c_char_p, POINTER(TableSpec), POINTER(c_size_t)),
    "pull": (c_void_p, c_size_t, POINTER(Pull)),
    "bundle": (c_void_p,),
    "start_push": _ROWS,
    "wait": (c_void_p,),
    "start_set_optimizer": (c_void_p, c_size_t, POINTER(OptimizerSpec)),
    "end_step": (c_void_p,),
    "set_mode": (c_void_p, c_bool),
    "form_team": (c_void_p, c_size_t, c_void_p, c_void_p),
    "join_team": (c_void_p, c_void_p, c_size_t),
    "leave_team": (c_void_p,),
    "steps": (c_void_p, POINTER(c_size_t)),
    "drop": (c_void_p, c_size_t),
    "assign": (*_ROWS, c_size_t),
    "row_count": (c_void_p, c_size_t, POINTER(c_size_t)),
    "set_learning_rate": (c_void_p, c_size_t, c_float),
    "scan": (c_void_p, c_size_t, c_bool, TakeRows),
    "barrier": (c_void_p, c_size_t, c_void_p, TakeBytes),
    "veto": (c_void_p, c_char_p),
    "save": (c_void_p, c_char_p, c_char_p, c_size_t, c_bool),
    "load": (c_void_p, c_char_p, c_bool, TakeBytes),
    "read_save": (c_char_p, StartOver, TakeRows, TakeBytes),
    "open_save": (c_char_p, c_void_p, POINTER(c_void_p), TakeBytes, TakeRows, TakeBytes),
    "distinct": (POINTER(c_size_t), c_void_p, c_void_p),
    "look_up": (c_void_p, c_char_p, c_size_t, c_size_t, c_void_p, c_void_p),
}


def _raise_error(kind: int, *_: object) -> Any:
    if kind:
        raise (Error, PeerLost, TrainerLost)[kind - 1](os.fsdecode(library.psrun_error()))


_prefix = Path(find_program("psrun")).resolve().parents[1]
library = ctypes.CDLL(str(_prefix / "libexec/psrun/psrun-client.so"))
library.psrun_error.restype = c_char_p
library.psrun_new.restype = c_void_p
library.psrun_close_save.argtypes = (c_void_p,)
library.psrun_add_rows.argtypes = (c_size_t, c_size_t, c_void_p, c_size_t, *[c_void_p] * 3)
library.psrun_all_finite.argtypes, library.psrun_all_finite.restype = (c_size_t, c_void_p), c_bool
for _name, _types in _ARGUMENTS.items():
    _function = getattr(library, f"psrun_{_name}")
    _function.argtypes, _function.errcheck = _types, _raise_error


def as_name(name: str | os.PathLike[str]) -> bytes:
    text = os.fsencode(name)
    if not text or b"\0" in text:
        raise ValueError(f"{name!r} is no name: it is empty or has a null character")
    return text


def appender(texts: list[bytes]) -> object:
    return TakeBytes(
        lambda at, size: texts.append(bytes((ctypes.c_char * size).from_address(at or 0)))
    )


class Caller:
    """Makes one client's calls in order, without the GIL.

    Whoever waits for a call can be interrupted, and a signal handler can make calls of its own.
    An executor would do, but that Python waits for its thread at exit, perhaps at a barrier.
    """

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._stopped = False
        threading.Thread(target=self._work, name="psrun.ps", daemon=True).start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        if self._stopped:
            raise Error("this client has finished; open another")
        future: Future[T] = Future()
        self._calls.put((call, future))
        return future

    def stop(self) -> None:
        self._stopped = True
        self._calls.put(None)

    def _work(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)


def result(future: Future[T]) -> T:
    """A signal that came just before a wait, or to another thread, does not end that wait."""
    while True:
        with contextlib.suppress(futures.TimeoutError):
            return future.result(timeout=0.1)
