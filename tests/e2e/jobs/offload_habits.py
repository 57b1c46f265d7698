"""Runs the same loops on plain and on offloaded models, and compares what they learn."""

import contextlib
import dataclasses
import io
import random
import unittest
from functools import partial

import torch
from psrun.torch import fetch, offload
from torch import nn, optim
from torch.utils.checkpoint import checkpoint

ROWS, WIDTH, STEPS = 20, 3, 6
raises = unittest.TestCase().assertRaisesRegex
same = partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4)

EXACT = [
    partial(optim.SGD, lr=0.05),
    partial(optim.SGD, lr=0.001, maximize=True, foreach=True),
    partial(optim.SGD, lr=0.05, fused=True),
    partial(optim.Adagrad, lr=0.05, eps=1e-3),
    partial(optim.Adagrad, lr=0.05, lr_decay=0.1, initial_accumulator_value=0.1),
]
# These equal torch if every row has a gradient in every step.
LAZY = [
    partial(optim.SGD, lr=0.02, momentum=0.9, weight_decay=0.1),
    partial(optim.SGD, lr=0.02, momentum=0.8, nesterov=True),
    partial(optim.Adagrad, lr=0.05, weight_decay=0.1, eps=1e-3),
    partial(optim.Adam, lr=0.02, weight_decay=0.1, eps=1e-3),
    partial(optim.AdamW, lr=0.02, betas=(0.8, 0.9), eps=1e-3),
]


def clip_by_hand(parameters):
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad = parameter.grad / (1 + parameter.grad.detach().pow(2).sum().sqrt())
            parameter.grad.data.mul_(2)
            parameter.grad /= 3


def clip_as_one_vector(parameters):
    gradients = [each.grad for each in parameters if each.grad is not None]
    norm = torch.cat([each.view(-1) for each in gradients]).norm()
    torch._foreach_div_(gradients, 1 + norm)


CLIPS = [
    list,
    partial(nn.utils.clip_grad_norm_, max_norm=0.3),
    partial(nn.utils.clip_grad_norm_, max_norm=1, norm_type=1, foreach=True),
    partial(nn.utils.clip_grad_norm_, max_norm=0.1, norm_type="inf"),
    partial(nn.utils.clip_grad_value_, clip_value=0.02),
    clip_by_hand,
    clip_as_one_vector,
]


@dataclasses.dataclass
class Habits:
    optimizer: object = EXACT[0]
    clip: object = list
    mode: str = "sum"
    padding_idx: object = None
    reentrant: object = None
    passes: int = 1
    tied: bool = False
    frozen: bool = False
    by_frequency: bool = False
    groups: bool = False
    schedule: bool = False
    scaler: bool = False
    autocast: bool = False
    closure: bool = False
    set_to_none: bool = True
    resume: bool = False
    weighted: bool = False
    fetches: bool = False

    @classmethod
    def drawn(cls, seed):
        choose = random.Random(seed).choice
        switches = [field.name for field in dataclasses.fields(cls) if field.type is bool]
        habits = cls(
            choose(EXACT + LAZY),
            choose(CLIPS),
            choose(["sum", "mean", "max"]),
            choose([None, 2, -1]),
            choose([None, False, True]),
            choose([1, 3]),
            **{name: choose([False, False, True]) for name in switches},
        )
        if habits.optimizer in LAZY:
            habits.padding_idx = None
        return habits


class Model(nn.Module):
    def __init__(self, habits=None, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.habits = habits = habits or Habits()
        self.bag = nn.EmbeddingBag(ROWS, WIDTH, mode=habits.mode, padding_idx=habits.padding_idx)
        self.words = nn.Embedding.from_pretrained(
            torch.randn(ROWS, WIDTH),
            freeze=habits.frozen,
            padding_idx=habits.padding_idx,
            scale_grad_by_freq=habits.by_frequency,
        )
        if habits.tied:
            self.words.weight = self.bag.weight
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, ids, weights):
        def pool(weights):
            weighted = self.habits.weighted and self.habits.mode == "sum"
            return self.bag(ids, None, weights if weighted else None) * weights[:, :1]

        if self.habits.fetches:  # The last is never used, and must not outlive the step.
            fetch([self.bag, self.words, self.words, self.words], [ids, ids, ids[:, 0], ids])
        if self.habits.reentrant is None:
            pooled = pool(weights)
        else:
            pooled = checkpoint(pool, weights.requires_grad_(), use_reentrant=self.habits.reentrant)
        hidden = (pooled + self.words(ids).mean(1) + self.words(ids[:, 0])).tanh()
        with torch.autocast("cpu", enabled=False):  # Rounding would blow small differences up.
            return (self.head(hidden) - 1).square().mean()


def batch(*key, every_row=False):
    draws = torch.Generator().manual_seed(hash(key) % 2**32)
    ids = torch.randperm(ROWS, generator=draws) if every_row else None
    ids = torch.randint(ROWS, (3, 4), generator=draws) if ids is None else ids.view(-1, 4)
    return ids, torch.rand(ids.shape, generator=draws)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def train(model, habits, rank=0, steps=STEPS):
    inner = getattr(model, "module", model)
    groups = [{"params": inner.head.parameters()}]
    groups += [{"params": {inner.bag.weight: 0, inner.words.weight: 0}.keys(), "lr": 0.01}]
    optimizer = habits.optimizer(groups if habits.groups else model.parameters())
    schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda n: n % 3 if habits.schedule else 1)
    scaler = torch.amp.GradScaler("cpu", enabled=habits.scaler)

    def backward(step):
        optimizer.zero_grad(habits.set_to_none)
        for number in range(habits.passes):
            waits = number + 1 < habits.passes and model is not inner
            with model.no_sync() if waits else contextlib.nullcontext():
                with torch.autocast("cpu", enabled=habits.autocast):
                    loss = model(*batch(step, number, rank, every_row=habits.optimizer in LAZY))
                overflows = habits.scaler and (step, rank) == (1, 0)
                scaler.scale(loss * (torch.inf if overflows else 1)).backward()
        if habits.clip is not list:
            scaler.unscale_(optimizer)
            habits.clip(list(model.parameters()))

    for step in range(steps):
        if habits.closure and not habits.scaler:
            optimizer.step(partial(backward, step))
        else:
            backward(step)
            scaler.step(optimizer)
            scaler.update()
        schedule.step()
        if habits.resume and step == 2:
            saved = through_a_file((inner.state_dict(), optimizer.state_dict()))
        if habits.resume and step == 4:
            inner.load_state_dict(saved[0])
            optimizer.load_state_dict(saved[1])
    return inner.state_dict(), optimizer.state_dict()["state"]


def compare(habits, wrap=lambda model: model, rank=0):
    # Each rank has first values of its own, and those of the first must count.
    wanted = train(wrap(Model(habits, rank)), habits, rank)
    got = train(wrap(offload(Model(habits, rank), lazy=habits.optimizer in LAZY)), habits, rank)
    same(got, wanted, msg=lambda difference: f"{habits}: {difference}")


def take_steps(model, optimizer, steps=3):
    for step in range(steps):
        optimizer.zero_grad()
        model(batch(step)[0]).sin().sum().backward()
        optimizer.step()
    return model.state_dict()


def table(**options):
    torch.manual_seed(0)
    return nn.Embedding(ROWS, WIDTH, **options)
