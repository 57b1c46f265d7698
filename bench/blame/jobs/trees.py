"""XGBoost's collective, with its tracker as the server."""

import os

import numpy as np
from plant import IS_SERVER, TRAINERS, addresses, job, steps
from xgboost import collective
from xgboost.tracker import RabitTracker

host, port = addresses("ENDPOINTS")[0]
if IS_SERVER:
    tracker = RabitTracker(n_workers=TRAINERS, host_ip=host, port=port, sortby="task")
    tracker.start()
    print("step 20")  # It takes no steps that the bench could wait for.
    tracker.wait_for()
else:
    where = {"dmlc_tracker_uri": host, "dmlc_tracker_port": port, "dmlc_retry": 10}
    with job(), collective.CommunicatorContext(**where, dmlc_task_id=os.environ["PSRUN_INDEX"]):
        for _ in steps():
            collective.allreduce(np.ones(100), collective.Op.SUM)
