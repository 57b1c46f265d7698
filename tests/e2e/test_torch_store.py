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
    ("module", "words", "held"),
    [
        ("print(os.environ['MASTER_PORT'])", ["job.py"], True),
        ("os.environ['MASTER_PORT'] = '29500'", ["job.py"], False),
        ("os.environ['MASTER_PORT'] = '29500'", ["-m", "job"], False),
        ("", ["job.py", "--dist-url", "tcp://127.0.0.1:23456"], False),
        ("", ["--env", "TORCHELASTIC_USE_AGENT_STORE=False", "job.py"], False),
        ("", ["sh", "-c", "python3 job.py"], False),
    ],
)
def test_a_program_that_meets_elsewhere_keeps_its_own(cluster, lab, module, words, held):
    lab.write("setup_ranks.py", f"import os\n{module}\n")
    lab.write(
        "job.py", "from setup_ranks import os\nprint(os.getenv('TORCHELASTIC_USE_AGENT_STORE'))"
    )
    (run,) = cluster.run(1, *TORCH, *words)
    assert run.out.count("] True") == (2 if held else 0)
