# JAX takes its rank as an argument, so the script passes on what psrun tells every role.
format: 1
server_num: 0
worker_num: 2  # or, for a process a GPU, `workers_per_node: gpu`
env:
  JAX_ENABLE_PREEMPTION_SERVICE: 0  # or JAX takes SIGTERM as a notice, and runs on
command: examples/jax_line.py
