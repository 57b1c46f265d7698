"""Nodes that die, freeze or are cut off, and outages that must not end the job."""

import os
import signal

import pytest
from harness import state, wait_until
from hosts import BLOCK, UNTIL_GO, Job


@pytest.fixture
def hosts(network):
    return [network.add(name) for name in "abc"]


def last(lab, seconds):
    """The length of an outage is the test's input, not a wait for something to happen."""
    lab.spawn("sleep", seconds).expect(0)


def test_a_psrun_that_is_killed_while_frozen_is_not_taken_for_a_hangup(lab):
    job = Job(lab, 2, "--node_timeout", "inf").run_script(BLOCK)
    supervisor = job.nodes[1].supervisor
    os.kill(supervisor, signal.SIGSTOP)
    wait_until(lambda: all(state(task) == "T" for task in os.listdir(f"/proc/{supervisor}/task")))
    job.nodes.pop(1).send(signal.SIGKILL)
    assert "SIGHUP" not in job.expect(125)[0]
    wait_until(lambda: not lab.survivors())


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("how", ["guardian", "both"])
def test_a_killed_psrun_ends_the_others_without_the_node_timeout(lab, rank, how):
    job = Job(lab, 3, "--node_timeout", "inf").run_script(BLOCK)
    if how == "both":
        job.kill(rank)
    else:
        job.nodes.pop(rank).send(signal.SIGKILL)
    assert all(f"127.0.0.{rank + 1}" in block for block in job.expect(125))
    wait_until(lambda: not lab.survivors())


def test_a_killed_node_is_the_cause_and_not_those_who_lost_it(lab):
    script = f"{UNTIL_GO}; [ $PSRUN_ROLE = trainer ] || exec sleep 600; echo Broken pipe; exit 1"
    job = Job(lab, 2, "--settle", 60).run_script(script)
    job.kill(1)
    lab.write("go", "")
    block = job.expect(125)[0]
    assert "lost the node 127.0.0.2" in block and "victims   trainer.0" in block
    wait_until(lambda: not lab.survivors())


@pytest.mark.parametrize("rank", [0, 1])
def test_a_frozen_node_is_lost_and_ends_when_it_thaws(lab, rank):
    job = Job(lab, 2, "--node_timeout", 1).run_script(BLOCK)
    frozen, other = job.nodes[rank], job.nodes[1 - rank]
    os.kill(frozen.supervisor, signal.SIGSTOP)
    assert "nothing heard for --node_timeout" in other.expect(125).err
    os.kill(frozen.supervisor, signal.SIGCONT)
    frozen.expect(125)


def test_each_side_of_a_partition_names_the_other(lab, hosts):
    job = Job(lab, hosts, "--node_timeout", 1).run_script(BLOCK)
    hosts[2].cut()
    leader, follower, cut_off = job.expect(125)
    assert leader == follower and f"lost the node {hosts[2].address}" in leader
    assert f"lost the leader at {hosts[0].address}" in cut_off


def test_an_outage_just_under_the_timeout_is_survived(lab, hosts):
    # TCP's own next try would come 12.6 s after the cut.
    job = Job(lab, hosts, "--node_timeout", 10).run_script(UNTIL_GO)
    hosts[0].cut(seconds=7.5)
    lab.write("go", "")
    job.expect(0)


def peer_ports(host):
    peers = host.run("ss", "-Htn", "state", "established").split()[3::4]
    return {peer.split(":")[1] for peer in peers}


def filter_packets(host, rule):
    chain = f"chain c {{ type filter hook input priority 0; {rule}; }}"
    host.run("nft", "-f", "-", text=f"table ip t {{\n{chain}\n}}\n")


@pytest.mark.parametrize(("deaf", "port"), [(0, "sport"), (1, "dport")])
def test_a_connection_that_recovers_one_way_only_is_replaced(lab, hosts, deaf, port):
    """After an outage, each end sends again when its own timer says so."""
    job = Job(lab, hosts[:2], "--node_timeout", 6).run_script(UNTIL_GO)
    old = ",".join(peer_ports(hosts[0]))
    # New connections take some tries, and bare acknowledgements still pass on the old one.
    filter_packets(hosts[0], "tcp flags syn quota until 200 bytes drop")
    filter_packets(hosts[deaf], f"tcp {port} {{ {old} }} meta length > 80 drop")
    lab.write("go", "")
    job.expect(0)


