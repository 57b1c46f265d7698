"""One plan and one verdict across several nodes."""

import re
import signal
import socket

import pytest
from harness import SHARED, free_port, read, wait_until
from hosts import BLOCK, UNTIL_GO, Job


def placement(result):
    return {process["name"]: process["host"] for process in result["processes"]}


@pytest.mark.parametrize("first", [0, 2])
def test_nodes_come_in_any_order_and_get_one_plan(lab, first):
    job = Job(lab, 3, "--server_num", 2, "--worker_num", 4)
    command = ("sh", "-c", "echo $ENDPOINTS $PADDLE_TRAINER_ENDPOINTS $PSRUN_JOB_ID")
    awaited = "127.0.0.2, 127.0.0.3" if first == 0 else "the leader at 127.0.0.1"
    job.start(first, *command).wait_for(f"waiting for {awaited}")
    for rank in {0, 1, 2} - {first}:
        job.start(rank, *command)
    job.expect(0)
    lines = [line.split(" ", 1)[1] for node in job.nodes.values() for line in node.out.splitlines()]
    assert len(lines) == 6 and len(set(lines)) == 1
    assert lab.result("logs0") == lab.result("logs1") == lab.result("logs2")
    assert "".join(host[-1] for host in placement(lab.result("logs0")).values()) == "121123"
    assert all("not a secret" in node.err for node in job.nodes.values())


def test_server_only_trainer_only_and_empty_nodes(lab):
    job = Job(lab, 3, "--server_nodes", "127.0.0.3", "--worker_nodes", 1, "--workers_per_node", 2)
    job.start_all("true").expect(0)
    expected = {"pserver.0": "127.0.0.3", "trainer.0": "127.0.0.2", "trainer.1": "127.0.0.2"}
    assert placement(lab.result("logs0")) == expected


def test_explicit_endpoints_keep_their_order_and_ports(lab):
    port, control = free_port(), free_port()
    servers = f"127.0.0.2:{port},127.0.0.1:{port},127.0.0.2:{port + 1}"
    flags = ["--servers", servers, "--workers", "127.0.0.3", "--control_port", control]
    script = "echo $ENDPOINTS $PSRUN_ENDPOINT"
    runs = [lab.psrun(*flags, "--node_ip", f"127.0.0.{n}", "sh", "-c", script) for n in (1, 2, 3)]
    assert all("another job" not in run.expect(0).err for run in runs)
    assert lab.log("serverlog.1") == f"{servers} 127.0.0.1:{port}\n"


def test_with_only_a_master_ranks_follow_addresses(lab):
    flags = ["--master", f"127.0.0.1:{free_port()}", "--nnodes", 3]
    for order in [(10, 9, 1), (1, 9, 10)]:
        runs = [lab.psrun(*flags, "--node_ip", f"127.0.0.{n}", "true") for n in order]
        for run in runs:
            run.expect(0)
        hosts = placement(lab.result())
        assert (hosts["trainer.1"], hosts["trainer.2"]) == ("127.0.0.9", "127.0.0.10")


def test_the_very_same_command_twice_on_one_machine(lab):
    flags = ["--master", f"localhost:{free_port()}", "--nnodes", 2, "--workers_per_node", 2]
    for run in [lab.psrun(*flags, "true") for _ in range(2)]:
        run.expect(0)
    assert len({process["endpoint"] for process in lab.result()["processes"]}) == 6


def test_a_node_that_never_comes_is_named(lab):
    job = Job(lab, 3, "--join_timeout", 2)
    job.start(1, "true").wait_for("waiting for")
    job.nodes[1].send(signal.SIGTERM)
    assert "stopped by SIGTERM" in job.expect(143)[0]
    job.nodes.clear()
    job.start(0, "true"), job.start(2, "--join_timeout", 60, "true")
    assert "waiting for 127.0.0.2\n" in job.expect_one_verdict(124)


def test_a_leader_that_never_comes_is_named(lab):
    job = Job(lab, 2, "--join_timeout", "300ms")
    assert f"leader at 127.0.0.1:{job.port} did not answer" in job.start(1, "true").expect(124).err


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--workers_per_node", 2], "trainer count is 1 a node on the leader but 2 a node"),
        (["--framework", "dmlc"], "framework is paddle on the leader but dmlc on 127.0.0.2"),
        (["--cluster_node_ips", "127.0.0.1,127.0.0.9,127.0.0.2"], "the host list is"),
    ],
)
def test_nodes_that_disagree_are_refused(lab, flags, difference):
    job = Job(lab, 3)
    job.start(0, "touch", "started"), job.start(2, "touch", "started")
    job.nodes[2].wait_for("waiting for 127.0.0.2")
    job.start(1, *flags, "touch", "started")
    assert difference in job.expect_one_verdict(125)
    assert not (lab.dir / "started").exists()


