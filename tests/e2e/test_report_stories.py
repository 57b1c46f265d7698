"""What the report page tells of real jobs, and how it looks in Chromium."""

import html
import json
import re
import zlib

import pytest
from frameworks import require
from harness import ROOT, wait_until
from hosts import BLOCK, UNTIL_EVENT, ElasticJob, Job

CASCADE = ["--server_num", 1, "--worker_num", 1, ROOT / "tests/e2e/jobs/socket_cascade.py", 0.3]


def page(lab, folder="logs"):
    lab.psctl("--log_dir", folder, "report").expect(0)
    return html.unescape(lab.log("report.html", folder))


def kinds(text, row):
    return re.findall(rf'<i class="(\w+)"[^>]*title="{row}', text)


def test_a_leader_that_leaves_is_no_failure(lab):
    job = ElasticJob(lab, 3, "2:3", "--log_dir", "logs", "--workers_per_node=1").add(0)
    job.nodes[0].wait_for("waiting")
    job.add(1, 2).nodes[0].wait_for("of 3")
    job.give_notice(0).nodes[1].wait_for("of 2")
    job.finish("logs")
    text = page(lab)
    changes = text[text.index("<h2>Nodes") : text.index("<h2>Timeline")]
    assert re.findall(r"(\S+) left", re.sub("<.*?>", " ", changes)) == ["127.0.0.1"]
    assert re.search(r"127\.0\.0\.[23] .*lead", changes) and "from 3 to 2" in changes
    assert "failed" not in kinds(text, "") and 'class="cause"' not in text


def test_a_lost_nodes_processes_have_run(lab):
    job = Job(lab, 2, "--server_num", 0, "--worker_num", 2).run_script(BLOCK)
    wait_until(lambda: lab.log("events.jsonl", "logs0").count("process_started") == 2)
    job.kill(1)
    job.expect(125)
    text = page(lab, "logs0")
    assert kinds(text, "trainer.1") == ["lost"] and "not run" not in text


def test_each_cause_has_its_time_and_each_attempt_its_row(lab):
    lab.psrun("--server_num", 0, "--worker_num", 1, "--max_restart", 2, "false").expect(1)
    text = page(lab)
    assert len(re.findall(r"<b>[^<]*, at [\d.]+ m?s:", text)) == 3
    assert kinds(text, r"attempt \d") == ["failed"] * 3


def test_the_note_on_an_early_exit_is_there(lab):
    script = f"""[ $PSRUN_INDEX = 0 ] && exit
        {UNTIL_EVENT % "process_exited"}
        echo Connection reset by peer; exit 1"""
    lab.psrun("--server_num", 0, "--worker_num", 2, "sh", "-c", script).expect(1)
    assert "trainer.0 exited with status 0 before this, perhaps too early" in page(lab)


def test_equal_stacks_are_folded_behind_the_odd_one(lab):
    script = "[ $PSRUN_INDEX = 200 ] && exec sleep 600; read line <fifo"
    lab.spawn("mkfifo", "fifo").expect(0)
    flags = ["--server_num", 0, "--worker_num", 256, "--stall_timeout", 5]
    lab.psrun(*flags, "sh", "-c", script).expect(124)
    odd, rest = re.findall(r"<th>stuck</th><td>(.*)", page(lab))
    assert odd.startswith("trainer.200: ") and "more" in rest


def test_colour_codes_go_and_a_cut_is_marked(lab):
    script = r"""
        print("\x1b[31mred\x1b[0m", "x" * 100000, end="")
        raise ValueError("bad gradient")
        """
    lab.psrun("--server_num", 0, "--worker_num", 1, lab.write("job.py", script)).expect(1)
    assert re.search(r"red x+ ?\[\.\.\.\].*Traceback(.*\n)+ValueError: bad gradient", page(lab))


@pytest.fixture
def chromium(lab, network):
    """On a host of its own, where it can call nobody."""
    command = [*network.add("browser").via, require("/usr/bin/chromium"), "--headless"]

    def run(*words):
        flags = ["--no-sandbox", "--allow-file-access-from-files", "--user-data-dir=profile"]
        out = lab.spawn(*command, *flags, *words).expect(0, timeout=120).out
        wait_until(lambda: not lab.survivors())
        return out

    return run


@pytest.mark.frameworks
def test_the_page_fits_a_phone(lab, chromium):
    lab.psrun("--job_id", "long" * 15, *CASCADE).expect(1)
    page(lab)
    frame = """<iframe src="logs/report.html" width=360 height=5000 onload="
        const page = this.contentDocument;
        document.title = JSON.stringify([
          page.documentElement.scrollWidth, page.querySelector('.lane i.failed').offsetWidth])">"""
    measured = chromium("--dump-dom", lab.write("phone.html", frame).as_uri())
    width, bar = json.loads(re.search("<title>(.*?)</title>", measured)[1])
    assert width <= 360 and bar > 100


@pytest.mark.frameworks
def test_the_bars_are_printed(lab, chromium):
    lab.psrun(*CASCADE).expect(1)
    page(lab)
    chromium("--print-to-pdf=page.pdf", (lab.dir / "logs/report.html").as_uri())
    pdf = (lab.dir / "page.pdf").read_bytes()
    streams = re.findall(rb"FlateDecode.*?stream\r?\n(.*?)endstream", pdf, re.S)
    drawing = b"".join(zlib.decompressobj().decompress(each) for each in streams)
    victims_brown = b".5412 .3961 .3216 rg"
    assert drawing.count(victims_brown) == 2  # Its key and its bar.
