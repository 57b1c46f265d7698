"""Jobs with --nnodes MIN:MAX, whose nodes come and go."""

import os
import re
import signal

import pytest
from frameworks import JOBS, plan, refusal
from harness import free_port, status, wait_until
from hosts import SAY, WORK, ElasticJob


def test_it_grows_and_shrinks_in_order_and_uses_no_restart(lab):
    job = ElasticJob(lab, 4, "2:4", "--last_call=0.1").add(0, 3).wait_for_attempt(0, 0, 3)
    job.add(1).wait_for_attempt(1, 0, 3, 1)
    job.add(2).wait_for_attempt(2, 0, 3, 1, 2)
    job.kill(3)
    job.wait_for_attempt(3, 0, 1, 2)
    assert job.finish() == [2, 3, 4, 3]
    resizes = job.events("resized", "attempt", "previous_nodes", "nodes")
    assert resizes == [(1, 2, 3), (2, 3, 4), (3, 4, 3)]
    causes = [attempt["cause"] for attempt in lab.result("logs2")["history"]]
    assert causes[0]["reason"] == "127.0.0.2 has joined the job" and causes[3] is None
    assert "lost the node 127.0.0.4" in causes[2]["reason"]
    lab.psctl("--log_dir=logs0", "report").expect(0)


def test_the_last_call_gathers_newcomers_until_the_job_is_full(lab):
    job = ElasticJob(lab, 3, "1:3", "--last_call=1h").add(0)
    job.nodes[0].wait_for("1 of up to 3 nodes are here")
    job.add(2, 1).wait_for_attempt(0, 0, 1, 2)
    job.nodes.pop(1).send(signal.SIGKILL)
    job.wait_for_attempt(1, 0, 2)
    assert job.finish() == [3, 2]


def test_a_spare_takes_a_free_seat_or_ends_with_the_job(lab):
    job = ElasticJob(lab, 4, "2:2").add(0, 1).wait_for_attempt(0, 0, 1)
    for spare in (3, 2):
        job.add(spare).nodes[spare].wait_for("waiting as a spare")
    job.kill(1)
    job.wait_for_attempt(1, 0, 3)
    assert job.finish() == [2, 2]
    assert job.nodes[2].out == "" and lab.result("logs2") == lab.result("logs0")


def test_below_the_least_it_waits_and_then_names_who_is_missing(lab):
    job = ElasticJob(lab, 3, "2:3", "--join_timeout=4", "--last_call=0")
    job.add(0, 1).wait_for_attempt(0, 0, 1).kill(1)
    job.nodes[0].wait_for("waiting for 127.0.0.2")
    job.add(2).wait_for_attempt(1, 0, 2).kill(2)
    assert "waiting for 127.0.0.3 to come back" in job.expect(125)[0]
    wait_until(lambda: not lab.survivors())


def test_too_few_nodes_never_start(lab):
    job = ElasticJob(lab, 1, "2:3", "--join_timeout=0.5").add(0)
    assert "1 more node of 2" in job.expect(124)[0] and job.nodes[0].out == ""


def test_those_that_fail_on_losing_a_node_cost_nothing(lab):
    script = f"""
        {SAY}; [ $PSRUN_NODE_COUNT = 1 ] && exit
        until [ -e fail ]; do sleep 0.01; done
        [ $PSRUN_INDEX = 1 ] && exec sleep 600; echo ValueError: no answer; exit 1
    """
    job = ElasticJob(lab, 2, "1:2", "--settle=0", "--last_call=1h", script=script).add(0, 1)
    job.wait_for_attempt(0, 0, 1).kill(1)
    lab.write("fail", "")
    job.wait_for_attempt(1, 0)
    assert job.finish() == [2, 1] and "no answer" in job.nodes[0].out


def test_a_real_failure_still_needs_a_restart(lab):
    script = f"{SAY}; [ $PSRUN_INDEX = 1 ] && exit 3; exec sleep 600"
    job = ElasticJob(lab, 2, "1:2", "--max_restart=1", "--last_call=0", script=script).add(0)
    job.wait_for_attempt(0, 0).add(1)
    assert "trainer.1 exited with status 3" in job.expect_one_verdict(3)
    assert "(restart 1 of 1)" in job.nodes[1].err and lab.result("logs0")["attempts"] == 3


