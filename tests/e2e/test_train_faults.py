"""The bundled train fails, and saves nothing, when it diverges or its data changes."""

import os
import random
import signal

import pytest
from harness import pid_of, state, wait_until
from training import (
    ENDLESS,
    FLIPPED,
    KEPT,
    RESTART,
    ROWS,
    TINY,
    make_rows,
    refusal,
    saved,
    start,
    train,
)

MODES = pytest.mark.parametrize("mode", ["sync", "async"])

FILES = {
    "plain": "".join(ROWS),
    "heavy": "1 1:1 99:1e15\n0 2:1\n",
    "overflow_in_share_1": "1 1:1\n0 2:1e37\n",
    "pair": "1 1:1\n0 2:1\n",
    "opposite": "0 1:1\n1 2:1\n",
    "huge": "1 1:3e38\n",
}
DIVERGENT = {
    "infinite weight": "--train heavy --test plain --lr 1e30",
    "exploding factors": "--rows 4000 --model fm --lr 1000",
    "large finite loss": "--rows 4000 --lr 1e6",
    "in trainer 1 alone": "--train overflow_in_share_1 --test plain",
    "last step of an epoch": "--train plain --batch_size 600 --lr 1e9 --epochs 3",
    "loss in scoring alone": "--train pair --test opposite --lr 1e12",
    "overflow in scoring": "--train pair --test huge --lr 1e4",
}


@pytest.fixture
def stocked(lab):
    """Has a model that must survive."""
    for name, text in FILES.items():
        lab.write(name, text)
    train(lab, "--train", TINY, "--model_dir", "m")
    return lab


def divergent(case):
    return ("--optimizer", "sgd", "--epochs", 1, *DIVERGENT[case].split())


@MODES
@pytest.mark.parametrize("case", DIVERGENT)
def test_divergence_fails_and_saves_nothing(stocked, case, mode):
    args = (*divergent(case), "--mode", mode, "--predictions", "p")
    assert "lower --lr" in refusal(stocked, *KEPT, *args)
    assert not (stocked.dir / "p").exists()


@pytest.mark.parametrize("case", ["large finite loss", "in trainer 1 alone"])
def test_a_restart_does_not_hide_divergence(stocked, case):
    args = (*KEPT, *divergent(case), "--mode", "async")
    assert "diverged" in refusal(stocked, *args, flags=RESTART)


def test_a_step_that_would_make_a_weight_infinite_fails_a_run_that_saves_nothing(stocked):
    assert "a step overflowed" in refusal(stocked, *divergent("infinite weight"))


def noise(value):
    rng = random.Random(0)
    return "".join(
        f"{rng.randint(0, 1)} {' '.join(f'{i}:{value(rng)}' for i in range(20))}\n"
        for _ in range(3000)
    )


HARD = {
    "random labels": (lambda: noise(lambda rng: rng.random()), "--lr 5"),
    "unscaled values": (lambda: noise(lambda rng: rng.randint(0, 100000)), ""),
    "heavy tails": (lambda: noise(lambda rng: int(rng.paretovariate(0.8))), ""),
    "unscaled factors": (lambda: noise(lambda rng: rng.randint(0, 100)), "--model fm"),
    "sorted by label": (lambda: "".join(sorted(make_rows(20000))), "--lr 1"),
    "test contradicts": (lambda: "".join(FLIPPED), "--test plain --lr 2 --epochs 30"),
}


@MODES
@pytest.mark.parametrize("case", HARD)
def test_hard_data_is_no_divergence(lab, case, mode):
    text, args = HARD[case]
    lab.write("rows", text()), lab.write("plain", FILES["plain"])
    train(lab, *KEPT, "--train", "rows", "--mode", mode, *args.split())


def test_rows_that_are_sorted_by_label_give_the_model_of_mixed_ones(lab):
    rows = make_rows(100_000)
    lab.write("mixed", "".join(rows)), lab.write("held_out", "".join(make_rows(2000, 1)))
    lab.write("sorted", "".join(sorted(rows, key=lambda row: row[0])))
    mixed, by_label = (
        train(lab, "--train", name, "--test", "held_out", "--epochs", 1)
        for name in ("mixed", "sorted")
    )
    assert by_label == pytest.approx(mixed, abs=0.01)


def test_scoring_alone_reports_any_loss(stocked):
    train(stocked, "--train", "pair", "--lr", 1e4, "--epochs", 1, "--model_dir", "sure")
    args = ("--init_model", "sure", "--epochs", 0, "--test", "opposite")
    assert train(stocked, *args)["logloss"] > 1000


CHANGES = {
    "shrinks": ROWS[:10],
    "grows": ROWS + ROWS[:2],
    "in trainer 1's share alone": ROWS[:-1] + FLIPPED[-1:],
}


def start_on_parts(lab, *args, **options):
    for part in "abc":
        lab.write(f"parts/{part}", "".join(ROWS))
    args = ("--train", "parts", "--model_dir", "m", *ENDLESS, *args)
    return start(lab, *args, **options).wait_for("epoch 1/")


@MODES
@pytest.mark.parametrize("change", CHANGES)
def test_a_part_that_changes_is_named(stocked, change, mode):
    before = saved(stocked)
    run = start_on_parts(stocked, "--mode", mode, "--batch_size", 100)
    stocked.write("new", "".join(CHANGES[change])).replace(stocked.dir / "parts/b")
    run.expect(1)
    assert "parts/b changed" in stocked.result()["cause"]["reason"] and saved(stocked) == before


def test_a_restarted_trainer_does_not_take_up_changed_rows(stocked):
    before = saved(stocked)
    run = start_on_parts(stocked, "--mode", "async", trainers=1, flags=RESTART)
    victim = pid_of(stocked, "trainer.0")
    os.kill(victim, signal.SIGSTOP)
    wait_until(lambda: state(victim) == "T")
    stocked.write("new", "".join(FLIPPED)).replace(stocked.dir / "parts/b")
    os.kill(victim, signal.SIGKILL)
    assert "parts changed" in run.expect(1).err and saved(stocked) == before
