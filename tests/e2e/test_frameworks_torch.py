"""Real PyTorch."""

import random
import re

import pytest
from frameworks import CONFIGS, JOBS

pytestmark = pytest.mark.frameworks
TORCH = ("--framework", "torch")


def finished_ranks(run):
    return sorted(int(rank) for rank in re.findall(r"OK rank (\d+)", run.out))


def test_ddp_on_one_node_as_a_module(cluster):
    flags = ["--standalone", "--nproc_per_node=2", "--env", f"PYTHONPATH={JOBS}"]
    (run,) = cluster.run(1, *TORCH, *flags, "-m", "torch_ddp")
    assert finished_ranks(run) == [0, 1]


def test_ddp_on_two_nodes_with_torchruns_flags(cluster):
    flags = ["--nnodes=2", "--nproc-per-node=2", "--max_restarts=0", "--master_port=29500"]
    flags += ["--master_addr", cluster.hosts(2)[0].name, JOBS / "torch_ddp.py"]
    runs = [cluster.start_on(rank, *TORCH, f"--node_rank={rank}", *flags) for rank in (0, 1)]
    assert [finished_ranks(run.expect(0, timeout=150)) for run in runs] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("nodes", [1, 2])
def test_rpc_parameter_server(cluster, nodes):
    counts = ["--server_num", 1, "--worker_num", 2]
    runs = cluster.run(nodes, *TORCH, *counts, JOBS / "torch_rpc_ps.py")
    assert [rank for run in runs for rank in finished_ranks(run)] == [1, 2]


def test_the_example(cluster):
    (run,) = cluster.run(1, "--config", CONFIGS / "torch.yaml")
    assert "[trainer.0] slope 3.00" in run.out


def check_blame(cluster, kind, nodes, culprit, clean_up, flags=()):
    job = [*flags, "--worker_num", 3, JOBS / "torch_fault.py", kind, culprit, clean_up]
    for run in cluster.run(nodes, *TORCH, *job, status=1):
        block = run.err[run.err.index("psrun: job failed") :]
        assert block.startswith(f"psrun: job failed: trainer.{culprit} "), block
        assert "Traceback (most recent call last)" in block, block
        assert "ValueError: bad record in my shard" in block, block
    return block


@pytest.mark.parametrize("kind", ["gloo", "rpc"])
def test_a_culprit_on_another_node_is_named_though_its_victims_exit_first(cluster, kind):
    # Beside other tests, Python may need longer to exit than the default allows.
    block = check_blame(cluster, kind, nodes=2, culprit=2, clean_up=2, flags=["--settle", 60])
    assert "victims   trainer." in block


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gloo", "rpc"])
@pytest.mark.parametrize("seed", range(50))
def test_the_culprit_is_named_every_time(cluster, kind, seed):
    culprit = random.Random(seed).randrange(3)
    check_blame(cluster, kind, 1 + seed % 2, culprit, clean_up=2 * seed / 49)


def test_a_stall_names_the_sleeping_rank_with_its_stack(cluster):
    # Importing PyTorch is silent, and on a busy machine slow.
    script = """
        until grep -q "step 20" logs/workerlog.$RANK; do echo starting; sleep 0.2; done &
        exec python3 "$0" gloo 1 hang
    """
    job = ["--worker_num", 3, "--stall_timeout", 3, "sh", "-c", script, JOBS / "torch_fault.py"]
    (run,) = cluster.run(1, *TORCH, *job, status=124)
    assert "psrun: job failed: trainer.1 stalled" in run.err
    assert re.search(r"stuck +trainer\.1: sleeping.*\n.*torch_fault.py:\d+ in load_batch", run.err)
    assert re.search(r"stuck +trainer\.[02], trainer\.[02]: .*\n.* in all_reduce", run.err)
