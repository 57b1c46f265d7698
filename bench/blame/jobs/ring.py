"""Horovod, whose ranks tell each other in a message that one of them has ended."""

import horovod.torch as hvd
import torch
from plant import job, steps

with job():
    hvd.init()
    for _ in steps():
        hvd.allreduce(torch.ones(64))
