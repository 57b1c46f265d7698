"""Tells a role who it is in a psrun job, and lets it report to psrun.

The reports work from any thread and after fork(), and do nothing outside psrun.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import mmap
import os
import socket
import struct
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

__all__ = ["Identity", "Membership", "beat", "fail", "identity", "membership", "progress", "ready"]

_INTERVAL_SECONDS = 0.1
_MAX_REASON_BYTES = 7000  # As JSON; psrun takes messages of 8192 bytes.

# psrun's socket is a ZeroMQ ROUTER. ZMTP 2.0 has no handshake to wait for, so a report needs no
# thread and survives an exit. This is its signature, revision 1, DEALER, and an empty identity.
_GREETING = b"\xff" + bytes(8) + b"\x7f\1\5\0\0"
_LONG_FRAME = 2
# A living psrun may drop a connection: some ZeroMQs time out the handshake that 2.0 lacks.
_TRIES = 3
_PROGRESS_FILE = struct.Struct("=3Q")  # The restart count, done and total.


@dataclass(frozen=True)
class Identity:
    """Indices count the processes of one role. Endpoints are "address:port"."""

    name: str
    role: str
    is_server: bool
    index: int
    local_index: int
    local_count: int
    node_rank: int
    node_count: int
    trainer_count: int
    restart_count: int
    job_id: str
    log_dir: str
    endpoint: str
    servers: tuple[str, ...]
    trainers: tuple[str, ...]


def identity() -> Identity | None:
    """Who this process is and where its peers are; None outside psrun."""
    if not _variable("PSRUN_NAME"):
        return None
    return Identity(
        name=_variable("PSRUN_NAME"),
        role=_variable("PSRUN_ROLE"),
        is_server=_variable("TRAINING_ROLE") == "PSERVER",
        index=_number("PSRUN_INDEX", 0),
        local_index=_number("PSRUN_LOCAL_INDEX", 0),
        local_count=_number("PSRUN_LOCAL_COUNT", 1),
        node_rank=_number("PSRUN_NODE_RANK", 0),
        node_count=_number("PSRUN_NODE_COUNT", 1),
        trainer_count=_number("TRAINER_NUM", 1),
        restart_count=_number("PSRUN_RESTART_COUNT", 0),
        job_id=_variable("PSRUN_JOB_ID"),
        log_dir=_variable("PSRUN_LOG_DIR"),
        endpoint=_variable("PSRUN_ENDPOINT"),
        servers=_list("ENDPOINTS"),
        trainers=_list("PSRUN_TRAINER_ENDPOINTS"),
    )


@dataclass(frozen=True)
class Membership:
    """`index` is this process's place in `trainers`, whose oldest comes first.

    It is -1 once this node leaves, and in other roles.
    """

    epoch: int
    index: int
    trainer_count: int
    trainers: tuple[str, ...]


def membership() -> Membership:
    """The job's trainers as they are now. It is cheap enough for every step.

    Calling it declares that this process need not be restarted when nodes come or go, and it must
    then be called within --grace of each change.
    """
    return _view.take_up().membership


def ready() -> None:
    """Start-up is over."""
    _health.post("ready")


def beat() -> None:
    """A sign of life. Call it as often as you like: ten a second are sent."""
    if _health.due("beat"):
        _health.post("beat")


def progress(done: int, total: int) -> None:
    """A beat that also says how far the work is. Reaching `total` is always sent."""
    _health.store_progress(done, total)
    just_finished = done == total and not _health.finished
    if _health.due("progress") or just_finished:
        _health.finished = done == total
        _health.post("progress", done=max(int(done), 0), total=max(int(total), 0))


def fail(reason: object) -> None:
    """Fails the job with a reason; exit next. Waits until psrun has confirmed it, or is gone."""
    text = str(reason)[:_MAX_REASON_BYTES].encode(errors="replace").decode()
    while len(_encode(text)) > _MAX_REASON_BYTES:
        text = text[: len(text) * 9 // 10]
    _health.deliver("fail", reason=text)


def _variable(name: str) -> str:
    """A value too long for the environment comes in the file that NAME_FILE names."""
    if name not in os.environ and f"{name}_FILE" in os.environ:
        return Path(os.environ[f"{name}_FILE"]).read_text().strip()
    return os.environ.get(name, "")


def _number(name: str, fallback: int) -> int:
    return int(_variable(name) or fallback)


def _list(name: str) -> tuple[str, ...]:
    return tuple(item for item in _variable(name).split(",") if item)


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _frame(kind: str, **fields: object) -> bytes:
    sender = {"name": _variable("PSRUN_NAME"), "restart_count": _number("PSRUN_RESTART_COUNT", 0)}
    message = _encode({"format": 1, "type": kind, **sender, **fields})
    return struct.pack(">BQ", _LONG_FRAME, len(message)) + message


class _Health:
    """One process's connection to psrun."""

    def __init__(self) -> None:
        self.finished = False
        self._lock = threading.RLock()  # A signal handler may report in the middle of a report.
        self._address = _variable("PSRUN_HEALTH")
        self._tries = _TRIES if self._address.startswith("ipc://") else 0
        self._socket: socket.socket | None = None
        self._next: dict[str, float] = {}
        self._restart_count = _number("PSRUN_RESTART_COUNT", 0)

    @functools.cached_property
    def _progress_file(self) -> mmap.mmap | None:
        if not self._tries:
            return None
        path = Path(self._address[len("ipc://") :]).with_name("progress." + _variable("PSRUN_NAME"))
        with contextlib.suppress(OSError), open(path, "a+b") as file:
            # A store into a hole would crash the process if the disk were full.
            os.posix_fallocate(file.fileno(), 0, _PROGRESS_FILE.size)
            return mmap.mmap(file.fileno(), _PROGRESS_FILE.size)
        return None

    def store_progress(self, done: int, total: int) -> None:
        """Most calls send no message, so `psctl status` looks here for the last."""
        if self._progress_file is not None:
            with contextlib.suppress(struct.error, ValueError, OverflowError):
                numbers = self._restart_count, max(int(done), 0), max(int(total), 0)
                self._progress_file[:] = _PROGRESS_FILE.pack(*numbers)

    def due(self, kind: str) -> bool:
        now = time.monotonic()
        if now < self._next.get(kind, now):
            return False
        self._next[kind] = now + _INTERVAL_SECONDS
        return True

    def post(self, kind: str, **fields: object) -> None:
        """Never waits: what psrun cannot take is dropped."""
        with self._lock:
            for _ in range(self._tries):
                try:
                    with contextlib.suppress(BlockingIOError):
                        self._socket = connection = self._socket or self._dial(blocking=False)
                        # Linux takes so few bytes whole or not at all.
                        connection.sendall(_frame(kind, **fields), socket.MSG_NOSIGNAL)
                    return
                except OSError:
                    self.hang_up()

    def deliver(self, kind: str, **fields: object) -> None:
        """Waits until psrun has answered or is gone."""
        # Earlier reports stay ahead of this one, and other threads' do not wait behind it.
        with self._lock:
            taken, self._socket = self._socket, None
        for _ in range(self._tries):
            with contextlib.suppress(OSError), taken or self._dial(blocking=True) as connection:
                taken = None
                connection.setblocking(True)
                connection.sendall(_frame(kind, **fields), socket.MSG_NOSIGNAL)
                while received := connection.recv(64):
                    if b"}" in received:  # The answer is JSON, and psrun's greeting has no brace.
                        return

    def hang_up(self) -> None:
        connection, self._socket = self._socket, None
        if connection:
            connection.close()

    def _dial(self, blocking: bool) -> socket.socket:
        with contextlib.ExitStack() as on_error:
            connection = on_error.enter_context(socket.socket(socket.AF_UNIX))
            connection.setblocking(blocking)
            connection.connect(self._address[len("ipc://") :])
            connection.sendall(_GREETING, socket.MSG_NOSIGNAL)
            on_error.pop_all()
        return connection


