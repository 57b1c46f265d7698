"""How a server turns a gradient into an update. Names and defaults follow torch's."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Optimizer:
    rule: int  # psrun::ps::Rule
    lr: float
    l1: float = 0.0
    l2: float = 0.0
    eps: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999


class SGD(Optimizer):
    def __init__(self, lr: float = 1e-3, *, weight_decay: float = 0.0) -> None:
        super().__init__(0, lr, l2=weight_decay)


class Adagrad(Optimizer):
    def __init__(self, lr: float = 0.01, *, weight_decay: float = 0.0, eps: float = 1e-10) -> None:
        super().__init__(1, lr, l2=weight_decay, eps=eps)


class FTRL(Optimizer):
    def __init__(
        self, lr: float = 0.1, *, l1: float = 0.0, l2: float = 0.0, beta: float = 1.0
    ) -> None:
        super().__init__(2, lr, l1, l2, eps=beta)


class Adam(Optimizer):
    def __init__(
        self,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(3, lr, l2=weight_decay, eps=eps, beta1=betas[0], beta2=betas[1])


class RowWiseAdagrad(Optimizer):
    """Adagrad with one float of state for a whole row."""

    def __init__(self, lr: float = 0.01, *, weight_decay: float = 0.0, eps: float = 1e-10) -> None:
        super().__init__(4, lr, l2=weight_decay, eps=eps)
