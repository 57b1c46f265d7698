"""Starts the image that the Dockerfile builds on three hosts. Needs the SageMaker Python SDK 2.

python estimator.py IMAGE_URI ROLE_ARN s3://bucket/train s3://bucket/test
"""

import sys

from sagemaker.estimator import Estimator

image, role, train, test = sys.argv[1:]
estimator = Estimator(
    image_uri=image,
    role=role,
    instance_count=3,
    instance_type="ml.m5.xlarge",
    # psrun_* set psrun's flags; the rest become the program's arguments.
    hyperparameters={"psrun_workers_per_node": 2, "epochs": 5},
    metric_definitions=[{"Name": "test:auc", "Regex": r"test auc=([0-9.]+)"}],
)
estimator.fit({"train": train, "test": test})