def test_reset_connections_are_survived(lab, hosts):
    job = Job(lab, hosts, "--node_timeout", "inf").run_script(UNTIL_GO)
    before = peer_ports(hosts[0])
    filter_packets(hosts[0], f"tcp sport {{ {','.join(before)} }} reject with tcp reset")
    wait_until(lambda: len(peer_ports(hosts[0]) - before) == 2)
    last(lab, 2.5)
    lab.write("go", "")
    job.expect(0)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_that_is_busy_for_a_while_is_not_lost(lab, rank):
    job = Job(lab, 2).run_script(UNTIL_GO)
    os.kill(job.nodes[rank].supervisor, signal.SIGSTOP)
    last(lab, 3)
    os.kill(job.nodes[rank].supervisor, signal.SIGCONT)
    lab.write("go", "")
    job.expect(0)


def test_a_killed_follower_rejoins_and_its_logs_go_on(lab):
    script = "echo up $PSRUN_RESTART_COUNT; [ $PSRUN_RESTART_COUNT = 1 ] || exec sleep 600"
    job = Job(lab, 3, "--max_restart", 1).run_script(script)
    job.nodes[1].wait_for("up 0", 2)
    job.kill(1)
    job.start(1, "sh", "-c", script)
    job.expect(0)
    assert lab.log("workerlog.1", "logs1") == "up 0\nup 1\n"
    assert lab.result("logs2")["attempts"] == 2


def test_a_follower_that_is_back_before_it_is_missed_rejoins(lab, hosts):
    script = f"echo attempt $PSRUN_RESTART_COUNT; {UNTIL_GO}"
    flags = ("--node_timeout", 3, "--grace", 1, "--max_restart", 1)
    job = Job(lab, hosts[:2], *flags).run_script(script)
    # As in a reboot, the old connection does not close.
    filter_packets(hosts[0], f"tcp sport {{ {','.join(peer_ports(hosts[0]))} }} drop")
    job.kill(1)
    job.start(1, "sh", "-c", script).wait_for("attempt 1")
    lab.write("go", "")
    job.expect(0)


def test_a_follower_that_was_cut_off_rejoins(lab, hosts):
    script = "echo up; [ $PSRUN_RESTART_COUNT = 1 ] || exec sleep 600"
    job = Job(lab, hosts, "--max_restart", 1, "--node_timeout", 2).run_script(script)
    hosts[1].cut()
    job.nodes[0].wait_for(f"waiting for {hosts[1].address}")
    hosts[1].mend()
    job.expect(0)


def test_a_follower_that_does_not_come_back_is_named(lab):
    job = Job(lab, 2, "--max_restart", 1, "--join_timeout", 3).run_script(BLOCK)
    job.kill(1)
    assert "waiting for 127.0.0.2 to come back" in job.expect(125)[0]


def test_a_trainer_that_waits_for_a_silent_host_is_woken_and_its_other_connections_stay(lab, hosts):
    script = """
        import os, signal, socket, time
        signal.signal(signal.SIGTERM, lambda *_: None)
        ends = [each.split(":") for each in os.environ["PSRUN_TRAINER_ENDPOINTS"].split(",")]
        listener = socket.create_server(("", int(os.environ["PSRUN_ENDPOINT"].split(":")[1])))
        links = [socket.socket() for _ in ends]
        for link, (host, port) in zip(links, ends):
            while link.connect_ex((host, int(port))):
                time.sleep(0.01)
        print("up")
        links[2].recv(1)
        links[0].sendall(b"save")
        print("saved")
        while os.environ["PSRUN_INDEX"] == "0" and "saved" not in open("logs1/workerlog.1").read():
            time.sleep(0.01)
        """
    job = Job(lab, hosts, "--server_num", 0, "--worker_num", 3, "--node_timeout", 3, "--grace", 600)
    for node in job.start_all(lab.write("job.py", script)).nodes.values():
        node.wait_for("] up")
    hosts[2].cut()
    job.kill(2)
    assert all("lost the node" in block for block in job.expect(125))
    assert all("] saved" in node.out for node in job.nodes.values())
