"""The job of ddp_steps.py, with psrun.torch.Elastic."""

import os
import time
from pathlib import Path

import psrun.torch
import torch


def note(name: str) -> None:
    with open(name, "a") as file:
        print(time.perf_counter(), torch.distributed.get_world_size(), os.getpid(), file=file)


model = torch.nn.Linear(64, 64)
optimizer = torch.optim.Adam(model.parameters())
job = psrun.torch.Elastic(model, optimizer, checkpoint="state", save_every=10)
for step in job.steps(10**9):
    with step:
        job.model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
        time.sleep(0.1)
        note("stepped")
        if step.rank == 0 and step.number % 10 == 9:
            Path("draft").write_text(str(step.number + 1))
            Path("draft").replace("saved")
