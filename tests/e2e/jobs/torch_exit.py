"""Prints how many threads it has gained by its exit: torch_exit.py ENDING.

A thread of gloo's that is left then can abort the interpreter's shutdown.
"""

import atexit
import os
import sys
import time

import psrun.torch
import torch
from torch import distributed


def threads():
    return len(os.listdir("/proc/self/task"))


def report():
    deadline = time.monotonic() + 10  # The kernel may list a joined thread for a moment.
    while threads() > before and time.monotonic() < deadline:
        time.sleep(0.01)
    print(f"{threads() - before} threads are left")


ENDING = sys.argv[1]
torch.set_num_threads(1)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
before = threads()
atexit.register(report)

if ENDING == "own group":
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    psrun.torch.joinable().join_hook()
    distributed.destroy_process_group()
    sys.exit()

job = psrun.torch.Elastic(model, optimizer, checkpoint="state")
for step in job.steps(3):
    with step:
        job.model(torch.ones(2, 4)).sum().backward()
        if ENDING == "error":
            raise RuntimeError("a mistake of the program's own")
        optimizer.step()
if ENDING == "destroyed":
    distributed.destroy_process_group()
