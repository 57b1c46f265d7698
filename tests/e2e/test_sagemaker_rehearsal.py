"""A rehearsal's inputs and results, /opt/ml, pretended GPUs, spot interruption and psctl."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import platform_roles as roles
import pytest
from harness import read, setting, wait_until
from sagemaker_hosts import planned
from training import make_rows

REHEARSE = ("--local_nodes=2", "--platform=sagemaker", "--server_num=0")
THREE_HOSTS = ("--local_nodes", 3, "--platform", "sagemaker")
AS_ROOT = ("unshare", "--user", "--map-root-user", "--mount")
# Not root, so it has no capability once it has started a program.
AS_USER = ("unshare", "--user", "--map-user=1234", "--map-group=1234")

needs_namespaces = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*AS_ROOT, *AS_USER, "true"]).returncode != 0,
    reason="user namespaces are not allowed here",
)

# Saves a checkpoint once both hosts are up, and waits. After a resume it shows what it has got.
SPOT = """
    #!/bin/sh
    cd "$SM_MODEL_DIR/.."
    if [ -e checkpoints/first ]; then
        echo "resumed $TRAINING_JOB_NAME:" $(find checkpoints model -type f | sort)
        echo more >> checkpoints/first
        exit
    fi
    trap "${ON_TERM-touch checkpoints/last-$SM_CURRENT_HOST; exit}" TERM
    echo "started $TRAINING_JOB_NAME:"
    touch model/unfinished "$SEEN/up-$SM_CURRENT_HOST"
    until [ -e "$SEEN/up-algo-1" ] && [ -e "$SEEN/up-algo-2" ]; do sleep 0.01; done
    [ "$SM_CURRENT_HOST" = algo-2 ] && touch checkpoints/first
    while :; do sleep 1 & wait $!; done
"""


@pytest.fixture(autouse=True)
def programs(lab):
    roles.install(lab)
    lab.write("spot", SPOT)


def test_a_rehearsal_trains_on_channels_and_shows_the_model(lab):
    rows = "".join(f"{'+1 1:1' if i % 2 else '-1 2:1'} {3 + i % 5}:1\n" for i in range(300))
    for name in ("train/a", "train/b", "train/c", "held out"):
        lab.write(name, rows)
    inputs = ("--sharded_channel", "train=train", "--channel", "test=held out")
    run = lab.psrun(*THREE_HOSTS, *inputs, "--hyperparameter", "epochs=2", "train").expect(0)
    assert "test auc=1.0000" in run.out
    root = lab.dir / "logs/sagemaker/1"
    assert [path.name for path in (root / "algo-2/input/data/train").iterdir()] == ["b"]
    model = sorted(path.name for path in (root / "model").iterdir())
    shown = run.err.partition("The model is in logs/sagemaker/1/model")[2]
    assert model and all(name in shown for name in model) and "Several hosts" not in shown


def test_a_rehearsal_has_groups_and_warns_of_clashing_files(lab):
    writes = 'cd "$SM_MODEL_DIR"; echo "$PSRUN_NAME $SM_CURRENT_HOST $*" >> m; echo alike > same'
    lab.write("job", f"#!/bin/sh\n{writes}\n")
    groups = ("--instance_group=ps=1", "--instance_group=work=2", "--server_nodes=ps")
    own = ("--hyperparameter=psrun_worker_nodes=work", "--hyperparameter=lr=1e-5")
    run = lab.psrun(*THREE_HOSTS, *groups, *own, "job").expect(0)
    assert read(lab.dir / "logs/sagemaker/1/algo-3/model/m") == "trainer.1 algo-3 --lr 1e-05\n"
    assert "Several hosts wrote m;" in run.err


def test_a_rehearsals_dry_run_shows_where_the_logs_will_be(lab):
    log_dir = planned(lab, {}, *THREE_HOSTS, "reporter.py")["env"]["PSRUN_LOG_DIR"]
    lab.psrun(*THREE_HOSTS, "reporter.py").expect(0)
    assert log_dir == roles.seen(lab, "trainer.0")["env"]["PSRUN_LOG_DIR"]


def test_a_rehearsal_shows_the_failure_reason_and_keeps_earlier_ones(lab):
    for number in (1, 2):
        run = lab.psrun(*THREE_HOSTS, "failer").expect(7)
        path = f"logs/sagemaker/{number}/algo-1/output/failure"
        assert run.err.splitlines()[-2:] == [
            f"SageMaker would give this failure reason, from {path}:",
            "trainer.1 on algo-2 exited with status 7: ValueError: bad row",
        ]


@pytest.mark.parametrize(
    ("flag", "status", "words"),
    [
        ("--dry_run", 0, '"algo-3"'),
        ("--channel=train=absent", 2, "there is no folder absent"),
        ("--channel=../up=.", 2, "a channel's name"),
        ("--hyperparameter=epochs", 2, "takes NAME=VALUE"),
        ("--instance_group=ps=2", 2, "add up to the 3"),
    ],
)
def test_a_rehearsal_that_does_not_run_writes_nothing(lab, flag, status, words):
    run = lab.psrun(*THREE_HOSTS, flag, "reporter.py").expect(status)
    assert words in run.out + run.err
    assert not (lab.dir / "logs").exists()


def own_opt(lab, *setup):
    """Words that run a command on a machine whose /opt is the lab's folder `opt`."""
    (lab.dir / "opt").mkdir(exist_ok=True)
    steps = (f"mount --bind '{lab.dir}/opt' /opt", "mount --make-rshared /", *setup, '"$@"')
    return (*AS_ROOT, "sh", "-ec", "\n".join([*steps, "echo afterwards: $(ls /opt)"]), "-")


