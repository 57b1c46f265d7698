"""stdin, stderr, times and progress bars."""

import random
import re
import subprocess

import pytest
from harness import wait_until
from hosts import NODES
from terminal import Terminal

TRAINERS = ("--server_num", 0, "--worker_num", 2)
BAR = r"""
    #!/bin/sh
    for i in $(seq 200); do printf '\rstep %d ████████████████████████████████████' $i; done
    until [ -e go ]; do sleep 0.01; done
    printf '\r   \rnews\n\rfinished'
    """


@NODES
def test_one_process_gets_all_of_stdin(lab, nodes):
    data = random.Random(0).randbytes(1 << 20)
    flags = (*nodes, *TRAINERS, "--stdin", "trainer.1")
    run = lab.psrun(*flags, "sh", "-c", "cat > $PSRUN_NAME", stdin=subprocess.PIPE)
    run.process.communicate(data, timeout=60)
    run.expect(0)
    assert [(lab.dir / f"trainer.{n}").read_bytes() for n in (0, 1)] == [b"", data]


@NODES
def test_input_that_is_never_read_holds_up_no_signal(lab, nodes):
    with open("/dev/zero") as endless:
        script = "head -c 100000 > /dev/null; echo up; exec sleep 600"
        run = lab.psrun(
            *nodes, *TRAINERS, "--stdin", "trainer.1", "sh", "-c", script, stdin=endless
        )
    run.wait_for("] up", 2).send(15)
    run.expect(143)


@pytest.mark.parametrize("flags", ["", "--local_nodes 2"])
def test_pdb_works_from_a_terminal_through_stdin(lab, flags):
    lab.write(
        "job.py", "import os; answer = 6 * 7; os.environ['CURRENT_ID'] == '1' and breakpoint(); 0"
    )
    with Terminal(lab) as terminal:
        terminal.type(f"psrun {flags} --server_num 0 --stdin trainer.1 job.py; echo status=$?")
        terminal.wait_for("[trainer.1] (Pdb)")
        terminal.type("p answer + 1000")
        terminal.wait_for("1042")
        terminal.type("c")
        terminal.wait_for("status=0")


@NODES
def test_stderr_stays_stderr_and_the_log_has_both(lab, nodes):
    script = "for i in $(seq 3000); do echo out $i; echo err $i >&2; done"
    run = lab.psrun(*nodes, *TRAINERS, "--split_stderr", "sh", "-c", script).expect(0)
    for text, word in ((run.out, "out"), (run.err, "err")):
        shown = re.findall(r"^\[trainer\.1\] (.*)", text, re.M)
        assert shown == [f"{word} {i}" for i in range(1, 3001)]
    assert len(lab.log("workerlog.1")) == 2 * len("".join(f"out {i}\n" for i in range(1, 3001)))


@NODES
def test_every_console_line_begins_with_one_time(lab, nodes):
    run = lab.psrun(*nodes, *TRAINERS, "--timestamps", "sh", "-c", "echo a; echo b; exit 3").expect(
        3
    )
    for line in (run.out + run.err).splitlines():
        assert re.match(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z (\[|psrun:|  )", line)
    assert "Z [trainer." in run.out and "a\nb\n" in (lab.log("workerlog.0"), lab.log("workerlog.1"))


@NODES
def test_off_a_terminal_a_bar_is_a_few_lines(lab, nodes):
    lab.write("go", "")
    run = lab.psrun(*nodes, *TRAINERS, "--redraw_interval", "1h", lab.write("bar", BAR)).expect(0)
    shown = re.findall(r"^\[trainer\.1\] (.*)", run.out, re.M)
    assert len(shown) <= 3 and shown[-2:] == ["news", "finished"]
    assert (lab.dir / "logs/workerlog.1").read_bytes().count(b"\rstep") == 200


@pytest.mark.parametrize(("flags", "count"), [("", 3), ("--local_nodes 2", 3), ("", 70)])
def test_on_a_terminal_each_bar_is_one_row_within_the_screen(lab, flags, count):
    lab.write("bar", BAR)
    with Terminal(lab, width=40) as terminal:
        terminal.type(f"psrun {flags} --server_num 0 --worker_num {count} ./bar; echo status=$?")
        rows = [f"[trainer.{n}] step 200" for n in range(min(count, 57))]
        wait_until(lambda: re.findall(r"\[.*step \d+", terminal.screen("-S", "-")) == rows)
        if count > 57:
            terminal.wait_for("and 13 more")
        lab.write("go", "")
        terminal.wait_for("status=0")
        screen = terminal.screen("-S", "-")
        assert (
            "step" not in screen and screen.count("] news") == screen.count("] finished") == count
        )