def test_a_flapping_node_is_set_aside(lab):
    job = ElasticJob(lab, 2, "1:2", "--last_call=0").add(0).wait_for_attempt(0, 0)
    for attempt in (1, 3, 5):
        job.add(1).wait_for_attempt(attempt, 0, 1).nodes.pop(1).send(signal.SIGKILL)
        job.wait_for_attempt(attempt + 1, 0)
    for node in job.add(1).nodes.values():
        node.wait_for("127.0.0.2 is set aside")
    assert job.finish() == [1, 2, 1, 2, 1, 2, 1]
    assert job.events("node_set_aside", "host") == [("127.0.0.2",)]


def test_a_node_whose_trainer_keeps_failing_is_set_aside(lab):
    script = f"[ $PSRUN_INDEX = 1 ] && exit 3; {WORK}"
    job = ElasticJob(lab, 2, "1:2", "--max_restart=9", "--last_call=1h", script=script).add(0, 1)
    assert job.wait_for_attempt(3, 0).finish() == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [(["no-such-program"], 127, "not found"), (["--nnodes=1:9", "true"], 125, "1:3 on the leader")],
)
def test_a_newcomer_that_cannot_run_disturbs_nothing(lab, words, code, said):
    job = ElasticJob(lab, 2, "1:3", "--last_call=0").add(0).wait_for_attempt(0, 0)
    job.start(1, *words)
    assert said in job.nodes.pop(1).expect(code).err
    assert job.finish() == [1]


def test_a_newcomer_is_set_up_and_the_others_are_not_again(lab):
    job = ElasticJob(lab, 2, "1:2", "--last_call=0", "--setup=echo set up").add(0)
    job.wait_for_attempt(0, 0).add(1).wait_for_attempt(1, 0, 1).finish()
    assert [node.out.count("set up") for node in job.nodes.values()] == [1, 1]


def test_a_node_that_is_cut_off_has_stopped_before_the_rest_go_on_and_comes_back(lab, network):
    script = f"""
        trap '' TERM
        if [ $PSRUN_RESTART_COUNT = 1 ]; then kill -0 $(cat pid.1) && echo two attempts live; fi
        echo $$ > pid.$PSRUN_INDEX; {WORK}
    """
    hosts = [network.add(name) for name in "ab"]
    job = ElasticJob(lab, hosts, "1:2", "--node_timeout=2", "--last_call=1h", script=script)
    job.add(0, flags=["--grace=0"]).add(1, flags=["--grace=1h"]).wait_for_attempt(0, 0, 1)
    hosts[1].cut()
    job.wait_for_attempt(1, 0)
    job.nodes[1].wait_for("lost the leader")
    hosts[1].mend()
    assert job.wait_for_attempt(2, 0, 1).finish() == [2, 1, 2]
    assert "two attempts" not in job.nodes[0].out


