"""The console and the log folder."""

import collections
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from harness import PSRUN, ROOT, read, wait_until
from hosts import UNTIL_EVENT

ONE = ("--server_num", 0, "--worker_num", 1)
HAS_ITS_LOG = UNTIL_EVENT % "process_started"


def peak_memory_kib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", read(f"/proc/{pid}/status"))[1])


def test_the_console_shows_output_and_where_the_logs_are(lab):
    run = lab.psrun("sh", "-c", "echo out; echo err >&2").expect(0)
    assert "[trainer.1] out\n" in run.out and "[pserver.0] err\n" in run.out
    assert f"logs in {lab.dir}/logs" in run.err and "psrun" not in run.out
    assert "\x1b" not in run.out + run.err


def test_a_log_that_was_removed_before_the_first_line_is_made_again(lab):
    lab.psrun(*ONE, "sh", "-c", f"{HAS_ITS_LOG}; rm logs/workerlog.0; echo first").expect(0)
    assert lab.log("workerlog.0") == "first\n"


def test_a_role_that_removes_the_log_folder_still_shows_its_last_words(lab):
    script = f"{HAS_ITS_LOG}; rm -r logs; echo last words; exit 3"
    run = lab.psrun(*ONE, "sh", "-c", script).expect(3)
    assert "No such file or directory; the job goes on" in run.err and "| last words" in run.err


def test_result_json_holds_any_folder_name(lab):
    folder = 'a "b" \\ é'
    lab.psrun("--log_dir", folder, "sleep", "0.05").expect(0)
    for process in lab.result(folder)["processes"]:
        assert os.path.dirname(process["log"]) == str(lab.dir / folder)
        assert process["cpu_seconds"] >= 0 and process["seconds"] >= 0.05


def test_logs_hold_the_exact_bytes(lab):
    script = r"printf 'a\r\n\377\0'; echo b > /dev/stderr; printf '10%%\r20%%\rend'"
    run = lab.psrun(*ONE, "sh", "-c", script).expect(0)
    assert (lab.dir / "logs/workerlog.0").read_bytes() == b"a\r\n\xff\0b\n10%\r20%\rend"
    assert run.out.endswith("[trainer.0] 10%\n[trainer.0] 20%\n[trainer.0] end\n")


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (["--console", "none"], []),
        (
            ["--console", "trainer.1 , pserver", "--no_prefix"],
            ["pserver.0", "pserver.1", "trainer.1"],
        ),
    ],
)
def test_console_chooses_whose_output_is_shown(lab, flags, shown):
    run = lab.psrun(*flags, "sh", "-c", "echo $PSRUN_NAME").expect(0)
    assert sorted(run.out.splitlines()) == shown
    assert lab.log("workerlog.0") == "trainer.0\n"


def test_print_config_false_drops_only_the_table(lab):
    assert "ENDPOINT" in lab.psrun("true").expect(0).err
    assert "ENDPOINT" not in lab.psrun("--print_config", "False", "true").expect(0).err


@pytest.mark.parametrize("flags", [[], ["--local_nodes", 2]])
def test_a_late_reader_gets_every_line_whole_and_in_order(lab, flags):
    script = "seq 200000; touch done$PSRUN_NAME; until [ -e go ]; do sleep 0.01; done"
    run = lab.psrun(*flags, "sh", "-c", script, stdout=subprocess.PIPE)
    wait_until(lambda: len(list(lab.dir.glob("done*"))) == 4)
    lab.write("go", "")
    lines = collections.defaultdict(list)
    for line in run.process.stdout:
        tag, number = line.split()
        lines[tag].append(int(number))
    run.expect(0)
    assert list(lines.values()) == [list(range(1, 200001))] * 4


def test_head_does_not_end_or_hang_the_job(lab):
    pipeline = f"{PSRUN} seq 300000 | head -n 3; exit ${{PIPESTATUS[0]}}"
    assert len(lab.spawn("bash", "-c", pipeline).expect(0).out.splitlines()) == 3
    assert lab.log("workerlog.1").endswith("\n300000\n")


@pytest.mark.parametrize(
    ("flags", "stderr_too"), [([], False), ([], True), (["--local_nodes", 2], False)]
)
def test_a_stalled_reader_holds_up_neither_the_job_nor_the_exit(lab, flags, stderr_too):
    script = "seq 500000; [ $PSRUN_NAME = trainer.1 ] && exit 3; exec sleep 600"
    stderr = {"stderr": subprocess.STDOUT} if stderr_too else {}
    run = lab.psrun(*flags, "sh", "-c", script, stdout=subprocess.PIPE, **stderr)
    wait_until((lab.dir / "logs/result.json").exists)
    assert run.running and lab.result()["exit_code"] == 3
    run.expect(3)
    assert stderr_too or "job failed: trainer.1" in run.err


