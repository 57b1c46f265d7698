"""What roles get on one SageMaker host, and the ways to start psrun there."""

import json
import os
import random
import re
import shlex
import sys

import platform_roles as roles
import pytest
from harness import SHARED, wait_until
from sagemaker_hosts import ENTRY, TOOLKIT, planned, random_value, write_tree

CASES = SHARED / "sagemaker-cases"


@pytest.fixture(autouse=True)
def programs(lab):
    roles.install(lab)


@pytest.mark.skipif(not CASES.exists(), reason="the toolkit's recorded results are not here")
def test_roles_get_what_the_real_toolkit_gave(lab):
    folders = sorted(CASES.iterdir())
    assert folders
    for base in folders:
        # The results were recorded with four CPUs and no GPU.
        cpus = str(len(os.sched_getaffinity(0)))
        text = (base / "expected.json").read_text().replace("{base}", str(base))
        expected = json.loads(re.sub(r'(num_cpus\\":|"SM_NUM_CPUS": ")4', rf"\g<1>{cpus}", text))
        env = {"SAGEMAKER_BASE_DIR": str(base), "TRAINING_JOB_NAME": base.name}
        process = planned(lab, {**env, "CUDA_VISIBLE_DEVICES": ""}, "/bin/true", "train")
        assert process["command"] == ["/bin/true", *expected["args"]]
        given = {name: value for name, value in process["env"].items() if name.startswith("SM_")}
        assert set(given) - set(expected["env"]) == {"SM_MASTER", "SM_MASTER_ADDR"}
        assert {name: given.get(name) for name in expected["env"]} == expected["env"]


def as_python_spells_it(text):
    """The argument and the variable."""
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    if value is None or isinstance(value, str):
        return value or "", value or ""
    variable = json.dumps(value, sort_keys=True, separators=(",", ":"))
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in sorted(value.items())), variable
    return str(value), variable


def test_random_hyperparameters_are_spelled_as_python_does(lab):
    rng = random.Random(1)
    texts = [json.dumps(random_value(rng), ensure_ascii=rng.random() < 0.5) for _ in range(900)]
    for i in range(0, len(texts), 3):
        cut = rng.randrange(len(texts[i]))
        if "\\u" not in texts[i]:
            texts[i] = (
                texts[i][:cut] + rng.choice(["", " ", ",", "0", "e", "-"]) + texts[i][cut + 1 :]
            )
    hyperparameters = {f"k{i:03}": text for i, text in enumerate(texts)}
    process = planned(lab, write_tree(lab.dir / "ml", None, hyperparameters), "/bin/true")
    arguments = process["command"][2::2]
    for (key, text), argument in zip(hyperparameters.items(), arguments, strict=True):
        assert (argument, process["env"][f"SM_HP_{key.upper()}"]) == as_python_spells_it(text), text


def test_variables_are_kept_and_arguments_can_be_turned_off(lab):
    env = write_tree(lab.dir / "ml", None, {"batch-size": "32", "psrun_worker_num": "2"})
    env |= {"SM_MODEL_DIR": "/mine", "NCCL_SOCKET_IFNAME": "^docker"}
    lab.psrun("--no_hyperparameters", "--worker_num=1", "reporter.py", "train", env=env).expect(0)
    seen = roles.seen(lab, "trainer.1")
    assert seen["args"] == []
    assert seen["env"].items() >= {**env, "SM_HP_BATCH-SIZE": "32"}.items()


def test_the_tree_is_found_at_opt_ml(lab, network):
    host = network.add("algo-1")
    write_tree(lab.dir / "ml")
    host.run("sh", "-c", 'mount -t tmpfs tmpfs /opt && ln -s "$1" /opt/ml', "sh", lab.dir / "ml")
    lab.psrun("reporter.py", "train", via=roles.as_pid_1(host)).expect(0)
    assert roles.seen(lab, "trainer.0")["env"]["SM_MODEL_DIR"] == "/opt/ml/model"


@pytest.mark.parametrize("first_line", ["#!/bin/sh", "# no interpreter"])
@pytest.mark.parametrize("named_by", ["sagemaker_program", "SAGEMAKER_PROGRAM"])
def test_train_alone_runs_the_jobs_script_without_its_run_bit(lab, first_line, named_by):
    lab.write("ml/code/run.sh", f'{first_line}\necho "in $PWD with $*"\n', mode=0o644)
    hyperparameters = {"epochs": "3"} | ({named_by: '"run.sh"'} if named_by.islower() else {})
    env = write_tree(lab.dir / "ml", None, hyperparameters)
    run = lab.psrun("train", env=env | ({named_by: "run.sh"} if named_by.isupper() else {}))
    assert f"[trainer.0] in {lab.dir}/ml/code with --epochs 3\n" in run.expect(0).out


def test_train_alone_yields_to_a_job_files_command(lab):
    lab.write("job.yaml", "command: [reporter.py, --from-file]\n")
    lab.write("counts.yaml", "worker_num: 1\n")
    env = write_tree(lab.dir / "ml", None, {"psrun_config": "job.yaml"})
    assert planned(lab, env, "train")["command"][-2:] == ["reporter.py", "--from-file"]
    env = write_tree(lab.dir / "ml")
    assert planned(lab, env, "--config=counts.yaml", "train")["command"][0].endswith("psrun/train")