def test_a_frozen_node_kills_its_processes_on_waking_and_comes_back(lab):
    job = ElasticJob(lab, 2, "1:2", "--node_timeout=2", "--last_call=1h").add(0, 1)
    supervisor = job.wait_for_attempt(0, 0, 1).nodes[1].supervisor
    os.kill(supervisor, signal.SIGSTOP)
    job.wait_for_attempt(1, 0)
    os.kill(supervisor, signal.SIGCONT)
    assert job.wait_for_attempt(2, 0, 1).finish() == [2, 1, 2]
    assert (0, "trainer.1", signal.SIGKILL) in job.events(
        "process_exited", "attempt", "process", "signal"
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_after_a_notice_all_trainers_save_while_all_servers_are_up(lab, number):
    script = f"""
        [ $PSRUN_ROLE = pserver ] && {{ {SAY}; exec sleep 600; }}
        trap 'echo saving; until [ -e saved.$PSRUN_INDEX ]; do sleep 0.01; done; exit 0' TERM
        {WORK}
    """
    flags = ["--servers_per_node=1", "--server_wait=0", "--last_call=1h"]
    job = ElasticJob(lab, 3, "2:3", *flags, script=script).add(0, 1, 2)
    for node in job.nodes.values():
        node.wait_for("attempt 0", 2)
    job.nodes[1].send(number)
    for node in job.nodes.values():
        node.wait_for("] saving")
    for name in ("saved.1", "saved.2"):
        lab.write(name, "")

    def states():
        return [process["state"] for process in status(lab, "logs0")["processes"]]

    wait_until(lambda: states() == ["running"] * 3 + ["stopping", "done", "done"])
    lab.write("saved.0", "")
    assert "leaves the job after SIG" in job.nodes.pop(1).expect(128 + number).err
    assert lab.result("logs1")["status"] == "stopped"
    assert job.wait_for_attempt(1, 0, 2).finish() == [3, 2]


def test_a_spare_leaves_unnoticed(lab):
    job = ElasticJob(lab, 3, "1:2", "--last_call=1h").add(0, 1).wait_for_attempt(0, 0, 1)
    job.add(2).nodes[2].wait_for("as a spare")
    assert job.give_notice(2).finish() == [2]


@pytest.mark.parametrize(
    ("node", "how", "code"),
    [(1, signal.SIGINT, 130), (2, signal.SIGINT, 130), (1, "psctl", 143), (0, signal.SIGINT, 130)],
)
def test_other_requests_stop_the_whole_job(lab, node, how, code):
    job = ElasticJob(lab, 3, "1:2", "--last_call=1h").add(0, 1).wait_for_attempt(0, 0, 1)
    job.add(2).nodes[2].wait_for("as a spare")
    if how == "psctl":
        lab.psctl(f"--log_dir=logs{node}", "stop").expect(0)
    else:
        job.nodes[node].send(how)
    assert "stopped by" in job.expect_one_verdict(code)


def test_in_a_shared_folder_only_the_job_has_a_result(lab):
    job = ElasticJob(lab, 4, "1:2", "--last_call=1h", "--log_dir=logs0").add(0, 1)
    job.wait_for_attempt(0, 0, 1)
    for spare in (2, 3):
        job.add(spare).nodes[spare].wait_for("as a spare")
    job.give_notice(1).wait_for_attempt(1, 0, 2)
    assert not (lab.dir / "logs0/result.json").exists()
    hosts = [process["host"] for process in status(lab, "logs0")["processes"]]
    assert hosts == ["127.0.0.1", "127.0.0.3"] and job.finish() == [2, 2]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nnodes=1:4", "a range needs --master"),
        ("--nnodes=1:2 --ips=a,b", "a range needs --master"),
        ("--master=a:1 --nnodes=3:2", "1 <= MIN <= MAX"),
        ("--master=a:1 --nnodes=0:2", "1 <= MIN <= MAX"),
        ("--master=a:1 --nnodes=1:2 --worker_num=4", "use --workers_per_node"),
        ("--master=a:1 --nnodes=1:2 --server_num=2", "use --servers_per_node"),
        ("--master=a:1 --nnodes=1:2 --server_nodes=1", "name ranks below 1"),
        ("--master=a:1 --nnodes=1:2 --end_with=trainer.1", "no process 'trainer.1'"),
        ("--master=a:1,b:1 --nnodes=2", "only in a job that can be resized"),
        ("--master=a:1 --nnodes=2 --last_call=1", "also needs a range"),
    ],
)
def test_what_cannot_be_resized_is_refused(lab, flags, words):
    assert words in refusal(lab, *flags.split(), "true")


@pytest.mark.parametrize("flags", ["--ips=a,b", "--master=a:1 --worker_num=2"])
def test_a_range_of_one_size_is_that_size_where_it_must_be(lab, flags):
    assert len(plan(lab, "--nnodes=2:2", *flags.split(), "true")) == 4


def test_torchruns_line_needs_no_addresses(lab):
    flags = ["--framework=torch", "--nnodes=1:4", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    flags += [f"--rdzv-endpoint=localhost:{free_port()}", "--rdzv-conf=last_call_timeout=0.1"]
    script = "echo rank $RANK of $WORLD_SIZE; until [ -e go ]; do sleep 0.01; done"
    first = lab.psrun(*flags, "sh", "-c", script).wait_for("rank 1 of 2")
    second = lab.psrun(*flags, "sh", "-c", script).wait_for("rank 3 of 4")
    lab.write("go", "")
    assert "rank 0 of 4" in first.expect(0).out and "rank 2 of 4" in second.expect(0).out


@pytest.mark.frameworks
def test_ddp_trains_on_through_an_arrival_and_a_loss(lab, cluster):
    flags = ["--framework=torch", "--nnodes=1:2", "--rdzv-backend=c10d", "--last_call=0"]
    flags += [f"--rdzv-endpoint={cluster.hosts(2)[0].address}", JOBS / "torch_elastic.py"]
    leader = cluster.start_on(0, *flags).wait_for("1 ranks train")
    newcomer = cluster.start_on(1, *flags)
    leader.wait_for("2 ranks train")
    newcomer.send(signal.SIGKILL)
    leader.wait_for("1 ranks train", 2)
    lab.write("go", "")
    steps = [int(step) for step in re.findall(r"from step (\d+)", leader.expect(0).out)]
    assert steps[0] == 0 and steps[1] >= 5 and steps[2] >= steps[1] + 5
    wait_until(lambda: not lab.survivors())
