"""events.jsonl, and the history in result.json."""

import json
import re
import shutil
from collections import Counter

import pytest
from harness import ROOT, wait_until
from hosts import BLOCK, Job

FAILS_ONCE = f"""
    [ $PSRUN_RESTART_COUNT = 1 ] && exit
    touch $PSRUN_NAME; [ $PSRUN_NAME = trainer.1 ] || {{ {BLOCK}; }}
    until [ $(ls *.[01] | wc -l) = 4 ]; do sleep 0.01; done; echo '<bad> "batch"'; exit 3
    """


def events(lab, folder="logs"):
    return [json.loads(line) for line in lab.log("events.jsonl", folder).splitlines()]


@pytest.mark.parametrize("nodes", [1, 2])
def test_every_attempt_is_told_once_and_with_its_cause(lab, nodes):
    lab.psrun("--local_nodes", nodes, "--max_restart", 1, "sh", "-c", FAILS_ONCE).expect(0)
    told = events(lab)
    assert Counter(each["event"] for each in told) == {
        **{"job_started": 1, "node_joined": nodes, "process_started": 8, "process_exited": 8},
        **{"attempt_ended": 2, "node_left": nodes, "job_ended": 1},
    }
    assert (told[0]["event"], told[-1]["event"]) == ("job_started", "job_ended")
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z", each["time"]) for each in told)
    (failure,) = (each for each in told if each.get("exit_code") == 3)
    assert (failure["format"], failure["attempt"], failure["process"]) == (1, 0, "trainer.1")
    first, last = lab.result()["history"]
    assert first["cause"]["tail"] == ['<bad> "batch"'] and first["nodes"] == nodes
    assert first["cause"] in [each.get("cause") for each in told]
    assert (last["attempt"], last["cause"]) == (1, None)


def test_events_are_written_as_they_happen_and_the_leaders_cover_a_lost_node(lab):
    job = Job(lab, 2).run_script(BLOCK)
    wait_until(lambda: lab.log("events.jsonl", "logs0").count("process_started") == 4)
    wait_until(lambda: lab.log("events.jsonl", "logs1").count("process_started") == 2)
    job.kill(1)
    job.expect(125)
    assert [each["host"] for each in events(lab, "logs0") if each["event"] == "node_lost"] == [
        "127.0.0.2"
    ]
    result = lab.result("logs0")
    assert result["cause"].pop("stopped") == ["pserver.0", "trainer.0"]
    assert result["history"][0]["cause"] == result["cause"]


def test_the_next_run_takes_them_to_the_history(lab):
    for _ in range(2):
        lab.psrun("true").expect(0)
    assert [len(events(lab, folder)) for folder in ("logs", "logs/history/1")] == [13, 13]


def test_a_job_that_never_began_has_its_one_attempt(lab):
    lab.psrun("missing").expect(127)
    assert [each["cause"] for each in lab.result()["history"]] == [lab.result()["cause"]]


def test_the_first_format_still_opens(lab):
    shutil.copytree(ROOT / "tests/fixtures/events/format-1", lab.dir / "logs")
    lab.psctl("report", "--output", "page.html").expect(0)
    page = (lab.dir / "page.html").read_text()
    assert "Ended attempt 1" in page and "Tolerated in attempt 2" in page and "bad shard" in page
