"""The bundled train keeps its steps and visits every row while nodes come and go."""

import fcntl
import os
import re
import signal

import pytest
from harness import pid_of, status, wait_until
from hosts import ElasticJob
from training import DOWNLOAD, ENDLESS, TRAIN, start

ROWS = 12_000
RATE = 0.001
SAVES = ("--checkpoint_dir", "saves")
# Each row has an id of its own, and steps are so small that its weight counts its visits.
COUNTING = ("--optimizer=sgd", f"--lr={RATE}", "--l2=0", "--batch_size=1", "--epochs=1")


def numbered_rows(first=1, last=ROWS):
    return "".join(f"{row % 2} {row}:1\n" for row in range(first, last + 1))


def visits(model, rows_in_a_step):
    weights = (model / "model.liblinear").read_text().partition("\nw\n")[2].split()[:-1]
    return [round(abs(float(weight)) * 2 * rows_in_a_step / RATE) for weight in weights]


class Training(ElasticJob):
    def __init__(self, lab, *words, nnodes="1:3", flags=("--last_call=0",)):
        super().__init__(lab, 3, nnodes, "--servers_per_node=1", "--workers_per_node=2", *flags)
        self.words = words

    def add(self, *nodes, **options):
        for node in nodes:
            self.start(node, *self.words, **options)
        return self

    def part_done(self):
        reports = [process.get("progress") for process in status(self.lab, "logs0")["processes"]]
        return max(report["done"] / report["total"] if report else 0 for report in reports)

    def wait_for_progress(self, beyond=0):
        return wait_until(lambda: (done := self.part_done()) > beyond and done, "progress")

    def resumed(self, count):
        """The epochs and batches from which trainer 0 went on that time."""
        out = self.nodes[0].wait_for("resumed from", count).out
        return tuple(map(int, re.findall(r"after (\d+) epochs and (\d+) batches", out)[count - 1]))

    def stop(self):
        self.nodes[0].send(signal.SIGINT)
        self.expect(130)
        wait_until(lambda: not self.lab.survivors())


def test_two_resizes_within_an_epoch_lose_no_step_and_visit_each_row_once(lab):
    lab.write("rows", numbered_rows())
    words = ("train", "--train=rows", *COUNTING, *SAVES, "--model_dir=model")
    job = Training(lab, *words, nnodes="2:3").add(0, 1)
    job.nodes[0].wait_for("training logistic")
    steps = ROWS // 4
    before_arrival = job.wait_for_progress()
    _, batches = job.add(2).resumed(1)
    assert batches >= round(before_arrival * steps) > 0
    before_notice = job.wait_for_progress(batches / steps)
    epochs, batches = job.give_notice(1).resumed(2)
    assert epochs == 0 and batches >= round(before_notice * steps) - 1
    assert job.finish() == [2, 3, 2]
    assert visits(lab.dir / "model", 4) == [1] * ROWS


def test_the_leaders_notice_loses_no_step_either(lab):
    lab.write("rows", numbered_rows())
    words = ("train", "--train=rows", *COUNTING, *SAVES, "--model_dir=model")
    job = Training(lab, *words, nnodes="1:2", flags=["--last_call=1h"]).add(0, 1)
    job.nodes[0].wait_for("training logistic")
    before = job.wait_for_progress()
    job.nodes[0] = job.give_notice(0).nodes.pop(1)
    assert job.resumed(1)[1] >= round(before * ROWS / 4) > 0
    assert job.finish("logs1") == [2, 1] and visits(lab.dir / "model", 4) == [1] * ROWS


def test_in_async_mode_a_notice_keeps_the_weights_and_skips_no_row(lab):
    lab.write("rows", numbered_rows(last=4 * ROWS))
    words = ("train", "--train=rows", *COUNTING, *SAVES, "--model_dir=model", "--mode=async")
    job = Training(lab, *words, nnodes="1:2", flags=["--last_call=1h"]).add(0, 1)
    job.nodes[0].wait_for("training logistic")
    job.wait_for_progress(0.1)
    epochs, batches = job.give_notice(1).resumed(1)
    assert epochs == 0 and batches >= 1000 and job.finish() == [2, 1]
    # An update has one row before the notice, and two after it.
    halves = visits(lab.dir / "model", 2)
    assert len(halves) == 4 * ROWS and min(halves) == 1
    assert halves.count(2) >= 4 * batches and halves.count(3) <= 4 * 1000


def test_after_a_loss_it_goes_on_from_the_last_epoch(lab):
    job = Training(lab, "train", *SAVES, *ENDLESS, nnodes="1:2", flags=["--last_call=1h"]).add(0, 1)
    job.nodes[0].wait_for("saved ", 2)
    job.kill(1)
    epochs, batches = job.resumed(1)
    before = job.nodes[0].out.partition("resumed from")[0]
    assert (epochs, batches) == (before.count("saved "), 0)
    job.nodes[0].wait_for(f"epoch {epochs + 2}/")
    job.stop()


