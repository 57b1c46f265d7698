"""The bundled train loses nothing when it is stopped, killed or restarted."""

import os
import random
import signal
import struct
import time
import zlib

import pytest
from harness import PATIENCE, pid_of, wait_until
from training import (
    ENDLESS,
    RESTART,
    TRAIN,
    checkpoints,
    position,
    predict,
    scores,
    start,
    start_hosts,
    train,
)

SMALL = ("--rows", 6000, "--model", "fm")
SAVING = (*SMALL, "--checkpoint_dir", "saves")

# Chance is 0.5. So few rows overfit, to about 0.7, by an amount that depends on timing.
LEARNED = 0.6


def as_model(checkpoint):
    """The same in format 1, which lacks the origin."""
    content = checkpoint.read_bytes()
    body = content[:8] + struct.pack("<I", 1) + content[12:48] + content[96:-4]
    return body + struct.pack("<I", zlib.crc32(body))


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_a_resumed_run_ends_like_an_unbroken_one_with_other_servers(lab, optimizer):
    unbroken = predict(lab, *SMALL, "--optimizer", optimizer, "--epochs", 4)
    train(lab, *SAVING, "--optimizer", optimizer, "--epochs", 2, servers=3)
    assert predict(lab, *SAVING, "--optimizer", optimizer, "--epochs", 4, servers=1) == unbroken
    assert "epoch 2/4" not in lab.log("workerlog.0")
    assert [position(path) for path in checkpoints(lab)] == [(3, 0), (4, 0)]


def stop_within_an_epoch(lab, *args, **options):
    def stopped_within():
        run = start(lab, *args, *ENDLESS, **options).wait_for("saved ")
        run.send(signal.SIGTERM)
        run.expect(143)
        epoch, batch = position(checkpoints(lab)[-1])
        return batch > 0 and epoch

    return wait_until(stopped_within)


def test_sigterm_saves_the_very_step(lab):
    steps = ("--batch_size", 16)
    epoch = stop_within_an_epoch(lab, *SAVING, *steps, "--model_dir", "m", trainers=3)
    assert (lab.dir / "m/model.bin").read_bytes() == as_model(checkpoints(lab)[-1])
    rest = (*steps, "--epochs", epoch + 1)
    assert predict(lab, *SAVING, *rest, trainers=3) == predict(lab, *SMALL, *rest, trainers=3)


def test_other_trainers_and_another_batch_size_finish_the_epoch_as_it_began(lab):
    epochs = ("--epochs", stop_within_an_epoch(lab, *SAVING, "--batch_size", 16) + 1)
    unbroken = list(map(float, predict(lab, *SMALL, *epochs, "--batch_size", 16)))
    resumed = list(map(float, predict(lab, *SAVING, *epochs, trainers=3)))
    assert resumed == pytest.approx(unbroken, abs=1e-3)


def test_sigterm_saves_in_async_mode(lab):
    args = (*SAVING, "--mode", "async", "--model_dir", "m")
    run = start(lab, *args, *ENDLESS).wait_for("epoch 2/")
    run.send(signal.SIGTERM)
    run.expect(143)
    assert (lab.dir / "m/model.bin").exists()
    assert train(lab, *args, "--epochs", 2)["auc"] > LEARNED
    assert "resumed from" in lab.log("workerlog.0")


def writing_a_checkpoint(lab, since):
    for draft in (lab.dir / "saves").glob("*.tmp"):
        try:
            return draft.stat().st_mtime_ns > since
        except FileNotFoundError:
            pass
    return False


