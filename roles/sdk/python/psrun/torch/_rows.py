"""A table as one trainer sees it: who steps it, and the gradient that waits for the step."""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from typing import TYPE_CHECKING, Any, ClassVar, Iterator

import numpy as np
import torch

from .. import ps
from .._arrays import add_rows, distinct
from . import _ranks
from ._lookup import Prefetched

if TYPE_CHECKING:
    from .._arrays import Floats, Ids


def merge(parts: list[tuple[Ids, torch.Tensor]], width: int) -> tuple[Ids, torch.Tensor]:
    """Each id once. That holds within each part already."""
    if not parts:
        return np.empty(0, np.int64), torch.empty(0, width, dtype=torch.float32, device="cpu")
    if len(parts) == 1:
        return parts[0]
    ids, places = distinct(np.concatenate([ids for ids, _ in parts]))
    rows = torch.cat([rows.cpu() for _, rows in parts])
    return ids, torch.from_numpy(add_rows(len(ids), places, rows.numpy()))


class Rows:
    _living: ClassVar[weakref.WeakSet[Rows]] = weakref.WeakSet()
    _uses_of_name: ClassVar[dict[str, Iterator[int]]] = defaultdict(itertools.count)
    _all_averaged = False

    def __init__(self, table: ps.Table) -> None:
        self.table, self.prefetched = table, Prefetched(table)
        self.holders: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self.in_step = False  # An optimiser is at work, and must see no gradient.
        self._key = (table.name, next(Rows._uses_of_name[table.name]))  # The same on all ranks.
        self._parts: list[tuple[Ids, torch.Tensor]] = []
        self._share: slice | None = None  # If the parts are the ranks' mean: what this one pushes.
        Rows._living.add(self)

    @property
    def steps_itself(self) -> bool:
        """Whether the end of a backward pass updates it."""
        return False

    def stepped(self) -> None:
        """Called after each update."""

    def add_gradient(self, ids: Ids, gradient: torch.Tensor) -> None:
        if self.in_step:  # That step raised, and zero_grad has seen nothing to clear since.
            self.in_step = False
            self.clear_gradient()
        self._keep_own_share()
        self._parts.append((ids, gradient))

    def clear_gradient(self) -> None:
        self._parts, self._share = [], None

    def whole_gradient(self, device: torch.device) -> tuple[Ids, torch.Tensor]:
        """The rows that are not zero, to read or to change. Under DDP it is the ranks' mean."""
        if not Rows._all_averaged and _ranks.count() > 1:
            Rows._average_all()
        ids, gradient = self._merged()
        self._parts = [(ids, gradient.to(device))]
        return self._parts[0]

    def replace_gradient(self, ids: Ids, gradient: torch.Tensor) -> None:
        self._parts = [(ids, gradient)]

    def own_gradient(self) -> tuple[Ids, Floats]:
        """This rank's term of the mean."""
        ids, gradient = self._merged()
        if self._share is not None:
            ids, gradient = ids[self._share].copy(), gradient[self._share] * _ranks.count()
        return ids, gradient.cpu().numpy()

    def _merged(self) -> tuple[Ids, torch.Tensor]:
        self._parts = [merge(self._parts, self.table.width)]
        return self._parts[0]

    def _keep_own_share(self) -> None:
        Rows._all_averaged = False
        if self._share is not None:
            ids, gradient = self.own_gradient()
            self._parts, self._share = [(ids, torch.from_numpy(gradient))], None

    @staticmethod
    def forget_step() -> None:
        for rows in Rows._living:
            rows.clear_gradient()
            rows.prefetched.lookups.clear()

    @staticmethod
    def _average_all() -> None:
        """Only code that looks at a gradient pays for this. A step leaves it to the servers."""
        tables = [rows for rows in Rows._living if not rows.steps_itself]
        gathered: list[Any] = _ranks.gather({rows._key: rows.own_gradient() for rows in tables})
        for rows in tables:
            ranks = [rank for rank, each in enumerate(gathered) if rows._key in each]
            terms = [gathered[rank][rows._key] for rank in ranks]
            parts = [(ids, torch.from_numpy(term / len(gathered))) for ids, term in terms]
            rows._parts = [merge(parts, rows.table.width)]
            rows._share = slice(ranks.index(torch.distributed.get_rank()), None, len(ranks))
        Rows._all_averaged = True
