"""Hooks, the order of starts, and jobs that end with one process or without some."""

import json
import sys

import pytest
from frameworks import plan
from harness import read, wait_until
from hosts import BLOCK, NODES, UNTIL_EVENT, Job

COUNTS = ("--server_num", 1, "--worker_num", 3, "--server_wait", 0)
UNTIL = "until [ -e %s ]; do sleep 0.01; done"


def cases(**by_name):
    """A command in which processes that are not named wait for ever."""
    arms = "".join(f"{name[:-1]}.{name[-1]}) {code};; " for name, code in by_name.items())
    return "sh", "-c", f"case $PSRUN_NAME in {arms}*) {BLOCK};; esac"


def test_no_role_starts_until_every_node_is_set_up(lab):
    lab.write(
        "setup", f'#!/bin/sh\necho up; [ $PSRUN_NODE_RANK = 0 ] || {UNTIL % "go"}; touch "done$1"'
    )
    job = Job(lab, 2, "--setup", "./setup ' $x'").start_all("sh", "-c", "echo ran; ls go")
    wait_until(lambda: "process_exited" in lab.log("events.jsonl", "logs0"))
    assert "ran" not in job.nodes[0].out
    lab.write("go", "")
    job.expect(0)
    assert (lab.dir / "done $x").exists() and lab.log("setuplog.1", "logs1") == "up\n"


def test_a_set_up_may_make_the_program_and_is_not_repeated_at_a_restart(lab):
    lab.write("source", "import os, sys; sys.exit(os.environ['PSRUN_RESTART_COUNT'] == '0')")
    setup = "sh -c 'echo once; cp source made.py'"
    lab.psrun("--setup", setup, "--max_restart", 1, "made.py").expect(0)
    assert lab.log("setuplog.0") == "once\n" and lab.result()["attempts"] == 2


@NODES
def test_a_failed_set_up_ends_the_job_with_its_status_and_output(lab, nodes):
    setup = "sh -c 'echo no such package; exit 7'"
    run = lab.psrun(*nodes, "--setup", setup, "--max_restart", 3, "touch", "ran").expect(7)
    assert "job failed: setup." in run.err and "| no such package" in run.err
    assert lab.result()["attempts"] == 1 and not (lab.dir / "ran").exists()


def test_a_set_up_takes_no_cores_from_the_roles(lab):
    def threads(*flags):
        processes = plan(lab, *flags, "--server_num", 0, "--worker_num", 1, "true")
        return processes["trainer.0"]["env"]["OMP_NUM_THREADS"]

    assert threads("--setup", "true") == threads()


@NODES
@pytest.mark.parametrize(("program", "status"), [("true", 0), ("false", 1), ("missing", 127)])
def test_the_last_hook_runs_once_with_the_result(lab, nodes, program, status):
    hook = "sh -c 'cat $PSRUN_RESULT >> seen; echo told $PSRUN_SECRET.'"
    run = lab.psrun(*nodes, "--on_end", hook, program, env={"PSRUN_SECRET": "s"}).expect(status)
    assert json.loads(read(lab.dir / "seen"))["exit_code"] == status
    assert "[on_end] told .\n" in run.out


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        ("false", "exited with status 1"),
        ("missing", "could not start"),
        ("sleep 600", "did not end"),
    ],
)
def test_trouble_in_the_last_hook_is_a_warning(lab, hook, words):
    limit = 0.2 if "sleep" in hook else 60
    run = lab.psrun("--on_end", hook, "--on_end_timeout", limit, "true").expect(0)
    assert f"warning: the --on_end command {words}" in run.err


@NODES
def test_the_last_hook_follows_a_stop_and_a_second_request_ends_it(lab, nodes):
    run = lab.psrun(*nodes, "--on_end", f"sh -c '{BLOCK}'", "sh", "-c", BLOCK).wait_for("] up", 4)
    run.send(15)
    run.wait_for("[on_end] up")
    wait_until(lambda: run.send(15) or not run.running)
    run.expect(143)


@NODES
def test_a_role_that_comes_after_the_trainers_still_runs(lab, nodes):
    lab.write(
        "job.yaml", "server_wait: 60\nroles: {export: {after: trainer, command: touch model}}"
    )
    lab.psrun(*nodes, "--config", "job.yaml", "true").expect(0)
    assert (lab.dir / "model").exists()


