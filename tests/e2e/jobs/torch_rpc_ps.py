"""Ordinary torch.distributed.rpc parameter server: RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT.
Ranks below argv[1] (default 1) are servers."""

import os
import sys
import threading

import torch
import torch.distributed.rpc as rpc

SERVERS = int(sys.argv[1]) if len(sys.argv) > 1 else 1
SHARD = 10
weights, lock = torch.zeros(SHARD), threading.Lock()


def pull():
    with lock:
        return weights.clone()


def push(grad):
    with lock:
        weights.sub_(0.5 * grad)


def train(rank):
    torch.manual_seed(rank)
    truth = torch.linspace(-1, 1, SHARD * SERVERS)
    for _ in range(100):
        w = torch.cat(
            torch.futures.wait_all([rpc.rpc_async(f"ps{s}", pull) for s in range(SERVERS)])
        ).requires_grad_()
        x = torch.randn(256, len(w))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(x @ w, (x @ truth > 0).float())
        loss.backward()
        torch.futures.wait_all(
            [rpc.rpc_async(f"ps{s}", push, (g.clone(),)) for s, g in enumerate(w.grad.split(SHARD))]
        )
    assert loss.item() < 0.5 * 0.6931  # zero weights give ln 2
    print(f"OK rank {rank} loss 0.6931 -> {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    rpc.init_rpc(f"ps{rank}" if rank < SERVERS else f"trainer{rank}", rank=rank, world_size=world)
    if rank >= SERVERS:
        train(rank)
    rpc.shutdown()  # a barrier over all ranks
