"""What the tests of frameworks, devices and job files share."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

JOBS = Path(__file__).parent / "jobs"
CONFIGS = ROOT / "configs"
PREFIX = Path(os.environ.get("PSRUN_FRAMEWORKS", Path.home() / ".cache/psrun-ci/frameworks"))


def plan(lab, *args, **options):
    """The processes of a dry run, by name."""
    run = lab.psrun("--dry_run", *args, **options).expect(0)
    return {process["name"]: process for process in json.loads(run.out)["processes"]}


def variable(processes, name):
    """Its value for each process that gets it."""
    return {key: each["env"][name] for key, each in processes.items() if name in each["env"]}


def values(processes, name):
    return " ".join(variable(processes, name).values())


def received(lab, log):
    """The variables that `env` printed into a log."""
    return dict(line.split("=", 1) for line in lab.log(log).splitlines() if "=" in line)


def refusal(lab, *args, **options):
    """What psrun says to a usage error, which must start nothing."""
    run = lab.psrun(*args, **options).expect(2)
    assert not (lab.dir / "logs").exists()
    return run.err


def require(path):
    if not Path(path).exists():
        pytest.fail(f"{path} is missing; run scripts/install-frameworks", pytrace=False)
    return path


def conda_environment(name, *packages):
    """Beside the frameworks. It is made when a test first needs it."""
    prefix = PREFIX.with_name(name)
    if not (prefix / "conda-meta/history").exists():
        create = ["micromamba", "create", "-qyp", prefix, "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", *packages], check=True)
    return prefix


class Cluster:
    """Runs real frameworks on test hosts, because they listen on every address they find."""

    def __init__(self, lab, network):
        self.lab, self.network = lab, network
        python = require(PREFIX / "bin/python3")
        lab.env["PATH"] = f"{python.parent}:{lab.env['PATH']}"
        lab.env["NO_GCE_CHECK"] = "true"

    def hosts(self, count):
        while len(self.network.hosts) < count:
            name = f"host{len(self.network.hosts)}"
            self.network.add(name).run("hostname", name)
            self.network.publish_names()
        return self.network.hosts[:count]

    def start_on(self, rank, *args, env=None):
        return self.lab.psrun(*args, via=[*self.hosts(rank + 1)[rank].via, "nice"], env=env)

    def start(self, nodes, *args):
        """The same command on each node, with one log folder."""
        addresses = ",".join(host.address for host in self.hosts(nodes))
        flags = ["--cluster_node_ips", addresses] if nodes > 1 else []
        return [self.start_on(rank, *flags, *args) for rank in range(nodes)]

    def run(self, nodes, *args, status=0):
        return [run.expect(status, timeout=150) for run in self.start(nodes, *args)]


@pytest.fixture
def cluster(lab, network):
    return Cluster(lab, network)
