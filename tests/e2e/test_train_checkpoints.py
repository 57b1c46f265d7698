"""The bundled train goes on only from a checkpoint of its own data and settings."""

import gzip
import os
import shutil
import signal

import pytest
from harness import PATIENCE, pid_of, wait_until
from training import (
    ENDLESS,
    FIXTURES,
    FLIPPED,
    KEPT,
    RESTART,
    ROWS,
    TINY,
    checkpoints,
    position,
    predict,
    refusal,
    saved,
    start,
    train,
)

JOB = (*KEPT, "--train", "rows", "--epochs", 2)


@pytest.fixture
def finished(lab):
    lab.write("rows", "".join(ROWS))
    train(lab, *JOB)
    return lab


@pytest.mark.parametrize("epochs", [2, 3])
@pytest.mark.parametrize(
    "rows, message",
    [
        (FLIPPED, "from other rows"),
        (ROWS[:-1] + FLIPPED[-1:], "from other rows"),
        (ROWS[1:], "from 600 rows, not these 599"),
        (ROWS[::-1], "in another order"),
    ],
)
def test_other_rows_under_the_same_name_are_refused(finished, rows, message, epochs):
    finished.write("rows", "".join(rows))
    assert message in refusal(finished, *JOB, "--epochs", epochs)


@pytest.mark.parametrize(
    "args, message",
    [
        ("--lr 0.5 --l2 0 --epochs 3", "with --lr 0.1 --l2 0.0001; give the same"),
        ("--seed 2", "with --seed 1"),
        ("--optimizer sgd --epochs 3", "with --optimizer adagrad"),
        ("--batch_size 7", "with --batch_size 256"),
        ("--mode async", "with --mode sync"),
    ],
)
def test_other_settings_are_refused(finished, args, message):
    assert message in refusal(finished, *JOB, *args.split())


def test_a_restart_of_trainer_0_does_not_get_past_a_refusal(finished):
    finished.write("rows", "".join(FLIPPED))
    args = (*JOB, "--mode", "async", "--epochs", 3)
    assert "from other rows" in refusal(finished, *args, flags=RESTART)


def test_other_generated_rows_are_refused(lab):
    train(lab, *KEPT, "--rows", 500)
    assert "from 500 rows" in refusal(lab, *KEPT, "--rows", 600)


def test_the_same_rows_resume_however_they_are_stored_and_shared(finished):
    finished.write("parts/1", "".join(ROWS[:101]))
    (finished.dir / "parts/2").write_bytes(gzip.compress("".join(ROWS[101:]).encode()))
    others = ("--train", "parts", "--test", "rows", "--mode", "async", "--batch_size", 9)
    train(finished, *JOB, *others, "--epochs", 3, servers=1, trainers=3)
    assert [position(path) for path in checkpoints(finished)] == [(2, 0), (3, 0)]
    assert "nothing left" not in finished.log("workerlog.0")


def test_a_finished_job_says_so_and_gives_its_model_again(finished):
    before = saved(finished)
    shutil.rmtree(finished.dir / "m")
    train(finished, *JOB)
    assert "nothing left to train" in finished.log("workerlog.0") and saved(finished) == before
    train(finished, *JOB, "--epochs", 1, trainers=3)
    assert "nothing left to train" in finished.log("workerlog.0")


def test_the_initial_model_is_a_setting(lab):
    lab.write("rows", "".join(ROWS))
    train(lab, "--train", "rows", "--model_dir", "base")
    train(lab, *JOB, "--init_model", "base")
    train(lab, *JOB, "--init_model", "base", "--epochs", 3)
    train(lab, "--train", "rows", "--model_dir", "base", "--epochs", 1)
    assert "--init_model base" in refusal(lab, *JOB, "--init_model", "base")
    shutil.rmtree(lab.dir / "base")
    for epochs, initial in enumerate(["base", "m", "saves/checkpoint-000005.bin"], 4):
        train(lab, *JOB, "--init_model", initial, "--epochs", epochs)
        assert "resumed from" in lab.log("workerlog.0")


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_resumes_to_the_recorded_scores(lab, version):
    shutil.copytree(FIXTURES / f"format{version}/checkpoints", lab.dir / "saves")
    recorded = (FIXTURES / "format1/predictions.txt").read_text().split()
    actual = predict(lab, *KEPT, "--train", TINY)
    assert list(map(float, actual)) == pytest.approx(list(map(float, recorded)), abs=1e-6)
    assert "after 2 epochs" in lab.log("workerlog.0")
    assert ("cannot be checked" in lab.log("workerlog.0")) == (version == 1)
    assert "with --lr 0.1" in refusal(lab, *KEPT, "--train", TINY, "--lr", 1)


def test_sigterm_during_scoring_still_saves(lab):
    lab.write("rows", "".join(ROWS)), lab.write("many", "1 1:1\n" * 2_000_000)

    def stopped_in_scoring():
        for folder in ("saves", "m"):
            shutil.rmtree(lab.dir / folder, ignore_errors=True)
        run = start(lab, *JOB, "--test", "many").wait_for("epoch 2/2")
        run.send(signal.SIGTERM)
        return run.process.wait(PATIENCE) == 143 and "test auc" not in run.out

    wait_until(stopped_in_scoring)
    assert position(checkpoints(lab)[-1]) == position(lab.dir / "m/model.bin") == (2, 0)


def test_a_folder_is_locked_for_as_long_as_its_job_lives(lab):
    job = ("--rows", 2000, "--checkpoint_dir", "saves", *ENDLESS)
    first = start(lab, *job).wait_for("saved ")
    holder = pid_of(lab, "trainer.0")
    os.kill(holder, signal.SIGSTOP)
    elsewhere = ("--log_dir", "second")
    second = start(lab, *job, flags=elsewhere).expect(1)
    assert "saves is in use" in second.err and "epoch" not in second.out
    start(lab, *job, "--epochs", 0, flags=elsewhere).expect(0)
    os.kill(holder, signal.SIGKILL)
    first.expect(137)
    third = start(lab, *job).wait_for(" loss=")
    third.send(signal.SIGTERM)
    third.expect(143)
