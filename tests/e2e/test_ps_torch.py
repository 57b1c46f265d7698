"""psrun.torch with real PyTorch, and the DLRM example."""

import math
import re
import shutil
import signal
import subprocess

import pytest
from dlrm_data import scores, write_clicks
from frameworks import CONFIGS, JOBS, PREFIX
from harness import BUILD, ROOT, SHARED, client_python, status, wait_until
from tables import kill
from training import DOWNLOAD

pytestmark = pytest.mark.frameworks
FLAGS = ("--framework=torch", "--builtin_servers", f"--env=PYTHONPATH={BUILD}/python")
DLRM = CONFIGS / "examples/dlrm.py"


@pytest.fixture(autouse=True)
def client(lab, cluster):
    lab.env["PATH"] = f"{client_python(lab, PREFIX / 'bin/python3').parent}:{lab.env['PATH']}"


@pytest.mark.parametrize(("servers", "trainers"), [(1, 1), (3, 2)])
def test_sync_sgd_beside_ddp_equals_torch_in_one_process(cluster, servers, trainers):
    counts = ["--server_num", servers, "--worker_num", trainers]
    cluster.run(1, *FLAGS, *counts, JOBS / "torch_embeddings.py", "equals_torch")


def test_reading_freezing_prefetching_mistakes_and_other_rules(cluster):
    cluster.run(1, *FLAGS, "--worker_num=1", JOBS / "torch_embeddings.py", "alone")


@pytest.mark.parametrize(
    ("job", "trainers"),
    [
        ("torch_offload.py alone", 1),
        ("torch_offload_ddp.py", 2),
        ("torch_offload_frameworks.py", 1),
    ],
)
def test_an_offloaded_model_learns_what_the_plain_one_does(cluster, job, trainers):
    script, *words = job.split()
    counts = ["--server_num=2", "--worker_num", trainers]
    cluster.run(1, *FLAGS, *counts, JOBS / script, *words)


def test_a_trainer_that_restarts_alone_keeps_what_its_offloaded_table_has_learnt(cluster):
    flags = ["--worker_num=1", "--restart=process", "--max_restart=1"]
    cluster.run(1, *FLAGS[1:], *flags, JOBS / "torch_offload.py", "restarted")


def test_dlrm_on_two_hosts_goes_on_after_a_kill_as_if_there_had_been_none(lab, cluster):
    write_clicks(lab)
    program = [DLRM, "--train=train", "--test=test", "--epochs=4", "--save_every=20"]
    undisturbed = cluster.run(2, *FLAGS, *program, "--checkpoint=other")[0]
    leader, follower = cluster.start(2, *FLAGS, "--max_restart=1", *program)
    leader.wait_for("saved step")
    kill(lab, "trainer.1")
    assert "resumed" not in follower.expect(0, timeout=150).out
    assert scores(leader.expect(0).out) == scores(undisturbed.out) and scores(leader.out)[0] > 0.9


def test_dlrm_resumes_from_a_released_checkpoint(lab, cluster):
    write_clicks(lab)
    sample = ROOT / "tests/fixtures/dlrm"
    shutil.copytree(sample / "state", lab.dir / "dlrm-state")
    (scored,) = cluster.run(1, *FLAGS, DLRM, "--train=train", "--test=test")
    assert "resumed after step 50" in scored.out
    recorded = scores((sample / "scores.txt").read_text())
    assert scores(scored.out) == pytest.approx(recorded, abs=2e-4)
    (trained,) = cluster.run(1, *FLAGS, DLRM, "--train=train", "--test=test", "--epochs=2")
    assert "saved step 100" in trained.out and scores(trained.out)[0] > 0.99


