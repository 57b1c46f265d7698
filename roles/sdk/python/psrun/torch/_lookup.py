"""Fetches the rows of a batch."""

from __future__ import annotations

import functools
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

import numpy as np
import torch

from .. import ps
from .._arrays import as_ids, distinct
from .._native import result

if TYPE_CHECKING:
    from .._arrays import Floats

F = TypeVar("F", bound=Callable[..., Any])

_MOST_PREFETCHED = 4
_ID_TYPES = (torch.int32, torch.int64, getattr(torch, "uint64", None))


def never_compiled(function: F) -> F:
    """As torch.compiler.disable, but the first call imports the compiler, which takes seconds."""
    return cast(F, torch._disable_dynamo(function))


def never_compiled_without_import(function: F) -> F:
    """For calls that a program without an optimiser makes, since that need not import it."""
    disabled = never_compiled(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (disabled if torch.compiler.is_compiling() else function)(*arguments, **keywords)

    return cast(F, call)


class Lookup:
    """A batch's distinct ids, and their rows on the way."""

    _pulls: Future[list[Floats]]
    _position: int

    def __init__(self, table: ps.Table, ids: torch.Tensor) -> None:
        if not torch.is_tensor(ids) or ids.dtype not in _ID_TYPES:
            kind = getattr(ids, "dtype", type(ids))
            raise TypeError(f"ids must be a tensor of int32 or int64, not {kind}")
        if torch.jit.is_tracing():
            raise TypeError(
                f"a trace would keep this batch's rows of {table.name!r} for all batches; "
                "trace a plain model, such as copy.deepcopy of an offloaded one"
            )
        if ids.is_cpu:
            self.ids, places = distinct(ids.numpy())
            self.places = torch.from_numpy(places)
        else:
            on_device, self.places = ids.long().unique(return_inverse=True)
            self.ids = on_device.cpu().numpy()
        self.table, self._started_for = table, (-1, False)

    def rows(self, first_values: bool) -> Floats:
        start({self: first_values})
        return result(self._pulls)[self._position]

    def place_of(self, wanted: int | None) -> int | None:
        if wanted is None:
            return None
        return next(map(int, np.flatnonzero(self.ids == as_ids([wanted]))), None)


def start(lookups: dict[Lookup, bool]) -> None:
    """Asks in one round trip for all rows that are not on the way, with first values or without."""
    due = {
        lookup: (lookup.table.client._version, first_values)
        for lookup, first_values in lookups.items()
        if lookup._started_for != (lookup.table.client._version, first_values)
    }
    if due:
        client = next(iter(due)).table.client
        pulls = client._start_pulls([(each.table, each.ids, lookups[each]) for each in due])
        for position, (lookup, wanted) in enumerate(due.items()):
            lookup._started_for, lookup._pulls, lookup._position = wanted, pulls, position


class Prefetched:
    """One table's lookups for calls that are yet to come."""

    def __init__(self, table: ps.Table) -> None:
        self._table = table
        self.lookups: deque[tuple[torch.Tensor, Lookup]] = deque(maxlen=_MOST_PREFETCHED)

    def add(self, ids: torch.Tensor) -> Lookup:
        lookup = Lookup(self._table, ids)
        self.lookups.append((ids.clone(), lookup))
        return lookup

    def take(self, ids: torch.Tensor) -> Lookup:
        """Gives a new one if none is for these ids."""
        for i, (earlier, lookup) in enumerate(self.lookups):
            if earlier.device == ids.device and torch.equal(earlier, ids):
                del self.lookups[i]
                return lookup
        return Lookup(self._table, ids)
