"""Lets torch's optimisers step the tables whose parameters they hold."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .. import ps
from . import _optimizer_state, _ranks
from ._gradient import keep_from_compiler
from ._lookup import never_compiled
from ._optimizer_state import tables_of
from ._parameter import OffloadedWeight
from ._steps import push

_step_hook_ids: weakref.WeakKeyDictionary[Optimizer, tuple[int, int]] = weakref.WeakKeyDictionary()


def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_put_hooks_innermost)

    # The one patch of torch. Whether an optimiser holds a table must be known at the first backward
    # pass or load_state_dict, and torch has no hook that runs before the first step.
    add_param_group = Optimizer.add_param_group

    @functools.wraps(add_param_group)
    def add_and_notice(self: Optimizer, param_group: dict[str, Any]) -> None:
        add_param_group(self, param_group)
        _notice_tables(self)

    Optimizer.add_param_group = add_and_notice


def _notice_tables(optimizer: Optimizer) -> None:
    tables = list(tables_of(optimizer))
    for group, parameter in tables:
        if optimizer not in parameter.rows.holders:
            parameter.rows.holders.add(optimizer)
            keep_from_compiler(parameter)
        if isinstance(parameter, OffloadedWeight):
            _optimizer_state.set_first_rule(optimizer, group, parameter)
    if tables and optimizer not in _step_hook_ids:
        before = optimizer.register_step_pre_hook(_before_step)
        _step_hook_ids[optimizer] = before.id, optimizer.register_step_post_hook(_after_step).id
        optimizer.register_state_dict_post_hook(_optimizer_state.after_state_dict)
        optimizer.register_load_state_dict_pre_hook(_optimizer_state.before_load)
        optimizer.register_load_state_dict_post_hook(_optimizer_state.after_load)


@never_compiled
def _put_hooks_innermost(optimizer: Optimizer, *_: object) -> None:
    """The user's own hooks may clip or zero gradients, and must find those of the tables."""
    _notice_tables(optimizer)  # It may be a copy, or older than offload().
    if optimizer in _step_hook_ids:
        before, after = _step_hook_ids[optimizer]
        optimizer._optimizer_step_pre_hooks.move_to_end(before)
        optimizer._optimizer_step_post_hooks.move_to_end(after, last=False)


class _ThenStep:
    """A closure makes the gradients within step(), so the tables must wait for it."""

    def __init__(self, optimizer: Optimizer, closure: Callable[[], Any]) -> None:
        self._optimizer, self._closure = optimizer, closure

    @never_compiled
    def __call__(self) -> Any:
        _after_step(self._optimizer)
        loss = self._closure()
        _step_tables(self._optimizer)
        return loss


@never_compiled
def _before_step(optimizer: Optimizer, arguments: Any, keywords: Any) -> Any:
    begun = all(parameter.rows.in_step for _, parameter in tables_of(optimizer))
    closure = arguments[1] if len(arguments) > 1 else keywords.get("closure")
    # An optimiser that wraps or extends another comes here twice in one step.
    if begun or isinstance(closure, _ThenStep):
        return None
    if not callable(closure):
        _step_tables(optimizer)
        return None
    if len(arguments) > 1:
        return (optimizer, _ThenStep(optimizer, closure), *arguments[2:]), keywords
    return arguments, {**keywords, "closure": _ThenStep(optimizer, closure)}


@never_compiled
def _after_step(optimizer: Optimizer, *_: object) -> None:
    for _group, parameter in tables_of(optimizer):
        parameter.end_step()


def _step_tables(optimizer: Optimizer) -> None:
    """It comes before the dense update, so that a step that is refused changes nothing."""
    held = list(tables_of(optimizer))
    live = [(group, each) for group, each in held if each.requires_grad or each.grad is not None]
    # GradScaler leaves it to a fused optimiser to unscale, and to skip a step.
    if live and not getattr(optimizer, "found_inf", False):
        scale = getattr(optimizer, "grad_scale", None)
        _push(optimizer, live, 1.0 if scale is None else 1 / float(scale))
    for _, parameter in held:
        parameter.begin_step()


def _push(optimizer: Optimizer, live: list[tuple[Any, Any]], factor: float) -> None:
    client = live[0][1].rows.table.client
    if _ranks.have_group() and any(isinstance(each, OffloadedWeight) for _, each in live):
        if _ranks.count() != client.trainer_count:
            raise ps.Error(
                f"the process group has {_ranks.count()} ranks, but the tables take the mean over "
                f"all {client.trainer_count} trainers; make one group of all trainers"
            )
        _ranks.make_synchronous(client)
    factors, rules = {}, []
    counted = {each: optimizer.state.get(each, {}).get("step") for _, each in live}
    for group, parameter in live:
        rows = parameter.rows
        if parameter.grad is None:
            continue
        if rows in factors and isinstance(parameter, OffloadedWeight):
            raise ValueError(f"the optimiser holds {rows.table.name!r} twice; list it only once")
        factors[rows] = factor
        if isinstance(parameter, OffloadedWeight):
            factors[rows] *= -1 if group.get("maximize") else 1
            rule = _optimizer_state.next_rule(optimizer, group, parameter)
            # A load may have brought another rule, and so may a trainer that goes its own pace.
            others_set_it = client.mode == "async" and client.trainer_count > 1
            if rule != rows.rule or rows.rule_version != client._version or others_set_it:
                rows.rule, rows.rule_version = rule, -1
                rules.append((rows.table, rule))
    try:
        push(client, factors, rules)
    except ps.TrainerLost:  # The step may be taken again.
        for parameter, step in counted.items():
            if "step" in optimizer.state.get(parameter, {}):
                optimizer.state[parameter]["step"] = step or 0
        raise
