"""How a job on one machine ends, and what it says."""

import re
import signal
import sys

import pytest
from harness import PSRUN, read, state, wait_until

SERVERS_BLOCK = '[ "$TRAINING_ROLE" = PSERVER ] && exec sleep 600; '


def block_of(run):
    return run.err[run.err.rindex("psrun: ") :]


def by_name(result):
    return {process["name"]: process for process in result["processes"]}


def test_servers_that_block_for_ever_are_stopped_on_purpose(lab):
    run = lab.psrun("--server_wait", "0.1", "sh", "-c", SERVERS_BLOCK + "echo done").expect(0)
    assert "stopping pserver.0, pserver.1, as intended" in run.err
    assert re.match(r"psrun: job \w+ succeeded in", block_of(run))
    result = lab.result()
    assert (result["status"], result["exit_code"], result["cause"]) == ("succeeded", 0, None)
    stopped = {name: process["stopped_by_psrun"] for name, process in by_name(result).items()}
    assert stopped == {"pserver.0": True, "pserver.1": True, "trainer.0": False, "trainer.1": False}


def test_servers_may_end_by_themselves_after_the_trainers(lab):
    script = """
        if [ $TRAINING_ROLE = TRAINER ]; then echo $$ > trainer; exit; fi
        until [ -s trainer ] && ! kill -0 $(cat trainer); do sleep 0.01; done; echo saved"""
    lab.psrun("--worker_num", 1, "--server_wait", "inf", "sh", "-c", script).expect(0)
    assert lab.log("serverlog.0").endswith("saved\n")


@pytest.mark.parametrize(("on_term", "status"), [(0, 0), (143, 0), (9, 9)])
def test_a_server_that_fails_to_shut_down_fails_the_job(lab, on_term, status):
    script = f"""
        if [ $TRAINING_ROLE = TRAINER ]; then until [ -e up ]; do sleep 0.01; done; exit; fi
        trap 'exit {on_term}' TERM; touch up; while :; do sleep 0.05; done"""
    run = lab.psrun("--server_num", 1, "--server_wait", 0, "sh", "-c", script).expect(status)
    assert ("pserver.0 exited with status 9 while shutting down" in run.err) == (status != 0)


@pytest.mark.parametrize("name", ["trainer.3", "trainer.0", "pserver.1"])
def test_any_failure_ends_the_job_with_its_status_and_its_block(lab, name):
    script = f'[ $PSRUN_NAME = {name} ] && {{ seq 30; echo "it broke" >&2; exit 3; }}; sleep 600'
    run = lab.psrun("--worker_num", 4, "sh", "-c", script, "a b").expect(3)
    result = lab.result()
    cause, block = result["cause"], block_of(run)
    assert block.startswith(f"psrun: job failed: {name} exited with status 3\n")
    assert f"127.0.0.1, pid {by_name(result)[name]['pid']}" in block
    assert f"sh -c '{script}' 'a b'" in block
    assert "  | 30\n  | it broke\n" in block and "| 5\n" not in block
    assert cause["log"] in block and read(cause["log"]).endswith("it broke\n")
    assert (result["status"], result["exit_code"]) == ("failed", 3)
    assert (cause["process"], cause["exit_code"], cause["signal"]) == (name, 3, None)
    assert cause["command"][1:] == ["-c", script, "a b"] and cause["tail"][-1] == "it broke"
    assert sum(process["stopped_by_psrun"] for process in result["processes"]) == 5


def test_the_shown_command_can_be_pasted(lab):
    words = ["", "it's", "a\nb", "$HOME", "*", "é", "\t", b"\xff"]
    run = lab.psrun("sh", "-c", 'printf "%s|" "$@" > $0$PSRUN_NAME; exit 1', "seen", *words)
    command = re.search(r"  command +(.*)", run.expect(1).err)[1]
    lab.spawn("bash", "-c", command).expect(1)
    name = lab.result()["cause"]["process"]
    assert (lab.dir / "seen").read_bytes() == (lab.dir / f"seen{name}").read_bytes()


def test_a_segfault_is_named(lab):
    script = SERVERS_BLOCK + f"exec {sys.executable} -c 'import ctypes; ctypes.string_at(0)'"
    run = lab.psrun("--worker_num", 1, "sh", "-c", script).expect(139)
    assert "trainer.0 was killed by SIGSEGV (segmentation fault)" in block_of(run)
    assert "in string_at" in block_of(run)
    assert (lab.result()["cause"]["signal"], lab.result()["cause"]["exit_code"]) == (11, None)


def test_exit_9_is_not_sigkill(lab):
    assert "exited with status 9" in lab.psrun("sh", "-c", "exit 9").expect(9).err