@needs_namespaces
@pytest.mark.parametrize("user", [(), AS_USER], ids=["root", "user"])
@pytest.mark.parametrize("has_ml", [False, True])
def test_each_host_has_its_own_opt_ml(lab, user, has_ml):
    if user and "thread" in setting("PSRUN_SANITIZE"):
        pytest.skip("ThreadSanitizer's own thread keeps a process from making a user namespace")
    lab.write("opt/tool/a", "folder\n")
    lab.write("opt/b", "file\n")
    (lab.dir / "opt/c").symlink_to("tool")
    if has_ml:
        lab.write("opt/ml/theirs", "")
    before = sorted((lab.dir / "opt").rglob("*"))
    lab.write("data/part", "rows\n")
    job = """
        #!/bin/sh -e
        echo $(id -u) $SM_MODEL_DIR $(ls /opt/ml) $(cat /opt/c/a /opt/b /opt/ml/input/data/in/part)
        cp /opt/ml/input/config/resourceconfig.json /opt/ml/model/$SM_CURRENT_HOST
        ! touch /opt/lost 2> /dev/null
    """
    lab.write("job", job)
    run = lab.psrun(*REHEARSE, "--channel=in=data", "job", via=(*own_opt(lab), *user)).expect(0)
    seen = "/opt/ml/model checkpoints input model output folder file rows"
    assert run.out.count(f"] {1234 if user else 0} {seen}\n") == 2
    for host in ("algo-1", "algo-2"):
        assert json.loads(read(lab.dir / "logs/sagemaker/1/model" / host))["current_host"] == host
    assert f"afterwards: b c {'ml ' * has_ml}tool\n" in run.out
    assert sorted((lab.dir / "opt").rglob("*")) == before


@needs_namespaces
@pytest.mark.parametrize(
    ("setup", "flag", "words"),
    [
        ("echo 1 > /proc/sys/user/max_user_namespaces", "--", "cannot create a user namespace"),
        ("mkdir -p /opt/ml/data", "--channel=in=/opt/ml/data", "would hide /opt/ml/data"),
        (":", "--no_opt_ml", None),
    ],
)
def test_without_opt_ml_the_variables_name_the_tree(lab, setup, flag, words):
    run = lab.psrun(*REHEARSE, flag, "reporter.py", via=(*own_opt(lab, setup), *AS_USER)).expect(0)
    model = roles.seen(lab, "trainer.1")["env"]["SM_MODEL_DIR"]
    assert model == f"{lab.dir}/logs/sagemaker/1/algo-2/model"
    said = [line for line in run.err.splitlines() if "/opt/ml" in line]
    assert [words in line for line in said] == ([True] if words else [])


def test_reports_name_paths_that_exist_outside(lab):
    run = lab.psrun(*REHEARSE, "failer").expect(7)
    log = lab.result()["cause"]["log"]
    assert log.startswith(f"{lab.dir}/logs/sagemaker/1/algo-2/") and log in run.err
    assert read(log) == "ValueError: bad row\n"


def test_fake_gpus_are_counted_and_dealt(lab):
    words = (*REHEARSE, "--fake_gpus=3", "--workers_per_node=gpu", "reporter.py")
    assert len(roles.planned_hosts(lab.psrun("--dry_run", *words))) == 6
    lab.psrun(*words, env={"CUDA_VISIBLE_DEVICES": ""}).expect(0)
    seen = [roles.seen(lab, f"trainer.{i}")["env"] for i in range(6)]
    assert [env["CUDA_VISIBLE_DEVICES"] for env in seen] == list("012012")
    assert {env["SM_NUM_GPUS"] for env in seen} == {"3"}


