"""The store that psrun holds for torch's ranks."""

import pytest

pytestmark = pytest.mark.frameworks
TORCH = ("--framework", "torch", "--worker_num", 2)

LATE_READ = """
    import os, time, torch.distributed as dist

    store, rank, _ = next(dist.rendezvous("env://"))
    assert store.add(f"visits of {rank}", 1) == 1, "the last attempt's store"
    if rank == 0:
        store.set("pid", str(os.getpid()))
        store.get("seen")
    else:
        pid = store.get("pid").decode()
        store.set("seen", "yes")
        while os.path.exists(f"/proc/{pid}"):
            time.sleep(0.01)
        print("late read:", store.get("seen").decode())
        assert os.environ["PSRUN_RESTART_COUNT"] == "1"
    """


def test_it_outlives_rank_0_and_is_new_in_each_attempt(cluster, lab):
    runs = cluster.run(2, *TORCH, "--max_restart", 1, lab.write("job.py", LATE_READ))
    assert runs[1].out.count("[trainer.1] late read: yes") == 2
    assert [process["name"] for process in lab.result()["processes"]] == ["trainer.0", "trainer.1"]


@pytest.mark.parametrize(
    ("meeting", "words"),
    [
        ("group('gloo')", ["job.py"]),
        ("os.environ['MASTER_PORT'] = '29500'; group('gloo')", ["-m", "job"]),
        ("group('gloo', os.environ['URL'], rank=rank, world_size=2)", ["job.py"]),
        ("group('gloo', os.environ['URL'], rank=rank, world_size=2)", ["python3", "-sE", "job.py"]),
    ],
)
def test_a_package_may_choose_where_the_ranks_meet(cluster, lab, meeting, words):
    package = f"""
        import os
        from torch.distributed import init_process_group as group, barrier, destroy_process_group
        rank = int(os.environ["RANK"])
        {meeting}
        barrier()  # A rank that leaves at once can cut off a peer that is still connecting.
        destroy_process_group()
        """
    lab.write("site/ranks/__init__.py", package)
    lab.write("site/sitecustomize.py", "print('customised')")
    lab.write("job.py", "import sys; sys.path.append('site'); import ranks")
    variables = ["--env=URL=tcp://127.0.0.1:23456", "--env=PYTHONPATH=site"]
    (run,) = cluster.run(1, *TORCH, *variables, *words)
    assert run.out.count("customised") == (0 if "-sE" in words else 2)
