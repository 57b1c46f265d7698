"""Fits y = 3x with DistributedDataParallel, each rank on data of its own."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    x = torch.randn(64, 1)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x).backward()
    optimizer.step()
print(f"slope {model.module.weight.item():.2f}")
dist.destroy_process_group()
