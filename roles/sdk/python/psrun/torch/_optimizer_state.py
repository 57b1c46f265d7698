"""An optimiser's state for a table: on the servers in training, and torch's in a state_dict."""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import Any, Iterator

import torch
from torch.optim import Adagrad, Optimizer, SparseAdam

from .. import ps
from ._gradient import TableParameter
from ._parameter import OffloadedWeight
from ._rules import Unsupported, rule_for, state_names
from ._weights import OffloadedRows, rows_left_out

Group = Any

_LEFT_OUT = "rows_left_out"  # The key that marks a state taken within without_rows().


class _OnServers:
    """Stands in `optimizer.state` for a tensor of the table's size, and is copied as that."""

    def __init__(self, rows: OffloadedRows, optimizer: Optimizer, place: int, count: int) -> None:
        self.rows, self.optimizer = rows, weakref.ref(optimizer)
        self.place, self.count = place, count

    def read_all(self) -> list[torch.Tensor]:
        _refuse_if_displaced(self.rows, self.optimizer())
        return self.rows.read_state(self.count)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.read_all()[self.place]

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.read_all()[self.place].__reduce_ex__(protocol)


def tables_of(optimizer: Optimizer) -> Iterator[tuple[Group, TableParameter]]:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if isinstance(parameter, TableParameter):
                yield group, parameter


def set_first_rule(optimizer: Optimizer, group: Group, weight: OffloadedWeight) -> None:
    """Otherwise it could change under a rank that is still loading a checkpoint."""
    # The others are in the middle of training when a trainer comes late.
    is_late = os.environ.get("PSRUN_RESTART_COUNT") != os.environ.get("PSRUN_ATTEMPT")
    if weight.rows.rule is None and weight.requires_grad and not is_late:
        with contextlib.suppress(Unsupported, ps.Error):  # No fault until the table is stepped.
            weight.rows.rule = rule_for(weight.rows, optimizer, group, 1)
            weight.rows.table._set_optimizer(weight.rows.rule)


def next_rule(optimizer: Optimizer, group: Group, weight: OffloadedWeight) -> ps.Optimizer:
    """Counts a step, and makes sure that the state on the servers is this optimiser's."""
    rows, state = weight.rows, optimizer.state[weight]
    step = int(state.get("step", 0)) + 1
    rule = rule_for(rows, optimizer, group, step)
    names = state_names(rule)
    if names:
        _refuse_if_displaced(rows, optimizer)
    if not _owns(rows, optimizer) or any(name not in state for name in names):
        # The first optimiser goes on from what client.load has brought.
        _take_over(optimizer, weight, rule, afresh=rows.had_owner)
    if isinstance(optimizer, SparseAdam):
        state["step"] = step
    elif "momentum" not in group:
        state["step"] = torch.tensor(float(step), device="cpu")
    return rule


def _owns(rows: OffloadedRows, optimizer: Optimizer) -> bool:
    return rows.owner is not None and rows.owner() is optimizer


def _take_over(
    optimizer: Optimizer, weight: OffloadedWeight, rule: ps.Optimizer, afresh: bool
) -> None:
    rows, state, names = weight.rows, optimizer.state[weight], state_names(rule)
    if rows.owner and (earlier := rows.owner()):
        rows.displaced.add(earlier)
    rows.displaced.discard(optimizer)
    rows.owner, rows.had_owner, rows.rule = weakref.ref(optimizer), True, rule
    given = [state[name] for name in names if _is_whole(state.get(name), weight)]
    if afresh and not given:
        rows.table._set_optimizer(ps.SGD())  # A change of rule drops the state.
    rows.table._set_optimizer(rule)
    if given:
        rows.write_state(given)
    elif least := optimizer.defaults.get("initial_accumulator_value"):
        rows.write_state([rows.read_state(1)[0].clamp_(min=least)])
    for place, name in enumerate(names):
        state[name] = _OnServers(rows, optimizer, place, len(names))


