"""What psrun tells a job's servers and their clients, and what it makes of their reports."""

import re
import sys

import pytest
from harness import read, wait_until
from hosts import NODES, ElasticJob, Job

DEPARTURES = 'departures="$(dirname "${PSRUN_HEALTH#ipc://}")/departures"'
# A server stays until it has heard of both trainers' ends, and leaves a copy of what it was told.
WITNESS = f"""
    {DEPARTURES}
    if [ $PSRUN_ROLE = pserver ]; then
        trap '' TERM
        touch up.$PSRUN_INDEX
        until [ $(grep -Ec 'trainer.* (finished|gone)' "$departures") = 2 ]; do sleep 0.01; done
        exec cp "$departures" told.$PSRUN_INDEX
    fi
    until [ -e up.0 ] && [ -e up.1 ]; do sleep 0.01; done
    hear() {{ until grep -qx "$1" "$departures"; do sleep 0.01; done; }}
"""
COUNTS = ("--server_num=2", "--worker_num=2", "--server_wait=0")
REPORTER = """
    import os, sys, time, zmq
    name = os.environ["PSRUN_NAME"]
    dealer = zmq.Context().socket(zmq.DEALER)
    dealer.connect(os.environ["PSRUN_HEALTH"])
    def say(kind, **fields):
        dealer.send_json({"format": 1, "type": kind, "name": name, "ack": 1, **fields})
        dealer.recv()
"""


def trainers_told(lab, server):
    return [line for line in read(lab.dir / f"told.{server}").splitlines() if "trainer" in line]


def test_the_run_keeps_its_id_and_only_a_new_attempt_counts(lab):
    script = """
        echo "said $PSRUN_NAME $PSRUN_RESTART_COUNT $PSRUN_ATTEMPT $PSRUN_RUN_ID."
        [ $PSRUN_INDEX = 1 ] && [ $PSRUN_RESTART_COUNT = 0 ] && exit 3; true
    """
    flags = ("--local_nodes=2", "--job_id=j", "--server_num=0", "--max_restart=1")
    ids = []
    for restart, attempt in (("job", 1), ("trainer", 0)):
        run = lab.psrun(*flags, "--restart", restart, "sh", "-c", script).expect(0)
        assert f"said trainer.1 1 {attempt} " in run.out
        ids += set(re.findall(r"said .* ([0-9a-f]+)\.$", run.out, re.MULTILINE))
    assert len(ids) == len(set(ids)) == 2


def test_a_new_leader_keeps_the_run_and_counts_the_attempts_on(lab):
    script = "echo attempt $PSRUN_ATTEMPT: $PSRUN_NODE_RANK of $PSRUN_NODE_COUNT in $PSRUN_RUN_ID"
    script += "; until [ -e go ]; do sleep 0.01; done"
    job = ElasticJob(lab, 2, "1:2", "--last_call=60", script=script)
    job.add(0, 1).wait_for_attempt(0, 0, 1).give_notice(0).wait_for_attempt(1, 1)
    first, second = re.findall(r" in (\w+)$", job.nodes[1].out, re.MULTILINE)
    assert first == second
    job.finish("logs1")


def test_a_role_knows_which_servers_are_on_its_node(lab):
    flags = ("--local_nodes=3", "--server_num=3", "--server_nodes=0,1", "--server_wait=60")
    script = 'echo "servers $PSRUN_LOCAL_SERVERS."'
    lab.psrun(*flags, "sh", "-c", script, env={"PSRUN_LOCAL_SERVERS": "9"}).expect(0)
    said = [lab.log(f"workerlog.{index}") for index in range(3)]
    assert said == ["servers 0,1.\n", "servers 2.\n", "servers .\n"]


