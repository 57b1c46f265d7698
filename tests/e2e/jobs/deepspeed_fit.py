"""Each rank has half of the rows, and only together can they find both weights."""

import argparse
import os

import deepspeed
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, required=True)
line = torch.nn.Linear(2, 1, bias=False)
deepspeed.get_accelerator()._communication_backend_name = "gloo"  # In place of oneCCL.
deepspeed.init_distributed()
config = {
    "train_micro_batch_size_per_gpu": 1,
    "zero_optimization": {"stage": 1, "reduce_bucket_size": 64, "allgather_bucket_size": 64},
    "zero_allow_untested_optimizer": True,
}
sgd = torch.optim.SGD(line.parameters(), 0.5)
engine, *_ = deepspeed.initialize(parser.parse_args(), line, sgd, config=config)
row = torch.eye(2)[engine.global_rank % 2]
for _ in range(50):
    engine.backward((engine(row) - row @ torch.tensor([2.0, 3.0])).square().sum())
    engine.step()
print(f"hosts={os.environ['CROSS_SIZE']} weights={line.weight.detach().round(decimals=2).tolist()}")