@pytest.mark.parametrize(
    ("hyperparameters", "status", "words"),
    [
        (
            {"sagemaker_program": "fit.py", "sagemaker_submit_directory": '"s3://b/code.tar.gz"'},
            127,
            "fit.py is only in S3 (s3://b/code.tar.gz), and psrun downloads nothing. Copy the code",
        ),
        ({"psrun_worker_nun": "2"}, 2, "Did you mean psrun_worker_num?"),
        ({"psrun_worker_num": "many"}, 2, "the hyperparameter psrun_worker_num: expected"),
        ({"psrun_local_nodes": "2"}, 2, "cannot be a hyperparameter"),
        ({"psrun_program": "absent"}, 127, "absent was not found"),
    ],
)
def test_errors_before_the_start_become_the_failure_reason(lab, hyperparameters, status, words):
    env = write_tree(lab.dir / "ml", None, hyperparameters)
    failure = lab.dir / "ml/output/failure"
    lab.psrun("--dry_run", "train", env=env).expect(status)
    assert not failure.exists()
    assert words in lab.psrun("train", env=env).expect(status).err
    assert words in failure.read_text().splitlines()[0]


def test_the_console_is_plain_even_on_a_terminal(lab):
    primary, terminal = os.openpty()
    env = {**write_tree(lab.dir / "ml"), "TERM": "xterm"}
    lab.psrun("--worker_num=2", "failer", env=env, stdout=terminal, stderr=terminal).expect(7)
    os.write(terminal, b"THE END")
    shown = b""
    while b"THE END" not in shown:
        shown += os.read(primary, 65536)
    os.close(terminal)
    os.close(primary)
    assert b"ValueError" in shown and b"\x1b" not in shown


def start_toolkit(lab, line, hyperparameters):
    """Like the toolkit: a Python process that passes no signal on, then a shell line, unquoted."""
    env = write_tree(lab.dir / "ml", None, {"sagemaker_program": "entry.py", **hyperparameters})
    env |= {
        "SM_USER_ENTRY_POINT": "entry.py",
        "SM_HOSTS": '["algo-1"]',
        "SM_CURRENT_HOST": "algo-1",
    }
    for name, value in sorted(hyperparameters.items()):
        line += f" --{name} {value}"
    toolkit = (
        "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1] + '; exit $?', shell=True))"
    )
    return lab.spawn(sys.executable, "-c", toolkit, line, env=env)


@pytest.mark.parametrize("shipped_entry", [True, False])
def test_script_mode_repairs_the_arguments(lab, shipped_entry):
    line = shlex.join([sys.executable, str(ENTRY)]) if shipped_entry else "psrun reporter.py"
    own = {"psrun_program": "reporter.py"} if shipped_entry else {"psrun_grace": "1"}
    start_toolkit(lab, line, {"note": 'say "two  words" now', "empty": "", **own}).expect(0)
    assert roles.seen(lab, "trainer.0")["args"] == ["--empty", "", "--note", 'say "two  words" now']


def test_script_mode_stops_in_order_when_the_toolkit_dies(lab):
    toolkit = start_toolkit(
        lab, shlex.join([sys.executable, str(ENTRY)]), {"psrun_program": "saver"}
    )
    roles.await_savers(lab, 2)
    toolkit.process.terminate()
    wait_until(lambda: not lab.survivors(), "the job's end")
    roles.assert_saved_in_order(lab, 1)


TUNED = {"_tuning_objective_metric": "auc"}


@pytest.mark.parametrize(
    ("folder", "tuning", "env", "added"),
    [
        ("s3://b/m", TUNED, {}, "/the-job/model"),
        ("s3://b/m", TUNED, {TOOLKIT: "sagemaker_tensorflow_container:main"}, "/the-job/model"),
        ("s3://b/m", TUNED, {TOOLKIT: "sagemaker_pytorch_container:main"}, ""),
        ("/opt/ml/model", TUNED, {}, ""),
        ("s3://b/m", {}, {}, ""),
    ],
)
def test_each_trial_of_a_tuning_job_has_its_own_model_dir(lab, folder, tuning, env, added):
    tree = write_tree(lab.dir / "ml", None, {"model_dir": json.dumps(folder), **tuning})
    process = planned(lab, tree | env, "/bin/true")
    assert process["command"] == ["/bin/true", "--model_dir", folder + added]
    assert process["env"]["SM_HP_MODEL_DIR"] == folder + added


def test_the_toolkits_own_copy_of_a_trials_model_dir_is_dropped(lab):
    tree = write_tree(lab.dir / "ml", None, {"model_dir": "s3://b", **TUNED})
    words = ["/bin/true", "--model_dir", "s3://b/the-job/model"]
    assert planned(lab, tree | {"SM_USER_ENTRY_POINT": "run.sh"}, *words)["command"] == words


@pytest.mark.parametrize(
    ("line", "warned"),
    [("psrun true; exit", True), ("exec psrun true", False), ("trap : TERM; psrun true; :", False)],
)
def test_a_shell_that_will_swallow_the_stop_signal_gets_a_warning(lab, network, line, warned):
    via = roles.as_pid_1(network.add("algo-1"))
    run = lab.spawn(*via, "sh", "-c", line, env=write_tree(lab.dir / "ml")).expect(0)
    assert ("will swallow the stop signal" in run.err) == warned
