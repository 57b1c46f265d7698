"""Fits y = 3x with XGBoost. Each trainer has only one stretch of the line."""

import os

import numpy as np
import xgboost
from xgboost.tracker import RabitTracker

HOST, PORT = os.environ["ENDPOINTS"].split(":")
TRAINERS = int(os.environ["TRAINER_NUM"])
INDEX = int(os.environ["PSRUN_INDEX"])


def track() -> None:
    tracker = RabitTracker(n_workers=TRAINERS, host_ip=HOST, port=int(PORT), sortby="task")
    tracker.start()
    tracker.wait_for()


def train() -> None:
    with xgboost.collective.CommunicatorContext(
        dmlc_tracker_uri=HOST,
        dmlc_tracker_port=int(PORT),
        dmlc_task_id=f"{INDEX:05}",  # The tracker sorts these as text.
        dmlc_retry=10,  # It may start later than the trainers.
    ):
        x = np.linspace(INDEX, INDEX + 1, 200).reshape(-1, 1) / TRAINERS
        model = xgboost.train({}, xgboost.DMatrix(x, label=3 * x), num_boost_round=30)
        low, high = model.inplace_predict(np.array([[0.1], [0.9]]))
        print(f"rank {xgboost.collective.get_rank()}: slope {(high - low) / 0.8:.1f}")


if os.environ["PSRUN_ROLE"] == "pserver":
    track()
else:
    train()
