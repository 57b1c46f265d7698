"""Runs the same loops on plain and on offloaded models, and compares what they learn."""

import contextlib
import copy
import dataclasses
import io
import os
import random
import sys
import unittest
from functools import partial

import psrun_sdk
import torch
from psrun import ps
from psrun.torch import Embedding, joinable, offload, without_rows
from torch import distributed, nn, optim
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel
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
            return (
                self.bag(ids, None, weights if self.habits.mode == "sum" else None) * weights[:, :1]
            )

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


def random_habits():
    for seed in range(int(os.environ.get("COMBINATIONS", 80))):
        compare(Habits.drawn(seed))


def take_steps(model, optimizer, steps=3):
    for step in range(steps):
        optimizer.zero_grad()
        model(batch(step)[0]).sin().sum().backward()
        optimizer.step()
    return model.state_dict()


def table(**options):
    torch.manual_seed(0)
    return nn.Embedding(ROWS, WIDTH, **options)


def sparse_adam_and_lazy_adam_move_only_rows_with_a_gradient():
    plain = table(sparse=True, padding_idx=1)
    wanted = take_steps(plain, optim.SparseAdam(plain.parameters(), 0.1))
    for kind, lazy in [(optim.SparseAdam, False), (optim.Adam, True)]:
        ours = offload(table(sparse=True, padding_idx=1), lazy=lazy)
        same(take_steps(ours, kind(ours.parameters(), 0.1)), wanted)


def max_norm_changes_the_rows_that_it_looks_up():
    models = table(max_norm=1), offload(table(max_norm=1))
    same(*(take_steps(each, optim.SGD(each.parameters(), 0.1)) for each in models))


def a_new_optimizer_starts_afresh_and_an_earlier_one_goes_on():
    def run(wrap):
        model = table()
        first = optim.Adagrad(model.parameters(), 0.1)
        take_steps(model, first)
        model.zero_grad()
        take_steps(wrap(model), first)
        second = optim.Adagrad(model.parameters(), 0.1)
        unused = copy.deepcopy(second.state_dict())
        take_steps(model, second)
        second.load_state_dict(unused)
        return take_steps(model, second), model, first

    got, model, first = run(offload)
    same(got, run(lambda model: model)[0])
    raises(ValueError, "another optimiser", take_steps, model, first)


def hooks_of_the_optimizer_find_the_gradient():
    def run(model):
        optimizer = optim.SGD(model.parameters(), 0.1)
        optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_value_(model.weight, 0.1))
        optimizer.register_step_post_hook(lambda *_: model.zero_grad())
        for step in range(STEPS):
            model(batch(step)[0]).sin().sum().backward()
            optimizer.step()
        return model.state_dict()

    same(run(offload(table())), run(table()))


def copies_are_plain_and_train_on():
    for duplicate in (copy.deepcopy, through_a_file):
        model = offload(table())
        optimizer = optim.Adagrad(model.parameters(), 0.1)
        before = take_steps(model, optimizer)
        other, its_optimizer = duplicate((model, optimizer))
        assert type(other) is nn.Embedding
        after = take_steps(other, its_optimizer)
        same(model.state_dict(), before)
        same(take_steps(model, optimizer), after)


def what_cannot_be_equal_raises():
    model = offload(table())
    before = model.state_dict()
    for make, way in [
        (optim.Adam, "lazy=True"),
        (partial(optim.SGD, momentum=0.9), "lazy=True"),
        (partial(optim.Adagrad, weight_decay=0.1), "lazy=True"),
        (partial(optim.Adam, amsgrad=True), "no amsgrad"),
        (optim.RMSprop, "do not have RMSprop"),
    ]:
        raises(ValueError, way, take_steps, model, make(model.parameters()))
    weight = model.weight
    assert weight.shape == (ROWS, WIDTH) and weight.size(0) == len(weight) == ROWS
    for use in [
        lambda: torch.ones(WIDTH) @ weight.T,
        lambda: weight.norm(),
        lambda: weight.data.copy_(torch.ones(ROWS, WIDTH)),
        lambda: setattr(weight, "data", torch.ones(ROWS, WIDTH)),
        lambda: setattr(model, "weight", nn.Parameter(torch.ones(ROWS, WIDTH))),
        lambda: weight.register_hook(print),
        model.reset_parameters,
    ]:
        raises(TypeError, "on the servers", use)
    for use in [
        lambda: weight.grad.add_(1),
        lambda: weight.grad.clamp_(min=1),
        lambda: weight.grad.mean(),
        lambda: weight.grad.norm(-1),
        lambda: weight.grad.norm(dim=1),
        lambda: weight.grad.__setitem__(0, 0),
        lambda: setattr(weight, "grad", torch.ones(ROWS, WIDTH)),
    ]:
        raises(TypeError, "only the rows that were looked up", use)
    for outside in (-1, ROWS):
        raises(IndexError, "out of range", model, torch.tensor([outside]))
    raises(RuntimeError, "size mismatch", model.load_state_dict, {"weight": torch.ones(1, WIDTH)})
    raises(TypeError, "trace a plain model", torch.jit.trace, model, torch.tensor([1]))
    raises(RuntimeError, "Missing", model.load_state_dict, {})
    same(model.to(torch.float64).float().state_dict(), before)

    normed = offload(table(max_norm=1))
    raises(ValueError, "max_norm", take_steps, normed, optim.Adagrad(normed.parameters()))
    tied = nn.Sequential(table(), nn.Linear(WIDTH, ROWS), table())
    tied[1].weight = tied[0].weight
    raises(ValueError, r"also 1.weight.*skip=\['0'\]", offload, tied)
    offload(tied, skip=["0"])
    assert not hasattr(tied[0], "table") and tied[2].table.name == "2"


