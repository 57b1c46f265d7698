"""Three SageMaker hosts in network and PID namespaces, with psrun as each one's PID 1."""

import os
import signal

import platform_roles as roles
import pytest
from harness import read, wait_until
from sagemaker_hosts import Cluster, channel, first_process


@pytest.fixture
def cluster(lab, network):
    roles.install(lab)
    return Cluster(lab, network)


def expect_all(runs, status):
    return [run.expect(status) for run in runs]


def test_one_layout_whatever_the_host_name_and_the_order_of_groups(lab, cluster):
    value = "two  words, \"quoted\" and 'single' $HOME"
    expect_all(cluster.start("reporter.py", hyperparameters={"note": value}), 0)

    assert roles.layout(lab) == roles.one_of_each_on(cluster.hosts)
    seen = roles.seen(lab, "trainer.2")
    assert seen["args"] == ["--note", value]
    expected = {
        "SM_CURRENT_HOST": "algo-3",
        "NODE_INDEX": "2",
        "SM_MASTER": "algo-1",
        "SM_MASTER_ADDR": cluster.hosts[0].address,
        "NCCL_SOCKET_IFNAME": "=eth1",
        "GLOO_SOCKET_IFNAME": "eth1",
        "PSRUN_JOB_ID": "the-job",
    }
    assert {name: seen["env"][name] for name in expected} == expected
    outputs = [lab.dir / name / "output/data" for name in cluster.names]
    merged = [str(f.relative_to(out)) for out in outputs for f in out.rglob("*") if f.is_file()]
    assert len(merged) == len(set(merged)) and "logs/algo-2/workerlog.1" in merged
    assert cluster.failures() == [""] * 3


def test_the_named_interface_beats_a_link_local_one(lab, cluster):
    for host in cluster.hosts:
        link_local = host.address.replace("10.77.", "169.254.")
        host.ip(
            "link add eth0 type bridge", f"addr add {link_local}/24 dev eth0", "link set eth0 up"
        )
        host.set_names({**cluster.names, host.name: link_local})
    expect_all(cluster.start("reporter.py"), 0)
    assert roles.layout(lab) == roles.one_of_each_on(cluster.hosts)


def test_instance_groups_carry_roles(lab, cluster):
    groups = {"servers": ["algo-2"], "workers": ["algo-3", "algo-1"]}
    own = {"psrun_server_nodes": "servers", "psrun_worker_nodes": '"workers"'}
    expect_all(
        cluster.start("--server_nodes=0", "reporter.py", groups=groups, hyperparameters=own), 0
    )
    first, second, third = cluster.names.values()
    assert roles.layout(lab) == {"pserver.0": second, "trainer.0": first, "trainer.1": third}
    assert roles.seen(lab, "trainer.0")["args"] == []


def test_a_shard_that_nobody_would_read_is_refused(lab, cluster):
    sharded = {"train": channel("ShardedByS3Key")}
    expect_all(cluster.start("--worker_num=2", "reporter.py", channels=sharded), 2)
    assert roles.layout(lab) == {}
    for failure in cluster.failures():
        assert failure.startswith(
            "the channel train is ShardedByS3Key, but no trainer runs on algo-3"
        )

    allowed = {"psrun_allow_unused_shards": "true"}
    runs = cluster.start("--worker_num=2", "reporter.py", channels=sharded, hyperparameters=allowed)
    expect_all(runs, 0)


def test_late_names_are_waited_for(lab, cluster):
    late = cluster.hosts[1]
    late.set_names({late.name: late.address})
    runs = cluster.start("reporter.py")
    runs[1].wait_for("algo-1, algo-3")
    late.set_names(cluster.names)
    expect_all(runs, 0)


@pytest.mark.parametrize("ending", ["time limit", "stop request"])
def test_a_name_that_never_resolves(cluster, ending):
    cluster.hosts.pop()
    for host in cluster.hosts:
        host.set_names({name: at for name, at in cluster.names.items() if name != "algo-3"})
    if ending == "time limit":
        expect_all(cluster.start("--join_timeout=0.3", "reporter.py"), 124)
        assert all("algo-3" in failure.splitlines()[0] for failure in cluster.failures())
    else:
        for run in cluster.start("reporter.py"):
            os.kill(first_process(run.wait_for("algo-3")), signal.SIGTERM)
            run.expect(143)


def test_a_stop_request_lets_trainers_and_then_servers_save(lab, cluster):
    runs = cluster.start("saver")
    roles.await_savers(lab, 6)
    for run in runs:
        os.kill(first_process(run), signal.SIGTERM)
    expect_all(runs, 143)
    roles.assert_saved_in_order(lab, 3)


def test_every_host_fails_when_the_leader_dies(lab, cluster):
    runs = cluster.start("--node_timeout=10m", "saver")
    roles.await_savers(lab, 6)
    os.kill(first_process(runs[0]), signal.SIGKILL)
    runs[0].process.wait()
    expect_all(runs[1:], 125)
    assert all("algo-1" in failure.splitlines()[0] for failure in cluster.failures()[1:])


def test_no_host_exits_before_the_last_trainer(lab, cluster):
    script = """
        #!/bin/sh
        [ "$PSRUN_NAME" != trainer.2 ] || read -r _ < gate
    """
    lab.write("job", script)
    os.mkfifo(lab.dir / "gate")
    runs = cluster.start("--server_num=0", "job")
    logs = [f"{name}/output/data/logs/{name}" for name in cluster.names]
    events = [lab.dir / folder / "events.jsonl" for folder in logs[:2]]
    wait_until(lambda: all("process_exited" in read(path) for path in events), "two exits")
    (lab.dir / "gate").write_text("\n")
    expect_all(runs, 0)
    for folder in logs:
        assert [process["exit_code"] for process in lab.result(folder)["processes"]] == [0] * 3


def test_a_role_killed_for_memory_is_named_alike_everywhere(lab, cluster):
    lab.write("job", '#!/bin/sh\n[ "$PSRUN_NAME" = pserver.1 ] && kill -KILL $$\nexec sleep 600\n')
    expect_all(cluster.start("job"), 137)
    [failure] = set(cluster.failures())
    assert failure.startswith("pserver.1 on algo-2 was killed by SIGKILL")


def test_a_scripts_own_failure_text_reaches_every_host(lab, cluster):
    script = r"""
        #!/bin/sh
        [ "$PSRUN_NAME" = trainer.2 ] || exec sleep 600
        echo "column 7 is empty" > "$SM_OUTPUT_DIR/failure"
        printf '\033[31mValueError: caf\351\n' >&2
        exit 3
    """
    lab.write("job", script)
    expect_all(cluster.start("job"), 3)
    [failure] = set(cluster.failures())
    assert failure.splitlines()[:2] == [
        "trainer.2 on algo-3 exited with status 3: ValueError: caf\ufffd",
        "column 7 is empty",
    ]
    assert (lab.dir / "algo-1/output/failure").read_bytes() == failure.encode()
