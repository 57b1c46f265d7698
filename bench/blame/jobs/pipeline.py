"""Stages of a pipeline that send tensors to each other over gloo."""

import torch
import torch.distributed as dist
from plant import job, steps

with job() as stack:
    dist.init_process_group("gloo")
    stack.callback(dist.destroy_process_group)
    rank, values = dist.get_rank(), torch.ones(1000)
    for _ in steps():
        for direction in (1, -1):
            if 0 <= rank - direction < dist.get_world_size():
                dist.recv(values, rank - direction)
            if 0 <= rank + direction < dist.get_world_size():
                dist.send(values, rank + direction)