def a_table_larger_than_the_trainer_is_saved_by_the_servers():
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(2**40, 64, padding_idx=0), nn.Linear(64, 1))
    offload(model, lazy=True).to_empty(device="cpu")
    for layer in model:
        layer.reset_parameters()
    first = model[0](torch.arange(100))
    assert not first[0].any() and 0.9 < first.std() < 1.1
    optimizer = optim.Adam(model.parameters(), 0.1)

    def go_on():
        with without_rows():
            take_steps(model, optimizer)
        return model(torch.arange(ROWS))

    go_on()
    raises(ps.Error, "client.save", model.state_dict)
    raises(ps.Error, "client.save", optimizer.state_dict)
    with without_rows():
        saved = through_a_file((model.state_dict(), optimizer.state_dict()))
    ps.Client().save("large")
    wanted = go_on()
    optimizer = optim.Adam(model.parameters(), 0.1)
    ps.Client().load("large")
    raises(ValueError, "lacks the rows", optimizer.load_state_dict, saved[1])
    with without_rows():
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
    same(go_on(), wanted)


def named_modules_follow_an_optimizer_and_never_drop_rows():
    ours = nn.Sequential(Embedding("named", WIDTH, optimizer=ps.SGD(0.1)), nn.Linear(WIDTH, 1))
    plain = nn.Sequential(table(), copy.deepcopy(ours[1]))
    plain[0].weight.data = ours[0](torch.arange(ROWS)).detach()
    first = copy.deepcopy(ours.state_dict())
    ours.load_state_dict(first)
    for model in (ours, plain):
        optimizer = optim.SGD(model.parameters(), 0.1)
        for step in range(STEPS):
            model(batch(step)[0]).sum().backward()
            if step % 2:
                nn.utils.clip_grad_norm_(model.parameters(), 1)
                optimizer.step()
                optimizer.zero_grad()
    same(ours(torch.arange(ROWS)), plain(torch.arange(ROWS)))
    raises(TypeError, "share the table", copy.deepcopy, ours)
    raises(RuntimeError, "client.load first", ours.load_state_dict, first)
    with without_rows():
        ours.load_state_dict(first)

    alone = Embedding("checkpointed", 1, optimizer=ps.Adagrad(0.1))
    ids, one = torch.tensor([1]), torch.ones(1, requires_grad=True)
    before = alone(ids).detach()
    inner = checkpoint(lambda x: alone(ids) * x, one, use_reentrant=True)
    same(inner.detach(), before)
    (3 * inner - 2 * alone(ids)).backward()
    same(alone(ids).detach(), before - 0.1)


def named_modules_start_from_what_their_first_lookup_gives():
    ids = torch.tensor([0, 1])
    users, items = (Embedding(name, WIDTH, 0, optimizer=ps.SGD(1)) for name in ("users", "items"))
    first = users(ids)
    assert not first[0].any() and first[1].all() and not first.equal(items(ids))
    first.sum().backward()
    same(users(ids), first - ids[:, None])
    with torch.no_grad():
        assert not items(ids).any() and len(users.table) == 1


