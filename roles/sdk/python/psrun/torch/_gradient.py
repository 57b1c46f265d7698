"""The parameter that stands for a table, and its `.grad`.

Most of a table's gradient is zero, and only the other rows are kept. Whatever keeps zeros zero
(scaling, clipping) or ignores them (a norm) is done on those rows, and so gives torch's result.
Everything else raises.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Callable, Iterator, Optional, Tuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from . import _ranks
from ._rows import Rows

if TYPE_CHECKING:
    from .._arrays import Ids

    Computed = Tuple[Optional[Ids], torch.Tensor]  # No ids if several gradients were joined.

as_plain_tensors = torch._C.DisableTorchFunctionSubclass


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Calls that depend neither on a tensor's values nor on its shape.
ABOUT_THE_KIND = names(
    "device dtype layout is_cpu is_cuda is_meta is_sparse is_nested is_quantized is_mkldnn is_leaf "
    "is_complex is_floating_point element_size itemsize get_device dim ndim ndimension grad_fn "
    "requires_grad requires_grad_ retains_grad _has_compatible_shallow_copy_type __hash__ "
    "is_xpu is_mps"
)
_ALIASES = names("data detach detach_ to float cpu cuda contiguous flatten ravel")
_ELEMENTWISE = names(
    "mul div true_divide truediv neg abs square pow sqrt sign clamp clip clamp_min clamp_max "
    "nan_to_num clone isnan isinf isfinite"
)
_REDUCTIONS = names("norm linalg_norm linalg_vector_norm sum max any all count_nonzero")
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"


def name_of(function: Any) -> str:
    """That of the attribute, if the function gets or sets one."""
    is_attribute = function.__name__ in ("__get__", "__set__")
    return str(getattr(function.__self__, "__name__", "") if is_attribute else function.__name__)


@contextlib.contextmanager
def hidden(module: torch.nn.Module, name: str) -> Iterator[None]:
    """torch's own saving and loading then pass that parameter by."""
    parameter, module._parameters[name] = module._parameters[name], None
    try:
        yield
    finally:
        module._parameters[name] = parameter


class TableParameter(torch.nn.Parameter):  # type: ignore[misc]
    """It holds no row. Autograd's own gradient of it only tells whether the table has one."""

    rows: Rows

    @property
    def grad(self) -> torch.Tensor | None:
        with as_plain_tensors():
            autograds = torch.Tensor.grad.__get__(self)
        if autograds is None or self.rows.steps_itself:
            return autograds
        return Gradient.of(self.rows, autograds.device)

    @grad.setter
    def grad(self, gradient: torch.Tensor | None) -> None:
        if gradient is None or self.rows.steps_itself:
            self.rows.clear_gradient()
            with as_plain_tensors():
                torch.Tensor.grad.__set__(self, gradient)
        elif isinstance(gradient, Gradient) and gradient.rows is self.rows:
            gradient.store()
        else:
            raise _refusal(self.rows, "assigning another tensor")

    def begin_step(self) -> None:
        """torch's optimiser then sees no gradient, and passes the parameter by."""
        if not self.rows.in_step:
            self.rows.in_step = True
            with as_plain_tensors():
                self._set_aside = torch.Tensor.grad.__get__(self)
                torch.Tensor.grad.__set__(self, None)

    def end_step(self) -> None:
        if self.rows.in_step:
            self.rows.in_step = False
            with as_plain_tensors():
                torch.Tensor.grad.__set__(self, self._set_aside)


