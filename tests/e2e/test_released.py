"""What 0.1.0 wrote, accepted and was linked with still works. See tests/fixtures/README.md."""

import json
import os
import shutil
import sys

import pytest
import zmq
from harness import BUILD, PATIENCE, ROOT, read, status, wait_until
from training import TINY, predict

FIXTURES = ROOT / "tests/fixtures"
LOGS = FIXTURES / "logs/format-1"
PLANS = json.loads(read(FIXTURES / "command_line/plans.json"))
PAIR = ("--job_id", "sample", "--server_num", 1, "--worker_num", 1)

# These differ from run to run, or are wording, so only their types are promised.
VARYING = {"pid", "endpoint", "seconds", "cpu_seconds", "rss_bytes", "max_rss_bytes"}
VARYING |= {"log", "command", "reason", "wait_point"}


def assert_keeps(now, released, varying=(), path=()):
    """Every released key is there with its type and its value. There may be new keys."""
    assert type(now) is type(released), path
    if path and path[-1] in varying:
        return
    if isinstance(released, dict):
        assert not released.keys() - now.keys(), path
        for key in released:
            assert_keeps(now[key], released[key], varying, (*path, key))
    elif isinstance(released, list):
        assert len(now) == len(released), path
        for index, item in enumerate(released):
            assert_keeps(now[index], item, varying, (*path, index))
    else:
        assert now == released, path


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


ENDINGS = {
    "logs/format-1/history/1": ["sh", "-c", "echo $PSRUN_NAME is done"],
    "results/format-1": [
        *("sh", "-c"),
        "[ $PSRUN_ROLE = trainer ] || exec sleep 600; echo bad gradient; exit 3",
    ],
    "logs/format-1": [
        *("--stall_timeout", 2, sys.executable, "-c"),
        "import time; print('step 1'); time.sleep(600)",
    ],
}


@pytest.mark.parametrize("folder", ENDINGS)
def test_a_result_opens_and_the_same_job_still_gives_it(lab, folder):
    released = json.loads(read(FIXTURES / folder / "result.json"))
    assert status(lab, FIXTURES / folder) == released
    table = lab.psctl("--log_dir", FIXTURES / folder, "status").expect(0).out
    assert f"{released['status']}, exit status {released['exit_code']}" in table
    lab.psrun(*PAIR, *ENDINGS[folder]).expect(released["exit_code"])
    assert_keeps(lab.result(), released, VARYING)


def test_psctl_reads_the_logs(lab):
    one = lab.psctl("--log_dir", LOGS, "logs", "trainer.0").expect(0)
    assert one.out == read(LOGS / "workerlog.0") and one.out.startswith("step 1\n")
    both = lab.psctl("--log_dir", LOGS / "history/1", "logs").expect(0)
    assert both.out == "[pserver.0] pserver.0 is done\n[trainer.0] trainer.0 is done\n"


def test_a_new_job_archives_the_log_folder_whole(lab):
    history = shutil.copytree(LOGS, lab.dir / "logs") / "history"
    lab.psrun(*PAIR, "echo", "new").expect(0)
    assert lab.log("workerlog.0") == "new\n"
    assert files(history / "1") == files(LOGS / "history/1")
    archived, released = files(history / "2"), files(LOGS)
    del archived[".psrun"], released[".psrun"]  # An archive's ledger is written anew.
    assert archived == released and len(released) == 3


def live_status(lab):
    """Of a job with a process that has ended, one that reports and one that does not."""
    script = "case $PSRUN_NAME in pserver.0) exit;; trainer.0) psctl notify progress 3 10;; esac"
    run = lab.psrun(*PAIR, "--worker_num", 2, "sh", "-c", f"{script}; echo up; exec sleep 600")
    run.wait_for("] up", 2)
    wait_until(lambda: status(lab)["processes"][0]["state"] == "done")
    wait_until(lambda: status(lab)["processes"][1]["progress"])
    live = status(lab)
    lab.psctl("stop").expect(0), run.expect(143)
    return live


def test_the_status_of_a_live_job(lab):
    assert_keeps(live_status(lab), json.loads(read(FIXTURES / "status/format-1.json")), VARYING)


@pytest.mark.parametrize("sender", ["cpp", "python", "psctl"])
def test_recorded_messages_have_their_effect(lab, sender):
    *reports, failure = (FIXTURES / f"sdk/messages/{sender}.jsonl").read_bytes().splitlines()
    script = "echo $PSRUN_HEALTH; exec sleep 600"
    run = lab.psrun("--server_num", 0, "--worker_num", 4, "sh", "-c", script)
    run.wait_for("] ipc://", 4)

    def states():
        return [(each["state"], each["progress"]) for each in status(lab)["processes"]]

    assert states() == [("running", None)] * 4
    with zmq.Context().socket(zmq.DEALER) as dealer:
        dealer.rcvtimeo = PATIENCE * 1000
        dealer.linger = 0
        dealer.connect(run.out.split()[-1])
        for report in reports:
            dealer.send(report)
            assert b'"ack"' not in report or dealer.recv_json()["ok"] is True
        heard = [("ready", None)] * 2 + [("ready", {"done": 3, "total": 10}), ("running", None)]
        wait_until(lambda: states() == heard, "ready, beat and progress")
        dealer.send(failure)
        assert dealer.recv_json()["ok"] is True
    run.expect(1)
    cause = lab.result()["cause"]
    assert cause["process"] == "trainer.3" and 'the "données" are stale' in cause["reason"]