def test_dlrm_scores_new_rows_from_its_save_without_a_job(lab, cluster):
    write_clicks(lab)
    flags = ["--train=train", "--test=test", "--epochs=2", "--save_every=7"]
    _, loss = scores(cluster.run(1, *FLAGS, DLRM, *flags)[0].out)
    labels, rows = zip(*(row.split("\t", 1) for row in (lab.dir / "test/part.tsv").open()))
    (lab.dir / "new.tsv").write_text("".join(rows))
    environment = {**lab.env, "PYTHONPATH": f"{BUILD}/python"}
    command = ["python3", DLRM, "--test=new.tsv"]
    chances = subprocess.check_output(command, cwd=lab.dir, env=environment).split()
    losses = [-math.log(abs(1 - int(y) - float(p))) for y, p in zip(labels, chances)]
    assert len(chances) == 300 and sum(losses) / 300 == pytest.approx(loss, abs=1e-4)


def test_dlrm_loses_no_step_to_an_arrival_and_a_notice(lab, cluster):
    write_clicks(lab, unique=True)
    program = [DLRM, "--train=train", "--test=test", "--batch=8", "--save_every=9999", "--epochs=5"]
    undisturbed = cluster.run(1, *FLAGS, "--worker_num=1", *program, "--checkpoint=other")[0]
    flags = [*FLAGS, "--nnodes=1:2", "--servers_per_node=1", "--last_call=0", "--log_dir=job"]
    flags += [f"--master={cluster.hosts(2)[0].address}:6169"]

    def step(name="trainer.0"):
        reports = [
            each.get("progress") for each in status(lab, "job")["processes"] if each["name"] == name
        ] or [None]
        return max(report["done"] if report else 0 for report in reports)

    leader = cluster.start_on(0, *flags, *program)
    wait_until(lambda: (lab.dir / "job/workerlog.0").exists())
    wait_until(step)
    follower = cluster.start_on(1, *flags, *program)
    wait_until(lambda: step("trainer.1"))
    follower.send(signal.SIGTERM)
    follower.expect(143)
    assert scores(leader.expect(0).out) == pytest.approx(scores(undisturbed.out), abs=0.002)
    # Each row has a category of its own, which is stored only once it is learnt from.
    assert (
        f"rows={25 * 10 + 3200}" in leader.out
        and "saved step 2000" in leader.out
        and "resumed" not in leader.out
    )


def test_dlrm_in_a_sagemaker_rehearsal_resumes_after_a_spot_interruption(lab, cluster):
    write_clicks(lab)
    flags = ["--local_nodes=2", "--platform=sagemaker", "--interrupt_after=checkpoint"]
    flags += ["--channel=train=train", "--channel=test=test", "--hyperparameter=epochs=4"]
    (run,) = cluster.run(1, *FLAGS, *flags, DLRM)
    before, resumed, _ = re.split(r"resumed after step (\d+)", run.out, maxsplit=1)
    assert re.findall(r"saved step (\d+)", before)[-1] == resumed and scores(run.out)[0] > 0.9
    assert (lab.dir / "logs/sagemaker/2/model/dlrm.pt").exists()
    (alone,) = cluster.run(1, *FLAGS, "--local_nodes=1", flags[1], *flags[3:], DOWNLOAD, DLRM)
    assert f"resumed after step {resumed}" in alone.out
    assert scores(alone.out) == pytest.approx(scores(run.out), abs=0.002)


@pytest.mark.skipif(not (SHARED / "data/clicks").exists(), reason="needs ../shared/data/clicks")
def test_dlrm_learns_real_clicks(cluster):
    files = [f"--{name}={SHARED}/data/clicks/criteo-{name}.tsv" for name in ("train", "test")]
    auc, loss = scores(cluster.run(1, *FLAGS, DLRM, *files)[0].out)
    assert auc > 0.73 and loss < 0.48
    for dtype in ("bfloat16", "float16"):
        (halved,) = cluster.run(1, *FLAGS, DLRM, *files, "--dtype", dtype, "--checkpoint", dtype)
        assert scores(halved.out)[0] == pytest.approx(auc, abs=0.002)
