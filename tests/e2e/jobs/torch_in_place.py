"""Trains with Elastic, and prints its weights: torch_in_place.py KIND [TRAINER:STEP:POINT...].

KIND has any of the words offload, named, raw, accumulate, checkpoint and slow. Each further word
kills a trainer's first life at that point of that step, or raises there if it ends in `!`,
or pauses if in `.`.
"""

import os
import signal
import sys
import time

import numpy as np
import psrun.torch
import torch
from psrun import ps
from torch import distributed, nn

KIND, FAULTS = sys.argv[1], sys.argv[2:]
STEPS, ROWS = int(os.environ.get("STEPS", 24)), 12
me = psrun.identity()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        named = "named" in KIND
        self.rows = psrun.torch.Embedding("rows", 4) if named else nn.Embedding(50, 4, sparse=False)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, ids):
        self.calls += 1
        return self.layers(self.rows(ids))


def point(step, name):
    fault = f"{me.name[-1]}:{step.number}:{name}" if me and me.restart_count == 0 else None
    if fault in FAULTS:
        os.kill(os.getpid(), signal.SIGKILL)
    if f"{fault}." in FAULTS:
        time.sleep(7)  # Longer than the ranks have to connect.
    if f"{fault}!" in FAULTS:
        raise RuntimeError("a mistake of the program's own")


torch.manual_seed(0)
ids, wanted = torch.randint(50, (STEPS, ROWS)), torch.randn(STEPS, ROWS, 1)
model = psrun.torch.offload(Model(), lazy=True) if "offload" in KIND else Model()
optimizer = torch.optim.Adam(
    model.layers.parameters() if "named" in KIND else model.parameters(), 0.02
)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
counts = ps.Client().table("counts", 1, optimizer=ps.SGD(lr=1)) if "raw" in KIND else None
saving = {"checkpoint": "state", "save_every": 5} if "checkpoint" in KIND else {}
job = psrun.torch.Elastic(model, optimizer, scheduler, **saving)
ddp = job.model
for step in job.steps(STEPS):
    with step:
        part = step.number, slice(step.rank, None, step.world_size)
        point(step, "begin")
        awaits_replacements = step.number == 14 and me and step.world_size < me.trainer_count
        while awaits_replacements and FAULTS and not job._group.is_outdated():
            time.sleep(0.01)
        time.sleep(0.05 * ("slow" in KIND))
        if counts is not None:
            mine = np.arange(ROWS)[part[1]]
            counts.push(mine, -np.ones((len(mine), 1), np.float32))
        loss = (ddp(ids[part]) - wanted[part]).square().sum() * step.world_size / ROWS
        loss.backward()
        point(step, "backward")
        if "accumulate" not in KIND or step.number % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()
        point(step, "update")
        distributed.all_reduce(loss.detach())
        scheduler.step()
        point(step, "end")
        print(f"step {step.number} of {step.world_size}")

assert counts is None or (counts.pull(range(ROWS)) == STEPS).all(), counts.pull(range(ROWS))
assert model.calls == STEPS, model.calls
with torch.no_grad():
    print(f"weights {(model(torch.arange(50)) * torch.arange(50)[:, None]).sum():.6f}")