@pytest.mark.parametrize(
    "args",
    [
        ("--checkpoint_dir", "saved/checkpoints", "--train", TINY),
        ("--init_model", "saved", "--epochs", 0),
    ],
    ids=["checkpoint", "model"],
)
def test_training_goes_on_to_the_recorded_scores(lab, args):
    saved = shutil.copytree(FIXTURES / "train/format1", lab.dir / "saved")
    recorded = [float(score) for score in read(saved / "predictions.txt").split()]
    scores = [float(score) for score in predict(lab, *args, "--test", TINY)]
    assert scores == pytest.approx(recorded, abs=1e-6)
    assert "epoch 2/" not in lab.log("workerlog.0")


OPEN_MPI_BLOCKERS = {"OMPI_MCA_pml", "OMPI_MCA_ess_singleton_isolated"}


def dry_run(lab, *words):
    """What psrun prints in /tmp/job on a machine with one core and two GPUs."""
    lab.write("bin/python3", ""), lab.write("bin/echo", ""), lab.write("model.py", "")
    shutil.copy(FIXTURES / "job_files/format1.yaml", lab.dir)
    one_core = (shutil.which("taskset"), "--cpu-list", min(os.sched_getaffinity(0)))
    env = {"PATH": f"{lab.dir}/bin", "CUDA_VISIBLE_DEVICES": "0,1"}
    run = lab.psrun("--dry_run", *words, via=one_core, env=env).expect(0)
    return run.out.replace(str(lab.dir), "/tmp/job")


@pytest.mark.parametrize("line", PLANS)
def test_a_command_line_gives_the_recorded_plan(lab, line):
    shared, *processes = PLANS[line]
    # A plan leaves these out: psrun sets them at the start, and only if it has no PMIx server.
    shared = {name: shared[name] for name in shared.keys() - OPEN_MPI_BLOCKERS}
    released = [{**each, "env": {**shared, **each["env"]}} for each in processes]
    assert_keeps(json.loads(dry_run(lab, *line.split())), {"processes": released})


def test_every_flag_is_accepted_under_each_of_its_names(lab):
    for name, text in {"job.yaml": "worker_num: 1", "hosts": "127.0.0.1", "secret": "s"}.items():
        lab.write(name, text)
    for line in read(FIXTURES / "command_line/flags.txt").splitlines():
        names, *rest = line.split()
        spellings = {*names.split(","), *names.replace("_", "-").split(",")}
        # torchrun's spellings need a framework; CHANGELOG.md has that step.
        rest += [] if "--framework" in line else ["--framework=paddle"]
        assert len({dry_run(lab, name, *rest, "model.py") for name in spellings}) == 1, line


@pytest.fixture(params=["c++", "python"])
def role(request, lab):
    if request.param == "c++":
        return BUILD / "tests/released_role"
    lab.env["PYTHONPATH"] = str(ROOT / "roles/sdk/python")
    return FIXTURES / "sdk/role.py"


def words(text):
    """Numbers as numbers, since their last digit depends on the compiler."""
    return [word if word.strip("-.0123456789") else float(word) for word in text.split()]


def test_a_program_knows_who_it_is_and_trains(lab, role):
    lab.psrun("--job_id", "sample", "--server_num", 3, role).expect(0)
    at = [process["endpoint"] for process in lab.result()["processes"]]
    peers = [f"servers {at[0]} {at[1]} {at[2]}", f"trainers {at[3]} {at[4]}"]
    job = f"sample {lab.dir}/logs"
    server = [f"names pserver.2 pserver {job} {at[2]}", "numbers 1 2 2 3 0 1 2 0", *peers]
    trainer = [f"names trainer.1 trainer {job} {at[4]}", "numbers 0 1 1 2 0 1 2 0", *peers]
    assert lab.log("serverlog.2").splitlines() == server
    *introduction, rest = lab.log("workerlog.1").split("\n", 4)
    assert introduction == trainer
    recorded = "" if role.suffix == ".py" else read(FIXTURES / "sdk/role.cpp.out")
    assert words(rest) == pytest.approx(words(recorded), abs=1e-4)


def test_a_program_reports_progress_and_failure(lab, role):
    run = lab.psrun(role, "go", "the data is stale").wait_for("[trainer.0] names")
    wait_until(lambda: status(lab)["processes"][2]["progress"] == {"done": 3, "total": 10})
    lab.write("go", "")
    run.expect(3)
    cause = lab.result()["cause"]
    assert cause["process"] == "trainer.0" and "the data is stale" in cause["reason"]
