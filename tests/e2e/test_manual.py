"""The guides' examples do what the guides say, and the manual's links lead somewhere."""

import re
import signal

import pytest
from frameworks import PREFIX, require
from harness import ROOT
from tables import PYTHON

VARYING = r"\d+(?:\.\d+){3}|\b[0-9a-f]{8}\b|\d\.\d s"


class Page:
    def __init__(self, name):
        self.text = (ROOT / "docs" / name).read_text()

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.text, re.M | re.S)

    def start(self, lab, containing="psrun ", via=(), **options):
        """Runs the first one-line command that has these words."""
        lines = [each for each in self.blocks("sh") if each.count("\n") == 1]
        command = next(each for each in lines if containing in each)
        return lab.spawn(*via, "sh", "-c", "exec " + command, **options)

    def check_output(self, run, which=0):
        """Addresses, job ids, times and lines of dots stand for whatever is there."""
        for line in self.blocks("text")[which].splitlines():
            pattern = ".*".join(map(re.escape, re.split(VARYING, line)))
            assert line == "..." or re.search(pattern, run.out + run.err), line


@pytest.fixture
def hosts(network):
    hosts = [network.add(name) for name in "abc"]
    network.publish_names()
    return hosts


def test_the_quick_start(lab):
    page = Page("quick-start.md")
    lab.write("model.py", page.blocks("python")[0])
    page.check_output(page.start(lab).expect(0))
    assert page.start(lab, "--local_nodes").expect(0).out.count("weight=3.00") == 4


def test_several_hosts(lab, hosts):
    page = Page("multi-host.md")
    runs = [page.start(lab, via=host.via, env={"PSRUN_SECRET": "shared"}) for host in hosts]
    for run in runs:
        run.expect(0)
    places = [process["host"] for process in lab.result()["processes"]]
    assert "".join(places) == "ab" + "aabbcc"


def test_endings(lab):
    page = Page("endings.md")
    lab.write("flaky.py", page.blocks("python")[0])
    page.check_output(page.start(lab).expect(0))


def test_diagnosing(lab):
    page = Page("diagnosing.md")
    lab.write("cascade.py", page.blocks("python")[0])
    page.check_output(page.start(lab).expect(1))


def test_preemptible_machines(lab, hosts):
    page = Page("preemptible.md")
    a, b, c = (page.start(lab, via=host.via) for host in hosts)
    a.wait_for("epoch 2/").send(signal.SIGTERM)
    a.expect(143)
    page.check_output(b.wait_for("resum"))
    b.send(signal.SIGINT)
    for run in (b, c):
        run.expect(130)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["embeddings.md", "survivors.md"])
def test_a_page_on_pytorch(lab, name):
    page = Page(name)
    lab.write("model.py", page.blocks("python")[0])
    env = {"PATH": f"{require(PREFIX)}/bin:{lab.env['PATH']}", **PYTHON}
    page.check_output(page.start(lab, env=env).expect(0))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", path.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
