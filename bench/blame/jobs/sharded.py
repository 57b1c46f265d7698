"""A sum over the processes of a JAX job."""

import os

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from plant import TRAINERS, job, steps

jax.config.update("jax_enable_preemption_service", False)
with job():
    coordinator = os.environ["PSRUN_TRAINER_ENDPOINTS"].split(",")[0]
    rank = int(os.environ["PSRUN_INDEX"])
    # After an error, a process waits at its exit for the others, by default for five minutes.
    jax.distributed.initialize(
        coordinator,
        TRAINERS,
        rank,
        cluster_detection_method="deactivate",
        shutdown_timeout_seconds=4,
    )
    for _ in steps():
        process_allgather(np.ones(64)).sum()
