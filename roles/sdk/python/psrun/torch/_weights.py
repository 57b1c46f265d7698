"""An offloaded table as a whole: its weights and its optimiser's state, as torch holds them."""

from __future__ import annotations

import contextlib
import os
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Iterator

import numpy as np
import torch

from .. import ps
from ._rows import Rows

if TYPE_CHECKING:
    from .._arrays import Floats, Ids

_FLOATS_IN_A_CALL = 2**22

rows_left_out = ContextVar("rows_left_out", default=False)


@contextlib.contextmanager
def without_rows() -> Iterator[None]:
    """Within it, state_dict and load_state_dict leave the tables to client.save and client.load."""
    token = rows_left_out.set(True)
    try:
        yield
    finally:
        rows_left_out.reset(token)


class OffloadedRows(Rows):
    """The rows with the ids from 0 to `count` - 1."""

    def __init__(self, table: ps.Table, count: int, lazy: bool) -> None:
        super().__init__(table)
        self.count, self.lazy = count, lazy
        self.has_max_norm = False
        self.is_unwritten = False  # It came from the meta device, and has its first values.
        # The servers keep the state of one optimiser.
        self.owner: weakref.ref[torch.optim.Optimizer] | None = None
        self.had_owner = False
        self.displaced: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self.rule: ps.Optimizer | None = None
        self.rule_version = -1  # The client's, when the servers were known to have that rule.

    def stepped(self) -> None:
        self.prefetched.lookups.clear()
        self.is_unwritten = False
        self.rule_version = self.table.client._version

    def read_weights(self) -> torch.Tensor:
        weights = self._zeros(self.table.width)
        for ids in self._runs():
            weights[ids] = self.table._pull(ids, first_values=True)
        return torch.from_numpy(weights)

    def read_state(self, tensors: int) -> list[torch.Tensor]:
        state = self._zeros(tensors * self.table.width)
        ids, stored = self.table._export_stored()
        if len(ids):
            state[ids] = stored[:, self.table.width :]
        return [each.contiguous() for each in torch.from_numpy(state).chunk(tensors, 1)]

    def assign(self, weights: torch.Tensor) -> None:
        """The optimiser's state starts afresh."""
        for ids in self._runs():
            self.table.assign(ids, _floats(weights[ids[0] : ids[-1] + 1]))

    def write_weights(self, weights: torch.Tensor) -> None:
        """The optimiser's state stays, as it does in torch."""
        self.is_unwritten = False
        ids, stored = self.table._export_stored()
        if not stored[:, self.table.width :].any():
            self.assign(weights)
            return
        whole = self._zeros(stored.shape[1])
        whole[ids] = stored
        whole[:, : self.table.width] = _floats(weights)
        self._write(whole)

    def write_state(self, state: list[torch.Tensor]) -> None:
        self._write(np.hstack([_floats(each) for each in (self.read_weights(), *state)]))

    def _write(self, whole: Floats) -> None:
        for ids in self._runs():
            self.table._assign_stored(ids, whole[ids])

    def _runs(self) -> Iterator[Ids]:
        length = max(_FLOATS_IN_A_CALL // self.table.width, 1)
        for start in range(0, self.count, length):
            yield np.arange(start, min(start + length, self.count), dtype=np.int64)

    def _zeros(self, width: int) -> Floats:
        size, memory = (
            4 * self.count * width,
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"),
        )
        if size > memory / 2:
            raise ps.Error(
                f"the table {self.table.name!r} would take {size / 2**30:,.0f} GiB here; "
                "save it with client.save, and take the rest of the state within "
                "`with psrun.torch.without_rows():`"
            )
        return np.zeros((self.count, width), np.float32)


def _floats(tensor: torch.Tensor) -> Floats:
    floats: Floats = tensor.detach().cpu().float().numpy()
    return floats
