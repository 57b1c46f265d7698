"""What the tests of the bundled train share."""

import json
import random
import re
import struct

from harness import BUILD, ROOT, free_port

TRAIN = BUILD / "libexec/psrun/train"
FIXTURES = ROOT / "tests/fixtures/train"
TINY = FIXTURES / "tiny.svm"
ENDLESS = ("--epochs", 10**6)
RESTART = ("--restart", "trainer", "--max_restart", 2)
KEPT = ("--checkpoint_dir", "saves", "--model_dir", "m")
# What SageMaker does for a new job with the checkpoints of an earlier one.
DOWNLOAD = "--setup=sh -c 'cp -r logs/sagemaker/1/*/checkpoints/. $SM_MODEL_DIR/../checkpoints'"


def start(lab, *args, servers=2, trainers=2, flags=(), **options):
    counts = ("--server_num", servers, "--worker_num", trainers)
    return lab.psrun(*counts, *flags, "train", *args, **options)


def scores(lab, folder="logs"):
    last = lab.log("workerlog.0", folder).splitlines()[-1]
    assert re.fullmatch(r"test auc=\S+ logloss=\S+ accuracy=\S+", last)
    return {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", last)}


def train(lab, *args, **options):
    start(lab, *args, **options).expect(0)
    return scores(lab)


def predict(lab, *args, **options):
    train(lab, *args, "--predictions", "predictions", **options)
    return (lab.dir / "predictions").read_text().split()


def make_rows(count, seed=0, negative="-1"):
    """Even ids speak for class 1, odd ids against."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        features = {i: rng.randint(1, 8) / 4 for i in sorted(rng.sample(range(1, 60), 6))}
        margin = sum(-value if i % 2 else value for i, value in features.items())
        label = "1" if margin + rng.gauss(0.5, 2) > 0 else negative
        rows.append(" ".join([label, *(f"{i}:{value}" for i, value in features.items())]) + "\n")
    return rows


ROWS = make_rows(600, negative="0")
FLIPPED = [f"{1 - int(row[0])}{row[1:]}" for row in ROWS]


def checkpoints(lab):
    return sorted((lab.dir / "saves").glob("*.bin"))


def saved(lab):
    return {path: path.read_bytes() for path in [*checkpoints(lab), *lab.dir.glob("m/*")]}


def refusal(lab, *args, **options):
    """Of a run that must fail and leave every file as it was."""
    before = saved(lab)
    start(lab, *args, **options).expect(1)
    assert saved(lab) == before
    return lab.result()["cause"]["reason"]


def position(path):
    """Finished epochs and batches, from the header that docs/train-checkpoints.md describes."""
    return struct.unpack_from("<QQ", path.read_bytes(), 24)


def start_hosts(lab, *args, trainers=2, env=lambda home: {}):
    """Two nodes, each in a folder of its own."""
    port = free_port()
    runs = []
    for host in (1, 2):
        home = lab.dir / f"host{host}"
        home.mkdir(exist_ok=True)
        flags = ["--cluster_node_ips", "127.0.0.1,127.0.0.2", "--node_ip", f"127.0.0.{host}"]
        flags += ["--control_port", port, "--platform", "none"]
        runs.append(start(lab, *args, trainers=trainers, flags=flags, cwd=home, env=env(home)))
    return runs


def variables(home, distribution="FullyReplicated"):
    """What SageMaker sets for the channels train and test."""
    channels = {name: {"S3DistributionType": distribution} for name in ("train", "test")}
    return {
        "SM_MODEL_DIR": f"{home}/model",
        "SM_INPUT_DATA_CONFIG": json.dumps(channels),
        **{f"SM_CHANNEL_{name.upper()}": f"{home}/input/data/{name}" for name in channels},
    }


def write_channels(lab, home, train_rows, test_rows):
    for name, rows in {"train": train_rows, "test": test_rows}.items():
        (lab.dir / home / "input/data" / name).mkdir(parents=True)
        if rows:
            lab.write(f"{home}/input/data/{name}/part", "".join(rows))
