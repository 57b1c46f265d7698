"""Names that move, and leaders that the others know by another name."""

import pytest
from harness import wait_until
from hosts import UNTIL_GO, WORK

SECRET = {"PSRUN_SECRET": "a secret for these tests"}
TORCH = ("--framework=torch", "--nnodes=2", "--nproc_per_node=1")


@pytest.fixture
def hosts(network):
    return [network.add(name) for name in ("a", "b", "c")]


def node(lab, host, *words, env=SECRET, logs=None):
    return lab.psrun("--log_dir", logs or host.name, *words, via=host.via, env=env)


def tell_all(hosts, **names):
    for host in hosts:
        host.set_names(names)


def test_a_follower_looks_the_leader_up_again(lab, hosts):
    a, b, c = hosts
    tell_all(hosts, pod0=c.address)
    line = ["--nnodes=2", "--master=pod0", "--server_num=0", "true"]
    follower = node(lab, b, "--rank=1", *line).wait_for("waiting for")
    tell_all(hosts, pod0=a.address)
    node(lab, a, "--rank=0", *line).expect(0)
    follower.expect(0)


def test_without_a_secret_a_listed_host_that_has_moved_is_let_in(lab, hosts):
    a, b, c = hosts
    tell_all(hosts, pod0=a.address, pod1=c.address)
    line = ["--cluster_node_ips=pod0,pod1", "--server_num=0", "true"]
    leader = node(lab, a, *line, env={}).wait_for("waiting for")
    tell_all(hosts, pod0=a.address, pod1=b.address)
    node(lab, b, *line, env={}).expect(0)
    leader.expect(0)


def test_a_new_leader_finds_the_first_master_at_its_new_address(lab, hosts):
    a, b, c = hosts
    tell_all(hosts, first=a.address)
    line = ["--master=first", "--nnodes=1:2", "--servers_per_node=0", "sh", "-c", WORK]
    first, second = node(lab, a, *line), node(lab, b, *line).wait_for("attempt 0: 1 of 2")
    first.process.terminate()
    second.wait_for("attempt 1: 0 of 1")
    tell_all(hosts, first=c.address)
    wait_until(lambda: b.address in c.run("ip", "neighbour"), "a call to the new address")
    third = node(lab, c, *line).wait_for("attempt 2: 1 of 2")
    lab.write("go", "")
    for run, status in ((first, 143), (second, 0), (third, 0)):
        run.expect(status)


@pytest.mark.parametrize(
    "own", ["--master_addr=a", "--master_addr=localhost", "--master_addr=0.0.0.0", "--nnodes=2:3"]
)
def test_a_leader_takes_the_address_at_which_it_is_reached(lab, hosts, own):
    a, b, _ = hosts
    a.set_names({"a": "127.0.1.1"})
    b.set_names({"a": a.address})
    a.ip("link add wan type veth peer name out", "addr add 192.0.2.5/24 dev wan")
    a.ip("link set wan up", "link set out up", "route replace default dev wan")
    common = [*TORCH, "--master_addr=a", *([own, "--last_call=0"] if "nnodes" in own else [])]
    leader = node(lab, a, *common, own, "--node_rank=0", "env")
    node(lab, b, *common, "--node_rank=1", "env").expect(0)
    leader.expect(0)
    assert received_by(lab, "b", 1)["MASTER_ADDR"] == a.address
    assert received_by(lab, "a", 0)["GLOO_SOCKET_IFNAME"] == "eth0"


def received_by(lab, folder, rank):
    return dict(
        line.partition("=")[::2] for line in lab.log(f"workerlog.{rank}", folder).split("\n")
    )


@pytest.mark.parametrize("ranked", [True, False])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_jobs_may_differ_only_in_their_master_port(lab, hosts, ranked, order):
    runs = []
    for port in (29501, 29502):
        line = [*TORCH, "--master_addr", hosts[0].address, "--master_port", port]
        for rank in order:
            words = [*line, *(["--node_rank", rank] if ranked else []), "sh", "-c", UNTIL_GO]
            runs.append(node(lab, hosts[rank], *words, logs=f"{port}.{rank}"))
        for run in runs:
            run.wait_for("] up")
    lab.write("go", "")
    for run in runs:
        run.expect(0)


def test_localhost_in_a_host_file_gets_an_address_that_the_others_can_use(lab, hosts):
    a, b, _ = hosts
    enter = " ".join(b.via)
    login = lab.write("login", f'#!/bin/sh\nexec {enter} sh -c "$2"\n')
    file = lab.write("hosts.txt", f"localhost\n{b.address}\n")
    run = node(lab, a, "--hostfile", file, "--ssh", login, "printenv", "ENDPOINTS", env={})
    assert f"{a.address}:" in run.expect(0).out and "127.0.0.1" not in run.out


def test_a_name_with_only_an_ipv6_address_is_refused(lab, hosts):
    hosts[0].set_names({"six": "fd00::1"})
    run = node(lab, hosts[0], "--master=six", "--nnodes=2", "true").expect(2)
    assert "six has only an IPv6 address" in run.err
