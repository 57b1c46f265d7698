"""Who gets into a job that was given no secret, and the key that keeps others from its servers."""

import os
import signal

import pytest
from frameworks import plan, variable
from harness import read, status, wait_until
from hosts import UNTIL_GO, ElasticJob, Job
from zmq.utils import z85

HOME_SECRET = ".config/psrun/secret"
RANGE = ("--master=127.0.0.1", "--nnodes=1:2", "--last_call=0")
COPY_KEY = """
    env; stat -c 'mode %a' $PSRUN_SERVER_KEY_FILE; echo $PSRUN_SERVER_KEY_FILE > path.$PSRUN_NAME
    cp $PSRUN_SERVER_KEY_FILE key.$PSRUN_RUN_ID.$PSRUN_ATTEMPT.$PSRUN_NAME
"""


def keys(lab):
    return [read(path) for path in lab.dir.glob("key.*")]


def finish(lab, job):
    lab.write("go", "")
    job.expect(0)


@pytest.mark.parametrize(("nodes", "secret"), [(1, ""), (2, ""), (2, "hunter2")])
def test_each_run_has_a_random_key_that_is_written_nowhere_else(lab, nodes, secret):
    job = Job(lab, nodes, "--job_id=j", "--log_level=debug", "--server_num=2", "--worker_num=2")
    for _ in range(2):
        job.start_all("sh", "-c", COPY_KEY, env={"PSRUN_SECRET": secret}).expect(0)
    first, second = set(keys(lab))
    assert keys(lab).count(first) == keys(lab).count(second) == 4 and len(z85.decode(first)) == 32
    assert not any(os.path.exists(read(path).strip()) for path in lab.dir.glob("path.*"))
    files = [
        path for path in (*lab.dir.glob("logs*/**/*"), *lab.dir.glob("run*")) if path.is_file()
    ]
    written = "".join(map(read, files))
    assert first not in written and second not in written and "mode 600" in job.nodes[0].out


def test_a_new_leader_keeps_the_key(lab):
    job = ElasticJob(lab, 2, "1:2", "--last_call=60")
    job.flags, job.script = (*job.flags, "--servers_per_node=1"), COPY_KEY + job.script
    job.add(0, 1).wait_for_attempt(0, 0, 1).give_notice(0).wait_for_attempt(1, 1).finish("logs1")
    assert list(lab.dir.glob("key.*.1.*")) and len(set(keys(lab)) - {""}) == 1


@pytest.mark.parametrize("flags", ["--server_num=0", "--trust_network", "--config=job.yaml"])
@pytest.mark.parametrize("nodes", [(), ("--local_nodes=2",)], ids=["no secret", "secret"])
def test_no_server_or_a_trusted_network_means_no_key(lab, flags, nodes):
    lab.write("job.yaml", "trust_network: true")
    run = lab.psrun(flags, *nodes, "env", env={"PSRUN_SERVER_KEY_FILE": "/outer/job"}).expect(0)
    assert "PSRUN_NAME" in run.out and "PSRUN_SERVER_KEY_FILE" not in run.out
    assert not variable(plan(lab, "--ips=a,b", flags, "true"), "PSRUN_SERVER_KEY_FILE")


def test_a_node_from_an_unlisted_address_is_refused_and_fails_nothing(lab):
    job = Job(lab, 2)
    leader = job.start(0, "sh", "-c", UNTIL_GO)
    where = ("--ips=127.0.0.1,127.0.0.9", "--node_ip=127.0.0.9", "--control_port", job.port)
    errors = lab.psrun(*where, "--log_dir=other", "true").expect(125).err
    assert "comes from 127.0.0.9" in errors and "PSRUN_SECRET" in errors
    assert "127.0.0.2" not in errors
    leader.wait_for("turned away a node at 127.0.0.9")
    job.start(1, "sh", "-c", UNTIL_GO)
    finish(lab, job)


def test_a_host_is_admitted_by_its_listed_address_though_the_kernel_prefers_another(lab, network):
    hosts = [network.add("a"), network.add("b")]
    hosts[1].ip("addr add 10.77.0.102/24 dev eth0")
    job = Job(lab, hosts)
    job.addresses[1] = "10.77.0.102"
    job.start_all("true").expect(0)


