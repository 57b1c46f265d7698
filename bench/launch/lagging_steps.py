"""The job of slow_rank.py: DDP in which one rank may take 20% longer for its part of a step.

Usage: lagging_steps.py compute|sleep|load RANK, where a RANK of -1 makes the job even.
"""

import sys
import time
from typing import Iterator

import torch

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
kind, seconds = sys.argv[1], 0.06 if rank == int(sys.argv[2]) else 0.05
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))


def compute() -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Rows(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            time.sleep(seconds * (kind == "load"))
            yield torch.ones(64)


for batch in torch.utils.data.DataLoader(Rows(), num_workers=int(kind == "load")):
    if kind == "compute":
        compute()
    elif kind == "sleep":
        time.sleep(seconds)
    model(batch).sum().backward()
    if rank == 0:
        with open("steps", "a") as steps:
            print(time.monotonic(), file=steps)
