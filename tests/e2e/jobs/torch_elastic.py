"""DDP that saves at each step and resumes at any size. It ends once the file `go` exists."""

import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the process group alive.

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
step = 0
if os.path.exists("state.pt"):
    step, weights = torch.load("state.pt")
    model.load_state_dict(weights)
resumed_at, done = step, torch.zeros(1)
while not done:
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    step += 1
    if dist.get_rank() == 0:
        torch.save((step, model.state_dict()), "state.new")
        os.replace("state.new", "state.pt")
    done.fill_(os.path.exists("go"))
    dist.all_reduce(done)
    if step == resumed_at + 5:
        print(f"{dist.get_world_size()} ranks train from step {resumed_at}")
del model  # Or gloo's threads outlive the group, and can abort the interpreter's shutdown.
dist.destroy_process_group()
