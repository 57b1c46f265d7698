"""A torch RPC parameter server. The trainers call it, and it calls each of them."""

import os

import torch
from plant import IS_SERVER, job, steps
from torch.distributed import rpc

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
with job() as stack:
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=world)
    stack.callback(rpc.shutdown, graceful=False)
    for _ in steps():
        for peer in range(1, world) if IS_SERVER else [0]:
            rpc.rpc_sync(peer, torch.sum, (torch.randn(100),))