def _is_whole(value: object, weight: OffloadedWeight) -> bool:
    return isinstance(value, torch.Tensor) and value.shape == weight.shape


def _refuse_if_displaced(rows: OffloadedRows, optimizer: Optimizer | None) -> None:
    if optimizer in rows.displaced:
        raise Unsupported(
            rows,
            "another optimiser has taken it over, and the servers keep the state of only one; "
            "give each table to one optimiser at a time",
        )


def _numbered(optimizer: Optimizer, saved: dict[str, Any]) -> Iterator[tuple[Any, OffloadedWeight]]:
    for group, saved_group in zip(optimizer.param_groups, saved["param_groups"]):
        for parameter, number in zip(group["params"], saved_group["params"]):
            if isinstance(parameter, OffloadedWeight):
                yield number, parameter


def after_state_dict(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    for number, weight in _numbered(optimizer, saved):
        if not saved["state"].get(number):
            saved["state"].pop(number, None)
            continue
        state = saved["state"][number] = dict(saved["state"][number])
        remote = {name: each for name, each in state.items() if isinstance(each, _OnServers)}
        if rows_left_out.get():
            steps = {"step": state["step"]} if "step" in state else {}
            saved["state"][number] = {**steps, _LEFT_OUT: True}
        elif remote:
            tensors = next(iter(remote.values())).read_all()
            state.update({name: tensors[each.place] for name, each in remote.items()})
        elif isinstance(optimizer, Adagrad):  # It makes its state before the first step.
            state["sum"] = state["sum"].expand(weight.shape)


def before_load(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    groups = zip(optimizer.param_groups, saved["param_groups"])
    if len(optimizer.param_groups) == len(saved["param_groups"]):
        saved["param_groups"] = [_with_named_tables(*pair) for pair in groups]
    for number, weight in _numbered(optimizer, saved):
        name, state = weight.rows.table.name, saved["state"].get(number, {})
        if _LEFT_OUT in state and not rows_left_out.get():
            raise ValueError(
                f"this state lacks the rows of {name!r}; call client.load, and load it within "
                "`with psrun.torch.without_rows():`"
            )
        for key, value in state.items():
            if torch.is_tensor(value) and value.dim() and not _is_whole(value, weight):
                raise ValueError(f"{key} of {name!r} must be {weight.shape}, not {value.shape}")


def _with_named_tables(group: Group, saved: Group) -> Group:
    """A module that is made by name has no state here, so a checkpoint need not list it."""
    named = [
        isinstance(each, TableParameter) and not isinstance(each, OffloadedWeight)
        for each in group["params"]
    ]
    if not any(named) or len(saved["params"]) != named.count(False):
        return saved
    numbers = iter(saved["params"])
    rest = {key: value for key, value in saved.items() if key != "param_names"}
    return {**rest, "params": [None if is_named else next(numbers) for is_named in named]}


def after_load(optimizer: Optimizer) -> None:
    for group, weight in tables_of(optimizer):
        if not isinstance(weight, OffloadedWeight):
            continue
        rows, state = weight.rows, optimizer.state.get(weight, {})
        has_progress = _has_progress(state)
        state.pop(_LEFT_OUT, None)
        if rows_left_out.get():
            for key in [key for key, value in state.items() if _is_whole(value, weight)]:
                del state[key]
        if has_progress:
            rule = rule_for(rows, optimizer, group, int(state.get("step", 1)))
            _take_over(optimizer, weight, rule, afresh=False)
            continue
        # Nothing is sent, so a table of any size can pass through Accelerate's prepare().
        if isinstance(optimizer, Adagrad):
            state["sum"] = torch.full_like(weight, optimizer.defaults["initial_accumulator_value"])
        rows.displaced.discard(optimizer)
        if _owns(rows, optimizer):
            rows.owner = None


def _has_progress(state: dict[str, Any]) -> bool:
    if "step" in state:
        return int(state["step"]) > 0
    return _LEFT_OUT in state or state.get("momentum_buffer") is not None
