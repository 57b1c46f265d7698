"""psrun under the ModelTrainer of SageMaker's SDK 3, as its command and its entry script."""

import json
import random
import shutil
import sys

import platform_roles as roles
import pytest
from sagemaker_hosts import ENTRY, planned, random_value, write_tree


def job(lab, hyperparameters=None, **source):
    """The variables and files of a job whose SourceCode has these fields."""
    roles.install(lab)
    env = write_tree(lab.dir / "ml", None, hyperparameters)
    code = lab.write("ml/input/data/code/fit.py", roles.REPORTER).parent
    if "command" in source:
        lab.write("ml/input/data/sm_drivers/sourcecode.json", json.dumps(source))
    return env | {"SM_SOURCE_DIR": str(code), "SM_ENTRY_SCRIPT": source.get("entry_script", "null")}


def as_it_spells(text):
    value = text
    for _ in range(2):
        try:
            value = json.loads(value)
        except (TypeError, ValueError):
            break
    return value if isinstance(value, str) else json.dumps(value)


def test_hyperparameters_keep_their_order_and_are_spelled_as_json(lab):
    rng = random.Random(2)
    given = {"n": "true", "sagemaker_x": '"1.10"', "_tuning_objective_metric": "null"}
    given |= {f"k{rng.random()}": json.dumps(random_value(rng)) for _ in range(300)}
    env = job(lab, {"psrun_grace": "1", **given}, command="exec psrun /bin/true")
    expected = [word for key, text in given.items() for word in (f"--{key}", as_it_spells(text))]
    assert planned(lab, env, "/bin/true")["command"] == ["/bin/true", *expected]


@pytest.mark.parametrize("words", [(), ("train",)])
@pytest.mark.parametrize("source", [{}, {"command": "exec psrun"}])
def test_with_no_program_the_entry_script_runs(lab, words, source):
    env = job(lab, {"n": "1"}, entry_script="fit.py", **source)
    lab.psrun(*words, env=env).expect(0)
    seen = roles.seen(lab, "trainer.0")
    assert (seen["cwd"], seen["args"]) == (env["SM_SOURCE_DIR"], ["--n", "1"])


def test_a_missing_entry_script_is_named(lab):
    assert "absent.py" in lab.psrun("train", env=job(lab, entry_script="absent.py")).expect(127).err


def test_a_wrappers_own_copy_of_the_arguments_is_dropped(lab):
    env = job(lab, {"tags": '[1,"a"]', "fast": "true"}, entry_script="run.sh", command=None)
    arguments = ["--tags", '[1, "a"]', "--fast", "true"]
    assert planned(lab, env, "/bin/true", *arguments)["command"] == ["/bin/true", *arguments]
    assert planned(lab, env, "train", *arguments)["command"][0].endswith("psrun/train")


def test_the_shipped_entry_script_runs_psrun_program_and_never_the_demo(lab):
    shutil.copy(ENTRY, lab.dir)
    env = job(lab, {"psrun_program": "reporter.py"}, entry_script=ENTRY.name, command=None)
    lab.spawn(sys.executable, ENTRY.name, "--psrun_program", "reporter.py", env=env).expect(0)
    assert roles.seen(lab, "trainer.0")["args"] == []
    env = job(lab, entry_script=ENTRY.name, command=None)
    assert "psrun_program" in lab.spawn(sys.executable, ENTRY.name, env=env).expect(2).err


def test_an_entry_script_that_only_starts_psrun_does_not_recur(lab):
    env = job(lab, entry_script="again.sh")
    script = lab.write(
        "ml/input/data/code/again.sh", "#!/bin/sh\nexec psrun --platform sagemaker\n"
    )
    assert "(again.sh) starts psrun" in lab.spawn(script, env=env).expect(2).err
