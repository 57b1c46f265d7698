"""SageMaker's trees, and hosts that run psrun as a container's first process."""

import json
import struct

from frameworks import CONFIGS, plan
from harness import children, read, wait_until
from platform_roles import as_pid_1

ENTRY = CONFIGS / "sagemaker/psrun_entry.py"
TOOLKIT = "SAGEMAKER_TRAINING_MODULE"


def write_tree(base, resources=None, hyperparameters=None, channels=None):
    """Returns the variables that point to it."""
    files = {
        "resourceconfig": resources or {"current_host": "algo-1", "hosts": ["algo-1"]},
        "hyperparameters": hyperparameters or {},
        "inputdataconfig": channels or {},
    }
    for folder in ("input/config", "model", "output/data"):
        (base / folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (base / f"input/config/{name}.json").write_text(json.dumps(content))
    return {"SAGEMAKER_BASE_DIR": str(base), "TRAINING_JOB_NAME": "the-job"}


def channel(distribution="FullyReplicated"):
    return {"TrainingInputMode": "File", "S3DistributionType": distribution}


def planned(lab, env, *words):
    """The first trainer of a dry run."""
    return plan(lab, *words, env=env)["trainer.0"]


def random_value(rng, depth=0):
    def text():
        return "".join(rng.choices("ab '\"\\\n\t\x01\x7f\xa0\xadé世\u2028😀,=", k=rng.randrange(5)))

    def several():
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]

    makers = [
        text,
        lambda: rng.choice([None, True, False, float("inf"), -0.0]),
        lambda: rng.randrange(-(10**25), 10**25) // 10 ** rng.randrange(25),
        lambda: struct.unpack("d", rng.randbytes(8))[0],
        lambda: round(rng.random(), rng.randrange(1, 18)) * 10 ** rng.randrange(-6, 19),
        several,
        lambda: {text(): value for value in several()},
    ]
    return rng.choice(makers[: 5 if depth > 1 else 7])()


class Cluster:
    def __init__(self, lab, network):
        self.lab = lab
        self.hosts = [network.add(f"algo-{number}", "eth1") for number in (1, 2, 3)]
        self.names = {host.name: host.address for host in self.hosts}
        network.publish_names()
        for host in self.hosts:
            host.run("hostname", "aws")

    def start(self, *entrypoint, groups=None, **files):
        """`train` is appended, and each host sees its own order of a group."""
        runs = []
        for turn, host in enumerate(self.hosts):
            resources = {
                "current_host": host.name,
                "hosts": list(self.names),
                "network_interface_name": host.interface,
                "instance_groups": [
                    {"instance_group_name": name, "hosts": members[turn:] + members[:turn]}
                    for name, members in (groups or {"homogeneousCluster": [*self.names]}).items()
                ],
            }
            env = write_tree(self.lab.dir / host.name, resources, **files)
            runs.append(self.lab.psrun(*entrypoint, "train", via=as_pid_1(host), env=env))
        return runs

    def failures(self):
        return [read(self.lab.dir / host.name / "output/failure") for host in self.hosts]


def first_process(run):
    return wait_until(lambda: children(run.pid), "the container's first process")[0]
