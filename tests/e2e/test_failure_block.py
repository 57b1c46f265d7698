"""What the failure block makes of a failure, and that result.json and the page say the same."""

import html
import re

import pytest
from frameworks import cluster  # noqa: F401
from harness import ROOT
from hosts import NODES

ONE_TRAINER = ["--server_num", 0, "--worker_num", 1]


def block_of(run):
    return run.err[run.err.rindex("psrun: job ") :]


def test_every_view_has_the_same_victims_and_words(lab):
    cascade = ROOT / "tests/e2e/jobs/socket_cascade.py"
    block = block_of(lab.psrun("--server_num", 1, "--worker_num", 1, cascade, 0.3).expect(1))
    assert lab.result()["cause"]["victims"] == ["trainer.0"]
    lab.psctl("report").expect(0)
    page = html.unescape(lab.log("report.html"))
    for line in block.splitlines():
        assert re.sub(r"^psrun: job failed: |^  \| |^  \w+ +", "", line) in page
    assert re.findall(r'class="(\w+)"[^>]*title="(?:pserver|trainer)', page) == ["failed", "victim"]


@pytest.mark.parametrize("late", ["nothing", "listen", "accept"])
def test_a_culprit_behind_a_unix_socket_is_named(lab, late):
    """Its victim says nothing, and exits first. psrun may see the victim's end long before."""
    script = """
        import os, socket, sys, time
        def maybe_delay(call):
            time.sleep(0.3 * (call == sys.argv[1]))
        def until_psrun_watches(end):
            watch = f"ino:{os.fstat(end.fileno()).st_ino:x} "
            while watch not in os.popen(f"cat /proc/{os.getppid()}/fdinfo/* 2>&1").read():
                print("psrun has yet to see this end")
        own = socket.socket(socket.AF_UNIX)
        if os.environ["PSRUN_INDEX"] == "0":
            while own.connect_ex("socket"):
                time.sleep(0.01)
            until_psrun_watches(own)
            own.send(b"!")
            sys.exit(len(own.recv(1)) + 1)
        maybe_delay("listen"), own.bind("socket"), own.listen(), maybe_delay("accept")
        with own.accept()[0] as peer:
            until_psrun_watches(peer)
            peer.recv(1)  # The order of closing is known only once it watches both ends.
        while "process_exited" not in open("logs/events.jsonl").read():
            time.sleep(0.01)
        sys.exit(3)
        """
    flags = ["--server_num", 0, "--worker_num", 2, "--settle", 60]
    block = block_of(lab.psrun(*flags, lab.write("job.py", script), late).expect(3))
    assert "job failed: trainer.1" in block and "victims   trainer.0" in block


@NODES
def test_a_process_that_has_printed_its_error_is_waited_for(lab, nodes):
    """They share no connection, so only its traceback shows that it is on its way out."""
    script = """
        import atexit, os, pathlib, time
        def wait_for(condition):
            while not condition():
                time.sleep(0.01)
        if os.environ["PSRUN_INDEX"] == "0":
            wait_for(pathlib.Path("raised").exists)
            raise ConnectionResetError("Connection reset by peer")
        events = pathlib.Path("logs/events.jsonl")
        wait_for(events.exists)
        atexit.register(wait_for, lambda: "process_exited" in events.read_text())
        atexit.register(pathlib.Path("raised").touch)
        raise ValueError("bad gradient")
        """
    flags = ["--server_num", 0, "--worker_num", 2, "--settle", 60, *nodes]
    block = block_of(lab.psrun(*flags, lab.write("job.py", script)).expect(1))
    assert "job failed: trainer.1" in block and "victims   trainer.0" in block


@pytest.mark.frameworks
def test_the_rank_that_never_came_is_named_with_its_stack(lab, cluster):  # noqa: F811
    script = """
        import datetime, time, torch, torch.distributed as dist
        def read_shard():
            time.sleep(600)
        dist.init_process_group("gloo")
        group = dist.new_group(timeout=datetime.timedelta(seconds=5))
        if dist.get_rank() == 1:
            read_shard()
        dist.all_reduce(torch.ones(1), group=group)
        """
    flags = ["--framework", "torch", "--worker_num", 3, lab.write("job.py", script)]
    block = block_of(cluster.run(1, *flags, status=1)[0])
    assert "job failed: trainer.1 " in block and "job.py:3 in read_shard" in block


@pytest.mark.frameworks
def test_the_error_behind_a_nested_torchrun_is_shown_with_a_remedy(lab, cluster):  # noqa: F811
    lab.write("inner.py", "raise ValueError('bad gradient')")
    nested = ["sh", "-c", "torchrun --standalone --nproc_per_node 1 inner.py"]
    block = block_of(cluster.run(1, *ONE_TRAINER, *nested, status=1)[0])
    assert "| ValueError: bad gradient" in block
    assert re.search(r"remedy .*--framework torch", block)


def test_a_very_long_error_keeps_its_start(lab):
    script = lab.write("job.py", "raise KeyError('missing keys: ' + 'layer.weight, ' * 20000)")
    block = block_of(lab.psrun(*ONE_TRAINER, script).expect(1))
    assert re.search(r"\| Traceback .*\n(.*\n)+  \| KeyError: 'missing keys: .*\[\.\.\.\]", block)


@pytest.mark.parametrize(
    ("path", "advice"), [("</torch_1_2>", "--shm-size"), ("'model.pt'", "disk")]
)
def test_a_full_dev_shm_is_told_from_a_full_disk(lab, path, advice):
    error = f"RuntimeError: unable to write to file {path}: No space left on device (28)"
    lab.psrun(*ONE_TRAINER, "sh", "-c", 'echo "$0"; exit 1', error).expect(1)
    remedy = lab.result()["cause"]["remedy"]
    assert advice in remedy and ("/dev/shm" in remedy) == (advice != "disk")
