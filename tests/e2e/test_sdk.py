"""Both SDKs, through twin probes, against a stand-in for psrun's socket and against psrun."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import zmq
from harness import BUILD, PATIENCE, ROOT, read, state, status, wait_until
from hosts import ElasticJob

PYTHON_PROBE = """
    import os, sys, threading, time
    sys.modules["zmq"] = None  # As in a Python without pyzmq.
    import psrun_sdk as sdk

    def print_identity(i):
        print(i.name, i.role, int(i.is_server), i.index, f"{i.local_index}/{i.local_count}",
              f"{i.node_rank}/{i.node_count}", i.trainer_count, i.restart_count, i.job_id,
              i.log_dir, i.endpoint, "+".join(i.servers), "+".join(i.trainers))

    def print_membership(m):
        where = "+".join(m.trainers)
        print(f"epoch {m.epoch}: {m.index} of {m.trainer_count} at {where}", flush=True)

    calls = iter(sys.argv[1:])
    for call in calls:
        if call == "identity":
            print_identity(sdk.identity()) if sdk.identity() else print("outside")
        elif call == "membership":
            print_membership(sdk.membership())
        elif call == "follow":
            epoch = -1
            while not os.path.exists("go"):
                if epoch != (epoch := sdk.membership().epoch):
                    print_membership(sdk.membership())
                time.sleep(0.01)
        elif call == "progress":
            sdk.progress(3, 10)
        elif call == "further":
            sdk.progress(4, 10)
        elif call == "fail":
            sdk.fail(next(calls))
        elif call == "flood":
            for done in range(1, 20001):
                sdk.beat()
                sdk.progress(done, 20000)
        elif call == "thread":
            thread = threading.Thread(target=sdk.ready)
            thread.start()
            thread.join()
        elif call == "wait":
            sys.stdin.read(1)
        elif call == "fail_aside":
            threading.Thread(target=sdk.fail, args=["aside"], daemon=True).start()
        elif call == "fork":
            assert os.fork() == 0 or os.wait()[1] == 0
        else:
            getattr(sdk, call)()
