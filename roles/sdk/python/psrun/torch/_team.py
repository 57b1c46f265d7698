"""The process group's ranks as the servers know them. See form_team in psrun/ps/client.hpp."""

from __future__ import annotations

import ctypes

from torch import distributed

from .. import ps
from .._native import library
from . import _ranks
from ._group import Members


def form(client: ps.Client, members: Members, repeated_steps: int) -> None:
    team = (ctypes.c_uint64 * 3)()
    if distributed.get_rank() == 0:
        numbers = [n for each in members for n in (int(each.name.rpartition(".")[2]), each.life)]
        pairs = (ctypes.c_int32 * len(numbers))(*numbers)
        client._call(library.psrun_form_team, len(members), pairs, team)
    shared = [list(team)]
    distributed.broadcast_object_list(shared, 0, _ranks.side_group())
    client._call(library.psrun_join_team, type(team)(*shared[0]), repeated_steps)
    client.mode, client.trainer_count = "sync", len(members)
    client._version += 1


def leave(client: ps.Client) -> None:
    client._call(library.psrun_leave_team)


def steps(client: ps.Client) -> int:
    count = ctypes.c_size_t()
    client._call(library.psrun_steps, count)
    return count.value