@pytest.mark.parametrize(("name", "status"), [("KILL", 137), ("TERM", 143)])
def test_a_server_killed_in_mid_run_is_named(lab, name, status):
    run = lab.psrun("sh", "-c", "echo pid $$; exec sleep 600").wait_for("pid ", 4)
    lab.spawn("sh", "-c", f"kill -{name} {lab.log('serverlog.1').split()[1]}").expect(0)
    assert f"pserver.1 was killed by SIG{name}\n" in block_of(run.expect(status))
    assert "stopped   pserver.0, trainer.0, trainer.1\n" in block_of(run)


def test_a_server_that_exits_0_early_is_a_warning(lab):
    script = "[ $TRAINING_ROLE = PSERVER ] || until [ -e go ]; do sleep 0.01; done"
    run = lab.psrun("sh", "-c", script).wait_for("trainers are still running")
    lab.write("go", "")
    run.expect(0)


def test_an_early_failure_interrupts_a_large_start(lab):
    lab.psrun("--server_num", 0, "--worker_num", 1000, "false").expect(1)
    processes = lab.result()["processes"]
    assert len(processes) == 1000 and processes[-1]["pid"] is None


def test_a_role_that_ignores_sigterm_is_killed_after_the_grace(lab):
    script = """
        if [ $TRAINING_ROLE = PSERVER ]; then trap '' TERM; touch deaf; exec sleep 600; fi
        until [ -e deaf ]; do sleep 0.01; done; exit 4"""
    run = lab.psrun("--server_num", 1, "--grace", "200ms", "sh", "-c", script).expect(4)
    assert "pserver.0 did not end within --grace" in run.err
    assert by_name(lab.result())["pserver.0"]["signal"] == 9


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_on_a_stop_request_trainers_save_while_servers_are_up(lab, number, wrapped):
    lab.write(
        "role",
        """
        #!/bin/sh
        save() {
          echo saving
          [ $TRAINING_ROLE = PSERVER ] || until [ -e go ]; do sleep 0.01; done
          echo $TRAINING_ROLE >> order; exit 0
        }
        trap save TERM; echo up; while :; do sleep 0.05; done
        """,
    )
    # The wrapper dies of SIGTERM at once, while the program under it is still saving.
    command = ["sh", "-c", "./role; true"] if wrapped else ["./role"]
    run = lab.psrun(*command).wait_for("] up", 4)
    run.send(number)
    run.wait_for("saving", 2)
    assert "saving" not in lab.log("serverlog.0")
    lab.write("go", "")
    run.expect(128 + number)
    assert read(lab.dir / "order").split() == ["TRAINER"] * 2 + ["PSERVER"] * 2
    assert lab.result()["status"] == "stopped"


def test_a_signal_to_both_of_psruns_processes_is_one_request(lab):
    script = "trap 'echo saving; until [ -e go ]; do sleep 0.01; done; exit' TERM; echo up; "
    run = lab.psrun("--server_num", 0, "sh", "-c", script + "while :; do sleep 0.05; done")
    run.wait_for("] up", 2)
    lab.spawn("kill", "-TERM", run.supervisor).expect(0)
    run.wait_for("saving", 2).send(signal.SIGTERM)
    lab.psctl("status").expect(0)
    lab.write("go", "")
    run.expect(143)
    assert all(process["signal"] is None for process in lab.result()["processes"])


def test_nohup_is_respected(lab):
    script = "echo up; until [ -e go ]; do sleep 0.01; done"
    run = lab.psrun("sh", "-c", script, via=["nohup"]).wait_for("] up", 4)
    run.send(signal.SIGHUP)
    lab.psctl("status").expect(0)
    lab.write("go", "")
    run.expect(0)


def test_a_time_limit_names_who_was_late(lab):
    script = "[ $PSRUN_NAME = trainer.0 ] || sleep 600"
    run = lab.psrun("--timeout", 2, "sh", "-c", script).expect(124)
    assert "--timeout (2 s); still running: trainer.1\n" in block_of(run)
    assert lab.result()["status"] == "timed_out"


def test_an_idle_job_never_wakes_up(lab):
    if b"__tsan_init" in PSRUN.read_bytes():
        pytest.skip("ThreadSanitizer has a thread of its own that does")
    run = lab.psrun("sh", "-c", "echo up; exec sleep 600").wait_for("] up", 4)
    pids = (run.pid, run.supervisor)

    def switches():
        tasks = [task for pid in pids for task in (lab.dir / f"/proc/{pid}/task").iterdir()]
        assert all(state(pid) for pid in pids)
        return [re.findall(r"ctxt_switches:\s+(\d+)", read(task / "status")) for task in tasks]

    def still_for_a_while():
        before = switches()
        lab.spawn("sleep", "1.2").expect(0)
        return switches() == before

    wait_until(still_for_a_while, timeout=10)
    run.send(signal.SIGTERM)
    run.expect(143)