def compiled_models_train():
    habits = Habits(EXACT[3], CLIPS[1])
    model = offload(Model())
    model.compile(backend="aot_eager")
    same(train(model, habits), train(Model(), habits))

    def run(model, wrap):
        optimizer = EXACT[3](model.parameters())

        def step(ids):
            optimizer.zero_grad()
            (model(ids.to(model.weight.device)).sin().sum() / model.weight.shape[1]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

        for number in range(3):
            wrap(step)(batch(number)[0])
        return model.state_dict()

    same(run(offload(table()), partial(torch.compile, backend="eager")), run(table(), lambda f: f))


def alone():
    sparse_adam_and_lazy_adam_move_only_rows_with_a_gradient()
    max_norm_changes_the_rows_that_it_looks_up()
    a_new_optimizer_starts_afresh_and_an_earlier_one_goes_on()
    hooks_of_the_optimizer_find_the_gradient()
    copies_are_plain_and_train_on()
    what_cannot_be_equal_raises()
    a_table_larger_than_the_trainer_is_saved_by_the_servers()
    named_modules_follow_an_optimizer_and_never_drop_rows()
    named_modules_start_from_what_their_first_lookup_gives()
    compiled_models_train()
    random_habits()


def restarted():
    ours, plain = offload(table()), table()
    wanted = take_steps(plain, optim.SGD(plain.parameters(), 0.1))
    if not psrun_sdk.identity().restart_count:
        take_steps(ours, optim.SGD(ours.parameters(), 0.1))
        sys.exit(1)
    same(ours.state_dict(), wanted)


def uneven(model, rank, tables):
    optimizer = optim.SGD(model.parameters(), 0.1)
    with Join([model, *tables]):
        for step in range(2 + 4 * rank):
            with contextlib.nullcontext() if step % 2 else model.no_sync():
                model(*batch(step, rank)).backward()
            if step % 2:
                nn.utils.clip_grad_norm_(model.parameters(), 0.3)
                optimizer.step()
                optimizer.zero_grad()
    return model.state_dict()


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList([table(), table()])

    def forward(self, ids):
        return self.tables[distributed.get_rank()](ids)


def clipped_steps(model):
    optimizer = optim.Adagrad(model.parameters(), 0.1, eps=0.1)
    for step in range(3):
        optimizer.zero_grad()
        model(batch(step)[0]).sin().sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
    return model.state_dict()


def averaged_by_hand(model, rank):
    optimizer = optim.SGD(model.parameters(), 0.1)
    model(*batch(rank)).backward()
    for parameter in model.parameters():
        distributed.all_reduce(parameter.grad)
        parameter.grad /= 2
    optimizer.step()
    return model.state_dict()


def two_ranks():
    distributed.init_process_group("gloo")
    rank, ddp = distributed.get_rank(), DistributedDataParallel
    same(uneven(ddp(offload(Model())), rank, [joinable()]), uneven(ddp(Model()), rank, []))
    for seed in range(int(os.environ.get("COMBINATIONS", 25))):
        habits = Habits.drawn(seed)
        if habits.reentrant and habits.tied:  # DDP refuses that.
            habits.reentrant = False
        compare(habits, ddp, rank)
    for option in ("static_graph", "gradient_as_bucket_view"):
        compare(Habits(EXACT[3], CLIPS[1]), partial(ddp, **{option: True}), rank)
    same(averaged_by_hand(offload(Model()), rank), averaged_by_hand(Model(), rank))
    models = offload(Branches()), Branches()
    same(*(clipped_steps(ddp(each, find_unused_parameters=True)) for each in models))
    models = offload(table(sparse=True)), table(sparse=True)
    same(*(take_steps(ddp(each), optim.SGD(each.parameters(), 0.1)) for each in models))

    named = ddp(Embedding("uneven", 1, optimizer=ps.SGD(1), init_range=0))
    with Join([named, joinable()]):
        for _ in range(3 * rank):
            named(torch.tensor([1])).sum().backward()
    assert named.module.table.pull([1]) == -1.5
    distributed.barrier()

    model = offload(table())
    if rank == 1:
        model.load_state_dict(copy.deepcopy(model).state_dict())
    model(batch(0)[0]).sum().backward()
    if rank == 0:
        raises(ps.Error, "on every rank", model.weight.grad.norm)
    else:
        raises(ps.Error, "step", optim.SGD(model.parameters()).step)
    distributed.destroy_process_group()


def frameworks():
    import accelerate
    import lightning

    class Lit(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, each):
            return self.model(*each)

        def configure_optimizers(self):
            optimizer = EXACT[3](self.parameters())
            return [optimizer], [optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def with_lightning(wrap):
        options = dict(accumulate_grad_batches=2, gradient_clip_val=0.3, logger=False, devices=1)
        options.update(enable_progress_bar=False, accelerator="cpu")
        trainer = lightning.Trainer(max_epochs=1, **options)
        trainer.fit(Lit(wrap(Model())), loader)
        trainer.save_checkpoint("lightning.ckpt")
        resumed = Lit(wrap(Model(seed=1)))
        lightning.Trainer(max_epochs=2, **options).fit(resumed, loader, ckpt_path="lightning.ckpt")
        return resumed.state_dict()

    def with_accelerate(wrap):
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        model = wrap(Model())
        model, optimizer = accelerator.prepare(model, EXACT[3](model.parameters()))
        for step, each in enumerate(loader):
            with accelerator.accumulate(model):
                accelerator.backward(model(*each))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.3)
                optimizer.step()
                optimizer.zero_grad()
            if step == 1:
                accelerator.save_state("accelerate", safe_serialization=False)
            if step == 3:
                accelerator.load_state("accelerate")
        return accelerator.get_state_dict(model)

    loader = torch.utils.data.DataLoader([batch(step) for step in range(STEPS)], batch_size=None)
    for loop in (with_lightning, with_accelerate):
        same(loop(offload), loop(lambda model: model))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
