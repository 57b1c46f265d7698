"""Tells a role who it is in a psrun job, and lets it report to psrun.

The reports work from any thread and after fork(), and do nothing outside psrun.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zmq

__all__ = ["Identity", "beat", "fail", "identity", "progress", "ready"]

_INTERVAL_SECONDS = 0.1
_ANSWER_MS = 200
_LINGER_MS = 50
_MAX_REASON_BYTES = 7000  # As JSON; psrun takes messages of 8192 bytes.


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


def ready() -> None:
    """Start-up is over."""
    _health.send("ready")


def beat() -> None:
    """A sign of life. Call it as often as you like: ten a second are sent."""
    if _health.due("beat"):
        _health.send("beat")


def progress(done: int, total: int) -> None:
    """A beat that also says how far the work is. Reaching `total` is always sent."""
    just_finished = done == total and not _health.finished
    if _health.due("progress") or just_finished:
        _health.finished = done == total
        _health.send("progress", done=max(int(done), 0), total=max(int(total), 0))


def fail(reason: object) -> None:
    """Fails the job with a reason; exit next. Waits up to 200 ms for psrun to confirm."""
    text = str(reason)[:_MAX_REASON_BYTES].encode(errors="replace").decode()
    while len(_encode(text)) > _MAX_REASON_BYTES:
        text = text[: len(text) * 9 // 10]
    _health.send("fail", reason=text)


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


class _Health:
    """One process's connection to psrun."""

    def __init__(self) -> None:
        self.finished = False
        self._lock = threading.RLock()  # A signal handler may report in the middle of a report.
        self._address = _variable("PSRUN_HEALTH")
        self._socket: zmq.Socket[bytes] | None = None
        self._next: dict[str, float] = {}

    def due(self, kind: str) -> bool:
        now = time.monotonic()
        if now < self._next.get(kind, now):
            return False
        self._next[kind] = now + _INTERVAL_SECONDS
        return True

    def send(self, kind: str, **fields: object) -> None:
        with self._lock:
            if not self._address:
                return
            try:
                import zmq
            except ImportError:
                self._address = ""
                print("psrun_sdk: reports do not reach psrun; install pyzmq", file=sys.stderr)
                return
            sender = {
                "name": _variable("PSRUN_NAME"),
                "restart_count": _number("PSRUN_RESTART_COUNT", 0),
            }
            try:
                socket = self._socket or self._connect()
                socket.send(_encode({"format": 1, "type": kind, **sender, **fields}), zmq.DONTWAIT)
                if kind == "fail":
                    socket.recv()
            except zmq.Again:
                pass  # psrun is not listening just now.
            except zmq.ZMQError:
                self._address = ""  # Reports are optional: the role goes on.

    def close(self) -> None:
        with self._lock:
            self._address = ""
            if self._socket:
                self._socket.context.destroy(_LINGER_MS)

    def _connect(self) -> zmq.Socket[bytes]:
        import zmq

        self._socket = zmq.Context().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.RCVTIMEO, _ANSWER_MS)
        self._socket.setsockopt(zmq.RECONNECT_IVL_MAX, 10_000)
        self._socket.connect(self._address)
        return self._socket


def _start_afresh() -> None:
    """ZeroMQ's threads do not survive fork(), so the child leaves the parent's socket alone."""
    global _health
    _inherited.append(_health)
    _health = _Health()


_health = _Health()
_inherited: list[_Health] = []
os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _health.close())
