"""The two examples through the real SDKs. A stand-in takes the request, and test hosts run it."""

import json
import re
import shutil
import sys

import pytest
from frameworks import CONFIGS, JOBS, conda_environment
from harness import BUILD, read
from training import make_rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
ROLE = "arn:aws:iam::123456789012:role/training"
SDKS = {
    "estimator.py": ("sagemaker2", "python=3.11", "sagemaker-python-sdk=2.245.0"),
    "model_trainer.py": ("sagemaker3", "python=3.12", "sagemaker-python-sdk=3.6.0"),
}


def submit(lab, network, example, *channels):
    python = conda_environment(*SDKS[example]) / "bin/python3"
    command = [python, CONFIGS / "sagemaker" / example, "psrun:latest", ROLE, *channels]
    stand_in = [*network.add("laptop").via, sys.executable, JOBS / "aws_stand_in.py"]
    lab.spawn(*stand_in, *command).expect(0, timeout=60)
    return json.loads(read(lab.dir / "request.json"))


def run(lab, network, request, entry_point, env=None):
    """As SageMaker does: each host has an /opt/ml, with the job's settings and its channels."""
    count = request["ResourceConfig"]["InstanceCount"]
    hosts = [network.add(f"algo-{number + 1}") for number in range(count)]
    network.publish_names()
    channels = {
        each["ChannelName"]: each["DataSource"]["S3DataSource"]
        for each in request["InputDataConfig"]
    }
    runs = []
    for host in hosts:
        tree = lab.dir / host.name
        place = {"current_host": host.name, "hosts": [each.name for each in hosts]}
        place |= {"current_instance_type": request["ResourceConfig"]["InstanceType"]}
        for name, content in {
            "resourceconfig": {**place, "network_interface_name": "eth0"},
            "hyperparameters": request["HyperParameters"],
            "inputdataconfig": channels,
        }.items():
            lab.write(f"{host.name}/input/config/{name}.json", json.dumps(content))
        for name, source in channels.items():
            shutil.copytree(lab.dir / source["S3Uri"].replace(":/", ""), tree / "input/data" / name)
        for folder in ("model", "output/data"):
            (tree / folder).mkdir(parents=True)
        host.run("sh", "-ec", f"mount -t tmpfs opt /opt; mkdir /opt/ml; mount -B {tree} /opt/ml")
        variables = {**request.get("Environment", {}), **(env or {})}
        variables["TRAINING_JOB_NAME"] = request["TrainingJobName"]
        runs.append(lab.spawn(*host.via, *entry_point, env=variables))
    return [each.expect(0, timeout=150).out for each in runs]


def test_the_estimator_trains_on_three_hosts(lab, network):
    for channel in ("train", "test"):
        lab.write(f"s3/data/{channel}/rows", "".join(make_rows(300)))
    request = submit(lab, network, "estimator.py", "s3://data/train", "s3://data/test")
    first, *_ = run(lab, network, request, [BUILD / "bin/psrun", "train"])
    (metric,) = request["AlgorithmSpecification"]["MetricDefinitions"]
    assert "epoch 5/5" in first and float(re.search(metric["Regex"], first)[1]) > 0.5
    assert (lab.dir / "algo-1/model/model.bin").exists()


def test_the_model_trainer_starts_a_rank_for_each_gpu(lab, network):
    lab.write("s3/data/train/rows", "")
    lab.write("src/requirements.txt", "")
    says = (
        "import os, sys; print('rank', os.environ['RANK'], os.environ['WORLD_SIZE'], *sys.argv[1:])"
    )
    lab.write("src/ddp.py", says)
    request = submit(lab, network, "model_trainer.py", "s3://data/train")
    assert request["StoppingCondition"]["MaxRuntimeInSeconds"] > 3600
    image = request["AlgorithmSpecification"]
    python = conda_environment(*SDKS["model_trainer.py"]) / "bin"
    env = {"CUDA_VISIBLE_DEVICES": "0,1", "PATH": f"{BUILD}/bin:{python}:{lab.env['PATH']}"}
    entry_point = [*image["ContainerEntrypoint"], *image["ContainerArguments"]]
    said = "".join(run(lab, network, request, entry_point, env))
    assert all(f"rank {rank} 4 --epochs 5" in said for rank in range(4))
