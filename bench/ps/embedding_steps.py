"""The work through psrun.torch: embedding_steps.py async|sync|offload|fields|tables|fetched.

The last three keep each field's row apart, and have one table for all fields, one for each, and
one for each with a call of fetch().
"""

import os
import sys
from functools import partial
from typing import Any

import numpy as np
import psrun.torch
import torch
from embedding_work import FIELDS, RATE, ROWS, WIDTH, optimizer_step, rows_a_second
from psrun import ps
from psrun.torch import Embedding, EmbeddingBag

TABLE: dict[str, Any] = {"optimizer": ps.SGD(RATE), "init_range": 0.01}


def bag_step(bag: EmbeddingBag, batch: torch.Tensor) -> None:
    bag(batch).square().mean().backward()


def fields_step(table: Embedding, batch: torch.Tensor) -> None:
    table(batch + torch.arange(FIELDS) * ROWS).square().mean().backward()


def tables_step(tables: list[Embedding], fetches: bool, batch: torch.Tensor) -> None:
    columns = batch.unbind(1)
    if fetches:
        psrun.torch.fetch(tables, columns)
    torch.stack([table(ids) for table, ids in zip(tables, columns)], 1).square().mean().backward()


way = sys.argv[1]
client = ps.Client(mode="sync" if way in ("sync", "offload") else "async")
if way == "offload":
    model = psrun.torch.offload(torch.nn.EmbeddingBag(ROWS, WIDTH, mode="sum"))
    step = partial(optimizer_step, model, torch.optim.SGD(model.parameters(), RATE))
elif way == "fields":
    step = partial(fields_step, Embedding("rows", WIDTH, **TABLE))
elif way in ("tables", "fetched"):
    modules = [Embedding(f"field {n}", WIDTH, **TABLE) for n in range(FIELDS)]
    step = partial(tables_step, modules, way == "fetched")
else:
    rows = EmbeddingBag("rows", WIDTH, mode="sum", **TABLE)
    for part in np.array_split(np.arange(ROWS), 20):  # As many rows as the peers have.
        rows.table.push(part, np.zeros((len(part), WIDTH), np.float32))
    client.barrier()
    step = partial(bag_step, rows)


def agree(over: bool) -> bool:
    return any(client.barrier([over])) if client.mode == "sync" else over


print(f"rows/s={rows_a_second(int(os.environ['RANK']), step, agree):.0f}")
