# Data-parallel PyTorch, in place of `torchrun --nproc_per_node 2`.
format: 1
framework: torch
nproc_per_node: 2  # or gpu
command: examples/torch_line.py