def test_in_a_job_file_a_hook_may_be_a_list(lab):
    lab.write("job.yaml", """setup: [echo, "it's  $x"]\non_end: echo 'a  b'""")
    run = lab.psrun("--config", "job.yaml", "true").expect(0)
    assert run.out == "[setup.0] it's  $x\n[on_end] a  b\n"


ORDERED = """
    server_wait: 0
    roles:
      data: {command: [sh, -c, "touch data"]}
      pserver: {count: 2, after: data, command: [%s, server.py]}
      trainer: {count: 2, after: [data, pserver], command: [ls, pserver.0, pserver.1]}
    """
SERVER = """
    import os, socket, time
    os.stat("data")
    time.sleep(0.2)
    open(os.environ["PSRUN_NAME"], "w")
    host, port = os.environ["PSRUN_ENDPOINT"].split(":")
    listener = socket.create_server((host, int(port)))
    time.sleep(600)
    """


@NODES
def test_roles_start_once_those_before_them_have_ended_or_listen(lab, nodes):
    lab.write("server.py", SERVER)
    lab.psrun(*nodes, "--config", lab.write("job.yaml", ORDERED % sys.executable)).expect(0)


@pytest.mark.parametrize(
    ("roles", "words"),
    [
        (
            "a: {after: b}, b: {after: trainer}, trainer: {after: a}",
            "trainer after a after b after trainer",
        ),
        ("trainer: {after: trainer}", "trainer after trainer"),
        ("trainer: {after: servers}", "no role 'servers'"),
    ],
)
def test_an_impossible_order_is_refused(lab, roles, words):
    lab.write("job.yaml", f"roles: {{{roles}}}")
    assert words in lab.psrun("--config", "job.yaml", "true").expect(2).err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--end_with trainer.2", "no process 'trainer.2'"),
        ("--stdin trainer", "no process 'trainer'"),
        ("--end_with trainer.9999 --workers_per_node cpu", "no process trainer.9999"),
        ("--framework mpi --tolerate 1", "would wait for ever"),
        ("--debug --stdin trainer.0", "psctl attach"),
        ("--setup a|b", "--setup"),
        ("--on_end=", "expected a program"),
    ],
)
def test_a_shape_that_cannot_be_is_refused(lab, flags, words):
    assert words in lab.psrun(*flags.split(), "touch", "ran").expect(2).err
    assert not (lab.dir / "ran").exists()


@NODES
def test_a_job_ends_with_one_process(lab, nodes):
    lab.psrun(*nodes, *COUNTS, "--end_with", "trainer.2", *cases(trainer2="true")).expect(0)
    assert lab.result()["status"] == "succeeded"


def test_peers_that_lose_that_process_do_not_fail_the_job(lab):
    follows = "echo connection reset by peer; exit 1"
    command = cases(trainer0=UNTIL_EVENT % "process_exited", trainer1=follows)
    run = lab.psrun(*COUNTS, "--settle", 60, "--end_with", "trainer.0", *command).expect(0)
    assert "tolerated the failure of trainer.1" in run.err


def test_an_error_elsewhere_still_fails_such_a_job(lab):
    lab.psrun(*COUNTS, "--end_with", "trainer.0", *cases(trainer1="exit 3")).expect(3)


@NODES
def test_a_tolerated_failure_is_shown_and_recorded(lab, nodes):
    waits = UNTIL % "go"
    command = cases(trainer0=waits, trainer1=waits, trainer2="echo bad shard; exit 3")
    run = lab.psrun(*nodes, *COUNTS, "--tolerate", 1, *command).wait_for(
        "going on without trainer.2"
    )
    lab.write("go", "")
    assert "| bad shard" in run.expect(0).err and "tolerated the failure of trainer.2" in run.err
    assert [each["name"] for each in lab.result()["processes"] if each.get("tolerated")] == [
        "trainer.2"
    ]
    assert lab.log("events.jsonl").count('"process_tolerated"') == 1


@NODES
@pytest.mark.parametrize(
    ("allowed", "failing"),
    [(1, ["trainer0", "trainer2"]), (9, ["trainer0", "trainer1", "trainer2"]), (9, ["pserver0"])],
)
def test_tolerance_ends_at_its_limit_at_the_last_trainer_and_at_servers(
    lab, nodes, allowed, failing
):
    lab.psrun(
        *nodes, *COUNTS, "--tolerate", allowed, *cases(**dict.fromkeys(failing, "exit 3"))
    ).expect(3)
