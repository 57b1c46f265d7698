"""The bundled train: what it learns, and the models that it leaves."""

import gzip
import math
import re
import shutil

import pytest
from harness import SHARED
from training import FIXTURES, TINY, TRAIN, make_rows, predict, scores, start, train

A9A = SHARED / "data/a9a"


def test_with_no_arguments_it_learns_and_everyone_ends_unprompted(lab):
    assert train(lab, trainers=4, flags=["--server_wait", "inf"])["auc"] > 0.74
    losses = [float(loss) for loss in re.findall(r" loss=(\S+)", lab.log("workerlog.0"))]
    assert len(losses) == 5 and losses == sorted(set(losses), reverse=True)
    assert [process["exit_code"] for process in lab.result()["processes"]] == [0] * 6
    assert {path.stem for path in lab.dir.iterdir()} == {"logs", "run0"}


def test_outside_psrun_it_says_how_to_run_it(lab):
    assert "psrun --server_num 2 --worker_num 4 train" in lab.spawn(TRAIN).expect(2).err
    assert "--checkpoint_dir" in lab.spawn(TRAIN, "--help").expect(0).out


@pytest.mark.skipif(not A9A.exists(), reason="the a9a data set is not beside this checkout")
@pytest.mark.parametrize("servers, trainers", [(1, 1), (2, 4), (3, 12)])
def test_a9a_comes_close_to_liblinear(lab, servers, trainers):
    data = ("--train", A9A / "a9a", "--test", A9A / "a9a.t")
    result = train(lab, *data, servers=servers, trainers=trainers)
    assert result["auc"] >= 0.900 and result["logloss"] <= 0.327


def test_factors_learn_the_interactions_that_lr_cannot(lab):
    lr, fm = (train(lab, "--model", model, "--epochs", 2) for model in ("lr", "fm"))
    assert fm["auc"] > lr["auc"] + 0.05 and fm["logloss"] < lr["logloss"] - 0.04


@pytest.mark.parametrize(
    "args", ["--optimizer sgd --lr 4", "--optimizer ftrl --l1 1e-3", "--mode async"]
)
def test_other_settings_learn_too(lab, args):
    assert train(lab, "--epochs", 2, *args.split())["auc"] > 0.72


@pytest.mark.parametrize("model", ["lr", "fm"])
def test_sync_results_depend_on_rows_and_seed_alone(lab, model):
    rows = make_rows(1500)
    lab.write("clean", "".join(rows))
    untidy = [re.sub("^-1", "0.0", row).split() for row in rows]
    untidy = ["\t".join([row[0], "qid:1", *row[:0:-1]]) + " # note\r\n\r\n" for row in untidy]
    lab.write("parts/part-9", "\ufeff" + "".join(untidy[:701]))
    (lab.dir / "parts/part-10.gz").write_bytes(gzip.compress("".join(untidy[701:]).encode()))
    lab.write("parts/_SUCCESS", "done")

    def run(data, *args, **options):
        return predict(lab, "--model", model, "--train", data, *args, trainers=3, **options)

    expected = run("clean", servers=1)
    assert run("parts", servers=4) == expected
    assert run("clean", "--seed", 2) != expected


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("trainers", [4, 8], ids=["uneven", "empty"])
def test_any_shares_finish(lab, mode, trainers):
    args = ("--train", TINY, "--mode", mode, "--batch_size", 1, "--epochs", 20)
    assert train(lab, *args, trainers=trainers)["accuracy"] == 1
    assert "on 6 rows" in lab.log("workerlog.0")


