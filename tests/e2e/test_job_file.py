"""Job files through the real psrun. The errors of the reader are in tests/unit/frameworks."""

import json

import pytest
from frameworks import CONFIGS, plan, received, refusal, variable
from harness import ROOT

FORMAT_1 = ROOT / "tests/fixtures/job_files/format1.yaml"
TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1"}


def job(lab, text):
    return "--config", lab.write("job.yaml", text)


def test_format_1_is_still_read(lab):
    processes = plan(lab, "--config", FORMAT_1, env=TWO_GPUS)
    hosts = {name: process["host"][-1] for name, process in processes.items()}
    assert hosts == {
        **{"pserver.0": "2", "chief.0": "1", "evaluator.0": "2", "board.0": "1"},
        **{"trainer.0": "1", "trainer.1": "1", "trainer.2": "2", "trainer.3": "2"},
    }
    assert processes["chief.0"]["command"][1:] == ["two words", "--rate", "1.10"]
    assert processes["board.0"]["command"][1:] == ["--port", "6006", "null"]
    assert processes["board.0"]["endpoint"] == "10.0.0.1:6006"
    assert variable(processes, "SIZE") == {"pserver.0": "small", "evaluator.0": "small"}
    expected = {"COUNTRY": "no", "MODE": "010", "CUDA_VISIBLE_DEVICES": "1"}
    assert expected.items() <= processes["trainer.3"]["env"].items()
    evaluator = json.loads(processes["evaluator.0"]["env"]["TF_CONFIG"])
    assert evaluator["task"] == {"type": "evaluator", "index": 0}
    assert "evaluator" not in evaluator["cluster"]
    assert "TF_CONFIG" not in processes["board.0"]["env"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "---\n" + text.replace("\n", "  # note\n\n") + "...\n",
        lambda text: text.replace("\n", " \t\n").rstrip(),
    ],
    ids=["windows", "comments", "blanks"],
)
def test_files_as_people_save_them(lab, save):
    (lab.dir / "saved.yaml").write_bytes(save(FORMAT_1.read_text()).encode())
    saved, clean = (
        plan(lab, "--job_id", "same", "--config", path, env=TWO_GPUS)
        for path in ("saved.yaml", FORMAT_1)
    )
    assert saved == clean


def test_values_reach_a_role_as_typed(lab):
    values = ["no", "010", "1.10", "null", "NULL", "~", "0x1F", "1e3", "12:30", "True", "é", ""]
    lines = "".join(f"  V{i}: {value}\n" for i, value in enumerate(values))
    lab.psrun(*job(lab, f"server_num: 0\ncommand: env\nenv:\n{lines}")).expect(0)
    variables = received(lab, "workerlog.0")
    assert [variables[f"V{i}"] for i in range(len(values))] == values


def test_flags_beat_the_file_and_a_role_beats_the_rest_of_it(lab):
    text = """
        command: echo file
        env: {A: file, B: file, C: file}
        roles:
          trainer: {per_node: 3, env: {B: role, C: role}}
          pserver: {count: 1, command: echo role}
    """
    processes = plan(lab, *job(lab, text), "--worker_num", 1, "--env", "C=flag", "echo", "flag")
    assert {name: each["command"][1] for name, each in processes.items()} == {
        "pserver.0": "role",
        "trainer.0": "flag",
    }
    assert [processes["trainer.0"]["env"][name] for name in "ABC"] == ["file", "role", "flag"]


def test_the_job_waits_for_one_role_of_its_own_and_stops_another(lab):
    text = """
        server_num: 0
        server_wait: 0
        roles:
          trainer: {count: 1, command: "true"}
          evaluator: {command: [sh, -c, 'until test -e go; do sleep 0.01; done'], wait: yes}
          board: {command: sleep 600}
    """
    run = lab.psrun("--log_level", "debug", *job(lab, text))
    run.wait_for("trainer.0 exited with status 0")
    lab.write("go", "")
    run.expect(0)
    stopped = {each["name"]: each["stopped_by_psrun"] for each in lab.result()["processes"]}
    assert stopped == {"trainer.0": False, "evaluator.0": False, "board.0": True}


def test_a_failure_in_a_role_of_ones_own_fails_the_job(lab):
    text = "command: sleep 600\nroles: {board: {command: sh -c 'echo no port; exit 5'}}"
    assert "job failed: board.0" in lab.psrun(*job(lab, text)).expect(5).err
    assert lab.log("boardlog.0") == "no port\n"


def test_naming_servers_gives_a_framework_without_them_some(lab):
    text = "framework: torch\ncommand: env\nroles: {server: {command: echo}}"
    assert variable(plan(lab, *job(lab, text)), "RANK")["trainer.0"] == "2"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#\nworker_nun: 2", "job.yaml:2: the key worker_nun is unknown. Did you mean worker_num?"),
        ("#\ngrace: soon", "job.yaml:2: grace: expected a duration"),
        ("framework: tourch", "job.yaml:1: unknown framework 'tourch'"),
        ("roles:\n  board:\n    count: many", "job.yaml:3: count: expected a whole number"),
        ("roles:\n  board:\n    nodes: 4", "job.yaml:3: nodes: '4' is not a node of this job"),
        ("roles:\n  trainer:\n    count: 1\n    per_node: 1", "cannot be used together with"),
        ("roles:\n  trainer: {wait: no}", "no process to wait for"),
        ("framework: dmlc\nroles:\n  scheduler: {count: 2}", "job.yaml:3: scheduler: a dmlc job"),
        ("#" * 300_000, "over the limit of 256"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_starts_nothing(lab, text, words):
    assert words in refusal(lab, *job(lab, text), "true")


def test_the_paddle_example(lab):
    run = lab.psrun("--config", CONFIGS / "paddle.yaml").expect(0)
    assert "test auc=" in run.out
    assert "[monitor.0] watching 127.0.0.1:" in run.out


@pytest.mark.parametrize("nodes", [[], ["--local_nodes", 2]], ids=["one node", "two nodes"])
def test_the_dmlc_example(lab, nodes):
    lab.psrun("--config", CONFIGS / "dmlc.yaml", *nodes).expect(0)
    assert [lab.log(f"workerlog.{i}") for i in range(3)] == [f"I am worker {i}\n" for i in range(3)]
    assert lab.log("serverlog.1") == "I am server 1\n"
