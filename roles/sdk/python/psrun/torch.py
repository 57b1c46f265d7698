"""torch's Embedding and EmbeddingBag, with the table on the job's parameter servers."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional

from . import ps
from ._arrays import as_ids, as_rows
from ._native import library, result

if TYPE_CHECKING:
    from ._arrays import Floats, Ids

__all__ = ["Embedding", "EmbeddingBag"]

_MOST_PREFETCHED = 4
_ID_TYPES = (torch.int32, torch.int64, getattr(torch, "uint64", None))
_after_backward = torch.autograd.Variable._execution_engine.queue_callback


class _Lookup:
    """A batch's distinct ids, and their rows on the way."""

    def __init__(self, table: ps.Table, ids: torch.Tensor) -> None:
        if not torch.is_tensor(ids) or ids.dtype not in _ID_TYPES:
            kind = getattr(ids, "dtype", type(ids))
            raise TypeError(f"ids must be a tensor of int32 or int64, not {kind}")
        distinct, self.places = ids.long().unique(return_inverse=True)
        self.table, self.ids = table, distinct.cpu().numpy()
        self._version = -1

    def start(self) -> None:
        if self._version != self.table.client._version:
            self._version = self.table.client._version
            self._rows = self.table._start_pull(self.ids)

    def place_of(self, wanted: int) -> int | None:
        return next(map(int, np.flatnonzero(self.ids == as_ids([wanted]))), None)

    def rows(self) -> torch.Tensor:
        self.start()
        return torch.from_numpy(result(self._rows))


class _Step(threading.local):
    """Gathers the gradients of one backward pass, and pushes all or none when it is over."""

    def __init__(self) -> None:
        self._parts: list[tuple[_Module, Ids, Floats]] = []

    def hook(self, module: _Module, ids: Ids, gradient: torch.Tensor) -> None:
        # A pass that fails runs no callback, so it leaves nothing here.
        _after_backward(partial(self._add, (module, ids, _by_id(gradient))))

    def _add(self, part: tuple[_Module, Ids, Floats]) -> None:
        self._parts.append(part)
        _after_backward(self._push)  # It comes after the other parts' callbacks.

    def _push(self) -> None:
        parts, self._parts = self._parts, []
        if not parts:
            return
        client = parts[0][0].table.client
        sync = client.mode == "sync"
        try:
            for module, _, gradient in parts:
                as_rows(gradient, gradient.shape, f"the gradients for {module.table.name!r}")
        except ValueError as error:
            if sync:  # The other trainers wait for this step, and must not take it either.
                with contextlib.suppress(ps.Error):
                    client._call(library.psrun_veto, str(error).encode())
            raise
        if sync:
            parts = [(module, ids, each / client.trainer_count) for module, ids, each in parts]
        client._push([(module.table, ids, each) for module, ids, each in parts], end_step=sync)
        for module, _, _ in parts:
            for _, lookup in module._prefetched:
                lookup.start()


_step = _Step()


def _by_id(gradient: torch.Tensor) -> Any:
    """A sparse gradient has a row for each use of an id."""
    gradient = gradient.detach().cpu().float()
    if not gradient.is_sparse:
        return gradient.numpy()
    places, rows = gradient._indices()[0].contiguous(), gradient._values().contiguous()
    sums = np.zeros(gradient.shape, np.float32)
    library.psrun_add_rows(*rows.shape, places.data_ptr(), rows.data_ptr(), sums.ctypes.data)
    return sums


class _Pushed(torch.autograd.Function):  # type: ignore[misc]
    """Rows whose gradient goes to the servers. `anchor` only brings them into the graph."""

    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, module: _Module, lookup: _Lookup) -> Any:
        context.module, context.ids = module, lookup.ids
        return lookup.rows().to(lookup.places.device)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, None, None]:
        _step.hook(context.module, context.ids, gradient)
        return None, None, None


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, name: str, embedding_dim: int, padding_idx: int | None, **table: Any
    ) -> None:
        super().__init__()
        self.table = ps.Client().table(name, embedding_dim, **table)
        self.embedding_dim, self.padding_idx = embedding_dim, padding_idx
        self._anchor = torch.empty(0, requires_grad=True)
        self._prefetched: deque[tuple[torch.Tensor, _Lookup]] = deque(maxlen=_MOST_PREFETCHED)

    def prefetch(self, ids: torch.Tensor) -> None:
        """Starts on the rows of a later call with these ids."""
        lookup = _Lookup(self.table, ids)
        self._prefetched.append((ids.clone(), lookup))
        # In sync mode the rows must show this step's update, so they are fetched right after it.
        if self.table.client.mode == "async" or not torch.is_grad_enabled():
            lookup.start()

    def requires_grad_(self, requires_grad: bool = True) -> _Module:
        self._anchor.requires_grad_(requires_grad)
        return self

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}"

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self), _prefetched=deque(maxlen=_MOST_PREFETCHED))

    def _look_up(self, ids: torch.Tensor) -> dict[str, Any]:
        """The arguments with which torch's function works on the batch's own rows."""
        lookup = self._take_prefetched(ids) or _Lookup(self.table, ids)
        rows = _Pushed.apply(self._anchor, self, lookup)
        place = None if self.padding_idx is None else lookup.place_of(self.padding_idx)
        return {"input": lookup.places, "weight": rows, "padding_idx": place}

    def _take_prefetched(self, ids: torch.Tensor) -> _Lookup | None:
        for i, (earlier, lookup) in enumerate(self._prefetched):
            if earlier.device == ids.device and torch.equal(earlier, ids):
                del self._prefetched[i]
                return lookup
        return None


class Embedding(_Module):
    """Takes the keywords of ps.Client.table."""

    def __init__(
        self, name: str, embedding_dim: int, padding_idx: int | None = None, **table: Any
    ) -> None:
        super().__init__(name, embedding_dim, padding_idx, **table)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return functional.embedding(**self._look_up(input), sparse=True)


class EmbeddingBag(_Module):
    """Takes the keywords of ps.Client.table."""

    def __init__(
        self,
        name: str,
        embedding_dim: int,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **table: Any,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        super().__init__(name, embedding_dim, padding_idx, **table)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return functional.embedding_bag(
            **self._look_up(input),
            offsets=offsets,
            mode=self.mode,
            sparse=self.mode != "max",  # Several times faster, and max has no such way.
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
        )
