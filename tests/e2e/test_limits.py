"""Input far past a stated limit is refused under a cap on each process's memory and CPU time."""

import gzip
import os
import re
import shutil
import signal
import struct
import subprocess
import sys

import pytest
import tables
import training
from frameworks import JOBS
from harness import ROOT, setting, wait_until

TEBIBYTE = 1 << 40
SANITIZED = bool(setting("PSRUN_SANITIZE"))
# A sanitizer reserves terabytes, and takes its time.
CAP = ["prlimit", "--cpu=60"] if SANITIZED else ["prlimit", "--cpu=10", f"--data={768 << 20}"]


@pytest.mark.parametrize(
    ("start", "repeated", "refusal"),
    [
        ("1 ", "7:1 ", "longer than 16 MiB"),
        ("1 ", "0:7:1 ", "longer than 16 MiB"),
        ("1", "\t7", "longer than 16 MiB"),
        ('label,a\n1,"', "open\n", "not closed within 16 MiB"),
        ("label" + "".join(f",c{n}" for n in range(10**6)), "\n1", "more than 10,000 cells"),
        ("label,a\n1" + "," * 10**7, "\n", ":2: "),
    ],
    ids=["libsvm", "libffm", "criteo", "open quote", "header", "row"],
)
def test_a_click_log_that_unpacks_to_gigabytes(lab, start, repeated, refusal):
    piece = gzip.compress(repeated.encode() * (1 << 20))
    (lab.dir / "rows.gz").write_bytes(gzip.compress(start.encode(), 1) + piece * 4096)
    run = training.start(lab, "--train", "rows.gz", via=CAP).expect(1)
    assert re.search(f"job failed: .*{refusal}", run.err) and len(run.err) < 10_000


@pytest.mark.parametrize(
    ("offset", "patch"),
    [
        (0, bytes(8)),
        (12, struct.pack("<I", 2**32 - 1)),
        (16, struct.pack("<Q", 2**32 - 1)),
        (32, struct.pack("<I", 2**32 - 1)),
        (44, struct.pack("<I", 2**32 - 1)),
        (0, b""),
    ],
    ids=["no header", "tables", "rows", "width", "name", "trailing bytes"],
)
def test_a_saved_shard_that_claims_too_much(lab, offset, patch):
    shutil.copytree(ROOT / "tests/fixtures/ps/format-1", lab.dir / "state")
    with open(next(lab.dir.glob("state/*.0.rows")), "r+b") as shard:
        shard.seek(offset)
        shard.write(patch)
        shard.truncate(TEBIBYTE)
    assert ".0.rows is damaged" in tables.start(lab, tables.SAMPLE, via=CAP).expect(1).err


@pytest.mark.skipif(SANITIZED, reason="needs a cap on memory")
def test_a_table_that_outgrows_its_server(lab):
    code = """
        table = ps.Client().table("t", 2**18, optimizer=ps.Adam())
        for row in range(10**4):
            table.push([row], ones(1, 2**18))
    """
    run = tables.start(lab, code, servers=1, via=CAP).expect(1)
    assert re.search("job failed: pserver.0 .*out of memory; use more servers", run.err)


@pytest.mark.parametrize("command", ["report", "status", "metrics"])
def test_a_huge_or_bottomless_result(lab, command):
    result = lab.write("logs/result.json", f'{{"format": 1, "cause": {"[" * 10**6}{"]" * 10**6}}}')
    assert "is damaged" in lab.psctl(command, via=CAP).expect(1).err
    os.truncate(result, TEBIBYTE)
    assert "is larger than" in lab.psctl(command, via=CAP).expect(1).err


def test_huge_or_bottomless_events(lab):
    lab.psrun("true").expect(0)
    line = lab.log("events.jsonl").splitlines()[-2].rstrip("}")
    with open(lab.dir / "logs/events.jsonl", "a") as events:
        print(f'{line}, "cause": {"[" * 10**7}{"]" * 10**7}}}', file=events)
    lab.psctl("report", via=CAP).expect(0)
    assert "Skipped 1 unreadable line" in lab.log("report.html")
    os.truncate(events.name, TEBIBYTE)
    assert "larger than 32" in lab.psctl("report", via=CAP).expect(1).err


def test_endless_keys_wait_for_a_process_that_floods_and_does_not_read(lab):
    script = "stty raw; head -c 1 && echo typed; head -c 200M /dev/zero; echo flooded; sleep 600"
    flags = ["--debug", "--server_num=0", "--worker_num=1", "--console=none", "--log_max_size=1M"]
    run = lab.psrun(*flags, "sh", "-c", script, via=CAP)
    wait_until(lambda: "process_started" in lab.log("events.jsonl"))
    keys = lab.spawn("yes", stdout=subprocess.PIPE)
    session = lab.psctl("attach", "trainer.0", stdin=keys.process.stdout, via=CAP)
    keys.process.stdout.close()
    session.wait_for("flooded")
    lab.psctl("stop").expect(0)
    run.expect(143), session.expect(0), keys.expect(-signal.SIGPIPE)


def test_a_huge_message_to_psrun_costs_only_its_connection(lab):
    greeting, frame_head = b"\xff" + bytes(8) + b"\x7f\1\5\0\0", struct.pack(">BQ", 2, TEBIBYTE)
    code = f"""
        import os, socket, subprocess
        with socket.socket(socket.AF_UNIX) as psrun:
            psrun.connect(os.environ["PSRUN_HEALTH"][len("ipc://") :])
            psrun.send({greeting + frame_head!r})
            while psrun.recv(100):
                pass
        subprocess.run(["psctl", "notify", "fail", "still heard"])
    """
    run = lab.psrun("--server_num=0", sys.executable, lab.write("role.py", code), via=CAP)
    assert "still heard" in run.expect(1).err


def test_an_endless_pmi_request_closes_its_channel(lab):
    script = "tr '\\0' x </dev/zero >&3; echo closed; exit 3"
    run = lab.psrun("--framework=mpi", "--worker_num=1", "sh", "-c", script, via=CAP)
    assert "] closed" in run.expect(3).out


def test_pmix_data_passes_up_to_its_limit(lab, network):
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "pmix"], text=True)
    subprocess.run(["gcc", JOBS / "pmix_put.c", "-o", lab.dir / "put", *flags.split()], check=True)
    job = ["--framework=mpi", "--local_nodes=2", "./put"]
    via = [*network.add("host").via, *CAP]
    lab.psrun(*job, 500, via=via).expect(0)
    assert "PMIx_Fence with over 512 KiB" in lab.psrun(*job, 3000, via=via).expect(1).err
