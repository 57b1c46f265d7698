"""Nobody but the job's own nodes gets into the health channel."""

import contextlib
import hashlib
import json
import random
import re
import socket
import struct
import threading

import pytest
import zmq
from harness import read, wait_until
from hosts import UNTIL_GO, Job
from zmq.utils import z85

ZMTP_GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"CURVE".ljust(20, b"\0") + bytes(32)


def key_pair(side, job):
    """What anyone can work out for a job that has no secret."""
    described = f"{job.port}/"
    text = f"psrun health channel/{side}/{len(described)}/{described}"
    secret = z85.encode(hashlib.blake2b(text.encode(), digest_size=32).digest())
    return zmq.curve_public(secret), secret


@contextlib.contextmanager
def client(job, own_keys):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger, dealer.rcvtimeo = 0, 30_000
        dealer.curve_serverkey = key_pair("leader", job)[0]
        dealer.curve_publickey, dealer.curve_secretkey = own_keys
        yield dealer


def memory_kib(node):
    return int(re.search(r"RssAnon:\s+(\d+)", read(f"/proc/{node.supervisor}/status"))[1])


def finish(lab, job):
    lab.write("go", "")
    job.expect(0)


@pytest.mark.parametrize("stranger", [["--secret_file", "other"], ["--job_id", "other"]])
def test_other_keys_are_refused_and_the_right_ones_still_work(lab, stranger):
    lab.write("other", "another secret")
    lab.write("secret", "\ufeffhunter2\r\n")
    job = Job(lab, 2)
    leader = job.start(0, "--secret_file", "secret", "env")
    env = {"PSRUN_SECRET": "hunter2"}
    refused = job.start(1, *stranger, "env", env=env).wait_for("refuses this node's keys")
    refused.process.terminate()
    refused.expect(143)
    follower = job.start(1, "--log_level", "debug", "env", env=env)
    job.expect(0)
    files = [read(path) for path in lab.dir.glob("logs*/*") if path.is_file()]
    assert "hunter2" not in "".join([*files, leader.err, follower.err, follower.out])
    assert "not a secret" not in leader.err


def test_knowing_the_leaders_public_key_is_not_enough(lab):
    job = Job(lab, 2).run_script(UNTIL_GO)
    with client(job, zmq.curve_keypair()) as dealer:
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        with dealer.get_monitor_socket(events) as monitor:
            dealer.connect(f"tcp://127.0.0.1:{job.port}")
            event = struct.unpack("=hi", monitor.recv_multipart()[0])[0]
            dealer.disable_monitor()
    assert event == zmq.EVENT_HANDSHAKE_FAILED_AUTH
    finish(lab, job)


def test_another_protocol_version_is_refused_by_name(lab):
    job = Job(lab, 2)
    job.start(0, "true")
    with client(job, key_pair("follower", job)) as dealer:
        dealer.connect(f"tcp://127.0.0.1:{job.port}")
        dealer.send_json({"protocol": 1})
        assert json.loads(dealer.recv())["protocol"] == 6
    assert "protocol version is 6 on the leader but 1" in job.expect(125)[0]


def test_garbage_with_the_right_keys_harms_nothing(lab):
    job = Job(lab, 2).run_script(UNTIL_GO)
    rng = random.Random(1)
    garbage = [b"", b"[" * 60_000, b'{"protocol":6,"state":[1]}', b'{"protocol":6,"relay":7}']
    relay = {"from": 1, "to": 0, "question": {"what": "stop"}}
    garbage += [json.dumps({"protocol": 6, "relay": relay}).encode()]
    with client(job, key_pair("follower", job)) as dealer:
        dealer.connect(f"tcp://127.0.0.1:{job.port}")
        for message in garbage + [rng.randbytes(rng.randrange(500)) for _ in range(500)]:
            dealer.send(message)
        dealer.send_multipart([bytes(60_000)] * 200)
        dealer.send_json({"protocol": 1})
        assert b"OtherProtocol" in dealer.recv()
    finish(lab, job)


def test_a_full_job_takes_no_report_in_its_leaders_name(lab):
    job = Job(lab, 2).run_script(f"echo $PSRUN_RUN_ID > id.$PSRUN_NAME; {UNTIL_GO}")
    leader = int(wait_until(lambda: read(lab.dir / "id.trainer.1")), 16)
    stop = {"kind": "stop_request", "status": 130}
    messages = [{"node": node, "sequence": 1 << 60, "ending": stop} for node in (leader, 7)]
    with client(job, key_pair("follower", job)) as dealer:
        dealer.connect(f"tcp://127.0.0.1:{job.port}")
        dealer.send_json({"protocol": 6, "election": {"node": leader, "goodbye": stop}})
        for message in messages:
            dealer.send_json({"protocol": 6, **message})
        answer = dealer.recv_json()
    assert answer["refusal"] == {"Stranger": {}} and not answer["server_key"]
    finish(lab, job)


def test_garbage_oversize_frames_and_idle_connections_harm_nothing(lab):
    lab.let_freed_memory_go()
    job = Job(lab, 2).run_script(UNTIL_GO)
    rng = random.Random(2)

    def assail():
        for number in range(200):
            oversize = ZMTP_GREETING + b"\x06" + struct.pack(">Q", 1 << (17 + number % 40))
            peer = socket.create_connection(("127.0.0.1", job.port))
            with peer, contextlib.suppress(OSError):
                peer.sendall(oversize + bytes(200_000) if number % 2 else rng.randbytes(3000))
        lab.psctl("--log_dir", "logs1", "status").expect(0)

    assail()
    before = memory_kib(job.nodes[0])
    idle = [socket.create_connection(("127.0.0.1", job.port), timeout=30) for _ in range(200)]
    for _ in range(3):
        assail()
    for peer in idle:
        with peer, contextlib.suppress(ConnectionResetError):
            while peer.recv(4096):
                pass
    assert memory_kib(job.nodes[0]) - before < 8000
    finish(lab, job)


def test_a_recorded_connection_cannot_be_read_or_replayed(lab):
    job = Job(lab, 2)
    recorded = bytearray()

    def pump(source, target, record):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                record += data
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    # The follower reaches the leader through a tap on another loopback address.
    flags = ["--nnodes", 2, "--rank"]
    script = ["sh", "-c", "echo confidential; [ $PSRUN_NAME = trainer.1 ] && exit 3; sleep 600"]
    leader = lab.psrun("--master", f"127.0.0.1:{job.port}", *flags, 0, *script)
    leader.wait_for("waiting for")
    with socket.create_server(("127.0.0.9", job.port)) as tap:
        follower = lab.psrun("--master", f"127.0.0.9:{job.port}", *flags, 1, *script)
        with tap.accept()[0] as near, socket.create_connection(("127.0.0.1", job.port)) as far:
            back = threading.Thread(target=pump, args=(far, near, bytearray()))
            back.start()
            pump(near, far, recorded)
            back.join()
    assert "| confidential" in leader.expect(3).err and b"confidential" not in recorded
    follower.expect(3)

    job.start(0, "sh", "-c", UNTIL_GO).wait_for("waiting for")
    peer = socket.create_connection(("127.0.0.1", job.port), timeout=30)
    with peer, contextlib.suppress(ConnectionError):
        peer.sendall(recorded)
        wait_until(lambda: not peer.recv(4096))
    job.start(1, "sh", "-c", UNTIL_GO)
    finish(lab, job)
