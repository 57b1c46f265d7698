"""Each rank has half of the rows, and only together can they find both weights."""

import horovod.torch as hvd
import torch

hvd.init()
line = torch.nn.Linear(2, 1, bias=False)
hvd.broadcast_parameters(line.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(
    torch.optim.SGD(line.parameters(), 0.5), line.named_parameters()
)
row = torch.eye(2)[hvd.rank() % 2]
for _ in range(50):
    optimizer.zero_grad()
    (line(row) - row @ torch.tensor([2.0, 3.0])).square().sum().backward()
    optimizer.step()
print(f"hosts={hvd.cross_size()} weights={line.weight.detach().round(decimals=2).tolist()}")
