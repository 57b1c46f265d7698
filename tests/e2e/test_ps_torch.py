"""psrun.torch with real PyTorch, and the DLRM example."""

import os
import random
import re
import signal

import pytest
from frameworks import CONFIGS, JOBS
from harness import BUILD, SHARED, require_python_client
from test_psctl import status

pytestmark = pytest.mark.frameworks
FLAGS = ("--framework=torch", "--builtin_servers", f"--env=PYTHONPATH={BUILD}/python")
DLRM = CONFIGS / "examples/dlrm.py"


@pytest.fixture(autouse=True)
def client():
    require_python_client()


@pytest.mark.parametrize(("servers", "trainers"), [(1, 1), (3, 2)])
def test_sync_sgd_beside_ddp_equals_torch_in_one_process(cluster, servers, trainers):
    counts = ["--server_num", servers, "--worker_num", trainers]
    cluster.run(1, *FLAGS, *counts, JOBS / "torch_embeddings.py", "equals_torch")


def test_reading_freezing_prefetching_mistakes_and_other_rules(cluster):
    cluster.run(1, *FLAGS, "--worker_num=1", JOBS / "torch_embeddings.py", "alone")


def write_clicks(lab):
    """In Criteo's layout. Only a category tells the label."""
    draw = random.Random(0)
    for name, count in (("train", 3200), ("test", 300)):
        rows = []
        for _ in range(count):
            ids = [draw.randrange(10) for _ in range(26)]
            cells = [ids[0] % 2, "", -1, *draw.choices(range(9), k=11), *(f"{n:08x}" for n in ids)]
            rows.append("\t".join(map(str, cells)) + "\n")
        lab.write(f"{name}/part.tsv", "".join(rows))


def scores(text):
    return tuple(map(float, re.search(r"test auc=(\S+) logloss=(\S+)", text).groups()))


def test_dlrm_on_two_hosts_resumes_after_a_kill_as_if_there_had_been_none(lab, cluster):
    write_clicks(lab)
    program = [DLRM, "--train=train", "--test=test", "--epochs=4", "--save_every=20"]
    undisturbed = cluster.run(2, *FLAGS, *program, "--checkpoint=other")[0]
    leader, follower = cluster.start(2, *FLAGS, "--max_restart=1", *program)
    leader.wait_for("saved step")
    os.kill(status(lab)["processes"][1]["pid"], signal.SIGKILL)
    assert "resumed after step" in follower.expect(0, timeout=150).out
    assert scores(leader.expect(0).out) == scores(undisturbed.out) and scores(leader.out)[0] > 0.9


def test_dlrm_in_a_sagemaker_rehearsal_resumes_after_a_spot_interruption(lab, cluster):
    write_clicks(lab)
    flags = ["--local_nodes=2", "--platform=sagemaker", "--interrupt_after=checkpoint"]
    flags += ["--channel=train=train", "--channel=test=test", "--hyperparameter=epochs=4"]
    flags += ["--hyperparameter=checkpoint=/opt/ml/checkpoints/dlrm"]
    (run,) = cluster.run(1, *FLAGS, *flags, DLRM)
    before, resumed, _ = re.split(r"resumed after step (\d+)", run.out, maxsplit=1)
    assert re.findall(r"saved step (\d+)", before)[-1] == resumed and scores(run.out)[0] > 0.9
    assert (lab.dir / "logs/sagemaker/2/model/dlrm.pt").exists()


@pytest.mark.skipif(not (SHARED / "data/clicks").exists(), reason="needs ../shared/data/clicks")
def test_dlrm_learns_real_clicks(cluster):
    files = [f"--{name}={SHARED}/data/clicks/criteo-{name}.tsv" for name in ("train", "test")]
    auc, loss = scores(cluster.run(1, *FLAGS, DLRM, *files)[0].out)
    assert auc > 0.73 and loss < 0.48
