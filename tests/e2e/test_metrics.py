"""Stragglers in psctl status, and psctl metrics."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import sys

import pytest
from harness import ROOT, metrics, samples
from hosts import UNTIL_GO, Job

FINISHED = ROOT / "tests/fixtures/results/format-1"
ONE_BEHIND = f"psctl notify progress $((PSRUN_INDEX == 1 ? 10 : 60)) 100; {UNTIL_GO}"
ODD_ID = 'a"b\\n} é'


def start_job(lab):
    flags = ["--job_id", ODD_ID, "--server_num", 0, "--worker_num", 3]
    return lab.psrun(*flags, "sh", "-c", ONE_BEHIND).wait_for("] up", 3)


class Server:
    def __init__(self, lab, *flags, **options):
        self.run = lab.psctl(*flags, "metrics", "--listen", "127.0.0.1:0", **options)
        self.port = int(re.search(r":(\d+)/metrics", self.run.wait_for("/metrics").err)[1])

    def get(self, path="/metrics"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run.send(signal.SIGTERM)
        self.run.expect(-signal.SIGTERM)


def test_a_straggler_on_another_node_is_marked(lab):
    job = Job(lab, 3, "--server_num", 0).run_script(ONE_BEHIND)
    live = json.loads(lab.psctl("--log_dir", "logs0", "status", "--json").expect(0).out)
    assert [process["straggler"] for process in live["processes"]] == [False, True, False]
    table = lab.psctl("--log_dir", "logs2", "status").expect(0).out
    assert re.findall(r"(\S+) .* 10/100 straggler", table) == ["trainer.1"]
    assert table.count("straggler") == 1
    marks = samples(metrics(lab, "--log_dir", "logs0"), "process_straggler", "host")
    assert marks == {"127.0.0.1": 0, "127.0.0.2": 1, "127.0.0.3": 0}
    lab.write("go", "")
    job.expect(0)


def test_metrics_follow_a_job_from_before_its_start_to_after_its_end(lab):
    with Server(lab) as server:
        status, text = server.get()
        assert status == 503 and "no job is running" in text
        run = start_job(lab)
        status, text = server.get("/metrics?from=test")
        assert status == 200
        assert 'psrun_job_running{job_id="a\\"b\\\\n} é"} 1\n' in text
        assert list(samples(text, "process_progress_done").values()) == [60, 10, 60]
        assert list(samples(text, "process_running").values()) == [1, 1, 1]
        assert min(samples(text, "process_resident_memory_bytes").values()) > 0
        assert all(re.match(r"(# (HELP|TYPE) )?psrun_", line) for line in text.splitlines())
        lab.write("go", "")
        run.expect(0)
        assert server.get() == (200, metrics(lab))
        assert samples(metrics(lab), "job_info", "status") == {"succeeded": 1}


def test_a_released_result_has_metrics(lab):
    text = metrics(lab, "--log_dir", FINISHED)
    assert samples(text, "job_exit_code", "job_id") == {"sample": 3}
    assert samples(text, "job_running", "job_id") == {"sample": 0}
    assert samples(text, "process_exit_code") == {"trainer.0": 3}
    assert samples(text, "process_signal") == {"pserver.0": 15}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_accepts_them(lab):
    run = start_job(lab)
    for text in [metrics(lab), metrics(lab, "--log_dir", FINISHED)]:
        with open(lab.write("metrics.txt", text)) as file:
            lab.spawn(shutil.which("promtool"), "check", "metrics", stdin=file).expect(0)
    lab.write("go", "")
    run.expect(0)


def test_bad_and_silent_clients_hold_up_nobody(lab):
    with Server(lab, "--log_dir", FINISHED) as server:
        address = ("127.0.0.1", server.port)
        with socket.create_connection(address), socket.create_connection(address) as bad:
            bad.sendall(b"\xff hello\r\n\r\n")
            assert bad.recv(100).startswith(b"HTTP/1.1 400")
            with socket.create_connection(address) as hasty:
                hasty.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
            assert server.get("/") == (404, "expected GET /metrics\n")
            assert server.get()[0] == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
@pytest.mark.parametrize(
    ("token", "sent", "status"),
    [("", "", 403), ("sesame", "", 403), ("sesame", "sesam", 403), ("sesame", "sesame", 200)],
)
def test_another_user_needs_the_token(lab, token, sent, status):
    script = """if True:
        import http.client, os, socket, sys
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        os.setuid(65534)
        connection.sock = socket.socket()
        connection.sock.connect((b"127.0.0.1", connection.port))
        connection.request("GET", "/metrics", headers={"Authorization": "Bearer " + sys.argv[2]})
        response = connection.getresponse()
        print(response.status, response.read())
        """
    with Server(lab, "--log_dir", FINISHED, env={"PSRUN_METRICS_TOKEN": token}) as server:
        out = lab.spawn(sys.executable, "-c", script, server.port, sent).expect(0).out
        assert out.startswith(f"{status} ") and ("psrun_job" in out) == (status == 200)
        assert server.get()[0] == 200


def test_mistakes_are_named(lab):
    assert "--log_dir" in lab.psctl("metrics").expect(1).err
    for address in ["9400", ":9400", "127.0.0.1:", "127.0.0.1:65536", "[::1]:9400"]:
        assert "expected HOST:PORT" in lab.psctl("metrics", "--listen", address).expect(2).err
    with Server(lab) as server:
        taken = lab.psctl("metrics", "--listen", f"127.0.0.1:{server.port}").expect(1)
        assert "in use" in taken.err and "a free port" in taken.err
