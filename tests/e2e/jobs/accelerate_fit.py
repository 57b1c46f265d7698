"""An ordinary Accelerate script. Its rows differ by rank, so only a shared model gets 3."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

accelerator = Accelerator()
model = torch.nn.Linear(1, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
rows = DataLoader(torch.tensor([[1.0], [2.0], [6.0]]))
model, optimizer, rows = accelerator.prepare(model, optimizer, rows)
for _ in range(20):
    for row in rows:
        optimizer.zero_grad()
        accelerator.backward(((model(torch.ones(1, 1)) - row) ** 2).mean())
        optimizer.step()
value = accelerator.unwrap_model(model).weight.item()
print(f"OK rank {accelerator.process_index} of {accelerator.num_processes}: {value:.2f}")
accelerator.end_training()
