"""The work that every way of holding an embedding table is timed on."""

import time
from typing import Callable

import numpy as np
import torch

SERVERS, ROWS, WIDTH, FIELDS, BATCH, RATE, SECONDS = 2, 2_000_000, 16, 26, 2048, 0.1, 5


def rows_a_second(
    rank: int, step: Callable[[torch.Tensor], None], agree: Callable[[bool], bool] = bool
) -> float:
    """Trainers that wait for each other must `agree` on when the time is up."""
    draws = np.random.default_rng(rank).zipf(1.1, (20, BATCH, FIELDS))
    batches = torch.from_numpy(draws % ROWS * 7919 % ROWS)
    for batch in batches:
        step(batch)
    start, steps, over = time.monotonic(), 0, False
    while not over:
        for batch in batches:
            step(batch)
        steps += len(batches)
        over = agree(time.monotonic() - start > SECONDS)
    return steps * BATCH / (time.monotonic() - start)


def optimizer_step(bag: torch.nn.Module, sgd: torch.optim.SGD, batch: torch.Tensor) -> None:
    sgd.zero_grad()
    bag(batch).square().mean().backward()
    sgd.step()