@NODES
@pytest.mark.parametrize(
    ("flags", "first_life", "lines"),
    [
        ((), 0, ["0 finished"]),
        (("--tolerate=1",), 3, ["0 finished"]),
        (("--restart=trainer", "--max_restart=1"), 3, ["0 restarting", "1 finished"]),
    ],
    ids=["exit 0", "tolerated", "restarted"],
)
def test_every_node_hears_how_a_trainer_ended(lab, nodes, flags, first_life, lines):
    script = f"""{WITNESS}
        [ $PSRUN_INDEX = 0 ] && hear "trainer.1 {lines[-1]}" && exit
        [ $PSRUN_RESTART_COUNT = 1 ] || exit {first_life}
    """
    lab.psrun(*nodes, *COUNTS, *flags, "sh", "-c", script).expect(0)
    expected = [*(f"trainer.1 {line}" for line in lines), "trainer.0 0 finished"]
    assert trainers_told(lab, 0) == trainers_told(lab, 1) == expected


@NODES
def test_peers_hear_of_a_failure_while_the_verdict_waits_and_are_not_blamed(lab, nodes):
    script = f"""{WITNESS}
        [ $PSRUN_INDEX = 1 ] && echo "the data service: connection refused" && exit 3
        hear "trainer.1 0 gone"; echo "trainer 1 is gone: connection closed"; exit 1
    """
    run = lab.psrun(*nodes, *COUNTS, "--settle=3", "sh", "-c", script).expect(3)
    assert "victims   trainer.0" in run.err and "unsure" not in run.err


def test_each_attempt_begins_with_an_empty_file(lab):
    script = f"""{DEPARTURES}
        [ $PSRUN_ROLE = pserver ] && exec sleep 600
        [ $PSRUN_ATTEMPT = 1 ] && [ -f "$departures" ] && [ ! -s "$departures" ]
    """
    flags = ("--worker_num=1", "--server_wait=0", "--max_restart=1")
    lab.psrun(*flags, "sh", "-c", script).expect(0)
    assert len(lab.result()["history"]) == 2


@pytest.mark.parametrize("lost", [0, 1], ids=["leader", "follower"])
def test_the_processes_of_a_lost_node_are_gone(lab, lost):
    job = Job(lab, 2, *COUNTS).run_script(f"{WITNESS} echo up; exec sleep 600")
    orphans = [
        pid for pid in lab.survivors() if f"PSRUN_NODE_RANK={lost}" in read(f"/proc/{pid}/environ")
    ]
    job.kill(lost)
    lab.spawn("kill", "-KILL", *orphans).process.wait()
    job.expect(125)
    told = read(lab.dir / f"told.{1 - lost}").splitlines()
    assert {f"pserver.{lost} 0 gone", f"trainer.{lost} 0 gone"} <= set(told)
    wait_until(lambda: not lab.survivors())


@NODES
@pytest.mark.parametrize("limit", ["--stall_timeout", "--ready_timeout"])
def test_a_server_that_is_stuck_on_its_disk_is_the_cause(lab, nodes, limit):
    role = """
    if name.startswith("pserver"):
        say("ready")
        say("disk", reason=f"writing /data/{name}.rows")
    if name == "pserver.0":
        say("disk", reason="")
    time.sleep(600)
    """
    program = lab.write("role.py", REPORTER + role)
    run = lab.psrun(*nodes, *COUNTS, limit, 4, "--python", sys.executable, program).expect(124)
    assert "job failed: pserver.1 is stuck on its disk, writing /data/pserver.1.rows" in run.err
    assert lab.result()["cause"]["process"] == "pserver.1"


@NODES
def test_a_final_failure_is_not_restarted_alone(lab, nodes):
    role = """
    if name != "pserver.1":
        time.sleep(600)
    say("fail", reason="no save", final=os.environ["PSRUN_RESTART_COUNT"] == "1")
    sys.exit(3)
    """
    program = lab.write("role.py", REPORTER + role)
    flags = ("--restart=process", "--max_restart=5", "--python", sys.executable)
    run = lab.psrun(*nodes, *COUNTS, *flags, program).expect(3)
    assert run.err.count("restarting pserver.1") == 1
    assert "job failed: pserver.1 exited with status 3: no save" in run.err
