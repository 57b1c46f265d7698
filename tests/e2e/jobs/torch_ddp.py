"""Ordinary gloo DDP job, driven by RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT."""

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the process group alive.
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DistributedDataParallel(torch.nn.Linear(20, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
truth, losses = torch.linspace(-1, 1, 20)[:, None], []
for _ in range(100):
    x = torch.randn(256, 20)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(model(x), (x @ truth > 0).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
total = torch.tensor([float(rank)])
dist.all_reduce(total)
assert total.item() == sum(range(dist.get_world_size()))
assert losses[-1] < 0.5 * losses[0]
print(f"OK rank {rank} loss {losses[0]:.4f} -> {losses[-1]:.4f}")
del model  # Or gloo's threads outlive the group, and can abort the interpreter's shutdown.
dist.destroy_process_group()
