"""Two trainers learn the same with offloaded tables as with plain ones."""

import contextlib
import copy
import os
from functools import partial

import torch
from offload_habits import (
    CLIPS,
    EXACT,
    Habits,
    Model,
    batch,
    compare,
    raises,
    same,
    table,
    take_steps,
)
from psrun import ps
from psrun.torch import Embedding, joinable, offload
from torch import distributed, nn, optim
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel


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


two_ranks()
