"""Sends the gradients of one step, for all tables in one round trip."""

from __future__ import annotations

import contextlib
import threading
from functools import partial
from typing import TYPE_CHECKING, Sequence

import torch

from .. import ps
from .._arrays import as_rows
from .._native import library
from . import _ranks
from ._lookup import start
from ._rows import Rows, merge

if TYPE_CHECKING:
    from .._arrays import Floats, Ids

_after_backward = torch.autograd.Variable._execution_engine.queue_callback


def push(
    client: ps.Client,
    factors: dict[Rows, float],
    rules: Sequence[tuple[ps.Table, ps.Optimizer]] = (),
) -> None:
    """Updates each table once with its gradient times a factor, or none of them."""
    sync = client.mode == "sync"
    if sync:
        _ranks.announce(_ranks.Act.STEP)
    try:
        pushes = _by_table(factors, client.trainer_count if sync else 1)
    except ValueError as error:
        if sync:  # The other trainers wait for this step, and must not take it either.
            with contextlib.suppress(ps.Error):
                client._call(library.psrun_veto, str(error).encode())
        raise
    client._push(pushes, end_step=sync, optimizers=rules)
    for rows in factors:
        rows.stepped()
    start({lookup: True for rows in factors for _, lookup in rows.prefetched.lookups})


def _by_table(factors: dict[Rows, float], divisor: int) -> list[tuple[ps.Table, Ids, Floats]]:
    pushes: dict[str, tuple[ps.Table, Ids, Floats]] = {}
    for rows, factor in factors.items():
        table, (ids, gradient) = rows.table, rows.own_gradient()
        if factor != divisor:
            gradient = gradient * (factor / divisor)
        if table.name in pushes:  # Two modules were made with one name.
            parts = [pushes[table.name][1:], (ids, gradient)]
            ids, sums = merge([(at, torch.from_numpy(each)) for at, each in parts], table.width)
            gradient = sums.numpy()
        what = f"the gradients for {table.name!r}"
        pushes[table.name] = table, ids, as_rows(gradient, gradient.shape, what)
    return [each for each in pushes.values() if len(each[1])]


class _BackwardPass(threading.local):
    """Steps the tables that no optimiser holds, when the pass is over."""

    def __init__(self) -> None:
        self._tables: dict[Rows, float] = {}

    def add(self, rows: Rows, ids: Ids, gradient: torch.Tensor, nested: bool) -> None:
        # A pass that fails runs no callback, so it leaves nothing here.
        _after_backward(partial(self._add, rows, ids, gradient))
        if not nested:
            self.step_at_end()

    def step_at_end(self) -> None:
        _after_backward(partial(_after_backward, self._step))  # That is, after every _add.

    def _add(self, rows: Rows, ids: Ids, gradient: torch.Tensor) -> None:
        rows.add_gradient(ids, gradient)
        self._tables[rows] = 1.0

    def _step(self) -> None:
        tables, self._tables = self._tables, {}
        try:
            if tables:
                push(next(iter(tables)).table.client, tables)
        finally:
            for rows in tables:
                rows.clear_gradient()


backward_pass = _BackwardPass()