def test_notices_during_the_start_and_the_scoring_are_safe(lab):
    # Trainer 0 waits at these gates: to read its checkpoint's mark, and to write its predictions.
    (lab.dir / "saves").mkdir()
    os.mkfifo(lab.dir / "saves/.job"), os.mkfifo(lab.dir / "gate")
    words = ("train", "--rows=2000", *SAVES, "--model_dir=model", "--predictions=gate")
    job = Training(lab, *words, flags=["--last_call=1h"]).add(0, 1, 2)
    with open(lab.dir / "saves/.job", "w"):
        os.remove(lab.dir / "saves/.job")
        job.give_notice(2)
    job.nodes[0].wait_for("saved model/model.liblinear")
    model = (lab.dir / "model/model.liblinear").read_text()
    assert job.give_notice(1).resumed(1) == (5, 0)
    assert len((lab.dir / "gate").read_text().split()) == 20_000
    assert job.finish() == [3, 2, 1] and job.nodes[0].out.count(" loss=") == 5
    assert (lab.dir / "model/model.liblinear").read_text() == model


def test_a_resize_without_a_checkpoint_folder_fails_and_a_restart_does_not_get_past_it(lab):
    job = Training(lab, "train", *ENDLESS, flags=["--last_call=0", "--max_restart=1"]).add(0)
    job.nodes[0].wait_for("epoch 1/")
    assert "give --checkpoint_dir" in job.add(1).expect_one_verdict(1)
    assert job.nodes[0].out.count("epoch 1/") == 1 and lab.result("logs0")["attempts"] == 3


def test_only_trainer_0_needs_the_folder_and_it_fails_where_it_finds_another(lab):
    # In the third attempt it sees what another machine would: an empty folder of that name.
    script = f"""
        home=$PSRUN_NODE_RANK.$((PSRUN_RESTART_COUNT / 2)); mkdir -p $home; cd $home
        exec {TRAIN} --checkpoint_dir saves --epochs 1000000
    """
    job = Training(lab, "sh", "-c", script, flags=["--last_call=0", "--max_restart=1"]).add(0)
    job.nodes[0].wait_for("saved ")
    job.add(1).resumed(1)
    verdict = job.add(2).expect_one_verdict(1)
    assert "saves on 127.0.0.1 is not the folder" in verdict and "all nodes share" in verdict
    assert job.nodes[0].out.count("epoch 1/") == 1 and not list(lab.dir.glob("0.1/saves/*.bin"))


@pytest.mark.parametrize(
    ("saves", "cause"), [((), "no --checkpoint_dir"), (SAVES, "no checkpoint")]
)
def test_a_job_of_fixed_size_that_has_saved_nothing_starts_again_and_says_so(lab, saves, cause):
    run = start(lab, "--rows=1e6", "--batch_size=1", *saves, flags=["--max_restart=1"])
    run.wait_for("training logistic")
    os.kill(pid_of(lab, "pserver.1"), signal.SIGKILL)
    run.wait_for("psrun: warning: trainer.0 starts again from the first epoch")
    run.wait_for("training logistic", 2).send(signal.SIGTERM)
    assert cause in run.expect(143).err


def test_it_waits_for_the_lock_of_its_own_earlier_attempt(lab):
    script = f"""
        [ $PSRUN_RESTART_COUNT = 0 ] || {{ echo again; until [ -e locked ]; do sleep 0.01; done; }}
        exec {TRAIN} --checkpoint_dir saves --epochs 1000000
    """
    job = Training(lab, "sh", "-c", script).add(0)
    job.nodes[0].wait_for("saved ")
    job.add(1).nodes[0].wait_for("] again")
    with open(lab.dir / "saves/.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lab.write("locked", "")
        job.nodes[0].wait_for("waiting for the lock on saves")
    assert job.resumed(1) >= (1, 0)
    job.stop()


def rehearse(lab, hosts, channel, *flags):
    where = ("--platform=sagemaker", f"--local_nodes={hosts}", f"--{channel}=train=rows")
    return lab.psrun(*where, *flags, "train", *COUNTING)


@pytest.mark.parametrize(
    ("channel", "hosts", "exact"),
    [
        ("channel", 3, True),
        ("sharded_channel", 2, True),
        ("sharded_channel", 2, False),
        ("sharded_channel", 3, False),
    ],
)
def test_a_spot_restart_resumes_within_the_epoch(lab, channel, hosts, exact):
    for part in range(3):
        lab.write(f"rows/{part}", numbered_rows(part * 2000 + 1, (part + 1) * 2000))
    first = rehearse(lab, 2, channel).wait_for("training logistic")
    wait_until(lambda: any(process.get("progress") for process in status(lab)["processes"]))
    first.send(signal.SIGTERM)
    first.expect(143)
    if not exact:
        os.rename(lab.dir / "rows/0", lab.dir / "rows/3")  # The files are dealt in order.
    out = rehearse(lab, hosts, channel, DOWNLOAD).expect(0).out
    assert re.search("after 0 epochs and [1-9]", out) and ("starts again" in out) != exact
    counts = visits(lab.dir / "logs/sagemaker/2/model", 2 if exact else hosts)
    assert len(counts) == 6000 and min(counts) == 1 and (max(counts) == 1) == exact