def test_nodes_started_by_hand_are_only_warned_that_a_script_differs(lab):
    job = Job(lab, 3)
    for rank, (name, text) in enumerate([("a/job", "true"), ("b/job", ":"), ("other", "")]):
        job.start(rank, lab.write(name, f"#!/bin/sh\n{text}\n"))
    job.expect(0)
    [warning] = [line for line in job.nodes[0].err.splitlines() if "warning" in line]
    assert "job differs between the hosts" in warning and warning.endswith("on 127.0.0.2")


def test_two_nodes_that_claim_one_rank_are_refused(lab):
    job = Job(lab, 3)
    job.start(0, "true")
    first = job.start(1, "true").wait_for("waiting for 127.0.0.3")
    job.start(1, "true")
    assert "two nodes claim rank 1" in job.expect_one_verdict(125)
    first.expect(125)


def test_two_nodes_that_claim_to_lead_are_refused(lab):
    job = Job(lab, 2)
    first = job.start(0, "true").wait_for("waiting for")
    job.start(0, "true")
    assert all("two nodes claim rank 0" in run.expect(125).err for run in (first, job.nodes[0]))


def test_a_taken_control_port_is_named(lab):
    job = Job(lab, 2)
    with socket.create_server(("127.0.0.1", job.port)):
        assert f"port {job.port} is in use by" in job.start(0, "true").expect(125).err


def test_rank_0_away_from_the_master_is_refused(lab, network):
    flags = ("--master", "10.77.0.9:7000", "--nnodes", 2, "--rank", 0)
    assert "claims rank 0" in lab.psrun(*flags, "true", via=network.add("a").via).expect(2).err


def test_a_latecomer_is_refused_and_the_job_goes_on(lab):
    job = Job(lab, 2).run_script(UNTIL_GO)
    member = job.nodes[1]
    assert "claim rank 1" in job.start(1, "true").expect(125).err
    job.nodes[1] = member
    lab.write("go", "")
    job.expect(0)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_program_missing_on_one_node_ends_all(lab, rank):
    job = Job(lab, 2)
    job.start(1 - rank, "true").wait_for("waiting for")
    job.start(rank, "./missing")
    assert f"on 127.0.0.{rank + 1}: the program ./missing" in job.expect_one_verdict(127)


@pytest.mark.parametrize("name", ["trainer.2", "pserver.0"])
def test_a_failure_anywhere_gives_one_block_everywhere(lab, name):
    script = f"{UNTIL_GO}; [ $PSRUN_NAME = {name} ] || exec sleep 600; echo it broke; exit 3"
    job = Job(lab, 3).run_script(script)
    lab.write("go", "")
    block = job.expect_one_verdict(3)
    assert f"{name} exited with status 3" in block and "  | it broke\n" in block


@pytest.mark.parametrize("status", [0, 4])
def test_servers_stay_and_nobody_exits_until_the_last_trainer_ends(lab, status):
    script = f"""echo up; case $PSRUN_NAME in
        pserver*) exec sleep 600;; trainer.1) {UNTIL_GO}; exit {status};; esac"""
    job = Job(lab, 2, "--server_wait", 0).run_script(script)
    table = lambda: lab.psctl("--log_dir", "logs0", "status").expect(0).out  # noqa: E731
    wait_until(lambda: re.search(r"trainer.0 .* exit 0", table()))
    assert len(re.findall(r"pserver.\d .* running", table())) == 2
    lab.write("go", "")
    job.expect(status)


def test_a_stop_request_on_a_follower_stops_all_trainers_first(lab):
    save = "[ $PSRUN_NAME != trainer.0 ] || until [ -e go ]; do sleep 0.01; done"
    script = f"trap 'echo saving; {save}; echo $PSRUN_ROLE >> order; exit' TERM; echo up; "
    job = Job(lab, 3).run_script(script + "while :; do sleep 0.05; done")
    for node in job.nodes.values():
        node.wait_for("] up", 2)
    job.nodes[2].send(signal.SIGINT)
    for node in job.nodes.values():
        node.wait_for("saving")
    lab.write("go", "")
    assert "stopped by SIGINT on 127.0.0.3" in job.expect_one_verdict(130)
    assert read(lab.dir / "order").split() == ["trainer"] * 3 + ["pserver"] * 3