class Gradient(torch.Tensor):  # type: ignore[misc]
    rows: Rows
    computed: Computed | None  # None in the table's gradient itself.

    @staticmethod
    def of(rows: Rows, device: Any, computed: Computed | None = None) -> Gradient:
        empty = torch.empty(0, rows.table.width, dtype=torch.float32, device=device)
        gradient: Gradient = torch.Tensor._make_subclass(Gradient, empty)
        gradient.rows, gradient.computed = rows, computed
        return gradient

    def store(self) -> None:
        """Makes it the table's gradient."""
        if self.computed:
            ids, values = self.computed
            if ids is None:
                raise _refusal(self.rows, "assigning another tensor")
            self.rows.replace_gradient(ids, values)

    def __repr__(self) -> str:
        return f"<the gradient of the table {self.rows.table.name!r}>"

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name, keywords = name_of(function), keywords or {}
        if name in ABOUT_THE_KIND:
            with as_plain_tensors():
                return function(*arguments, **keywords)
        if name == _UNSCALE:
            return function(*tree_map(_values, arguments), **keywords)
        if name.startswith("_foreach_"):
            return _for_each(name[len("_foreach_") :], arguments, keywords)
        first = next(each for each in tree_leaves((arguments, keywords)) if isinstance(each, cls))
        if name == "cat" and not keywords and arguments[1:] in ((), (0,)):  # To take one norm.
            values = torch.cat([_values(each).flatten() for each in arguments[0]])
            return Gradient.of(first.rows, first.device, (None, values))
        if not arguments or arguments[0] is not first:
            raise _refusal(first.rows, name)
        if function.__name__ == "__set__":
            is_own = isinstance(arguments[1], cls) and arguments[1].rows is first.rows
            if name != "data" or first.computed or not is_own:
                raise _refusal(first.rows, f"setting {name}")
            return arguments[1].store()
        if name in _ALIASES or (name in ("view", "reshape") and arguments[1:] == (-1,)):
            return first
        if name == "all_reduce" and not keywords["async_op"] and keywords["group"] is None:
            # In place of DDP. Each rank has the mean already.
            if keywords["op"] == torch.distributed.ReduceOp.SUM:
                first.mul_(_ranks.count())
                return None
            if keywords["op"] == torch.distributed.ReduceOp.AVG:
                return None
        if name == "zero_" and not first.computed:
            first.rows.clear_gradient()
            return first
        return first._compute(name, function, arguments[1:], keywords)

    def _compute(self, name: str, function: Any, others: Any, keywords: Any) -> Any:
        def apply(values: torch.Tensor) -> Any:
            return function(values, *others, **keywords)

        tensors = [each for each in tree_leaves((others, keywords)) if torch.is_tensor(each)]
        if any(isinstance(each, Gradient) or each.numel() != 1 for each in tensors):
            raise _refusal(self.rows, f"{name} with another tensor")
        zeros = torch.zeros(2, 2, device=self.device)
        if name in _REDUCTIONS and (name == "all" or _ignores_zeros(apply, zeros)):
            values = _values(self)  # The largest of no values is not defined.
            return apply(values if len(values) or values.dtype == torch.bool else zeros)
        operator = name.strip("_")
        if name.startswith("__") and operator[0] in "ir" and operator[1:] in _ELEMENTWISE:
            operator = operator[1:]
        if operator not in _ELEMENTWISE or (operator != "isfinite" and _moves_zeros(apply, zeros)):
            raise _refusal(self.rows, name)
        ids, values = self.computed or self.rows.whole_gradient(self.device)
        outcome = apply(values)
        return self if outcome is values else Gradient.of(self.rows, self.device, (ids, outcome))


def keep_from_compiler(parameter: TableParameter) -> None:
    """torch.compile then breaks the graph there, and does not trace the stand-in's own element."""
    from torch._dynamo import config  # It takes seconds, unless an optimiser has imported it.

    config.nontraceable_tensor_subclasses.update((type(parameter), Gradient))


def _values(tensor: Any) -> Any:
    if not isinstance(tensor, Gradient):
        return tensor
    return (tensor.computed or tensor.rows.whole_gradient(tensor.device))[1]


def _moves_zeros(apply: Callable[[torch.Tensor], Any], zeros: torch.Tensor) -> bool:
    # After an overflow, clipping multiplies by NaN, and GradScaler then skips the step.
    return bool(apply(zeros).float().nan_to_num(0).any())


def _ignores_zeros(reduce: Callable[[torch.Tensor], Any], zeros: torch.Tensor) -> bool:
    alone, padded = reduce(zeros + 1), reduce(torch.cat([zeros + 1, zeros]))
    return bool(torch.is_tensor(alone) and alone.dim() == 0 and alone.isclose(padded))


def _for_each(name: str, arguments: Any, keywords: Any) -> list[Any]:
    def nth(argument: Any, n: int) -> Any:
        return argument[n] if isinstance(argument, (list, tuple)) else argument

    call = torch.linalg.vector_norm if name == "norm" else getattr(torch.Tensor, name)
    count = len(arguments[0])
    return [call(*(nth(each, n) for each in arguments), **keywords) for n in range(count)]


def _refusal(rows: Rows, what: str) -> TypeError:
    return TypeError(
        f"the gradient of the table {rows.table.name!r} has only the rows that were looked up, "
        f"so it does not support {what}. It can be scaled, clipped and zeroed, and gives its norm. "
        "For anything else, register a hook on the module's output, or leave this parameter out"
    )
