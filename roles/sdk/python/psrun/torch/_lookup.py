"""Fetches the rows of a batch, and brings them into the autograd graph."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

import numpy as np
import torch

from .. import ps
from .._arrays import as_ids
from .._native import result
from ._rows import Rows, add_rows
from ._steps import backward_pass

if TYPE_CHECKING:
    from .._arrays import Floats

F = TypeVar("F", bound=Callable[..., Any])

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

    def __init__(self, table: ps.Table, ids: torch.Tensor) -> None:
        if not torch.is_tensor(ids) or ids.dtype not in _ID_TYPES:
            kind = getattr(ids, "dtype", type(ids))
            raise TypeError(f"ids must be a tensor of int32 or int64, not {kind}")
        if torch.jit.is_tracing():
            raise TypeError(
                f"a trace would keep this batch's rows of {table.name!r} for all batches; "
                "trace a plain model, such as copy.deepcopy of an offloaded one"
            )
        distinct, self.places = ids.long().unique(return_inverse=True)
        self.table, self.ids = table, distinct.cpu().numpy()
        self._started_for = (-1, False)

    def start(self, first_values: bool) -> None:
        wanted = (self.table.client._version, first_values)
        if self._started_for != wanted:
            self._started_for = wanted
            self._rows = self.table._start_pull(self.ids, first_values=first_values)

    def rows(self, first_values: bool) -> Floats:
        self.start(first_values)
        return result(self._rows)

    def place_of(self, wanted: int | None) -> int | None:
        if wanted is None:
            return None
        return next(map(int, np.flatnonzero(self.ids == as_ids([wanted]))), None)


class InGraph(torch.autograd.Function):  # type: ignore[misc]
    """Makes fetched rows depend on the table's parameter, and keeps their gradient for the step."""

    @staticmethod
    def forward(
        context: Any,
        parameter: torch.Tensor,
        rows: Rows,
        lookup: Lookup,
        values: Floats,
        padding_place: int | None,
        sparse: bool,
    ) -> torch.Tensor:
        context.rows, context.ids, context.padding_place = rows, lookup.ids, padding_place
        # DDP waits for a gradient of each parameter, in the layout that its module declares.
        zeros = torch.zeros_like(parameter)
        context.zeros = zeros.to_sparse(1) if sparse else zeros
        # A reentrant checkpoint looks rows up within one backward pass, for another inside it.
        context.nested = torch._C._current_graph_task_id() != -1
        if context.nested and rows.steps_itself:
            backward_pass.step_at_end()
        return torch.from_numpy(values).to(lookup.places.device, zeros.dtype)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        ids, gradient = context.ids, gradient.detach().cpu().float()
        if gradient.is_sparse:  # It has a row for each use of an id.
            gradient = add_rows(len(ids), gradient._indices()[0], gradient._values())
        if context.padding_place is not None:
            ids = np.delete(ids, context.padding_place)
            gradient = torch.from_numpy(np.delete(gradient.numpy(), context.padding_place, 0))
        if context.rows.steps_itself:
            backward_pass.add(context.rows, ids, gradient, context.nested)
        else:
            context.rows.add_gradient(ids, gradient)
        return context.zeros.clone(), None, None, None, None, None
