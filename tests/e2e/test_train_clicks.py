"""The bundled train on click logs: Criteo's rows, CSV and libffm."""

import csv
import functools
import io
import math
import random
import re
import shutil

import pytest
from harness import SHARED
from training import (
    FIXTURES,
    KEPT,
    TINY,
    make_rows,
    predict,
    refusal,
    scores,
    start,
    start_hosts,
    train,
    variables,
    write_channels,
)

CLICKS = SHARED / "data/clicks"
REAL = pytest.mark.skipif(not CLICKS.exists(), reason="the click data is not beside this checkout")
TINY_CSV = FIXTURES / "tiny.csv"
TINY_COLUMNS = ("--label", "won", "--weight", "w", "--ignore", "id", "--numeric", "views")


def impressions(count, seed=0):
    """The site and the logarithm of the views decide; the user is noise, and mostly new."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        site, views = rng.randrange(6), int(rng.lognormvariate(5, 3))
        margin = site - 2.5 + math.log1p(views) - 5 + rng.gauss(0, 1.5)
        rows.append(
            {
                "user": f"u{rng.getrandbits(16):x}",
                "won": int(margin > 0),
                "site": f'"site", {site}' if site else "",
                "views": views,
            }
        )
    return rows


def as_csv(rows, columns=("user", "won", "site", "views"), **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", restval="new", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_criteo(rows, labelled=True):
    def cells(row):
        site = row["site"][-1:] and f"5eed{row['site'][-1]}"
        return [row["won"]] * labelled + [row["views"], *[""] * 12, site, row["user"], *[""] * 24]

    return "".join("\t".join(map(str, cells(row))) + "\n" for row in rows)


@REAL
@pytest.mark.parametrize("trainers, mode", [(1, "sync"), (4, "sync"), (4, "async")])
def test_criteo_comes_close_to_a_tuned_liblinear(lab, trainers, mode):
    data = ("--train", CLICKS / "criteo-train.tsv", "--test", CLICKS / "criteo-test.tsv")
    result = train(lab, *data, "--mode", mode, trainers=trainers)
    assert result["auc"] >= 0.735 and result["logloss"] < 0.48


@REAL
def test_avazu_is_learnt_with_no_flags(lab):
    header, *rows = (CLICKS / "avazu.csv").read_text().splitlines(keepends=True)
    lab.write("old", header + "".join(row for i, row in enumerate(rows, 1) if i % 5))
    lab.write("new", header + "".join(rows[4::5]))
    result = train(lab, "--train", "old", "--test", "new")
    assert result["auc"] > 0.72 and result["logloss"] < 0.42


@pytest.mark.parametrize("model", ["lr", "fm"])
def test_libffm_trains_as_the_same_rows_without_fields(lab, model):
    plain = "".join(make_rows(600))
    lab.write("plain", plain)
    lab.write("fielded", re.sub(r" (\d)(\d*):", r" \1:\1\2:", plain))
    expected = predict(lab, "--model", model, "--train", "plain")
    assert predict(lab, "--model", model, "--train", "fielded") == expected


def test_a_criteo_model_scores_rows_without_labels(lab):
    new = impressions(500, 1)
    lab.write("old", as_criteo(impressions(4000)))
    lab.write("new", as_criteo(new)), lab.write("unknown", as_criteo(new, labelled=False))
    expected = predict(lab, "--train", "old", "--test", "new", "--model_dir", "m")
    assert scores(lab)["auc"] > 0.9
    args = ("--init_model", "m", "--epochs", 0, "--test", "unknown")
    assert "give --predictions" in start(lab, *args).expect(1).err
    assert "no scores" in start(lab, *args, "--predictions", "p").expect(0).out
    assert (lab.dir / "p").read_text().split() == expected


def test_a_model_remembers_its_columns(lab):
    new = impressions(500, 1)
    lab.write("old", as_csv(impressions(4000)))
    lab.write("new", as_csv(new))
    lab.write("other", as_csv(new, ("views", "extra", "site", "won"), delimiter=";"))
    lab.write("lacking", as_csv(new, ("won", "views")))
    columns = ("--label", "won", "--ignore", "user", "--numeric", "views")
    expected = predict(lab, "--train", "old", "--test", "new", *columns, "--model_dir", "m")
    first = scores(lab)
    args = ("--init_model", "m", "--epochs", 0, "--test")
    assert predict(lab, *args, "other", trainers=1) == expected
    assert scores(lab) == first and first["auc"] > 0.9
    assert "the model's column 'site'" in refusal(lab, *args, "lacking")
    assert "made from CSV" in refusal(lab, *args, TINY)
    assert "made from CSV" in refusal(lab, "--init_model", "m", "--train", TINY)
    released = ("--init_model", FIXTURES / "format1", "--label", "won", "--train", "old")
    assert "made from LIBSVM" in refusal(lab, *released)
    assert train(lab, "--init_model", "m", "--train", "old", *columns)["logloss"] < first["logloss"]


@pytest.mark.parametrize(
    "text, args",
    [("1:3 1:1\n0:1 1:1\n", ()), ("y,site,n\n1,a,3\n0,a,1\n", ("--weight", "n"))],
    ids=["libsvm", "csv"],
)
def test_weights_set_the_odds(lab, text, args):
    data = ("--train", lab.write("rows", text), "--batch_size", 1, "--lr", 2, "--epochs", 40)
    assert list(map(float, predict(lab, *data, *args))) == pytest.approx([0.75] * 2, abs=0.01)
    assert scores(lab)["accuracy"] == 0.75
    assert scores(lab)["logloss"] == pytest.approx(0.5623, abs=1e-3)
    assert "epoch 40/40 loss=0.562" in lab.log("workerlog.0")


def test_only_the_ratios_of_weights_count(lab):
    def run(unit):
        rows = [{**row, "w": (1 + i % 3) * unit} for i, row in enumerate(impressions(600))]
        lab.write("rows", as_csv(rows, ("won", "site", "views", "w")))
        return predict(lab, "--train", "rows", "--label", "won", "--weight", "w")

    assert run(2**-14) == run(1) == run(2**20)


@pytest.mark.parametrize(
    "text, args, message",
    [
        ("y,a,b\n1,x,y\n\n0,z\n", "", "rows:4: the row has 2 cells, not 3"),
        ("y,a,w\n1,x,0\n", "--weight w", "has the weight 0"),
        ("y,a\n", "", "has no rows"),
    ],
)
def test_a_bad_table_is_the_named_cause_before_any_epoch(lab, text, args, message):
    lab.write("rows", text)
    run = start(lab, "--train", "rows", *args.split(), "--predictions", "p").expect(1)
    assert message in "\n".join(lab.result()["cause"]["tail"]) and "epoch 1" not in run.out


def test_a_feature_out_of_scale_is_named_and_leaves_no_model(lab):
    lab.write(
        "rows", "".join(f"{row[:-1]} 777:{9e5 + i}\n" for i, row in enumerate(make_rows(900)))
    )
    assert "feature 777 has values near" in refusal(lab, "--train", "rows", "--model_dir", "m")


def test_format_3_loads_and_resumes_to_the_recorded_scores(lab):
    recorded = (FIXTURES / "format3/predictions.txt").read_text().split()
    recorded = pytest.approx(list(map(float, recorded)), abs=1e-6)
    scoring = ("--init_model", FIXTURES / "format3", "--epochs", 0, "--test", TINY_CSV)
    assert list(map(float, predict(lab, *scoring))) == recorded
    shutil.copytree(FIXTURES / "format3/checkpoints", lab.dir / "saves")
    assert list(map(float, predict(lab, *KEPT, "--train", TINY_CSV, *TINY_COLUMNS))) == recorded
    assert "after 2 epochs" in lab.log("workerlog.0")


@pytest.mark.parametrize(
    "args, message",
    [
        ("--label won --ignore id --numeric views", "with --weight 'w'"),
        ("--label won --weight w --ignore id", "with --numeric 'views'"),
        ("--label won --weight w --numeric views", "without the column 'id'"),
        ("--label won --weight w --ignore id,site --numeric views", "with the column 'site'"),
        (f"--train {TINY}", "from CSV"),
    ],
)
def test_other_columns_do_not_resume(lab, args, message):
    shutil.copytree(FIXTURES / "format3/checkpoints", lab.dir / "saves")
    assert message in refusal(lab, *KEPT, "--train", TINY_CSV, *args.split())


def run_sharded(lab, status, *args):
    env = functools.partial(variables, distribution="ShardedByS3Key")
    return [run.expect(status) for run in start_hosts(lab, "--label", "won", *args, env=env)]


@pytest.mark.parametrize("first", [0, 700], ids=["one host has nothing", "uneven"])
def test_each_hosts_shard_has_its_own_header(lab, first):
    rows, held_out = impressions(3000), impressions(1000, 1)
    lab.write("held_out", as_csv(held_out))
    mine = [as_csv(rows[:first]), as_csv(held_out[:first])] if first else [[], []]
    order = ("views", "site", "won", "user")
    write_channels(lab, "host1", *mine)
    write_channels(lab, "host2", as_csv(rows[first:], order), as_csv(held_out[first:], order))
    (lab.dir / "host1/checkpoints").mkdir()
    for epochs in (2, 5):
        run_sharded(lab, 0, "--ignore", "['user']", "--epochs", epochs)
    assert "resumed from" in lab.log("workerlog.0", "host1/logs")
    scoring = ("--init_model", "host1/model", "--epochs", 0, "--test", "held_out")
    whole = train(lab, *scoring, "--label", "won")
    assert scores(lab, "host1/logs") == whole and whole["auc"] > 0.9
    assert ("columns are not recorded" in lab.log("workerlog.0")) == (first == 0)


def test_hosts_with_other_columns_are_refused(lab):
    rows = impressions(100)
    write_channels(lab, "host1", as_csv(rows), [])
    write_channels(lab, "host2", as_csv(rows, ("won", "site")), as_csv(rows))
    assert "other columns on another host" in run_sharded(lab, 1)[0].err
