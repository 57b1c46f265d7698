"""Which of a role's processes gets which signal, and when."""

import os
import re
import signal
import sys

import pytest
from harness import read, state, wait_until

# A trainer with a helper, like a data loader. Each notes its signals.
TRAINER = """
    import os, signal, sys, time

    sys.stdout.reconfigure(line_buffering=True, write_through=False)
    who = "main" if os.fork() else "helper"

    def note(number, _):
        print(who, "got", signal.Signals(number).name)
        if number != signal.SIGTERM:
            return
        while who == "main" and not os.path.exists("go"):
            time.sleep(0.01)
        print(who, "ends")
        os._exit(0)

    for number in signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, note)
    print(who, "is up")
    while True:
        time.sleep(0.05)  # Python notices a signal that comes just before a sleep only after it.
    """
WRAPPERS = [
    "exec $RUN",
    "$RUN; touch next_command",
    "trap true TERM USR1 USR2; $RUN",
    "$RUN & wait",
    "$RUN | cat",
    "sleep 600 & $RUN; true",
]


def start(lab, wrapper, *flags):
    lab.write("trainer.py", TRAINER)
    script = f"[ $PSRUN_ROLE = pserver ] && exec sleep 600; {wrapper}"
    env = {"RUN": f"{sys.executable} trainer.py"}
    run = lab.psrun("--server_num", 1, "--worker_num", 1, *flags, "bash", "-c", script, env=env)
    return run.wait_for("is up", 2)


def notes(lab):
    return [line for line in lab.log("workerlog.0").splitlines() if "is up" not in line]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_helpers_get_sigterm_only_once_the_main_process_has_gone(lab, wrapper):
    run = start(lab, wrapper, "--grace", 600)
    run.send(signal.SIGTERM)
    run.wait_for("main got SIGTERM")
    lab.psctl("status").expect(0)
    lab.write("go", "")
    run.expect(143)
    assert notes(lab) == ["main got SIGTERM", "main ends", "helper got SIGTERM", "helper ends"]
    assert not (lab.dir / "next_command").exists()


def test_helpers_get_sigterm_at_half_the_grace_and_the_main_process_only_once(lab):
    run = start(lab, WRAPPERS[0], "--grace", 4)
    run.send(signal.SIGQUIT)
    run.expect(131)
    assert notes(lab) == ["main got SIGTERM", "helper got SIGTERM", "helper ends"]
    assert lab.result()["status"] == "stopped"


@pytest.mark.parametrize("flags", [[], ["--local_nodes", 2]])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_user_signals_reach_the_main_process_alone(lab, wrapper, flags):
    run = start(lab, wrapper, *flags)
    for name in ("SIGUSR1", "SIGUSR2"):
        run.send(getattr(signal, name))
        run.wait_for(f"main got {name}")
    lab.write("go", "")
    run.send(signal.SIGTERM)
    run.expect(143)
    assert notes(lab)[:3] == ["main got SIGUSR1", "main got SIGUSR2", "main got SIGTERM"]


def test_after_a_trainers_crash_the_others_save_through_the_servers(lab):
    script = """
        [ $PSRUN_NAME = trainer.1 ] && { until [ -e go ]; do sleep 0.01; done; exit 3; }
        save() { [ $PSRUN_ROLE = pserver ] || sleep 0.3; echo $PSRUN_NAME >> order; exit; }
        trap save TERM; echo up; while :; do sleep 0.05; done"""
    run = lab.psrun("--server_num", 1, "sh", "-c", script).wait_for("] up", 2)
    lab.write("go", "")
    run.expect(3)
    assert read(lab.dir / "order").split() == ["trainer.0", "pserver.0"]


@pytest.mark.parametrize(
    ("server", "status"),
    [
        ("trap 'sleep 600' TERM; touch up; while :; do sleep 0.05; done", 137),
        ("trap '' TERM; touch up; while :; do echo row >> model; sleep 0.01; done", 137),
        ("(trap 'sleep 600' TERM; touch up; while :; do sleep 0.05; done); true", 137),
        ("trap '' TERM; touch up; exec sleep 600", 0),
    ],
)
def test_a_server_that_is_killed_while_it_saves_fails_the_job(lab, server, status):
    script = f"[ $PSRUN_ROLE = pserver ] || until [ -e up ] && exit; do sleep 0.01; done; {server}"
    run = lab.psrun("--server_num", 1, "--server_wait", 0, "--grace", 2, "sh", "-c", script)
    failure = "job failed: pserver.0 was still busy at the end of --grace (2 s)"
    assert (failure in run.expect(status).err) == (status != 0)


def test_ctrl_z_between_attempts_holds_the_next_one_back(lab):
    script = "[ $PSRUN_RESTART_COUNT = 3 ] || exit 3; touch again"
    flags = ("--server_num", 0, "--max_restart", 3)
    run = lab.psrun(*flags, "sh", "-c", script, preexec_fn=os.setpgrp)
    run.wait_for("restart 3 of 3").send(signal.SIGTSTP)
    wait_until(lambda: state(run.pid) == "T")
    wait_until(
        lambda: re.search(r"running, attempt 4(?s:.*)pending", lab.psctl("status").expect(0).out)
    )
    assert not (lab.dir / "again").exists()
    run.send(signal.SIGCONT)
    run.expect(0)
