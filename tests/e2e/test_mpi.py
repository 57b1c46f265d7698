"""Real MPICH, mpi4py and Open MPI."""

import re
import subprocess

import pytest
from frameworks import CONFIGS, JOBS, require

pytestmark = pytest.mark.frameworks
MPI = ("--framework", "mpi")
on_one_node_and_two = pytest.mark.parametrize("nodes", [1, 2])


def build(lab, name, flavour="mpich"):
    compiler = require(f"/usr/bin/mpicc.{flavour}")
    subprocess.run([compiler, JOBS / f"{name}.c", "-o", lab.dir / name], check=True)
    return lab.dir / name


def sums(runs):
    return sorted(line for run in runs for line in re.findall(r"OK (rank .*)", run.out))


@on_one_node_and_two
def test_a_rank_may_work_long_after_the_others_have_ended(cluster, lab, nodes):
    flags = ["--worker_num", 3, "--server_wait", 0, "--grace", 0]
    runs = cluster.run(nodes, *MPI, *flags, build(lab, "mpi_sum"), 2)
    assert sums(runs) == [f"rank {rank} of 3 sum 3" for rank in range(3)]


def test_servers_take_the_first_ranks(cluster, lab):
    runs = cluster.run(2, *MPI, "--server_num", 2, "--worker_num", 2, build(lab, "mpi_sum"))
    assert "[pserver.1] OK rank 1 of 4 sum 6" in runs[1].out
    assert "[trainer.0] OK rank 2 of 4 sum 6" in runs[0].out


@on_one_node_and_two
def test_mpi4py_knows_which_ranks_share_a_host(cluster, nodes):
    runs = cluster.run(nodes, "--config", CONFIGS / "mpi.yaml")
    assert f"pi is 3.141593; ranks: 4, hosts: {nodes}" in runs[0].out


@on_one_node_and_two
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("abort", 7, "called MPI_Abort with code 7"),
        ("leave", 1, "exited without calling MPI_Finalize"),
        ("crash", 137, "was killed by SIGKILL"),
    ],
)
def test_a_rank_that_gives_up_ends_the_job(cluster, lab, nodes, fault, status, words):
    job = ["--worker_num", 3, build(lab, "mpi_fault"), fault]
    for run in cluster.run(nodes, *MPI, *job, status=status):
        assert f"job failed: trainer.2 {words}" in run.err
        assert "| rank 2 gives up" in run.err


def test_a_restarted_job_meets_afresh(cluster, lab):
    script = f'{build(lab, "mpi_sum")} && test "$PSRUN_RESTART_COUNT" = 1'
    cluster.run(2, *MPI, "--max_restart", 1, "sh", "-c", script)
    assert lab.result()["attempts"] == 2


def test_open_mpi_is_turned_away_rather_than_run_as_lone_ranks(cluster, lab):
    (run,) = cluster.run(1, *MPI, build(lab, "mpi_sum", "openmpi"), status=1)
    assert not sums([run])
    assert re.search("remedy .*Open MPI.*MPICH", run.err)