@pytest.mark.parametrize("kills", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_every_resume_succeeds_after_a_kill_at_a_random_moment(lab, kills):
    rng = random.Random(kills)
    large = ("--factors", 64)
    torn = 0
    for kill in range(kills):
        began = time.time_ns()
        run = start(lab, *SAVING, *large, *ENDLESS, servers=rng.randint(1, 3))
        during_save = kill % 2 == 1
        others = [] if during_save else ["trainer.1", "pserver.0"]
        victim = pid_of(lab, rng.choice(["trainer.0", *others]))
        deadline = time.monotonic() + PATIENCE
        while during_save and not writing_a_checkpoint(lab, began):  # Too brief for wait_until.
            assert run.running and time.monotonic() < deadline, run.err
        time.sleep(rng.uniform(0, 0.003 if during_save else 0.3))  # Chooses the moment.
        os.kill(victim, signal.SIGKILL)
        assert "damaged" not in run.expect(137).out
        torn += writing_a_checkpoint(lab, began)
    print(f"{torn} of {kills} kills left a half-written file")
    assert torn or kills < 100  # A few kills may all come too late.

    epochs = ("--epochs", 1 + max((position(path)[0] for path in checkpoints(lab)), default=0))
    assert predict(lab, *SAVING, *large, *epochs) == predict(lab, *SMALL, *large, *epochs)
    assert not list((lab.dir / "saves").glob("*.tmp"))


def damage(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_a_damaged_checkpoint_is_named_and_never_used(lab):
    unbroken = predict(lab, *SAVING, "--epochs", 3)
    newest = checkpoints(lab)[-1]
    damage(newest)
    assert predict(lab, *SAVING, "--epochs", 3) == unbroken
    assert f"{newest.name} is damaged" in lab.log("workerlog.0")

    for path in checkpoints(lab):
        path.write_bytes(path.read_bytes()[:-1])
    before = checkpoints(lab)
    assert "no sound checkpoint" in start(lab, *SAVING).expect(1).err
    assert checkpoints(lab) == before


def test_hosts_with_separate_folders_resume(lab):
    for epochs in (1, 3):
        for run in start_hosts(lab, *SAVING, "--epochs", epochs, "--predictions", "p"):
            run.expect(0)
    assert "resumed from" in lab.log("workerlog.0", "host1/logs")
    assert lab.log("p", "host1").split() == predict(lab, *SMALL, "--epochs", 3)


def test_async_mode_finishes_after_the_restart_of_trainer_0(lab):
    # Trainer 0 cannot end before something reads its predictions, so the kill is never too late.
    os.mkfifo(lab.dir / "gate")
    args = ("--mode", "async", "--epochs", 20, "--predictions", "gate")
    run = start(lab, *SAVING, *args, flags=RESTART)
    victim = pid_of(lab, "trainer.0")
    run.wait_for("epoch 2/")
    os.kill(victim, signal.SIGKILL)
    run.wait_for("rejoined in epoch")
    assert len((lab.dir / "gate").read_text().split()) == 20000
    run.expect(0)
    assert scores(lab)["auc"] > LEARNED
    assert "resumed from" not in run.out and run.out.count("epoch 1/") == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_async_mode_goes_on_after_the_restart_of_another_trainer(lab, number):
    run = start(lab, *SAVING, *ENDLESS, "--mode", "async", flags=RESTART).wait_for("epoch 1/")
    os.kill(pid_of(lab, "trainer.1"), number)
    run.wait_for("[trainer.1] rejoined in epoch")
    run.wait_for(" loss=", run.out.count(" loss=") + 3).send(signal.SIGTERM)
    assert "[trainer.0] rejoined" not in run.expect(143).out


def test_sync_mode_refuses_trainer_restarts_before_any_training(lab):
    run = start(lab, *SMALL, flags=[*RESTART, "--env", "PSRUN_RESTART=trainer"]).expect(1)
    assert "use --mode async" in run.err and "training " not in run.out


def test_sync_mode_refuses_a_restart_that_was_not_announced(lab):
    program = ("env", "-u", "PSRUN_RESTART", TRAIN, *SMALL, *ENDLESS)
    run = lab.psrun("--worker_num", 1, *RESTART, *program).wait_for("epoch 1/")
    os.kill(pid_of(lab, "trainer.0"), signal.SIGKILL)
    assert "use --mode async" in run.expect(1).out


def test_a_restarted_job_goes_on_from_its_checkpoint(lab):
    run = start(lab, *SAVING, *ENDLESS, flags=["--max_restart", 1]).wait_for("saved ")
    os.kill(pid_of(lab, "pserver.1"), signal.SIGKILL)
    run.wait_for("resumed from").send(signal.SIGTERM)
    run.expect(143)


@pytest.mark.parametrize("victim", ["pserver.1", "trainer.1"])
def test_a_killed_process_is_the_cause_and_nobody_lingers(lab, victim):
    run = start(lab, *SAVING, *ENDLESS, flags=["--grace", "inf"]).wait_for("epoch 1/")
    os.kill(pid_of(lab, victim), signal.SIGKILL)
    run.expect(137)
    assert lab.result()["cause"]["process"] == victim
