"""psctl profile."""

import json

import pytest
from frameworks import PREFIX, require
from hosts import NODES

# Each step ends with a barrier through trainer 0. The rank in argv takes thrice as long for it.
STEPS = """
    import os, socket, sys, time

    def load_batch(seconds):
        time.sleep(seconds)

    rank = int(os.environ["PSRUN_INDEX"])
    host, port = os.environ["PSRUN_TRAINER_ENDPOINTS"].split(",")[0].split(":")
    if rank == 0:
        listener = socket.create_server((host, int(port)))
        peers = [listener.accept()[0] for _ in range(2)]
    else:
        while (peer := socket.socket()).connect_ex((host, int(port))):
            time.sleep(0.01)
    print("up")
    while True:
        load_batch(0.15 if rank == int(sys.argv[1]) else 0.05)
        if rank == 0:
            [peer.recv(1) for peer in peers] and [peer.send(b"x") for peer in peers]
        else:
            peer.send(b"x") and peer.recv(1)
    """


def start(lab, slow, *flags, **options):
    flags = ["--server_num", 0, "--worker_num", 3, *flags]
    return lab.psrun(*flags, lab.write("steps.py", STEPS), slow, **options).wait_for("] up", 3)


def profile(lab, run, *flags):
    text = lab.psctl("profile", "--seconds", 2, *flags).expect(0).out
    lab.psctl("stop").expect(0)
    run.expect(143)
    return text


@NODES
def test_the_kernels_view_shows_whom_the_others_wait_for(lab, nodes):
    answer = json.loads(profile(lab, start(lab, 2, *nodes), "--json"))
    assert answer["slowest"] == "trainer.2"
    first, _, last = answer["trainers"]
    assert first["waiting_for_peers"] > last["waiting_for_peers"]
    assert last["sleeping"] > last["computing"] and last["places"] == []


def test_trainers_that_wait_for_nobody_have_no_slowest(lab):
    run = lab.psrun("--server_num", 0, "--worker_num", 3, "sh", "-c", "echo up; exec sleep 600")
    assert "No trainer keeps the others waiting." in profile(lab, run.wait_for("] up", 3))


@pytest.mark.frameworks
def test_py_spy_shows_where_the_slowest_spends_its_time(lab):
    (lab.dir / "bin").mkdir()
    (lab.dir / "bin/py-spy").symlink_to(require(PREFIX / "bin/py-spy"))
    text = profile(lab, start(lab, 1, env={"PATH": f"{lab.env['PATH']}:{lab.dir}/bin"}))
    verdict = text[text.index("The others wait for trainer.1.") :].splitlines()
    assert "in load_batch (" in verdict[1] and "steps.py:4)" in verdict[1]


def test_mistakes_are_named(lab):
    assert "--log_dir" in lab.psctl("profile").expect(1).err
    assert "--seconds" in lab.psctl("profile", "--seconds", 0).expect(2).err
