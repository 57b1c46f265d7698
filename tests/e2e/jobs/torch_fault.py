"""torch_fault.py gloo|rpc RANK SECONDS|hang

RANK raises, closes its connections and then cleans up for SECONDS, so that its peers fail first.
With `hang` it sleeps instead, while the others wait for it.
"""

import itertools
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed import rpc

kind, culprit, fault = sys.argv[1], int(sys.argv[2]), sys.argv[3]
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def load_batch(step):
    if rank == culprit and step == 20:
        if fault == "hang":
            time.sleep(600)
        raise ValueError("bad record in my shard")
    return torch.ones(100)


def exchange(batch):
    if kind == "gloo":
        dist.all_reduce(batch)
        return
    for peer in set(range(world)) - {rank}:
        rpc.rpc_sync(f"rank{peer}", torch.sum, (batch,))


if kind == "gloo":
    dist.init_process_group("gloo")
else:
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=world)
try:
    for step in itertools.count():
        if step <= 20:
            print("step", step)
            time.sleep(0.02)  # Stands for computing.
        exchange(load_batch(step))
except ValueError:
    if kind == "gloo":
        dist.destroy_process_group()
    else:
        rpc.shutdown(graceful=False)
    time.sleep(float(fault))
    raise
