"""Fits y = 3x with JAX, each process on a share of the rows."""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize(
    coordinator_address=os.environ["PSRUN_TRAINER_ENDPOINTS"].split(",")[0],
    num_processes=int(os.environ["TRAINER_NUM"]),
    process_id=int(os.environ["PSRUN_INDEX"]),
    cluster_detection_method="deactivate",  # Slurm's variables describe psrun, not its roles.
)

by_rows = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows"))
share = np.random.default_rng(jax.process_index()).normal(size=64)
rows = jax.make_array_from_process_local_data(by_rows, share)
gradient = jax.jit(jax.grad(lambda slope, x: ((slope * x - 3 * x) ** 2).mean()))

slope = 0.0
for _ in range(100):
    slope -= 0.1 * float(gradient(slope, rows))
print(f"slope {slope:.2f} from {len(rows)} rows")
