"""psctl report."""

import json
import re
import shutil
from html.parser import HTMLParser

import pytest
from harness import ROOT, read
from hosts import UNTIL_GO

RELEASED = ROOT / "tests/fixtures/logs/format-1"
MARKUP = '</pre><script>alert("&amp;")</script><img src=x>'
ONE_TRAINER = ["--server_num", 0, "--worker_num", 1]


class Page(HTMLParser):
    """Its text, and each row's bars as (kind, where it begins, where it ends) in percent."""

    def __init__(self, path):
        super().__init__()
        self.text, self.bars = "", {}
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        values = dict(attrs)
        assert tag not in ("script", "img", "link") and not values.keys() & {"src", "href"}
        if "title" in values:
            left, width = map(float, re.findall(r"([\d.]+)%", values["style"]))
            bar = (values["class"], round(left), round(left + width))
            self.bars.setdefault(values["title"].rpartition(": ")[0], []).append(bar)

    def handle_data(self, data):
        self.text += data


def report(lab):
    assert "logs/report.html" in lab.psctl("report").expect(0).err
    return Page(lab.dir / "logs/report.html")


def cause(process, reason):
    return {"process": process, "host": "a", "reason": reason, "tail": [f"tail of {reason}"]}


def event(second, name, attempt=0, **fields):
    time = f"2026-01-31T09:{30 + second // 60}:{second % 60:02}.500Z"
    return json.dumps({"format": 1, "time": time, "event": name, "attempt": attempt, **fields})


def run_of(process, host, begin, end, code, attempt=0):
    who = {"process": process, "host": host, "pid": 100 + begin}
    how = {"exit_code": code, "signal": 15 if code is None else None}
    return [
        event(begin, "process_started", attempt, **who),
        event(end, "process_exited", attempt, **who, **how, stopped_by_psrun=code is None),
    ]


@pytest.fixture
def two_attempts(lab):
    """A job of 100 s that loses a node, and fails in its second attempt."""
    last = cause("t.0", "second")
    history = [
        {"attempt": 0, "nodes": 2, "seconds": 45, "cause": cause(None, "first")},
        {"attempt": 1, "nodes": 1, "seconds": 55, "cause": last},
    ]
    process = {"name": "t.0", "host": "a", "pid": 150, "exit_code": 3, "seconds": 50}
    result = {"format": 1, "job_id": "j", "status": "failed", "exit_code": 3, "attempts": 2}
    result.update(seconds=100, cause=last, processes=[process], history=history)
    lab.write("logs/result.json", json.dumps(result))
    return [
        event(0, "job_started", job_id="j"),
        event(0, "node_joined", host="a"),
        event(2, "node_joined", host=MARKUP),
        *reversed(run_of("t.0", "a", 5, 10, 1)),
        event(10, "process_restarting", process="t.0", host="a", cause=cause("t.0", "alone")),
        *run_of("t.0", "a", 12, 45, None),
        event(5, "process_started", process="t.1", host=MARKUP, pid=7),
        event(40, "node_lost", host=MARKUP),
        event(45, "attempt_ended", cause=cause(None, "first")),
        event(46, "from_the_future", host=[1], more={}),
        *run_of("t.0", "a", 50, 100, 3, attempt=1),
        *run_of("t.1", "a", 50, 60, 2, attempt=1),
        event(60, "process_tolerated", 1, process="t.1", host="a", cause=cause("t.1", "borne")),
        event(100, "attempt_ended", 1, cause=last),
    ]


def test_events_become_a_timeline_despite_a_torn_last_line(lab, two_attempts):
    lab.write("logs/events.jsonl", "\n".join([*two_attempts, event(100, "job_ended")[:-9]]))
    page = report(lab)
    assert page.bars == {
        "attempts": [("failed", 5, 45), ("failed", 50, 100)],
        "attempt 1": [("failed", 5, 45)],
        "attempt 2": [("failed", 50, 100)],
        "a": [("present", 0, 100)],
        MARKUP: [("lost", 2, 40)],
        "t.0": [("survived", 5, 10), ("stopped", 12, 45), ("failed", 50, 100)],
        "t.1": [("survived", 50, 60), ("lost", 5, 40)],
    }
    assert re.findall(r"tail of (\w+)", page.text) == ["second", "alone", "first", "borne"]
    assert "Skipped 1 unreadable line " in page.text and "missing" not in page.text


def test_history_alone_gives_the_attempts(lab, two_attempts):
    page = report(lab)
    assert page.bars == {
        "attempts": [("failed", 0, 45), ("failed", 45, 100)],
        "attempt 1": [("failed", 0, 45)],
        "attempt 2": [("failed", 45, 100)],
        "t.0": [("failed", 45, 95)],
    }
    assert re.findall(r"tail of (\w+)", page.text) == ["second", "first"]


def test_a_released_log_folder_has_a_page(lab):
    lab.psctl("--log_dir", RELEASED, "report", "--output", "page.html").expect(0)
    page = Page(lab.dir / "page.html")
    assert page.bars["pserver.0"] == [("stopped", 0, 100)]
    assert page.bars["trainer.0"] == [("failed", 0, 99)]
    for words in ["Job sample: timed out", "trainer.0 stalled", "step 1", "<string>:1 in <module>"]:
        assert words in page.text
    assert "events.jsonl is missing" in page.text
    assert not (RELEASED / "report.html").exists()


def test_a_roles_text_stays_text(lab):
    script = r'printf "%s\377\033[31m\n" "$0"; exit 3'
    flags = [*ONE_TRAINER, "--job_id", MARKUP, "--max_restart", 1]
    lab.psrun(*flags, "sh", "-c", script, MARKUP).expect(3)
    page = report(lab)
    assert f"Job {MARKUP}: failed" in page.text and "2 attempts" in page.text
    assert "trainer.0 exited with status 3" in page.text and f"{MARKUP}\ufffd\n" in page.text
    assert page.bars["trainer.0"][-1][0] == "failed"


def test_a_job_that_never_started_has_its_cause(lab):
    lab.psrun("no-such-program").expect(127)
    assert "no-such-program was not found" in report(lab).text


def test_the_page_follows_its_run_into_history(lab):
    lab.psrun(*ONE_TRAINER, "true").expect(0)
    report(lab)
    assert [bar[0] for bar in report(lab).bars["trainer.0"]] == ["succeeded"]
    assert lab.log(".psrun").count("report.html") == 1
    run = lab.psrun(*ONE_TRAINER, "sh", "-c", UNTIL_GO).wait_for("] up")
    assert "succeeded" in lab.log("history/1/report.html") and not lab.log("report.html")
    assert "still running" in lab.psctl("report").expect(1).err
    lab.write("go", "")
    run.expect(0)


def test_someone_elses_page_is_kept(lab):
    shutil.copytree(RELEASED, lab.dir / "logs")
    mine = lab.write("logs/report.html", "<!doctype html>mine")
    assert "--output" in lab.psctl("report").expect(1).err
    assert read(mine) == "<!doctype html>mine" and "report" not in lab.log(".psrun")


def test_mistakes_are_named(lab):
    assert "--log_dir" in lab.psctl("report").expect(1).err
    shutil.copytree(RELEASED, lab.dir / "logs")
    assert "cannot write no/page" in lab.psctl("report", "--output", "no/page").expect(1).err
    lab.write("logs/result.json", '{"format": 1, "processes": [7]}')
    assert "damaged" in lab.psctl("report").expect(1).err
    assert not lab.log("report.html")
