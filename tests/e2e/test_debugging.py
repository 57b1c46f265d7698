"""psctl attach and psctl stacks."""

import re
import subprocess
import time

import pytest
from frameworks import PREFIX, require
from harness import wait_until
from hosts import BLOCK, Job
from terminal import Terminal

STOPS = """
    import os, sys, time
    secret = 6 * 7
    print("up", flush=True)
    if os.environ["PSRUN_NAME"] == "trainer.1":
        breakpoint()
        open("go", "w")
    while not os.path.exists("go"):
        time.sleep(0.01)
    """
TRAINERS = ("--server_num", 0, "--worker_num", 2)


@pytest.mark.parametrize("nodes", [1, 2])
def test_pdb_on_a_real_terminal(lab, nodes):
    flags = ("--local_nodes", nodes, *TRAINERS, "--debug", "--stall_timeout", 3)
    run = lab.psrun(*flags, lab.write("job.py", STOPS))
    run.wait_for("trainer.1 is at a breakpoint; run `psctl attach trainer.1`")
    stall_passed_at = time.monotonic() + 4
    with Terminal(lab) as terminal:
        terminal.type("psctl attach trainer.1; echo first=$?")
        terminal.wait_for("(Pdb)")
        terminal.type("p secret + 1000")
        terminal.wait_for("1042")
        for key in ("Up", "Left", "BSpace", "5", "Enter"):
            terminal.press(key)
        terminal.wait_for("1092")
        terminal.press("C-c")
        terminal.wait_for("--KeyboardInterrupt--")
        assert "attached already" in lab.psctl("attach", "trainer.1").expect(1).err
        terminal.tmux("resize-window", "-x", 97, "-y", 41)
        wait_until(
            lambda: (
                terminal.type("os.get_terminal_size()")
                or "columns=97, lines=41" in terminal.screen()
            )
        )
        terminal.press("C-]")
        terminal.wait_for("first=0")
        wait_until(lambda: time.monotonic() > stall_passed_at)
        terminal.type("clear; psctl attach trainer.1; echo second=$?")
        terminal.wait_for("attached to")
        wait_until(lambda: "first=" not in terminal.screen())
        terminal.type("c")
        terminal.wait_for("second=0")
    assert "[trainer.1] 1042" in run.expect(0).out and lab.log("workerlog.0") == "up\n"


def test_attach_takes_piped_commands(lab):
    run = lab.psrun(*TRAINERS, "--debug", lab.write("job.py", STOPS)).wait_for("at a breakpoint")
    session = lab.psctl("attach", "trainer.1", stdin=subprocess.PIPE)
    session.process.communicate(b"p secret + 1000\nc\n", timeout=60)
    session.expect(0)
    assert "1042" in run.expect(0).out


def test_a_debugged_job_logs_and_fails_as_usual(lab):
    run = lab.psrun(
        "--server_num", 0, "--worker_num", 1, "--debug", "sh", "-c", "seq 50000; exit 3"
    )
    assert "| 50000" in run.expect(3).err
    assert (lab.dir / "logs/workerlog.0").read_bytes() == b"".join(
        b"%d\n" % n for n in range(1, 50001)
    )


@pytest.mark.parametrize(
    ("flags", "name", "status", "words"),
    [
        ((), "trainer.0", 1, "started with --debug"),
        (("--debug",), "trainer.7", 2, "no process trainer.7"),
        (("--debug",), "trainer", 2, "name one process"),
        (("--debug",), "trainer.1", 1, "needs a job with a secret"),
    ],
)
def test_an_attach_that_cannot_be_is_refused_and_the_job_goes_on(lab, flags, name, status, words):
    job = Job(lab, 2, *flags).run_script(BLOCK)
    assert words in lab.psctl("--log_dir", "logs0", "attach", name).expect(status).err
    job.nodes[0].send(15)
    job.expect(143)


WAITS = """
    import os, threading, time
    def load_batch():
        print("up", flush=True); time.sleep(600)
    def all_reduce():
        print("up", flush=True); threading.Event().wait()
    load_batch() if os.environ["PSRUN_NAME"] == "trainer.2" else all_reduce()
    """


def stacks_once_settled(lab, **options):
    flags = ("--local_nodes", 2, "--server_num", 0, "--worker_num", 4)
    run = lab.psrun(*flags, lab.write("job.py", WAITS), **options).wait_for("] up", 4)

    def settled():
        text = lab.psctl("stacks").expect(0).out
        return (
            text.startswith("trainer.0, trainer.1, trainer.3: ") and "running" not in text and text
        )

    text = wait_until(settled)
    run.send(15)
    run.expect(143)
    assert {each["signal"] for each in lab.result()["processes"]} == {15}
    return text


def test_without_py_spy_stacks_shows_the_kernels_view(lab):
    text = stacks_once_settled(lab)
    assert re.search(r"^trainer\.2: python3, waiting in \w+\nnote: install py-spy", text, re.M)


@pytest.mark.frameworks
def test_with_py_spy_the_odd_stack_stands_out(lab):
    (lab.dir / "bin").mkdir()
    (lab.dir / "bin/py-spy").symlink_to(require(PREFIX / "bin/py-spy"))
    text = stacks_once_settled(lab, env={"PATH": f"{lab.env['PATH']}:{lab.dir}/bin"})
    assert text.count("in all_reduce") == 1
    assert re.search(r"^trainer\.2: python3\n .*job\.py:3 in load_batch", text, re.M)


DDP = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for step in range(5):
        loss = model(torch.ones(3, 4)).sum()
        if step == 3 and dist.get_rank() == 2:
            breakpoint()
        loss.backward()
    dist.destroy_process_group()
    """


@pytest.mark.frameworks
def test_a_ddp_job_on_two_hosts_is_debugged_from_the_other_host(lab, cluster):
    lab.env["PSRUN_SECRET"] = "a secret"
    flags = ("--framework", "torch", "--worker_num", 3, "--debug", lab.write("ddp.py", DDP))
    runs = cluster.start(2, *flags)
    wait_until(lambda: "at a breakpoint" in runs[1].err, timeout=150)
    folded = r"^trainer\.0, trainer\.1: python3\n(.*\n)*trainer\.2: python3\n.*(cmd|pdb)\.py"
    wait_until(lambda: re.search(folded, lab.psctl("stacks").expect(0).out))
    with Terminal(lab) as terminal:
        terminal.type("psctl attach trainer.2; echo status=$?")
        terminal.wait_for("(Pdb)")
        terminal.type("p model.module.weight.shape")
        terminal.wait_for("torch.Size([1, 4])")
        terminal.type("c")
        terminal.wait_for("status=0")
    for run in runs:
        run.expect(0)