def test_only_checkpoints_survive_an_interruption(lab):
    run = lab.psrun(*REHEARSE, "--interrupt_after=checkpoint", "spot").expect(0)
    name = run.out.partition("started ")[2].partition(":")[0]
    files = "checkpoints/first checkpoints/last-algo-1 checkpoints/last-algo-2"
    assert run.out.count(f"resumed {name}: {files}\n") == 2
    assert "SIGKILL in 2 min" in run.err and "failure reason" not in run.err
    root = lab.dir / "logs/sagemaker"
    assert [read(path) for path in root.glob("2/*/checkpoints/first")] == ["more\n"] * 2
    assert lab.result("logs/sagemaker/1/algo-1/output/data/logs/algo-1")["status"] == "stopped"
    assert lab.result()["status"] == "succeeded"


def test_roles_that_outstay_the_notice_are_killed(lab):
    flags = ("--interrupt_after=checkpoint", "--interrupt_notice=0.2", "--grace=inf")
    run = lab.psrun(*REHEARSE, *flags, "spot", env={"ON_TERM": ""}).expect(0)
    assert "notice is over" in run.err and run.out.count(": checkpoints/first\n") == 2


def test_a_stop_request_during_the_notice_is_not_resumed(lab):
    run = lab.psrun(*REHEARSE, "--interrupt_after=checkpoint", "spot", env={"ON_TERM": "echo term"})
    run.wait_for("term\n", 2)
    wait_until(lambda: run.send(signal.SIGTERM) or not run.running, "the end")
    run.expect(143)
    assert os.listdir(lab.dir / "logs/sagemaker") == ["1"]


def test_an_interruption_comes_after_its_time_or_not_at_all(lab):
    run = lab.psrun(*REHEARSE, "--interrupt_after=1h", "true").expect(0)
    assert "nothing was resumed" in run.err
    lab.write("job", "#!/bin/sh\n[ -e logs/sagemaker/3 ] || exec sleep 600\n")
    run = lab.psrun(*REHEARSE, "--interrupt_after=100ms", "job").expect(0)
    assert "in logs/sagemaker/3, with no checkpoint" in run.err


def test_train_resumes_after_an_interruption(lab):
    lab.write("rows", "".join(make_rows(300)))
    flags = ("--channel=train=rows", "--hyperparameter=epochs=1000000")
    run = lab.psrun(*REHEARSE[:2], *flags, "--interrupt_after=checkpoint", "train")
    run.wait_for("resumed from")
    lab.psctl("stop").expect(0)
    run.expect(143)
    assert sorted(os.listdir(lab.dir / "logs/sagemaker")) == ["1", "2"]


@pytest.mark.parametrize("where", [(), ("--log_dir=elsewhere",)])
def test_psctl_finds_the_job_running_and_finished(lab, where):
    lab.write("job", '#!/bin/sh\necho "on $SM_CURRENT_HOST"\nexec sleep 600\n')
    run = lab.psrun(*REHEARSE, *where, "job").wait_for("on algo", 2)
    both = "[trainer.0] on algo-1\n[trainer.1] on algo-2\n"
    wait_until(lambda: lab.psctl(*where, "logs").expect(0).out == both, "both logs")
    assert lab.psctl(*where, "status").expect(0).out.count("running") == 3
    lab.psctl(*where, "kill", "trainer.1").expect(0)
    run.expect(137)
    assert "cause: trainer.1" in lab.psctl(*where, "status").expect(0).out
    assert lab.psctl(*where, "logs").expect(0).out == both


def test_a_later_job_takes_the_log_folder_and_spares_the_rehearsal(lab):
    lab.psrun(*REHEARSE, "echo", "rehearsed").expect(0)
    log = Path(lab.result()["processes"][0]["log"])
    assert lab.psrun("--server_num=0", "echo", "plain").expect(0).err.count("warning") == 0
    assert (read(log), lab.log("workerlog.0")) == ("rehearsed\n", "plain\n")
    assert lab.log("history/1/workerlog.0") == "rehearsed\n"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((*REHEARSE, "--fake_gpus=many"), "--fake_gpus: expected"),
        ((*REHEARSE, "--interrupt_after=soon"), "or the word checkpoint"),
        ((*REHEARSE, "--interrupt_after=1", "--interrupt_notice=x"), "--interrupt_notice: exp"),
        ((*REHEARSE, "--interrupt_notice=1"), "needs --interrupt_after"),
        (("--fake_gpus=2",), "is for a rehearsal"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(lab, flags, words):
    assert words in lab.psrun(*flags, "true").expect(2).err
    assert not (lab.dir / "logs").exists()
