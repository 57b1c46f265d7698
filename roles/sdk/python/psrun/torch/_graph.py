"""Brings fetched rows into the autograd graph, and keeps their gradient for the step."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import torch
from torch.nn import functional

from .._arrays import add_rows
from ._gradient import TableParameter
from ._lookup import Lookup
from ._steps import backward_pass

if TYPE_CHECKING:
    from .._arrays import Floats, Ids


def embed(
    function: Callable[..., torch.Tensor],
    parameter: TableParameter,
    lookup: Lookup,
    values: Floats,
    *,
    padding_idx: int | None,
    sparse: bool = False,
    **options: Any,
) -> torch.Tensor:
    """Runs torch's embedding or embedding_bag on the batch's own rows."""
    fetched = torch.from_numpy(values).to(lookup.places.device, parameter.dtype)
    compute = partial(function, lookup.places, padding_idx=padding_idx, **options)
    in_graph = partial(_FromTable.apply, parameter, lookup.ids, padding_idx, sparse)
    mode = options.get("mode")
    has_sparse_backward = mode != "max" and not options.get("scale_grad_by_freq")
    plain_weights = options.get("per_sample_weights") is None
    plain_counts = mode != "mean" or padding_idx is None
    if not (fetched.is_cpu and has_sparse_backward and plain_weights and plain_counts):
        rows = in_graph(lambda: fetched, partial(_added_up, len(values)))
        return compute(rows, sparse=has_sparse_backward)
    # The common case. Our backward pass for it is several times as fast as torch's.
    ends = None if function is functional.embedding else _bag_ends(lookup.places, **options)
    return in_graph(partial(compute, fetched), partial(_spread, lookup, ends, mode == "mean"))


def _added_up(count: int, gradient: torch.Tensor) -> Floats:
    if gradient.is_sparse:  # It has a row for each use of an id.
        return add_rows(count, gradient._indices()[0].numpy(), gradient._values().numpy())
    rows: Floats = gradient.numpy()
    return rows


def _bag_ends(
    places: torch.Tensor, offsets: torch.Tensor | None, include_last_offset: bool, **_: Any
) -> Ids:
    """torch checks the arguments afterwards."""
    if places.dim() == 2 or not isinstance(offsets, torch.Tensor):
        return np.full(len(places), places.shape[-1]).cumsum(dtype=np.int64)
    ends: Ids = np.append(offsets.numpy(), places.numel()).astype(np.int64)[1:]
    return ends[:-1] if include_last_offset else ends


def _spread(lookup: Lookup, ends: Ids | None, mean: bool, gradient: torch.Tensor) -> Floats:
    """From the gradient of the output to that of the distinct rows."""
    rows = gradient.to_dense().numpy().reshape(-1, lookup.table.width)
    if mean and ends is not None:
        rows = rows / np.diff(ends, prepend=0).clip(1).astype(np.float32)[:, None]
    return add_rows(len(lookup.ids), lookup.places.numpy(), rows, ends)


class _FromTable(torch.autograd.Function):  # type: ignore[misc]
    """Makes what `compute` gives depend on the table's parameter."""

    @staticmethod
    def forward(
        context: Any,
        parameter: TableParameter,
        ids: Ids,
        padding_place: int | None,
        sparse: bool,
        compute: Callable[[], torch.Tensor],
        by_row: Callable[[torch.Tensor], Floats],
    ) -> torch.Tensor:
        context.rows, context.ids, context.by_row = parameter.rows, ids, by_row
        context.padding_place = padding_place
        # DDP waits for a gradient of each parameter, in the layout that its module declares.
        zeros = torch.zeros_like(parameter)
        context.zeros = zeros.to_sparse(1) if sparse else zeros
        # A reentrant checkpoint looks rows up within one backward pass, for another inside it.
        context.nested = torch._C._current_graph_task_id() != -1
        if context.nested and parameter.rows.steps_itself:
            backward_pass.step_at_end()
        return compute()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        ids, rows = context.ids, context.by_row(gradient.detach().cpu().float())
        if context.padding_place is not None:
            ids, rows = (np.delete(each, context.padding_place, 0) for each in (ids, rows))
        if context.rows.steps_itself:
            backward_pass.add(context.rows, ids, torch.from_numpy(rows), context.nested)
        else:
            context.rows.add_gradient(ids, torch.from_numpy(rows))
        return context.zeros.clone(), None, None, None, None, None
