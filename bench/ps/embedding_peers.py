"""What people use without psrun.torch: embedding_peers.py rpc|ray|local.

With rpc and ray, two holders of the table get one call each, with distinct ids only. With local,
each trainer has a whole table of its own, and shares nothing.
"""

import os
import sys
from functools import partial
from typing import Any, Callable

import numpy as np
import torch
from embedding_work import RATE, ROWS, SERVERS, WIDTH, optimizer_step, rows_a_second
from torch.distributed import rpc

Calls = Callable[[list[tuple[torch.Tensor, ...]]], Any]  # With the arguments for each server.
shard = torch.empty(0)


def sharded_step(read: Calls, update: Calls, batch: torch.Tensor) -> None:
    ids, places = batch.unique(return_inverse=True)
    owned = [torch.where(ids % SERVERS == n)[0] for n in range(SERVERS)]
    local = [ids[at] // SERVERS for at in owned]
    rows = torch.empty(len(ids), WIDTH)
    for at, part in zip(owned, read([(each,) for each in local])):
        rows[at] = torch.as_tensor(part)
    pooled = torch.nn.functional.embedding_bag(places, rows.requires_grad_(), mode="sum")
    pooled.square().mean().backward()
    update([(each, rows.grad[at]) for each, at in zip(local, owned)])


def read_rows(ids: torch.Tensor) -> torch.Tensor:
    return shard.index_select(0, ids)


def update_rows(ids: torch.Tensor, gradients: torch.Tensor) -> None:
    shard.index_add_(0, ids, gradients, alpha=-RATE)


def call_by_rpc(function: Any, arguments: list[Any]) -> Any:
    calls = [rpc.rpc_async(str(n), function, each) for n, each in enumerate(arguments)]
    return torch.futures.wait_all(calls)


def with_rpc(rank: int) -> float:
    global shard
    if rank < SERVERS:
        shard = torch.randn(ROWS // SERVERS, WIDTH) / 100
    rpc.init_rpc(str(rank), rank=rank, world_size=int(os.environ["WORLD_SIZE"]))
    step = partial(sharded_step, partial(call_by_rpc, read_rows), partial(call_by_rpc, update_rows))
    rate = rows_a_second(rank, step) if rank >= SERVERS else 0
    rpc.shutdown()
    return rate


class NumpyShard:
    def __init__(self) -> None:
        self.rows = np.random.default_rng().random((ROWS // SERVERS, WIDTH), np.float32) / 100

    def read(self, ids: Any) -> Any:
        return self.rows.take(ids, 0)

    def update(self, ids: Any, gradients: Any) -> None:
        self.rows[ids] = self.rows.take(ids, 0) - RATE * gradients


def with_ray(_: int) -> float:
    """Ray starts the servers and both trainers itself."""
    import ray

    def call(methods: list[Any], arguments: list[Any]) -> Any:
        arrays = [[tensor.numpy() for tensor in each] for each in arguments]
        return ray.get([method.remote(*each) for method, each in zip(methods, arrays)])

    def train(rank: int) -> float:
        reads, updates = [each.read for each in shards], [each.update for each in shards]
        step = partial(sharded_step, partial(call, reads), partial(call, updates))
        return rows_a_second(rank, step)

    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
    shards = [ray.remote(NumpyShard).options(num_cpus=0).remote() for _ in range(SERVERS)]
    return float(sum(ray.get([ray.remote(train).remote(rank) for rank in range(2)])))


def with_local(rank: int) -> float:
    bag = torch.nn.EmbeddingBag(ROWS, WIDTH, mode="sum", sparse=True)
    sgd = torch.optim.SGD(bag.parameters(), RATE)
    return rows_a_second(rank, partial(optimizer_step, bag, sgd))


way = {"rpc": with_rpc, "ray": with_ray, "local": with_local}[sys.argv[1]]
print(f"rows/s={way(int(os.environ['RANK'])):.0f}")
