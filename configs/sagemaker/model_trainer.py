"""Runs src/ddp.py under psrun on two hosts. Needs the SageMaker Python SDK 3.

python model_trainer.py IMAGE_URI ROLE_ARN s3://bucket/train

The folder src also holds psrun's wheel, and a requirements.txt that lists it.
"""

import sys

from sagemaker.core.training.configs import Compute, InputData, SourceCode, StoppingCondition
from sagemaker.train import ModelTrainer

image, role, train = sys.argv[1:]
trainer = ModelTrainer(
    training_image=image,
    role=role,
    source_code=SourceCode(
        source_dir="src",
        requirements="requirements.txt",
        # With `exec`, psrun takes the shell's place, and so hears a stop request.
        command="exec psrun --framework torch --nproc_per_node gpu ddp.py",
    ),
    compute=Compute(instance_type="ml.g5.12xlarge", instance_count=2),
    # Without it, the job is stopped after an hour.
    stopping_condition=StoppingCondition(max_runtime_in_seconds=24 * 3600),
    # psrun_* set psrun's flags; the rest become the program's arguments.
    hyperparameters={"psrun_max_restart": 1, "epochs": 5},
)
trainer.train(input_data_config=[InputData(channel_name="train", data_source=train)])
