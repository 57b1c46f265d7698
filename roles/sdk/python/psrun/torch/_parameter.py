"""The `weight` of an offloaded module. Lookups go to the servers, and other uses of it raise."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from ._gradient import ABOUT_THE_KIND, TableParameter, as_plain_tensors, name_of, names
from ._graph import embed
from ._lookup import never_compiled
from ._weights import OffloadedRows

# What DDP, optimisers and summaries ask of the one element that the parameter really has.
_ABOUT_THE_STORAGE = names(
    "numel nelement nbytes data_ptr untyped_storage stride storage_offset is_contiguous _version "
    "is_shared share_memory_ full_like zeros_like"
)
_ALIASES = names("data detach to cpu cuda float double half bfloat16 type empty_like")


class OffloadedWeight(TableParameter):
    rows: OffloadedRows

    @staticmethod
    def of(rows: OffloadedRows, element: torch.Tensor, requires_grad: bool) -> OffloadedWeight:
        weight = OffloadedWeight(element, requires_grad)
        weight.rows = rows
        return weight

    @property
    def shape(self) -> torch.Size:
        return torch.Size((self.rows.count, self.rows.table.width))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self.rows.count

    def whole(self) -> torch.Tensor:
        return self.rows.read_weights().to(self.device, self.dtype)

    def __repr__(self) -> str:
        return f"<{self.rows.count} rows on the servers, in {self.rows.table!r}>"

    def __format__(self, specification: str) -> str:
        return format(repr(self), specification)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.nn.Parameter:
        return torch.nn.Parameter(self.whole(), self.requires_grad)

    def __reduce_ex__(self, protocol: object) -> Any:
        return torch.nn.Parameter(self.whole(), self.requires_grad).__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        return _call(function, arguments, keywords or {})


@never_compiled
def _call(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    name = name_of(function)
    with as_plain_tensors():
        if function in (functional.embedding, functional.embedding_bag):
            return _look_up(function, *arguments, **keywords)
        if name in ABOUT_THE_KIND or name in _ABOUT_THE_STORAGE:
            return function(*arguments, **keywords)
        leaves = tree_leaves((arguments, keywords))
        weight = next(each for each in leaves if isinstance(each, OffloadedWeight))
        rows = weight.rows
        if function.__name__ == "__set__":
            if name == "data" and all(getattr(each, "rows", None) is rows for each in arguments):
                return function(*arguments)
        elif name in _ALIASES:
            alias = function(*arguments, **keywords)
            if torch.is_tensor(alias) and arguments[0] is weight and alias is not weight:
                alias = alias.as_subclass(OffloadedWeight)
                alias.rows = rows
            return alias
        elif name == "clone" and not (weight.requires_grad and torch.is_grad_enabled()):
            return weight.whole()
    raise TypeError(
        f"the rows of {rows.table.name!r} are on the servers, so its weight does not support "
        f"{name}. Call the module to use rows, state_dict() to read them all, and "
        "load_state_dict() to set them. Initialise a model before offload(), and name a module "
        "that needs its whole weight in offload(model, skip=[...])"
    )


def _look_up(
    function: Any,
    input: torch.Tensor,
    weight: OffloadedWeight,
    *,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    **options: Any,
) -> torch.Tensor:
    """Runs torch's own function on the batch's distinct rows."""
    rows = weight.rows
    lookup = rows.prefetched.take(input)
    if len(lookup.ids) and not 0 <= lookup.ids.min() <= lookup.ids.max() < rows.count:
        raise IndexError(f"index out of range: {rows.table.name!r} has {rows.count} rows")
    values = lookup.rows(first_values=True)
    if max_norm is not None:
        rows.has_max_norm = True
        before = values.copy()
        every = torch.arange(len(values), device="cpu")
        torch.embedding_renorm_(torch.from_numpy(values), every, max_norm, norm_type)
        if (changed := (values != before).any(1)).any():
            rows.table.assign(lookup.ids[changed], values[changed])
    place = lookup.place_of(None if padding_idx is None else padding_idx % rows.count)
    return embed(function, weight, lookup, values, padding_idx=place, **options)