"""


@pytest.fixture(params=["c++", "python"])
def probe(request, lab):
    if request.param == "c++":
        return [BUILD / "tests/sdk_probe"]
    lab.env["PYTHONPATH"] = str(ROOT / "roles/sdk/python")
    return [sys.executable, "-W", "error::ResourceWarning", lab.write("probe.py", PYTHON_PROBE)]


class Listener:
    def __init__(self, socket, address):
        self.socket = socket
        self.env = {"PSRUN_HEALTH": address, "PSRUN_NAME": "trainer.3", "PSRUN_RESTART_COUNT": "2"}

    def until_fail(self, answer=True):
        """The messages up to a `fail`, less the fields that all must have."""
        messages = []
        while not messages or messages[-1]["type"] != "fail":
            route, frame = self.socket.recv_multipart()
            assert len(frame) <= 8192
            message = json.loads(frame.decode())
            common = [message.pop(field) for field in ("format", "name", "restart_count")]
            assert common == [1, "trainer.3", 2]
            messages.append(message)
        if answer:
            self.socket.send_multipart([route, b'{"ok":true}'])
        return messages


@pytest.fixture
def listener():
    # pytest's own folders can be too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder, zmq.Context().socket(zmq.ROUTER) as router:
        router.rcvtimeo = PATIENCE * 1000
        router.linger = 0
        router.bind(f"ipc://{folder}/health")
        yield Listener(router, f"ipc://{folder}/health")


@pytest.mark.parametrize("answer", [True, False])
def test_the_messages(lab, probe, listener, answer):
    run = lab.spawn(*probe, "thread", "beat", "progress", "fail", "no data", env=listener.env)
    assert listener.until_fail(answer) == [
        {"type": "ready"},
        {"type": "beat"},
        {"type": "progress", "done": 3, "total": 10},
        {"type": "fail", "reason": "no data"},
    ]
    if not answer:
        listener.socket.close()
    assert run.expect(0).err == ""


def test_reports_outlive_a_process_that_exits_at_once(lab, probe, listener):
    lab.spawn(*probe, "ready", "progress", env=listener.env).expect(0)
    frames = [listener.socket.recv_multipart()[1] for _ in range(2)]
    assert [json.loads(frame)["type"] for frame in frames] == ["ready", "progress"]


def test_other_reports_do_not_wait_behind_an_unanswered_fail(lab, probe, listener):
    calls = ("fail_aside", "wait", "progress")
    run = lab.spawn(*probe, *calls, env=listener.env, stdin=subprocess.PIPE)
    listener.until_fail(answer=False)
    run.process.stdin.close()
    assert json.loads(listener.socket.recv_multipart()[1])["type"] == "progress"
    run.expect(0)


def test_a_peer_that_never_reads_holds_up_nothing(lab, probe):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(f"{folder}/health")
        deaf.listen()
        env = {"PSRUN_HEALTH": f"ipc://{folder}/health"}
        lab.spawn(*probe, *("ready",) * 5000, "flood", env=env).expect(0)


@pytest.mark.parametrize("calls", [("progress",), ("fail", "late")])
def test_a_dropped_connection_is_made_again(lab, probe, calls):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/health")
        server.listen()
        server.settimeout(PATIENCE)
        env = {"PSRUN_HEALTH": f"ipc://{folder}/health"}
        run = lab.spawn(*probe, "ready", "wait", *calls, env=env, stdin=subprocess.PIPE)
        for word in ("ready", calls[0]):
            with server.accept()[0] as connection:
                wait_until(lambda w=word: w.encode() in connection.recv(8192, socket.MSG_PEEK))
            run.process.stdin.close()
    run.expect(0)


def test_any_reason_arrives_as_valid_json(lab, probe, listener):
    awkward = 'a "quote", a \\, a\nline, \x01, é and 🙂'
    reasons = [awkward.encode(), b"bad \xff\xed\xa0\x80\xe2\x82", "\x01é🙂".encode() * 5000]
    run = lab.spawn(*probe, *(word for r in reasons for word in ("fail", r)), env=listener.env)
    whole, repaired, cut = (listener.until_fail()[0]["reason"] for _ in reasons)
    assert whole == awkward and repaired.startswith("bad ")
    assert len(cut) > 1000 and reasons[2].decode().startswith(cut)
    run.expect(0)


def test_a_flood_is_thinned_but_its_end_is_sent(lab, probe, listener):
    run = lab.spawn(*probe, "flood", "fail", "end", env=listener.env)
    messages = listener.until_fail()
    assert len(messages) < 20 * PATIENCE
    assert messages[-2] == {"type": "progress", "done": 20000, "total": 20000}
    run.expect(0)


def test_parent_and_child_both_report_after_a_fork(lab, probe, listener):
    if re.search(rb"__[at]san_init", Path(probe[0]).read_bytes()):
        pytest.skip("the sanitizers' own locks do not survive a fork with threads")
    run = lab.spawn(*probe, "fail", "before", "fork", "fail", "after", env=listener.env)
    assert [listener.until_fail()[0]["reason"] for _ in range(3)] == ["before", "after", "after"]
    assert run.expect(0).err == ""


@pytest.mark.parametrize("address", [None, "nonsense", "ipc://nobody"])
def test_with_nobody_listening_nothing_happens(lab, probe, address):
    env = {"PSRUN_HEALTH": address} if address else {}
    calls = ("ready",) * 1500 + ("flood", "fail", "lost")
    assert lab.spawn(*probe, *calls, env=env).expect(0).err == ""
    assert lab.spawn(*probe, "identity", env=env).expect(0).out == "outside\n"


def test_a_long_list_comes_from_a_file(lab, probe):
    endpoints = [f"127.0.0.1:{port}" for port in range(10000, 20000)]
    path = lab.write("endpoints", ",".join(endpoints) + "\n")
    env = {"PSRUN_NAME": "trainer.0", "ENDPOINTS_FILE": str(path)}
    assert lab.spawn(*probe, "identity", env=env).expect(0).out.split()[-1] == "+".join(endpoints)


def test_under_psrun_a_role_knows_who_and_where(lab, probe):
    lab.psrun("--server_num", 2, "--worker_num", 3, "--job_id", "j", *probe, "identity").expect(0)
    at = {process["name"]: process["endpoint"] for process in lab.result()["processes"]}
    servers = "+".join(at[f"pserver.{i}"] for i in range(2))
    trainers = "+".join(at[f"trainer.{i}"] for i in range(3))
    job = f"0/1 3 0 j {lab.dir}/logs"
    assert lab.log("workerlog.2") == (
        f"trainer.2 trainer 0 2 2/3 {job} {at['trainer.2']} {servers} {trainers}\n"
    )
    assert lab.log("serverlog.1").startswith(f"pserver.1 pserver 1 1 1/2 {job} {at['pserver.1']} ")


def test_under_psrun_the_last_progress_is_shown_though_it_was_not_sent(lab, probe):
    os.mkfifo(lab.dir / "gate")
    role = ("sh", "-c", 'exec "$@" <gate', "-", *probe, "progress", "further", "wait")
    run = lab.psrun("--server_num", 0, "--worker_num", 1, *role)
    with open(lab.dir / "gate", "w"):
        wait_until(lambda: "4/10" in lab.psctl("status").expect(0).out, "the second report")
    run.expect(0)


def test_under_psrun_fail_gives_the_job_its_reason(lab, probe):
    run = lab.psrun("--server_num", 0, "--worker_num", 1, *probe, "fail", "the data is stale")
    assert "the data is stale" in run.expect(1).err
    assert "the data is stale" in lab.result()["cause"]["reason"]


@pytest.mark.parametrize("first", ["identity", "ready"], ids=["new connection", "old connection"])
def test_fail_waits_for_a_psrun_that_is_held_up(lab, probe, first):
    os.mkfifo(lab.dir / "gate")
    role = ("sh", "-c", 'echo $$ up; exec "$@" <gate', "-", *probe, first, "wait", "fail", "stale")
    run = lab.psrun("--server_num", 0, "--worker_num", 1, *role).wait_for(" up\n")
    pid, supervisor = int(lab.log("workerlog.0").split()[0]), run.supervisor
    with open(lab.dir / "gate", "w"):
        wait_until(lambda: "pipe" in read(f"/proc/{pid}/wchan"), "the role to read the gate")
        os.kill(supervisor, signal.SIGSTOP)
        wait_until(lambda: state(supervisor) == "T")
    wait_until(lambda: "unix_stream" in read(f"/proc/{pid}/wchan"), "the role to await the answer")
    os.kill(supervisor, signal.SIGCONT)
    assert "stale" in run.expect(1).err


def test_outside_psrun_a_trainer_is_the_only_member(lab, probe):
    assert lab.spawn(*probe, "membership").expect(0).out == "epoch 0: 0 of 1 at \n"


def test_members_see_nodes_come_and_go_and_keep_their_names(lab, probe):
    job = ElasticJob(lab, 3, "1:3", "--last_call=0", "--workers_per_node=1", "--log_dir=logs0")
    first = job.start(0, *probe, "follow").wait_for("epoch 0: 0 of 1 at 127.0.0.1:")
    wait_until(lambda: status(lab, "logs0").get("survives"))
    second = job.start(1, *probe, "follow").wait_for("[trainer.1] epoch 1: 1 of 2")
    job.start(2, *probe, "follow").wait_for("[trainer.2] epoch 2: 2 of 3")
    second.wait_for("epoch 2: 1 of 3")
    job.give_notice(1)
    third = job.nodes[2].wait_for("[trainer.2] epoch 3: 1 of 2")
    assert re.search(r"epoch 3: 1 of 2 at 127.0.0.1:\d+\+127.0.0.3:\d+\n", third.out)
    first.wait_for("epoch 3: 0 of 2")
    assert job.finish() == [2]
    assert first.err.count("going on in place") == 3
    assert job.events("resized", "nodes", "in_place") == [(2, True), (3, True), (2, True)]
    assert lab.result("logs0")["history"][0]["resizes_in_place"] == 3