def test_every_process_sees_one_gloo_endpoint(lab):
    job = Job(lab, 3, "--server_nodes", "1,2")
    job.start_all("sh", "-c", "echo $PADDLE_GLOO_HTTP_ENDPOINT").expect(0)
    seen = {line.split()[1] for node in job.nodes.values() for line in node.out.splitlines()}
    endpoints = {process["endpoint"] for process in lab.result("logs0")["processes"]}
    assert len(seen) == 1 and seen.isdisjoint(endpoints) and seen.pop().startswith("127.0.0.2:")


def test_local_nodes_are_real_nodes_with_one_console(lab):
    script = "echo $PSRUN_ENDPOINT $PPID; " + UNTIL_GO + "; [ $PSRUN_NAME = trainer.2 ] && exit 3; "
    run = lab.psrun("--local_nodes", 3, "sh", "-c", script + BLOCK).wait_for("] up", 6)
    lab.write("go", "")
    run.expect(3)
    nodes = set(re.findall(r"(127\S+):\d+ (\d+)", run.out))
    assert len(nodes) == len({parent for _, parent in nodes}) == 3
    assert run.err.count("job failed: trainer.2") == run.err.count("ENDPOINT  ") == 1
    assert "not a secret" not in run.err and len(lab.result()["processes"]) == 6


def test_sigkill_to_a_rehearsal_leaves_nothing(lab):
    run = lab.psrun("--local_nodes", 3, "sh", "-c", BLOCK).wait_for("] up", 6)
    run.send(signal.SIGKILL)
    wait_until(lambda: not lab.survivors())


@pytest.mark.parametrize(
    "flags", [("--cluster_node_ips", "a,b"), ("--master", "a:7", "--nnodes", 2)]
)
def test_a_name_that_resolves_to_loopback_is_never_advertised(lab, network, flags):
    a, b = network.add("a"), network.add("b")
    a.set_names({"a": "127.0.1.1", "b": b.address})
    b.set_names({"a": a.address, "b": "127.0.1.1"})
    for run in [lab.psrun(*flags, "sh", "-c", "echo $ENDPOINTS", via=h.via) for h in (a, b)]:
        assert f"] {a.address}:6170,{b.address}:6170\n" in run.expect(0).out


def test_each_host_advertises_the_listed_address_whatever_its_interfaces(lab, network):
    hosts = [network.add("a", "ens5"), network.add("b", "bond0")]
    for number, host in enumerate(hosts):
        host.ip("link add aa0 type bridge", f"addr add 169.254.0.{number + 1}/16 dev aa0")
        host.ip("link set aa0 up")
    job = Job(lab, hosts).run_script("echo $POD_IP; " + UNTIL_GO)
    assert hosts[0].run("ss", "-Hltn").split()[3::5] == [f"{hosts[0].address}:{job.port}"]
    lab.write("go", "")
    job.expect(0)
    assert [f"] {host.address}\n" in job.nodes[n].out for n, host in enumerate(hosts)] == [True] * 2


def test_names_that_resolve_late_are_waited_for(lab, network):
    hosts = [network.add("a"), network.add("b")]
    runs = [lab.psrun("--cluster_node_ips", "a,b", "true", via=host.via) for host in hosts]
    for run in runs:
        run.wait_for("waiting for the name of a, b")
    network.publish_names()
    for run in runs:
        run.expect(0)


def test_a_machine_that_is_not_listed_is_told_so(lab, network):
    run = lab.psrun("--cluster_node_ips", "10.77.0.8,10.77.0.9", "true", via=network.add("a").via)
    assert "is not among the job's hosts" in run.expect(2).err


def test_train_reaches_the_reference_scores_on_three_hosts(lab, network):
    data = SHARED / "data/a9a"
    if not data.exists():
        pytest.skip("the a9a data set is not beside this checkout")
    job = Job(lab, [network.add(name) for name in "abc"])
    job.start_all("train", "--train", data / "a9a", "--test", data / "a9a.t").expect(0)
    auc, loss = map(float, re.search(r"auc=(\S+) logloss=(\S+)", job.nodes[0].out).groups())
    assert auc >= 0.900 and loss <= 0.327