class _Trainer(NamedTuple):
    name: str
    life: int
    endpoint: str
    stage: str  # starting, survives, finished or failed
    in_group: bool


class _View(NamedTuple):
    membership: Membership
    is_short: bool  # Of nodes.
    trainers: tuple[_Trainer, ...]


def _view_of(epoch: int, is_short: bool, trainers: list[_Trainer]) -> _View:
    names, name = [each.name for each in trainers], _variable("PSRUN_NAME")
    index = names.index(name) if name in names else -1
    endpoints = tuple(each.endpoint for each in trainers)
    return _View(Membership(epoch, index, len(trainers), endpoints), is_short, tuple(trainers))


class _ViewFile:
    """Where psrun says who takes part. psrun/view_file.hpp describes its lines."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._path = os.path.dirname(_variable("PSRUN_HEALTH")[len("ipc://") :]) + "/membership"
        self._file: TextIO | None = None  # While it is open, no later file gets its inode.
        self._inode = 0
        self._view: _View | None = None
        self._told: tuple[int, bool] = (-1, False)

    def take_up(self, in_group: bool = False) -> _View:
        """`in_group` says that the other trainers may wait for this one from now on."""
        with self._lock:
            view = self._view = self._read_if_new() or self._view or self._first()
            word = view.membership.epoch, in_group or self._told[1]
            if word != self._told:
                self._told = word
                _health.deliver("member", ack=True, epoch=word[0], in_group=word[1])
            return view

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _read_if_new(self) -> _View | None:
        try:
            if self._path == "/membership" or os.stat(self._path).st_ino == self._inode:
                return None
            file = open(self._path)  # noqa: SIM115
        except FileNotFoundError:
            return None
        self.close()
        self._file, self._inode = file, os.fstat(file.fileno()).st_ino
        lines = [line.split() for line in file]
        trainers = [
            _Trainer(words[1], int(words[2]), words[3], words[4], words[5] == "1")
            for words in lines
            if words[0] == "trainer"
        ]
        _, epoch, is_short = lines[1]
        return _view_of(int(epoch), is_short == "1", trainers)

    @staticmethod
    def _first() -> _View:
        me, attempt = identity(), _number("PSRUN_ATTEMPT", 0)
        if me is None:
            return _View(Membership(0, 0, 1, ()), False, ())
        trainers = [
            _Trainer(f"trainer.{index}", attempt, endpoint, "starting", True)
            for index, endpoint in enumerate(me.trainers)
        ]
        return _view_of(0, False, trainers)


def _start_afresh() -> None:
    """After fork() the lock may be held, and an answer must reach the process that awaits it."""
    global _health, _view
    _let_go()
    _health, _view = _Health(), _ViewFile()


def _let_go() -> None:
    _health.hang_up()
    _view.close()


_health, _view = _Health(), _ViewFile()
os.register_at_fork(after_in_child=_start_afresh)
atexit.register(_let_go)
