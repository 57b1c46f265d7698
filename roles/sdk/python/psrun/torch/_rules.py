"""Says which of the servers' rules does what a torch optimiser does."""

from __future__ import annotations

import inspect
import math
from typing import Any

from torch import optim

from .. import ps
from ._weights import OffloadedRows

_MOMENTUM, _UNCORRECTED_ADAM = 5, 6  # psrun::ps::Rule

# torch's names for what the servers store after a row's weights.
_STATE_NAMES = {
    ps.SGD().rule: (),
    ps.Adagrad().rule: ("sum",),
    _MOMENTUM: ("momentum_buffer",),
    _UNCORRECTED_ADAM: ("exp_avg", "exp_avg_sq"),
}


class Unsupported(ValueError):
    def __init__(self, rows: OffloadedRows, reason: str) -> None:
        super().__init__(f"cannot step the table {rows.table.name!r} as torch would: {reason}")


def state_names(rule: ps.Optimizer) -> tuple[str, ...]:
    return _STATE_NAMES[rule.rule]


def rule_for(
    rows: OffloadedRows, optimizer: optim.Optimizer, group: dict[str, Any], step: int
) -> ps.Optimizer:
    """For the update with that number, from 1."""
    kind = _kind(rows, optimizer)
    for option in ("amsgrad", "dampening", "differentiable"):
        if group.get(option):
            raise Unsupported(
                rows, f"the servers have no {option}; turn it off in the table's group"
            )
    lr, decay = float(group["lr"]), float(group.get("weight_decay", 0))
    if kind is optim.Adagrad:
        lr /= 1 + (step - 1) * group["lr_decay"]
        rule: ps.Optimizer = ps.Adagrad(lr, weight_decay=decay, eps=group["eps"])
    elif kind is not optim.SGD:
        rule = _adam(kind, group, lr, decay, step)
    elif group["momentum"]:
        rule = ps.Optimizer(_MOMENTUM, lr, float(group["nesterov"]), decay, beta1=group["momentum"])
    else:
        rule = ps.SGD(lr, weight_decay=decay)

    is_adam = kind in (optim.Adam, optim.AdamW)
    if not rows.lazy and (is_adam or decay or rule.rule == _MOMENTUM):
        what = kind.__name__ if is_adam else "weight decay" if decay else "momentum"
        raise Unsupported(
            rows,
            f"{what} also moves rows that had no gradient. Use offload(model, lazy=True) to move "
            "only those that had one, or give the table to plain SGD, Adagrad or SparseAdam",
        )
    if rows.has_max_norm and (state_names(rule) or rows.table.client.trainer_count > 1):
        raise Unsupported(
            rows,
            "max_norm works only with plain SGD in one trainer; normalise the module's output "
            "instead, or keep the module with offload(model, skip=[...])",
        )
    return rule


def _kind(rows: OffloadedRows, optimizer: optim.Optimizer) -> Any:
    for kind in (optim.SGD, optim.Adagrad, optim.SparseAdam, optim.AdamW, optim.Adam):
        # A subclass with a step of its own may do anything.
        if isinstance(optimizer, kind) and (
            inspect.unwrap(type(optimizer).step) is inspect.unwrap(kind.step)
        ):
            return kind
    raise Unsupported(
        rows,
        f"the servers do not have {type(optimizer).__name__}; give the table to torch's SGD, "
        "Adagrad or SparseAdam, or with offload(model, lazy=True) to Adam or AdamW",
    )


def _adam(kind: Any, group: dict[str, Any], lr: float, decay: float, step: int) -> ps.Optimizer:
    """torch corrects the bias by the table's number of steps, so that goes into lr and eps."""
    beta1, beta2 = map(float, group["betas"])
    root = math.sqrt(1 - beta2**step)
    decoupled = kind is optim.AdamW or group.get("decoupled_weight_decay")
    return ps.Optimizer(
        _UNCORRECTED_ADAM,
        lr * root / (1 - beta1**step),
        l1=lr * decay if decoupled else 0.0,
        l2=0.0 if decoupled else decay,
        eps=group["eps"] * (1 if kind is optim.SparseAdam else root),
        beta1=beta1,
        beta2=beta2,
    )
