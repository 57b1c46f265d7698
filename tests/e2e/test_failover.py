"""With --nnodes MIN:MAX, the leader may go too."""

import os
import signal

import pytest
from harness import free_port, status, wait_until
from hosts import SAY, WORK, ElasticJob


def started(lab, hosts, nnodes, *flags, script=WORK):
    job = ElasticJob(lab, hosts, nnodes, "--last_call=1h", *flags, script=script)
    nodes = range(int(nnodes.split(":")[1]))
    return job.add(*nodes).wait_for_attempt(0, *nodes)


def kill_guardian(job, node):
    job.nodes.pop(node).send(signal.SIGKILL)


def kill_supervisor(job, node):
    run = job.nodes.pop(node)
    os.kill(run.supervisor, signal.SIGKILL)
    assert run.expect(137).err.endswith("; this node's processes have been killed\n")


@pytest.mark.parametrize("goodbye", [ElasticJob.give_notice, kill_guardian, kill_supervisor])
def test_after_a_goodbye_even_the_last_node_takes_over(lab, goodbye):
    job = started(lab, 3, "1:3", "--node_timeout=1h", "--log_dir=logs0")
    goodbye(job, 0)
    job.wait_for_attempt(1, 1, 2)
    goodbye(job, 1)
    job.wait_for_attempt(2, 2)
    assert not (lab.dir / "logs0/result.json").exists()
    assert [p["host"] for p in status(lab, "logs0")["processes"]] == ["127.0.0.3"]
    assert job.finish() == [3, 2, 1]
    assert job.events("leader_changed", "host") == [("127.0.0.2",), ("127.0.0.3",)]
    assert job.events("attempt_ended", "attempt") == [(0,), (1,), (2,)]
    assert len(job.events("job_started")) == len(job.events("job_ended")) == 1
    assert "127.0.0.1" in lab.result("logs0")["history"][0]["cause"]["reason"]
    lab.psctl("--log_dir=logs0", "report").expect(0)


def test_a_long_history_outlives_many_leaders(lab):
    job = started(lab, 16, "1:2", "--log_dir=logs0")
    job.masters = range(16)
    for leader in range(14):
        job.give_notice(leader)
        job.wait_for_attempt(2 * leader + 1, leader + 1).add(leader + 2)
        job.wait_for_attempt(2 * leader + 2, leader + 1, leader + 2)
    assert job.finish() == [2, 1] * 14 + [2]
    causes = [attempt["cause"] for attempt in lab.result("logs0")["history"][:-1:2]]
    assert [cause["host"] for cause in causes] == job.addresses[:14]


def test_a_leader_that_is_killed_whole_is_replaced_and_the_restarts_still_count(lab):
    script = f"{SAY}; until [ -e fail.$PSRUN_RESTART_COUNT ]; do sleep 0.01; done; exit 3"
    job = started(
        lab, 3, "2:3", "--max_restart=1", "--node_timeout=1h", "--on_end=echo bye", script=script
    )
    lab.write("fail.0", "")
    job.wait_for_attempt(1, 0, 1, 2).kill(0)
    job.wait_for_attempt(2, 1, 2)
    lab.write("fail.2", "")
    assert "exited with status 3" in job.expect_one_verdict(3)
    assert [attempt["nodes"] for attempt in lab.result("logs2")["history"]] == [3, 3, 2]
    assert "] bye" in job.nodes[1].out and "] bye" not in job.nodes[2].out


def test_all_trainers_save_before_a_leader_with_a_notice_hands_over(lab):
    script = f"trap 'echo saving; until [ -e saved ]; do sleep 0.01; done; exit 0' TERM; {WORK}"
    job = started(lab, 2, "1:2", script=script)
    job.nodes[0].send(signal.SIGTERM)
    job.nodes[1].wait_for("] saving")
    lab.write("saved", "")
    job.nodes.pop(0).expect(143)
    assert job.wait_for_attempt(1, 1).finish("logs1") == [2, 1]
    assert job.events("process_exited", "exit_code", folder="logs1") == [(0,), (0,)]


@pytest.mark.parametrize("leaving", [(0, 1, 2), (0, 1, 2, 3)])
def test_notices_may_come_all_at_once(lab, leaving):
    job = started(lab, 4, "1:4", "--node_timeout=1h", "--log_dir=logs0")
    runs = [job.nodes.pop(node) for node in leaving]
    for run in runs:
        run.send(signal.SIGTERM)
    for run in runs:
        run.expect(143)
    if job.nodes:
        job.nodes[3].wait_for("0 of 1")
        assert job.finish()[-1] == 1
    else:
        assert lab.result("logs0")["status"] == "stopped"


