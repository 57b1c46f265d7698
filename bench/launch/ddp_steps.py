"""The job of recovery.py: DDP that takes 0.1 s a step, and saves every 10 steps and on SIGTERM.

Usage: ddp_steps.py SECONDS, after which a collective gives up on a silent peer.
"""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch


def note(name: str) -> None:
    with open(name, "a") as file:
        print(time.perf_counter(), os.environ["WORLD_SIZE"], os.getpid(), file=file)


def train() -> None:
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=float(sys.argv[1])))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.Adam(model.parameters())
    saved, stop = Path("saved"), torch.zeros(1)
    step = int(saved.read_text()) if saved.exists() else 0
    signals = []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    while not stop:
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
        time.sleep(0.1)
        step += 1
        note("stepped")
        torch.distributed.all_reduce(stop.fill_(len(signals)))
        if torch.distributed.get_rank() == 0 and (stop or step % 10 == 0):
            Path("draft").write_text(str(step))
            Path("draft").replace(saved)
    os._exit(128 + signal.SIGTERM)


train()