@pytest.mark.parametrize("model", ["lr", "fm"])
def test_a_saved_model_scores_new_rows(lab, model):
    new = make_rows(400, seed=1) + ["1 18446744073709551615:1 2:1\n"]
    lab.write("old", "".join(make_rows(1500)))
    lab.write("new", "".join(new))
    first = predict(lab, "--model", model, "--train", "old", "--test", "new", "--model_dir", "a/m")
    again = ("--init_model", "a/m", "--epochs", 0, "--test", "new", "--seed", 9)
    assert predict(lab, *again, servers=3, trainers=1) == first

    pairs = [(row.startswith("1"), float(p)) for row, p in zip(new, first)]
    wins = [(p > q) + (p == q) / 2 for yes, p in pairs if yes for no, q in pairs if not no]
    exact = {
        "auc": sum(wins) / len(wins),
        "logloss": -sum(math.log(p if yes else 1 - p) for yes, p in pairs) / len(new),
        "accuracy": sum((p > 0.5) == yes for yes, p in pairs) / len(new),
    }
    assert scores(lab) == pytest.approx(exact, abs=1e-4)
    assert exact["auc"] > 0.8


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd", "ftrl"])
def test_a_model_of_format_1_still_loads(lab, optimizer):
    args = ("--init_model", FIXTURES / "format1", "--epochs", 0, "--optimizer", optimizer)
    expected = (FIXTURES / "format1/predictions.txt").read_text().split()
    actual = predict(lab, *args, "--test", TINY)
    assert list(map(float, actual)) == pytest.approx(list(map(float, expected)), abs=1e-6)


@pytest.mark.skipif(not shutil.which("liblinear-predict"), reason="needs liblinear-tools")
@pytest.mark.parametrize("negative", ["-1", "0"])
def test_liblinear_reproduces_the_accuracy(lab, negative):
    lab.write("old", "".join(make_rows(1500, 0, negative)))
    lab.write("new", "".join(make_rows(1000, 1, negative)))
    ours = predict(lab, "--train", "old", "--test", "new", "--model_dir", "m")
    run = lab.spawn("liblinear-predict", "-b", 1, "new", "m/model.liblinear", "theirs").expect(0)
    assert f"({round(scores(lab)['accuracy'] * 1000)}/1000)" in run.out
    theirs = [float(line.split()[1]) for line in lab.log("theirs", ".").splitlines()[1:]]
    assert theirs == pytest.approx(list(map(float, ours)), abs=1e-5)


@pytest.mark.parametrize("unsuitable", [0, 2**40])
def test_ids_that_liblinear_lacks_leave_no_stale_file(lab, unsuitable):
    lab.write("m/model.liblinear", "an earlier model")
    train(lab, "--train", lab.write("rows", f"1 {unsuitable}:1\n0 1:1\n"), "--model_dir", "m")
    assert [path.name for path in (lab.dir / "m").iterdir()] == ["model.bin"]
    assert "it needs ids from 1" in lab.log("workerlog.0")


def test_predictions_can_go_to_standard_output(lab):
    train(lab, "--train", TINY, "--predictions", "/proc/self/fd/1")
    assert len(re.findall(r"^0\.\d+$", lab.log("workerlog.0"), re.MULTILINE)) == 6


@pytest.mark.parametrize(
    "args, status, message",
    [
        ("--train bad", 1, "bad:2: the value in '2:nan'"),
        ("--train good --test bad", 1, "bad:2: "),
        ("--train empty --test good", 1, "empty has no rows"),
        ("--train absent", 1, "cannot read absent"),
        ("--train huge", 1, "diverged; lower --lr"),
        ("--model_dir good/m", 1, "cannot write in good/m"),
        ("--init_model good", 1, "good is damaged"),
        ("--init_model saved --model lr", 1, "--model fm --factors 2"),
        ("--train good --predictions ./good", 2, "would overwrite"),
        ("--epochs many", 2, "--epochs must be a whole number"),
    ],
)
def test_bad_input_is_the_named_cause_before_any_epoch(lab, args, status, message):
    files = {"good": "1 1:1\n", "bad": "1 1:1\n0 2:nan\n", "empty": "", "huge": "1 1:1e37\n"}
    for name, text in files.items():
        lab.write(name, text)
    (lab.dir / "saved").symlink_to(FIXTURES / "format1")
    run = start(lab, *args.split()).expect(status)
    assert message in "\n".join(lab.result()["cause"]["tail"])
    assert "epoch 1" not in run.out and lab.log("good", ".") == files["good"]


def test_without_servers_it_asks_for_one(lab):
    assert "--server_num 1" in start(lab, servers=0).expect(1).err


def test_memory_stays_flat_at_ten_times_the_rows(lab):
    lab.let_freed_memory_go()
    rows = "".join(make_rows(2000))

    def peak(copies):
        (lab.dir / "rows").write_text(rows * copies)
        predict(lab, "--train", "rows", "--epochs", 1, "--batch_size", 4096)
        return max(process["max_rss_bytes"] for process in lab.result()["processes"])

    assert peak(250) < peak(25) + 1.5 * 2**20