def test_a_spare_takes_over_from_a_leader_that_was_alone_in_line(lab):
    job = started(lab, 3, "2:2").add(2)
    job.nodes[2].wait_for("as a spare")
    job.give_notice(0)
    assert job.wait_for_attempt(1, 1, 2).finish("logs2") == [2, 2]


def test_a_successor_with_too_few_nodes_names_the_leader_that_left(lab):
    job = started(lab, 2, "2:2", "--join_timeout=3")
    job.give_notice(0)
    assert "waiting for 127.0.0.1 to come back" in job.expect(125)[0]


def test_one_of_two_never_takes_over_from_a_leader_that_may_live(lab):
    job = started(lab, 2, "1:2", "--join_timeout=3")
    job.kill(0)
    [block] = job.expect(125)
    assert "lost the leader at 127.0.0.1" in block and "too few nodes to be sure" in block
    assert "attempt 1" not in job.nodes[1].out and lab.result("logs1")["exit_code"] == 125
    wait_until(lambda: not lab.survivors())


@pytest.mark.parametrize("masters", [[0], [0, 2]])
def test_the_first_address_comes_back_as_a_newcomer(lab, masters):
    job = ElasticJob(lab, 4, "1:4", "--last_call=0")
    job.masters = masters
    job.add(0).wait_for_attempt(0, 0).add(1).wait_for_attempt(1, 0, 1)
    job.add(2).wait_for_attempt(2, 0, 1, 2).give_notice(0)
    job.wait_for_attempt(3, 1, 2)
    # With one address, node 3 can find the job only once node 0 is back.
    order = (0, 3) if masters == [0] else (3, 0)
    job.add(order[0]).wait_for_attempt(4, 1, 2, order[0])
    job.add(order[1]).wait_for_attempt(5, 1, 2, *order)
    assert job.finish() == [1, 2, 3, 2, 3, 4]


def test_nodes_on_one_address_fail_over_and_are_found(lab):
    flags = ["--framework=torch", "--nnodes=1:2", f"--rdzv-endpoint=localhost:{free_port()}"]
    flags += ["--rdzv-backend=c10d", "--last_call=0", "sh", "-c", WORK]
    first = lab.psrun(*flags).wait_for("attempt 0: 0 of 1")
    second = lab.psrun(*flags).wait_for("attempt 1: 1 of 2")
    first.send(signal.SIGTERM)
    first.expect(143)
    second.wait_for("attempt 2: 0 of 1")
    third = lab.psrun(*flags).wait_for("attempt 3: 1 of 2")
    lab.psctl("stop").expect(0)
    assert all("stopped by psctl stop" in run.expect(143).err for run in (second, third))


def test_only_the_larger_side_of_a_partition_trains(lab, network):
    script = f"""
        trap '' TERM
        if [ $PSRUN_RESTART_COUNT = 1 ]; then
            for pid in $(cat pid.0.*); do kill -0 $pid && echo two attempts live; done
        fi
        echo $$ > pid.$PSRUN_RESTART_COUNT.$PSRUN_INDEX; {WORK}
    """
    hosts = [network.add(name) for name in "abc"]
    job = started(lab, hosts, "1:3", "--node_timeout=2", "--grace=0", script=script)
    hosts[0].cut()
    job.wait_for_attempt(1, 1, 2).nodes[0].wait_for("lost touch with 10.77.0.2, 10.77.0.3")
    hosts[0].mend()
    assert job.wait_for_attempt(2, 1, 2, 0).finish() == [3, 2, 3]
    assert "two attempts" not in job.nodes[1].out and "attempt 1" not in job.nodes[0].out


def test_a_job_that_was_founded_again_in_ignorance_ends_when_it_hears_of_the_first(lab, network):
    hosts = [network.add(name) for name in "ab"]
    job = started(lab, hosts, "1:2")
    job.give_notice(0)
    job.wait_for_attempt(1, 1)
    hosts[0].cut()
    second = job.add(0, flags=["--last_call=0"]).nodes.pop(0)
    second.wait_for("attempt 0: 0 of 1")
    hosts[0].mend()
    assert "already running, led by 10.77.0.2" in second.expect(125).err
    assert job.finish("logs1") == [2, 1]


def test_a_frozen_leader_steps_down_on_waking(lab):
    job = started(lab, 3, "1:3", "--node_timeout=2")
    supervisor = job.nodes[0].supervisor
    os.kill(supervisor, signal.SIGSTOP)
    job.wait_for_attempt(1, 1, 2)
    os.kill(supervisor, signal.SIGCONT)
    assert job.wait_for_attempt(2, 1, 2, 0).finish() == [3, 2, 3]