@pytest.mark.parametrize(
    "flood",
    [
        "head -c 200M /dev/zero",
        pytest.param("head -c 1G /dev/zero", marks=pytest.mark.slow),
        pytest.param("yes $(seq -s . 40) | head -c 10G", marks=pytest.mark.slow),
    ],
)
def test_a_flood_leaves_memory_flat(lab, flood):
    lab.let_freed_memory_go()
    script = f"{flood}; touch done; exec sleep 600"
    run = lab.psrun(*ONE, "--log_max_size", "4M", "sh", "-c", script, stdout=subprocess.DEVNULL)
    wait_until((lab.dir / "done").exists, timeout=240)
    assert peak_memory_kib(run.supervisor) < 60_000
    run.send(signal.SIGTERM)
    run.expect(143)


def test_rotation_keeps_whole_lines_and_one_older_file(lab):
    lab.psrun(*ONE, "--log_max_size", "10K", "sh", "-c", "seq 20000; exit 1").expect(1)
    old, new = lab.log("workerlog.0.old"), lab.log("workerlog.0")
    numbers = [int(line) for line in (old + new).splitlines()]
    assert 10_000 < len(old) <= 10240 and len(new) <= 10240 and old.endswith("\n")
    assert numbers == list(range(numbers[0], 20001))
    assert lab.result()["cause"]["tail"][-1] == "20000"


def test_a_full_disk_is_a_warning_and_the_tail_is_still_shown(lab, network):
    small = 'mkdir logs && mount -t tmpfs -o size=64k none logs && exec "$@"'
    via = ["unshare", "--mount", "sh", "-c", small, "sh"]
    run = lab.psrun(*ONE, "sh", "-c", "seq 100000; echo the end; exit 3", via=via).expect(3)
    assert "No space left on device; the job goes on" in run.err
    assert "  | the end\n" in run.err and run.out.count("\n") == 100001


def test_a_file_size_limit_does_not_kill_psrun(lab):
    via = ["sh", "-c", 'ulimit -f 16; exec "$@"', "sh"]
    run = lab.psrun(*ONE, "--console", "none", "seq", 100000, via=via).expect(0)
    assert "File too large" in run.err


def test_a_log_folder_with_spaces(lab):
    lab.psrun("--log_dir", "my logs/run 1/", "sh", "-c", 'echo "$PSRUN_LOG_DIR"').expect(0)
    assert lab.log("serverlog.1", "my logs/run 1") == f"{lab.dir}/my logs/run 1\n"


@pytest.mark.parametrize("folder", ["file", "file/below", "/proc/logs"])
def test_an_unwritable_log_folder_starts_nothing(lab, folder):
    lab.write("file", "mine")
    run = lab.psrun("--log_dir", folder, "touch", "started").expect(125)
    assert f"log folder {lab.dir / folder}" in run.err and "--log_dir" in run.err
    assert not (lab.dir / "started").exists() and read(lab.dir / "file") == "mine"


def test_history_keeps_five_runs_and_nobody_elses_files_are_lost(lab):
    foreign = ["notes.txt", "workerlog.7", "history/mine/workerlog.0", "result.json", "workerlog.0"]
    for name in foreign:
        lab.write(f"logs/{name}", "mine")
    for number in range(8):
        lab.psrun(*ONE, "echo", number).expect(0)
    assert lab.log("workerlog.0") == "7\n"
    kept = sorted(read(path) for path in lab.dir.glob("logs/history/[0-9]*/workerlog.0"))
    assert kept == [f"{number}\n" for number in range(2, 7)]
    for name in [*foreign[:3], "result.json.kept", "workerlog.0.kept"]:
        assert lab.log(name) == "mine"


def test_jobs_that_start_together_get_separate_ports_and_logs(lab):
    script = "echo at $PSRUN_ENDPOINT $PSRUN_LOG_DIR; until [ -e go ]; do sleep 0.01; done"
    runs = [lab.psrun("sh", "-c", script) for _ in range(4)]
    lines = [line.split() for run in runs for line in run.wait_for("] at", 4).out.splitlines()]
    lab.write("go", "")
    assert sum("another job is using" in run.expect(0).err for run in runs) == 3
    assert len({line[2] for line in lines}) == 16 and len({line[3] for line in lines}) == 4


def test_result_json_has_no_environment_value(lab):
    lab.psrun("--env", "TOKEN=hunter2", "false", env={"OTHER": "hunter2"}).expect(1)
    assert "hunter2" not in str(lab.result())


def test_result_json_still_has_every_field_of_format_1(lab):
    sample = json.loads(read(ROOT / "tests/fixtures/results/format-1/result.json"))
    lab.psrun(sys.executable, "-c", "raise ValueError").expect(1)
    result = lab.result()
    assert result["format"] == sample["format"] and result.keys() >= sample.keys()
    assert result["cause"].keys() >= sample["cause"].keys()
    assert result["processes"][0].keys() >= sample["processes"][0].keys()
    assert result["processes"][0]["max_rss_bytes"] > 0 and not [
        name for name in os.listdir(lab.dir / "logs") if name.startswith(".result")
    ]
