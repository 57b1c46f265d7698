"""Slurm: its variables on loopback addresses, and a real cluster of two nodes in namespaces."""

import os
import shutil

import platform_roles as roles
import pytest
from harness import PATIENCE, read, wait_until

CONFIG = """
    ClusterName=test
    SlurmctldHost=head
    AuthType=auth/none
    CredType=cred/none
    SlurmUser=root
    StateSaveLocation={dir}/state
    SlurmdSpoolDir={dir}/spool-%n
    SlurmctldPidFile={dir}/head.pid
    SlurmdPidFile={dir}/%n.pid
    ProctrackType=proctrack/pgid
    MailProg=/bin/true
    KillOnBadExit=1
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    SlurmdParameters=config_overrides
    SchedulerParameters=batch_sched_delay=0,sched_interval=1
    NodeName=n01 NodeAddr=10.77.0.2 CPUs=4
    NodeName=n02 NodeAddr=10.77.0.3 CPUs=4
    PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, lab, network):
        self.lab = lab
        self.head, *self.nodes = (network.add(name) for name in ("head", "n01", "n02"))
        network.publish_names()
        folder = lab.dir / "slurm"
        lab.env["SLURM_CONF"] = str(lab.write("slurm/slurm.conf", CONFIG.format(dir=folder)))
        for host in network.hosts:
            host.run("hostname", host.name)
        self.daemons = [lab.spawn(*self.head.via, "slurmctld", "-D").wait_for("Running as primary")]
        self.daemons += [lab.spawn(*node.via, "slurmd", "-D") for node in self.nodes]
        wait_until(lambda: self.ask("sinfo", "-h", "-o", "%D %t") == "2 idle", "two idle nodes")

    def start(self, *command):
        return self.lab.spawn(*self.head.via, *command)

    def ask(self, *command):
        return self.start(*command).expect(0).out.strip()

    def submit(self, line, *options):
        return self.ask("sbatch", "--parsable", "--nodes=2", *options, "--wrap", line)

    def await_no_jobs(self, timeout=PATIENCE):
        wait_until(lambda: not self.ask("squeue", "-h"), "an empty queue", timeout)

    def close(self):
        self.ask("scancel", "--partition=all")
        self.await_no_jobs()
        for daemon in self.daemons:
            daemon.process.terminate()
            daemon.process.wait()
        wait_until(lambda: not self.lab.survivors(), "Slurm's helpers' end")


@pytest.fixture
def slurm(lab, network):
    if not shutil.which("slurmctld", path=lab.env["PATH"]):
        pytest.skip("needs slurmctld, slurmd and slurm-client")
    roles.install(lab)
    slurm = Slurm(lab, network)
    yield slurm
    slurm.close()


def test_two_jobs_on_the_same_nodes_keep_apart(lab):
    script = """
        #!/bin/sh
        touch "up-$PSRUN_JOB_ID-$PSRUN_INDEX"
        until [ "$(ls up-* | wc -l)" = 4 ]; do sleep 0.02; done
        echo "$PSRUN_JOB_ID $PSRUN_NODE_RANK"
    """
    lab.write("job", script)
    runs = {}
    for job in (os.getpid(), os.getpid() + 1):
        for rank in (1, 0):
            env = {"JOB_ID": job, "STEP_ID": 0, "NODEID": rank, "STEP_NODELIST": "127.0.0.[1-2]"}
            env = {f"SLURM_{name}": str(value) for name, value in env.items()}
            runs[f"slurm-{job}-0 {rank}\n"] = lab.psrun(
                "--server_num=0", "--no_prefix", "job", env=env
            )
    assert [run.expect(0).out for run in runs.values()] == list(runs)


@pytest.mark.slow
@pytest.mark.parametrize("names_resolve", [True, False])
def test_srun_with_one_task_a_node(lab, slurm, names_resolve):
    for node in [] if names_resolve else slurm.nodes:
        node.set_names({"head": slurm.head.address})
    slurm.start("srun", "--nodes=2", "psrun", "reporter.py").expect(0)
    assert roles.layout(lab) == roles.one_of_each_on(slurm.nodes)
    assert roles.seen(lab, "trainer.1")["env"]["PSRUN_JOB_ID"] == "slurm-1-0"


@pytest.mark.slow
def test_srun_with_several_tasks_a_node_is_refused(slurm):
    run = slurm.start("srun", "--kill-on-bad-exit=0", "--nodes=2", "--ntasks=4", "psrun", "true")
    assert "--ntasks=2 --ntasks-per-node=1" in run.expect(2).err


@pytest.mark.slow
def test_plain_psrun_in_a_batch_script_uses_every_node(lab, slurm):
    lines = "psrun reporter.py 'a b' && psrun --server_num 2 --worker_num 4 train && psrun failer"
    job = slurm.submit(lines + '; echo "status $?"', "--ntasks-per-node=2")
    slurm.await_no_jobs()
    output = read(lab.dir / f"slurm-{job}.out")
    assert roles.layout(lab) == roles.one_of_each_on(slurm.nodes), output
    assert roles.seen(lab, "trainer.1")["args"] == ["a b"]
    assert "test auc=" in output and "not a secret" not in output
    assert output.endswith("status 7\n")


@pytest.mark.slow
def test_a_salloc_shell_stays_on_its_machine(lab, slurm):
    slurm.start("salloc", "--nodes=2", "psrun", "reporter.py").expect(0)
    assert set(roles.layout(lab).values()) == {"127.0.0.1"}


@pytest.mark.slow
def test_real_jobs_share_nodes(lab, slurm):
    first = slurm.submit("psrun saver")
    roles.await_savers(lab, 4)
    slurm.start("srun", "--nodes=2", "psrun", "reporter.py").expect(0)
    assert slurm.ask("squeue", "-h", "-o", "%i %t", "--states=R") == f"{first} R"
    assert "saved" not in read(lab.dir / "events")


@pytest.mark.slow
@pytest.mark.parametrize(("line", "nodes"), [("psrun", 2), ("srun psrun", 2), ("psrun", 1)])
def test_scancel_stops_in_order(lab, slurm, line, nodes):
    job = slurm.submit(f"{line} saver; echo went on", f"--nodes={nodes}")
    roles.await_savers(lab, 2 * nodes)
    slurm.ask("scancel", job)
    slurm.await_no_jobs()
    roles.assert_saved_in_order(lab, nodes)
    assert lab.result()["status"] == "stopped"


@pytest.mark.slow
def test_the_time_limit_stops_in_order(lab, slurm):
    job = slurm.submit("psrun saver", "--time=1")
    roles.await_savers(lab, 4)
    wait_until(lambda: "saved" in read(lab.dir / "events"), "the time limit", timeout=150)
    slurm.await_no_jobs()
    roles.assert_saved_in_order(lab, 2)
    assert "DUE TO TIME LIMIT" in read(lab.dir / f"slurm-{job}.out")
