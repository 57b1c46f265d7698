"""What the ranks of a process group do together for the tables, also when some have joined."""

from __future__ import annotations

import enum
import threading
import weakref
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

import torch
from torch import distributed
from torch.distributed.algorithms.join import Joinable, JoinHook

from .. import ps
from .._native import result

# By default group. Weak, so that destroy_process_group ends the threads of both.
_side_groups: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


class Act(enum.IntEnum):
    NOTHING = 0
    GATHER = 1
    STEP = 2


def have_group() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def count() -> int:
    return int(distributed.get_world_size()) if have_group() else 1


def make_synchronous(client: ps.Client) -> None:
    if client.mode != "sync":
        client._set_mode("sync")


def gather(mine: dict[Any, Any]) -> list[Any]:
    announce(Act.GATHER)
    return _gather(mine)


def announce(act: Act) -> None:
    """Within a Join, tells the ranks that have run out of inputs what to take part in."""
    join = _Tables.current
    if join is None or not join._join_config.enable or not have_group():
        return
    if join._join_config.is_first_joinable:
        raise ValueError("the DDP model must come first: Join([model, psrun.torch.joinable()])")
    _agree(act)


def joinable() -> Joinable:
    """For `with Join([model, joinable()])`: a rank without inputs takes part in the steps."""
    return _Tables()


def side_group(timeout: timedelta | None = None) -> Any:
    """Our collectives have no fixed order among DDP's, so they need a group of their own."""
    world = distributed.group.WORLD
    if world not in _side_groups:
        _side_groups[world] = distributed.new_group(backend="gloo", timeout=timeout)
    return _side_groups[world]


def _agree(act: Act) -> Act:
    code = torch.tensor([int(act)], device="cpu")
    distributed.all_reduce(code, distributed.ReduceOp.MAX, side_group())
    return Act(int(code))


def _gather(mine: dict[Any, Any]) -> list[Any]:
    try:
        ps.Client().barrier()  # It fails if another rank steps instead, where gloo would hang.
    except ps.PeerLost:
        raise
    except ps.Error as error:
        raise ps.Error(
            "a table's gradient is the mean over all ranks, so all must read or clip it if one "
            f"does; compute its norm on every rank, and log it on one ({error})"
        ) from None
    gathered: list[Any] = [None] * count()
    distributed.all_gather_object(gathered, mine, side_group())
    return gathered


class _Tables(Joinable):  # type: ignore[misc]
    current: _Tables | None = None

    def __init__(self) -> None:
        super().__init__()

    def join_hook(self, divide_by_initial_world_size: bool = True, **_: Any) -> JoinHook:
        if not divide_by_initial_world_size:
            raise ValueError(
                "tables divide their gradient by the number of all ranks; "
                "leave divide_by_initial_world_size true"
            )
        side_group()
        _Tables.current = self
        return _Shadow()

    @property
    def join_device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def join_process_group(self) -> Any:
        return distributed.group.WORLD


class _Shadow(JoinHook):  # type: ignore[misc]
    """It follows in a thread, since an iteration of the others may have any number of steps."""

    def __init__(self) -> None:
        self._ended: Future[None] | None = None

    def main_hook(self) -> None:
        ended = self._start()
        if ended.done():
            ended.result()

    def post_hook(self, is_last_joiner: bool) -> None:
        _Tables.current = None
        ended, self._ended = self._start(), None
        result(ended)

    def _start(self) -> Future[None]:
        if self._ended is None:
            self._ended = Future()
            threading.Thread(target=_follow, args=(self._ended,), daemon=True).start()
        return self._ended


def _follow(ended: Future[None]) -> None:
    try:
        while act := _agree(Act.NOTHING):
            if act == Act.GATHER:
                _gather({})
            else:
                make_synchronous(ps.Client())
                ps.Client()._push([], end_step=True)
        ended.set_result(None)
    except Exception as error:
        ended.set_exception(error)
