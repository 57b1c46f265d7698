"""The bundled train takes its defaults from SageMaker's variables."""

import functools

import pytest
from training import make_rows, scores, start, start_hosts, train, variables, write_channels


@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_channels_and_folders_are_the_defaults(lab, has_checkpoints):
    write_channels(lab, "ml", make_rows(900), make_rows(300, 1))
    if has_checkpoints:
        (lab.dir / "ml/checkpoints").mkdir()
    expected = train(lab, "--train", "ml/input/data/train", "--test", "ml/input/data/test")
    assert train(lab, env=variables(lab.dir / "ml")) == expected
    assert (lab.dir / "ml/model/model.bin").exists()
    assert len(list(lab.dir.glob("ml/checkpoints/*.bin"))) == (2 if has_checkpoints else 0)


def test_a_channel_of_another_name_is_not_passed_over_for_generated_data(lab):
    env = {"SM_MODEL_DIR": "model", "SM_CHANNELS": '["code","data","sm_drivers"]'}
    assert "the channel 'data' would go unused" in start(lab, env=env).expect(2).err
    train(lab, "--rows", 100, env=env)
    train(lab, "--epochs", 1, env={**env, "SM_CHANNELS": '["code","sm_drivers"]'})


def test_hyperparameters_come_in_the_toolkits_spelling(lab):
    write_channels(lab, "ml", make_rows(900), make_rows(300, 1))
    env = variables(lab.dir / "ml")
    expected = train(lab, "--batch_size", 32, "--epochs", 2, "--l2", "0.00001", env=env)
    unknown = ("--verbose", "True", "-h", "3", "", "empty key", "--note", "--help")
    known = ("--batch-size", 32, "--epochs", "2.0", "--l2", "1e-05", "--lr", "")
    assert train(lab, *unknown, *known, "--model_dir", "s3://bucket/model", env=env) == expected
    assert lab.log("workerlog.0").count("warning: ignoring") == 5
    assert "--epochs must be" in start(lab, "--epochs", "True", env=env).expect(2).err


@pytest.mark.parametrize("first", [0, 250], ids=["one host has nothing", "uneven"])
def test_a_sharded_channel_is_split_within_each_host(lab, first):
    rows, held_out = make_rows(900), make_rows(400, 1)
    lab.write("held_out", "".join(held_out))
    write_channels(lab, "host1", rows[:first], held_out[:first])
    write_channels(lab, "host2", rows[first:], held_out[first:])
    for run in start_hosts(lab, trainers=4, env=lambda home: variables(home, "ShardedByS3Key")):
        run.expect(0)
    assert "on 900 rows" in lab.log("workerlog.0", "host1/logs")
    assert not list(lab.dir.glob("host2/model/*"))
    whole = train(lab, "--init_model", "host1/model", "--epochs", 0, "--test", "held_out")
    assert scores(lab, "host1/logs") == whole and whole["auc"] > 0.8


def test_a_sharded_checkpoint_follows_the_rows_of_all_hosts(lab):
    rows = make_rows(900)
    for home in ("host1", "host2"):
        write_channels(lab, home, [], make_rows(100, 1))
    (lab.dir / "host1/checkpoints").mkdir()

    def run(epochs, status, *shards):
        for host, shard in enumerate(shards, 1):
            lab.write(f"host{host}/input/data/train/part", "".join(shard))
        env = functools.partial(variables, distribution="ShardedByS3Key")
        for each in start_hosts(lab, "--epochs", epochs, env=env):
            each.expect(status)
        return lab.log("workerlog.0", "host1/logs")

    run(1, 0, rows[:300], rows[300:])
    assert "resumed from" in run(2, 0, rows[300:], rows[:300])
    assert "from other rows" in run(3, 1, rows[300:], make_rows(300, 2))


def test_divergence_in_another_hosts_scores_leaves_no_model(lab):
    write_channels(lab, "host1", make_rows(900), make_rows(100, 1))
    write_channels(lab, "host2", make_rows(900), ["1 1:1e20\n"])
    for run in start_hosts(lab, env=lambda home: variables(home, "ShardedByS3Key")):
        assert "diverged" in run.expect(1).err
    assert not list(lab.dir.glob("host1/model/*"))


def test_a_replicated_channel_is_split_across_hosts(lab):
    for home in ("host1", "host2"):
        write_channels(lab, home, make_rows(900), make_rows(300, 1))
    for run in start_hosts(lab, trainers=4, env=variables):
        run.expect(0)
    assert scores(lab, "host1/logs") == train(lab, trainers=4, env=variables(lab.dir / "host2"))
