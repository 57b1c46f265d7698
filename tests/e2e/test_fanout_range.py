"""--hostfile and --local_nodes with --nnodes MIN:MAX: one psrun starts nodes that may be lost."""

import os
import signal

import platform_roles as roles
import pytest
from frameworks import plan, refusal
from harness import children, read, wait_until
from ssh_site import stop_server

WORK = """
    echo "attempt $PSRUN_RESTART_COUNT: $PSRUN_NODE_RANK of $PSRUN_NODE_COUNT, $PSRUN_ENDPOINT"
    until [ -e go ]; do sleep 0.01; done; exit $(cat go)
"""
JOB = ("--servers_per_node=0", "sh", "-c", WORK)
LOCAL = [f"127.0.0.{number}" for number in range(1, 5)]


def await_attempt(run, attempt, *addresses):
    """It must have just these nodes, in this order."""
    for rank, address in enumerate(addresses):
        run.wait_for(f"attempt {attempt}: {rank} of {len(addresses)}, {address}:")


def started_for(run, host):
    """The fan-out's child for that host: its psrun, or its ssh."""

    def find():
        for pid in children(run.supervisor):
            words = read(f"/proc/{pid}/cmdline").replace("'", "").replace("\0", " ")
            if f"--node_ip {host} " in words:
                return pid

    return wait_until(find, f"the node {host}")


def await_joined(lab, count):
    wait_until(lambda: lab.log("events.jsonl").count("node_joined") == count, f"{count} nodes")


def finish(lab, run, status=0):
    """Returns the size of each attempt."""
    lab.write("go", str(status))
    run.expect(status)
    assert run.err.count("job failed") + run.err.count("succeeded in") == 1
    assert "\x1e" not in run.err
    return [attempt["nodes"] for attempt in lab.result()["history"]]


@pytest.mark.parametrize("status", [0, 7])
def test_local_nodes_go_on_after_a_loss_and_a_notice(lab, status):
    run = lab.psrun("--local_nodes=4", "--nnodes=2:3", *JOB)
    await_attempt(run, 0, *LOCAL[:3])
    await_joined(lab, 4)
    os.kill(started_for(run, LOCAL[1]), signal.SIGKILL)
    run.wait_for(f": 0 of 3, {LOCAL[0]}:", 2)
    run.wait_for(f": 1 of 3, {LOCAL[2]}:")
    run.wait_for(f": 2 of 3, {LOCAL[3]}:")
    os.kill(started_for(run, LOCAL[2]), signal.SIGTERM)
    run.wait_for(f": 1 of 2, {LOCAL[3]}:")
    run.wait_for(f": 0 of 2, {LOCAL[0]}:")
    # A spare that has joined, but has yet to answer the leader, is seated one resize later.
    sizes = finish(lab, run, status)
    assert sizes in ([3, 3, 2], [3, 2, 3, 2])
    await_attempt(run, len(sizes) - 2, LOCAL[0], *LOCAL[2:])
    await_attempt(run, len(sizes) - 1, LOCAL[0], LOCAL[3])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_first_host_may_go(lab, site, number):
    head, alpha, beta = (host.address for host in site.hosts)
    run = site.psrun("alpha\nbeta\nhead\n", "--nnodes=2:3", *JOB)
    await_attempt(run, 0, alpha, beta, head)
    os.kill(started_for(run, "alpha"), number)
    await_attempt(run, 1, beta, head)
    assert finish(lab, run) == [3, 2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_fanout_stops_the_whole_job_in_order(lab, number):
    roles.install(lab)
    run = lab.psrun("--local_nodes=4", "--nnodes=1:3", "saver")
    roles.await_savers(lab, 6)
    run.send(number)
    assert run.expect(128 + number).err.count(f"stopped by {number.name}") == 1
    assert "leaves" not in run.err and lab.result()["attempts"] == 1
    roles.assert_saved_in_order(lab, 3)


def test_too_few_nodes_end_the_job_without_waiting_for_more(lab):
    run = lab.psrun("--local_nodes=2", "--nnodes=2:4", "--join_timeout=inf", *JOB)
    await_attempt(run, 0, *LOCAL[:2])
    os.kill(started_for(run, LOCAL[1]), signal.SIGTERM)
    assert "too few hosts are left, as --nnodes needs 2: the node 127.0.0.2" in run.expect(125).err


def test_a_single_host_waits_for_no_other(lab):
    run = lab.psrun("--local_nodes=1", "--nnodes=1:4", "--last_call=1h", "echo", "ran")
    assert "[trainer.0] ran" in run.expect(0).out


def test_a_missing_program_keeps_its_status(lab):
    assert "not found" in lab.psrun("--local_nodes=3", "--nnodes=2:3", "absent").expect(127).err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nnodes=4:5", "has only 3 hosts"),
        ("--nnodes=2:2 --worker_num=4", "cannot be resized"),
        ("--nnodes=1:3 --worker_num=4", "--workers_per_node"),
    ],
)
def test_a_usage_error_is_said_once(lab, flags, words):
    assert refusal(lab, "--local_nodes=3", *flags.split(), "true").count(words) == 1