def test_the_address_that_a_node_claims_counts_for_nothing(lab, network):
    """The third host has the second's address too, but its packets leave with its own."""
    hosts = [network.add(name) for name in "abc"]
    hosts[2].ip(f"addr add {hosts[1].address}/32 dev lo")
    hosts[2].run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore")
    chain = "chain out { type nat hook postrouting priority 100; masquerade; }"
    hosts[2].run("nft", "-f", "-", text=f"table ip nat {{\n{chain}\n}}\n")
    job = Job(lab, hosts[:2])
    job.start(0, "true")
    other = lab.psrun(*job.where(), "--log_dir=other", "true", via=hosts[2].via)
    assert f"comes from {hosts[2].address}" in other.expect(125).err
    job.start(1, "true")
    job.expect(0)


def test_a_full_job_tells_a_newcomer_nothing_and_a_lost_seat_opens_again(lab):
    job = Job(lab, 2, "--max_restart=1").run_script(UNTIL_GO)
    other = lab.psrun(*job.where(), "--node_ip=127.0.0.2", "--log_dir=other", "true")
    assert "one node too many" in other.expect(125).err and "--max_restart" not in other.err
    assert len(status(lab, "logs0")["processes"]) == 4
    job.nodes.pop(1).send(signal.SIGKILL)
    job.nodes[0].wait_for("restarting the job")
    job.start(1, "sh", "-c", UNTIL_GO).wait_for("] up")
    finish(lab, job)


def test_nodes_that_disagree_on_trust_say_so(lab):
    job = Job(lab, 2)
    job.start(0, "true")
    job.start(1, "--trust_network", "true")
    assert "--trust_network is off on the leader but on on" in job.expect_one_verdict(125)


def test_nodes_that_share_a_home_make_one_secret(lab):
    job = ElasticJob(lab, 6, "6:6").add(*range(6))
    wait_until(lambda: all("attempt 0" in node.out for node in job.nodes.values()))
    assert job.finish() == [6]
    secret = lab.dir / HOME_SECRET
    assert list(secret.parent.iterdir()) == [secret] and secret.stat().st_mode & 0o777 == 0o600
    shown = "".join(node.out + node.err for node in job.nodes.values())
    assert len(read(secret).strip()) == 64 and read(secret).strip() not in shown


def test_a_node_with_another_home_says_which_file_to_copy(lab):
    job = ElasticJob(lab, 2, "1:2", "--last_call=0").add(0).wait_for_attempt(0, 0)
    home = {"HOME": str(lab.dir / "other")}
    refused = job.start(1, "--join_timeout=2", "true", env=home).expect(125)
    advice = f"copy ~/{HOME_SECRET} from the leader's host to {home['HOME']}/{HOME_SECRET}"
    assert advice in refused.err.splitlines()[-1]
    lab.write(f"other/{HOME_SECRET}", f"\ufeff{read(lab.dir / HOME_SECRET).strip()}\r\n")
    (lab.dir / "other" / HOME_SECRET).chmod(0o644)
    job.start(1, "sh", "-c", job.script, env=home).wait_for("chmod 600")
    assert job.wait_for_attempt(1, 0, 1).finish() == [1, 2]


@pytest.mark.parametrize(
    ("env", "obstacle"),
    [
        ({"HOME": ""}, "HOME names no folder"),
        ({"HOME": "/dev/null"}, "cannot make /dev/null/"),
        ({"JOB_COMPLETION_INDEX": "0"}, "no home folder in which to share"),
    ],
    ids=["no home", "no room", "Kubernetes"],
)
def test_a_range_with_nowhere_to_keep_a_secret_is_refused(lab, env, obstacle):
    words = (*RANGE, "--termination_log=message") if "HOME" not in env else RANGE
    errors = lab.psrun(*words, "true", env=env).expect(2).err
    assert obstacle in errors and "PSRUN_SECRET" in errors and "--trust_network" in errors
    assert not (lab.dir / ".config").exists()


@pytest.mark.parametrize(
    ("flags", "env"), [(["--dry_run"], {}), (["--trust_network"], {}), ([], {"PSRUN_SECRET": "s"})]
)
def test_no_secret_is_made_where_none_is_needed(lab, flags, env):
    ElasticJob(lab, 1, "1:2", "--last_call=0").start(0, *flags, "true", env=env).expect(0)
    assert not (lab.dir / ".config").exists()
