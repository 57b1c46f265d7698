"""Moves the tables of an existing model to the servers."""

from __future__ import annotations

import functools
import itertools
import time
import warnings
import zlib
from typing import Any, Iterable, TypeVar

import numpy as np
import torch
from psrun_sdk import identity
from torch import nn

from .. import ps
from ._gradient import hidden, keep_from_compiler
from ._lookup import never_compiled
from ._named import names_in_use
from ._parameter import OffloadedWeight
from ._weights import OffloadedRows, rows_left_out

M = TypeVar("M", bound=nn.Module)

_SECONDS_BEFORE_WARNING = 30


def offload(model: M, *, lazy: bool = False, skip: Iterable[str] = ()) -> M:
    """Moves the rows of each nn.Embedding and nn.EmbeddingBag to the servers, in place.

    `lazy` accepts rules that also move rows without a gradient, and leaves those rows alone.
    `skip` names modules that stay in the trainer, with all that they contain.
    """
    staying = {each for name in skip for each in model.get_submodule(name).modules()}
    moving = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, (nn.Embedding, nn.EmbeddingBag))
        and not isinstance(module, _Offloaded)
        and module not in staying
    }
    _check(model, moving)
    for name, module in moving.items():
        if not isinstance(module.weight, OffloadedWeight):  # Tied modules share a table.
            _move(name or type(module).__name__.lower(), module, lazy)
        module.weight.rows.has_max_norm |= module.max_norm is not None
        keep_from_compiler(module.weight)
        module.__class__ = _offloaded_class(module.__class__)
    return model


def _check(model: nn.Module, moving: dict[str, nn.Module]) -> None:
    if any(isinstance(each, nn.parallel.DistributedDataParallel) for each in model.modules()):
        raise ValueError(
            "offload a model before wrapping it: DistributedDataParallel(offload(model))"
        )
    other_uses = {
        id(parameter): f"{name}.{key}".lstrip(".")
        for name, module in model.named_modules()
        for key, parameter in module._parameters.items()
        if key != "weight" or not (name in moving or isinstance(module, _Offloaded))
    }
    for name, module in moving.items():
        weight = module._parameters.get("weight")
        if isinstance(weight, OffloadedWeight):
            continue
        if type(weight) is not nn.Parameter:
            reason = "its weight is computed, or is no plain parameter"
        elif id(weight) in other_uses:
            reason = f"its weight is also {other_uses[id(weight)]}, which needs all rows at once"
        elif weight._backward_hooks or weight._post_accumulate_grad_hooks:
            reason = "its weight has a hook, which needs the gradient of all rows"
        elif weight.grad is not None:
            raise ValueError(f"{name!r} has a gradient; call model.zero_grad() before offload()")
        else:
            continue
        raise ValueError(
            f"cannot offload {name!r}: {reason}; keep it with offload(model, skip=[{name!r}])"
        )


def _move(name: str, module: nn.Module, lazy: bool) -> None:
    weight = module.weight
    numbered = (f"{name}.{number}" for number in itertools.count(2))
    name = next(each for each in itertools.chain([name], numbered) if each not in names_in_use)
    names_in_use.add(name)
    count, width = weight.shape
    # A row that was never stored has torch's default distribution. Only a meta weight has such.
    first_values: dict[str, Any] = dict(init_range=1.0, seed=zlib.crc32(name.encode()))
    table = ps.Client().table(
        name, width, optimizer=ps.SGD(), _any_rule=True, _normal=True, **first_values
    )
    rows = OffloadedRows(table, count, lazy)
    rows.is_unwritten = weight.is_meta
    _fill(rows, weight, module.padding_idx)
    element = torch.zeros(
        1, 1, dtype=weight.dtype, device="cpu" if weight.is_meta else weight.device
    )
    # The object stays, so that whatever else refers to it cannot go on with rows of its own.
    torch.utils.swap_tensors(weight, OffloadedWeight.of(rows, element, weight.requires_grad))


def _fill(rows: OffloadedRows, weight: torch.Tensor, padding_idx: int | None) -> None:
    """The first trainer's rows count, as under DDP. No barrier, since one may restart alone."""
    table, me = rows.table, identity()
    assert me is not None
    expected = int(padding_idx is not None) if weight.is_meta else rows.count
    if me.role == "trainer" and me.index == 0:
        if me.restart_count and len(table) >= expected:
            return
        if not weight.is_meta:
            rows.assign(weight)
        elif padding_idx is not None:
            table.assign([padding_idx], np.zeros((1, table.width), np.float32))
        return
    warn_at = time.monotonic() + _SECONDS_BEFORE_WARNING
    while len(table) < expected:
        time.sleep(0.01)
        if time.monotonic() > warn_at:
            warn_at = float("inf")
            message = f"still waiting for trainer.0 to offload {table.name!r}; every trainer must"
            warnings.warn(f"{message} offload the same models, in the same order", stacklevel=4)


class _Offloaded(nn.Module):  # type: ignore[misc]
    """What an offloaded module has beyond its own class."""

    weight: OffloadedWeight
    _plain_class: Any

    @property
    def table(self) -> ps.Table:
        return self.weight.rows.table

    @never_compiled
    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return super().forward(*arguments, **keywords)

    def reset_parameters(self) -> None:
        """It follows to_empty(), when the rows have the distribution that it gives already."""
        torchs = (nn.Embedding.reset_parameters, nn.EmbeddingBag.reset_parameters)
        if not (self.weight.rows.is_unwritten and self._plain_class.reset_parameters in torchs):
            super().reset_parameters()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and not isinstance(value, OffloadedWeight):
            raise TypeError(
                f"the rows of {self.table.name!r} are on the servers, so its weight cannot be "
                "replaced; do that before offload(), or use load_state_dict()"
            )
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: object) -> Any:
        """A copy is a plain module with all rows, so it needs no other rank and no server."""
        return object.__new__, (self._plain_class,), self.__getstate__()

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if rows_left_out.get():
            del state[f"{prefix}weight"]
        elif not keep_vars:  # On the CPU, since a table need not fit an accelerator.
            state[f"{prefix}weight"] = self.weight.rows.read_weights().to(self.weight.dtype)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        weight, key = self.weight, f"{prefix}weight"
        with hidden(self, "weight"):
            super()._load_from_state_dict(
                state, prefix, metadata, strict, missing, unexpected, errors
            )
        if key in unexpected:
            unexpected.remove(key)
        if rows_left_out.get():
            return
        if key not in state:
            missing.append(key)
        elif state[key].shape != weight.shape:
            errors.append(f"size mismatch for {key}: {state[key].shape}, not {weight.shape}")
        else:
            weight.rows.write_weights(state[key])


@functools.lru_cache(maxsize=None)
def _offloaded_class(plain: type) -> type:
    return type(plain.__name__, (_Offloaded, plain), {"_plain_class": plain})
