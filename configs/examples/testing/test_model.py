from pathlib import Path

import psrun
import pytest
from model import my_files

MODEL = Path(__file__).with_name("model.py")


def test_it_trains(psrun_job, tmp_path):
    result = psrun_job([MODEL, tmp_path, 3], worker_num=2, server_wait=0).wait()
    assert "epoch 3 saved" in result.log("trainer.1")


def test_trainers_share_the_files(psrun_job):
    result = psrun_job([my_files, ["a", "b", "c"]], server_num=0, worker_num=2).wait()
    assert result.values == {"trainer.0": ["a", "c"], "trainer.1": ["b"]}


def test_it_resumes_when_a_server_dies(psrun_job, tmp_path):
    job = psrun_job([MODEL, tmp_path, 100_000], max_restart=1)
    job.wait_for("epoch 2 saved", process="trainer.0", timeout=30)
    job.kill("pserver.0")
    job.wait_for("resuming after", process="trainer.0", timeout=30)
    assert job.stop().attempts == 2


def test_a_damaged_checkpoint_is_not_ignored(psrun_job, tmp_path):
    (tmp_path / "trainer.1").write_text("junk")
    with pytest.raises(psrun.JobFailed, match="ValueError") as failure:
        psrun_job([MODEL, tmp_path, 3]).wait()
    assert failure.value.result.cause.process == "trainer.1"
