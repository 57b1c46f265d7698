"""Who is named when connected processes fail one after another. bench/blame has real runtimes."""

import sys

import pytest
from harness import read, wait_until
from hosts import Job

# A star around one server. Once `go` exists, each process runs the file that has its name.
STAR = """
    import os, re, select, socket, struct, sys, time

    name = os.environ["PSRUN_NAME"]
    host, port = os.environ["ENDPOINTS"].split(":")
    if name == "pserver.0":
        listener = socket.create_server((host, int(port)))
        links = [listener.accept()[0] for _ in range(int(os.environ["TRAINER_NUM"]))]
    else:
        links = [socket.socket()]
        time.sleep(0.2)  # psrun's first look finds it unconnected.
        while links[0].connect_ex((host, int(port))):
            time.sleep(0.01)

    def until(path):
        while not os.path.exists(path):
            time.sleep(0.01)

    def hang_up(reset=False):
        for link in links:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
            link.close()

    def lose_peer():
        select.select(links, [], [])

    # Its descriptors show which sockets it watches, and whose hang-up it has taken.
    def until_psrun_has(entry, *any_of):
        entry = "|".join(entry % os.fstat(link.fileno()).st_ino for link in any_of)
        while not re.search(entry, os.popen(f"cat /proc/{os.getppid()}/fdinfo/* 2>&1").read()):
            print("step")

    def leave(status, words=""):
        print(words, file=sys.stderr)
        os.rename(name, name + ".left")
        os._exit(status)

    for link in links:
        until_psrun_has("inotify wd:.* ino:%x ", link)
    print("watched")
    until("go")
    exec(open(name).read())
    """
WAITS = "time.sleep(600)"
FOLLOWS = "lose_peer(); leave(1)"
# A launcher that may not trace its children, as in a container, gets no copies of their sockets.
NO_COPIES = """
    import ctypes, os, struct, sys
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 438), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
    os.execv(sys.argv[1], sys.argv[1:])
    """


def star(lab, server, *trainers, nodes=1, flags=(), via=()):
    lab.write("star.py", STAR), lab.write("pserver.0", server)
    for index, code in enumerate(trainers):
        lab.write(f"trainer.{index}", code)
    counts = ("--server_num", 1, "--worker_num", len(trainers), "--python", sys.executable)
    job = Job(lab, nodes, "--settle", 600, *counts, *flags).start_all("star.py", via=via)

    def all_are_watched():
        return sum("watched" in read(log) for log in lab.dir.glob("logs?/*log.?")) > len(trainers)

    wait_until(all_are_watched)
    lab.write("go", "")
    return job


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("way", ["close", "reset", "close, and no copies"])
def test_the_first_to_hang_up_is_named_though_it_exits_last(lab, nodes, way):
    culprit = f"hang_up({way == 'reset'}); until('trainer.0.left'); leave(3, 'bad batch')"
    via = [sys.executable, lab.write("confine.py", NO_COPIES)] if "copies" in way else []
    # A reset leaves no trace, so psrun must get a turn before the victim has gone.
    patient = "lose_peer(); until_psrun_has('events: 40000000 data: +%x ', *links); leave(1)"
    follows = patient if way == "reset" else FOLLOWS
    job = star(lab, follows, follows, culprit, nodes=nodes, via=via)
    block = job.expect_one_verdict(3)
    assert "job failed: trainer.1 " in block and "bad batch" in block and "unsure" not in block


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("words", ["part-3: unexpected EOF", "metrics: connection refused"])
def test_a_process_whose_peers_are_well_is_no_victim_whatever_it_says(lab, nodes, words):
    block = star(lab, WAITS, WAITS, f"leave(4, {words!r})", nodes=nodes).expect_one_verdict(4)
    assert "job failed: trainer.1 " in block and "victim" not in block


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_trainer_that_left_too_early_is_named(lab, nodes):
    block = star(lab, FOLLOWS, WAITS, "leave(0)", nodes=nodes).expect_one_verdict(1)
    assert "trainer.1 exited with status 0 before this" in block
    assert lab.result("logs0")["cause"]["left_early"] == ["trainer.1"]


def test_a_suspect_that_outlasts_the_wait_is_shown_as_a_candidate(lab):
    job = star(lab, "hang_up(); " + WAITS, FOLLOWS, flags=("--settle", 0.3))
    assert "cannot tell which failed first: trainer.0 or pserver.0" in job.expect_one_verdict(1)
    assert lab.result("logs0")["cause"]["candidates"] == ["trainer.0", "pserver.0"]


def test_a_clean_stop_lists_no_failures(lab):
    slow = "import signal; signal.signal(15, lambda *_: (until('pserver.0.left'), leave(0)));"
    job = star(lab, FOLLOWS, slow + "print('ready'); " + WAITS, WAITS)
    job.nodes[0].wait_for("ready").send(15)
    labels = {line.split()[0] for line in job.expect_one_verdict(143).splitlines()}
    assert labels == {"psrun:", "stopped"}


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("echo connection refused; exit 137", 137),
        ("echo connection refused, retrying; sleep 0.5; echo the loss is nan; exit 4", 4),
    ],
)
def test_without_connections_old_or_beside_the_point_words_make_no_victim(lab, script, status):
    script = f"[ $PSRUN_NAME = trainer.0 ] || exec sleep 600; {script}"
    assert "victim" not in lab.psrun("--settle", 600, "sh", "-c", script).expect(status).err


def test_a_traceback_that_the_program_went_on_from_is_not_the_reason(lab):
    source = """
        import time, traceback
        try:
            import fast_kernels
        except ImportError:
            traceback.print_exc()
        for step in range(9):
            time.sleep(0.2)
            print("step", step)
        raise SystemExit("the loss is nan")
        """
    run = lab.psrun("--console", "none", lab.write("job.py", source)).expect(1)
    assert "loss is nan" in run.err and "fast_kernels" not in run.err
    assert lab.result()["cause"]["remedy"] is None
