"""Real Lightning, Accelerate, JAX and XGBoost, for none of which psrun has any code."""

import signal

import pytest
from frameworks import CONFIGS, JOBS

pytestmark = pytest.mark.frameworks


def test_lightning_on_two_hosts_from_kubeflows_variables(cluster):
    pod = {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "1", "PET_MASTER_PORT": "29500"}
    pod["PET_MASTER_ADDR"] = cluster.hosts(2)[0].name
    job = ["--framework", "torch", JOBS / "lightning_fit.py"]
    runs = [cluster.start_on(i, *job, env={**pod, "PET_NODE_RANK": str(i)}) for i in (0, 1)]
    for rank, run in enumerate(runs):
        assert f"OK rank {rank} on node {rank}: 3.00" in run.expect(0, timeout=150).out


def test_accelerate_on_two_uneven_hosts_from_a_c10d_line(cluster):
    flags = ["--framework", "torch", "--nnodes", "2:2", "--rdzv-backend", "c10d", "--rdzv-id", 7]
    flags += ["--rdzv-endpoint", cluster.hosts(2)[0].name, "--env", "ACCELERATE_USE_CPU=true"]
    job = JOBS / "accelerate_fit.py"
    runs = [cluster.start_on(i, *flags, "--nproc-per-node", i + 1, job) for i in (0, 1)]
    first, second = (run.expect(0, timeout=150).out for run in runs)
    assert "OK rank 0 of 3: 3.00" in first
    assert "OK rank 1 of 3: 3.00" in second and "OK rank 2 of 3: 3.00" in second


def test_the_jax_example_on_two_hosts(cluster):
    for run in cluster.run(2, "--config", CONFIGS / "jax.yaml"):
        assert "slope 3.00 from 128 rows" in run.out


def test_jax_obeys_a_stop_under_its_job_file(cluster, lab):
    script = (CONFIGS / "examples/jax_line.py").read_text() + "import time; time.sleep(600)\n"
    flags = ["--config", CONFIGS / "jax.yaml", "--worker_num", 1, "--grace", "inf"]
    (run,) = cluster.start(1, *flags, lab.write("endless.py", script))
    run.wait_for("slope").send(signal.SIGTERM)
    run.expect(128 + signal.SIGTERM)


def test_the_xgboost_example_on_two_hosts(cluster):
    for rank, run in enumerate(cluster.run(2, "--config", CONFIGS / "xgboost.yaml")):
        assert f"rank {rank}: slope 3.0" in run.out
