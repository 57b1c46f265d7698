"""DistributedDataParallel on gloo."""

from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed.nn  # If DDP imports it later, it holds on to the group for good.
from plant import FAULT, job, steps

with job():
    dist.init_process_group("gloo")
    group = dist.new_group(timeout=timedelta(seconds=3)) if FAULT == "absent" else None
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(20, 1), process_group=group)
    try:
        for _ in steps():
            model(torch.randn(64, 20)).square().mean().backward()
    finally:
        del model  # It would keep the group's sockets open.
        dist.destroy_process_group()
