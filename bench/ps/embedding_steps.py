"""The trainer that bench/ps/embeddings.sh times: embedding_steps.py async|sync|offload|rpc.

With rpc, the first two ranks hold the table, and get one call each with distinct ids only.
"""

import os
import sys
import time
from functools import partial
from typing import Callable

import numpy as np
import psrun.torch
import torch
from psrun import ps
from psrun.torch import EmbeddingBag
from torch.distributed import rpc

SERVERS, ROWS, WIDTH, FIELDS, BATCH, RATE, SECONDS = 2, 2_000_000, 16, 26, 2048, 0.1, 5
RANK = int(os.environ["RANK"])
shard = torch.empty(0)


def time_steps(step: Callable[[torch.Tensor], None], sync: bool = False) -> None:
    draws = np.random.default_rng(RANK).zipf(1.1, (20, BATCH, FIELDS))
    batches = torch.from_numpy(draws % ROWS * 7919 % ROWS)
    for batch in batches:
        step(batch)
    start, steps, over = time.monotonic(), 0, False
    while not over:
        for batch in batches:
            step(batch)
        steps += len(batches)
        over = time.monotonic() - start > SECONDS
        over = any(ps.Client().barrier([over])) if sync else over
    print(f"rows/s={steps * BATCH / (time.monotonic() - start):.0f}")


def bag_step(bag: EmbeddingBag, batch: torch.Tensor) -> None:
    bag(batch).square().mean().backward()


def optimizer_step(bag: torch.nn.Module, sgd: torch.optim.SGD, batch: torch.Tensor) -> None:
    sgd.zero_grad()
    bag(batch).square().mean().backward()
    sgd.step()


def read_rows(ids: torch.Tensor) -> torch.Tensor:
    return shard.index_select(0, ids)


def update_rows(ids: torch.Tensor, gradients: torch.Tensor) -> None:
    shard.index_add_(0, ids, gradients, alpha=-RATE)


def rpc_step(batch: torch.Tensor) -> None:
    ids, places = batch.unique(return_inverse=True)
    owned = {str(n): torch.where(ids % SERVERS == n)[0] for n in range(SERVERS)}
    local = {server: ids[at] // SERVERS for server, at in owned.items()}
    replies = {server: rpc.rpc_async(server, read_rows, (local[server],)) for server in owned}
    rows = torch.empty(len(ids), WIDTH)
    for server, at in owned.items():
        rows[at] = replies[server].wait()
    pooled = torch.nn.functional.embedding_bag(places, rows.requires_grad_(), mode="sum")
    pooled.square().mean().backward()
    calls = [rpc.rpc_async(s, update_rows, (local[s], rows.grad[at])) for s, at in owned.items()]
    torch.futures.wait_all(calls)


if sys.argv[1] == "rpc":
    if RANK < SERVERS:
        shard = torch.randn(ROWS // SERVERS, WIDTH) / 100
    rpc.init_rpc(str(RANK), rank=RANK, world_size=int(os.environ["WORLD_SIZE"]))
    if RANK >= SERVERS:
        time_steps(rpc_step)
    rpc.shutdown()
elif sys.argv[1] == "offload":
    ps.Client(mode="sync")
    model = psrun.torch.offload(torch.nn.EmbeddingBag(ROWS, WIDTH, mode="sum"))
    time_steps(partial(optimizer_step, model, torch.optim.SGD(model.parameters(), RATE)), sync=True)
else:
    client = ps.Client(mode=sys.argv[1])
    bag = EmbeddingBag("rows", WIDTH, mode="sum", optimizer=ps.SGD(RATE), init_range=0.01)
    for part in np.array_split(np.arange(ROWS), 20):  # As many rows as the other side has.
        bag.table.push(part, np.zeros((len(part), WIDTH), np.float32))
    client.barrier()
    time_steps(partial(bag_step, bag), client.mode == "sync")