def test_a_dry_run_shows_the_largest_job(lab):
    lab.write("hosts", "a:2\nb:2\nc:2\n")
    assert len(plan(lab, "--hostfile=hosts", "--nnodes=1:9", "--server_num=0", "true")) == 6
    assert len(plan(lab, "--local_nodes=3", "--nnodes=1:2", "--server_num=0", "true")) == 2


@pytest.mark.parametrize("late", ["exec sleep 600", "until [ -e logs/result.json ]; do :; done"])
def test_a_host_that_comes_too_late_changes_nothing(lab, late):
    lab.write("hop", f'#!/bin/sh\n{late}\nexec sh -c "$2"\n')
    lab.write("hosts", "127.0.0.1\n127.0.0.2\n")
    flags = ["--hostfile=hosts", "--ssh=./hop", "--nnodes=1:2", "--last_call=0", "--grace=inf"]
    assert finish(lab, lab.psrun(*flags, *JOB)) == [1]


def test_a_dropped_connection_costs_one_host_and_its_slots(lab, site):
    head, alpha, beta = (host.address for host in site.hosts)
    run = site.psrun("head:1\nalpha:2\nbeta:3\n", "--nnodes=2:2", *JOB)
    await_attempt(run, 0, head, alpha)
    await_joined(lab, 3)
    os.kill(started_for(run, "alpha"), signal.SIGKILL)
    run.wait_for(f"attempt 1: 1 of 2, {beta}", 3)
    assert finish(lab, run) == [2, 2] and "doing without alpha: the ssh session" in run.err
    assert run.out.count("attempt 1") == 4


def test_a_silent_host_is_not_waited_for(lab, site):
    head, alpha, beta = site.hosts
    site.options["ServerAliveInterval"] = 0
    flags = ["--nnodes=1:3", "--node_timeout=2", "--grace=inf", "--on_end=echo bye"]
    run = site.psrun("alpha\nbeta\nhead\n", *flags, *JOB)
    await_attempt(run, 0, alpha.address, beta.address, head.address)
    beta.cut()
    await_attempt(run, 1, alpha.address, head.address)
    assert finish(lab, run) == [3, 2] and run.out.endswith("[on_end] bye\n")
    beta.mend()


@pytest.mark.parametrize("hosts", ["beta\nalpha\nhead\n", "alpha\nbeta\nhead\n"])
def test_a_host_that_is_unreachable_from_the_start_is_done_without(lab, site, hosts):
    stop_server(site)
    run = site.psrun(hosts, "--nnodes=2:2", *JOB)
    await_attempt(run, 0, site.hosts[1].address, site.hosts[0].address)
    assert finish(lab, run) == [2] and "doing without beta: ssh to beta failed" in run.err


def test_a_killed_fanout_leaves_nothing(lab, site):
    run = site.psrun("alpha\nbeta\nhead\n", "--nnodes=1:2", "saver")
    await_joined(lab, 3)
    roles.await_savers(lab, 4)
    run.send(signal.SIGKILL)
    run.expect(-signal.SIGKILL)
    site.await_nothing_left()


def test_sigterm_stops_hosts_behind_ssh_and_is_no_notice(lab, site):
    run = site.psrun("alpha\nbeta\n", "--nnodes=1:2", "saver")
    roles.await_savers(lab, 4)
    run.send(signal.SIGTERM)
    assert "stopped by SIGTERM" in run.expect(143).err and "leaves" not in run.err
    roles.assert_saved_in_order(lab, 2)
