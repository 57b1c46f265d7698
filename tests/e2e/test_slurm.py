"""Slurm: its variables on loopback addresses, and a real cluster of two nodes in namespaces."""

import os
import shutil
import stat
import sys

import platform_roles as roles
import pytest
from harness import PATIENCE, free_port, read, wait_until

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
    GresTypes=gpu
    SlurmdParameters=config_overrides
    SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
    NodeName=n01 NodeAddr=10.77.0.2 CPUs=4 Gres=gpu:4
    NodeName=n02 NodeAddr=10.77.0.3 CPUs=4 Gres=gpu:4
    PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, lab, network):
        self.lab = lab
        self.head, *self.nodes = (network.add(name) for name in ("head", "n01", "n02"))
        network.publish_names()
        folder = lab.dir / "slurm"
        lab.env["SLURM_CONF"] = str(lab.write("slurm/slurm.conf", CONFIG.format(dir=folder)))
        # Slurm deals any device files out as GPUs, and nothing opens them.
        for number in range(4):
            os.mknod(folder / f"gpu{number}", stat.S_IFCHR, os.makedev(240, number))
        lab.write("slurm/gres.conf", f"Name=gpu File={folder}/gpu[0-3]\n")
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

    def output_of(self, script, *options):
        """Runs a batch script to its end."""
        self.lab.write("batch", f"#!/bin/sh\n{script}\n")
        job = self.ask("sbatch", "--parsable", *options, "batch")
        self.await_no_jobs()
        return read(self.lab.dir / f"slurm-{job}.out")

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


def stand_in_batch(lab, *words, **variables):
    """psrun in a batch script, with an srun that only shows its options."""
    lab.write("bin/srun", '#!/bin/sh\necho "$*"\n')
    lab.write("bin/scontrol", "#!/bin/sh\n")
    job = {"JOB_ID": "7", "NODEID": "0", "JOB_NODELIST": "127.0.0.[1-2]", **variables}
    env = {f"SLURM_{name}": value for name, value in job.items()}
    return lab.psrun(*words, env={**env, "PATH": f"{lab.dir}/bin:{lab.env['PATH']}"})


@pytest.mark.parametrize("variables", [{}, {"STEP_ID": "0"}])
def test_a_range_is_refused_before_any_step_unless_the_leader_is_named(lab, variables):
    for nnodes in ("1:2", "1:4"):
        run = stand_in_batch(lab, "--nnodes", nnodes, "true", **variables).expect(2)
        assert "--nnodes: " in run.err and "--master HOST:PORT" in run.err and run.out == ""
    flags = ["--nnodes=1:2", f"--master=127.0.0.1:{free_port()}", "--last_call=0"]
    assert "] ran" in stand_in_batch(lab, *flags, "echo", "ran", **variables).expect(0).out


def test_extra_options_follow_psruns_own(lab):
    options = "--srun_options=--auto-resume=1 --container-mounts='/a b'"
    run = stand_in_batch(lab, options, "true", GPUS_PER_TASK="1", GPUS_ON_NODE="4").expect(0)
    assert " --gpus-per-node=4 --auto-resume=1 --container-mounts=/a b /" in run.out
    assert "options of srun" in stand_in_batch(lab, "--srun_options=fast", "true").expect(2).err


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ("--framework=mpi", {"NTASKS": "4"}, "1112"),
        ("--framework=mpi --worker_num=4", {"NTASKS": "4"}, "1112"),
        ("--framework=mpi --worker_num=2", {"NTASKS": "4"}, "12"),
        ("--framework=mpi --workers_per_node=2", {"NTASKS": "4"}, "1122"),
        ("--framework=mpi", {}, "12"),
        ("--framework=torch", {"NTASKS": "4"}, "12"),
    ],
)
def test_only_mpi_has_a_rank_for_each_task_asked_for(lab, flags, variables, expected):
    words = ("--dry_run", *flags.split(), "true")
    run = stand_in_batch(lab, *words, TASKS_PER_NODE="3,1", **variables)
    assert "".join(host[-1] for host in roles.planned_hosts(run)) == expected


def test_a_derived_port_that_is_taken_is_not_blamed_on_ranks(lab, network):
    holder = (
        "import socket, time; s = socket.create_server(('', 20007)); print('up'); time.sleep(60)"
    )
    host = network.add("n1")
    other = lab.spawn(*host.via, sys.executable, "-uc", holder).wait_for("up")
    step = {"JOB_ID": "7", "STEP_ID": "0", "NODEID": "0", "STEP_NODELIST": "127.0.0.[1-2]"}
    env = {f"SLURM_{name}": value for name, value in step.items()}
    errors = lab.psrun("true", env=env, via=host.via).expect(125).err
    assert "port 20007 is in use" in errors and "--control_port" in errors and "rank" not in errors
    other.process.kill()
    other.process.wait()


@pytest.mark.slow
def test_a_batch_script_avoids_a_port_that_is_taken(lab, slurm):
    holder = "import socket, subprocess; s = socket.create_server(('', 20001)); "
    lab.write("hold.py", holder + "subprocess.run(['psrun', 'reporter.py'])")
    output = slurm.output_of("python3 hold.py", "--nodes=2")
    assert roles.layout(lab) == roles.one_of_each_on(slurm.nodes), output


SHOW = "sh -c 'echo share $SLURMD_NODENAME $SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES'"


def shares(output):
    return sorted(line[6:] for line in output.splitlines() if line.startswith("share "))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ("--ntasks-per-node=4 --gpus-per-task=1", "4 0,1,2,3", "4 0,1,2,3"),
        ("--ntasks=5 --gpus-per-task=1", "4 0,1,2,3", "1 0"),
        ("--gpus=8 --ntasks-per-gpu=1", "4 0,1,2,3", "4 0,1,2,3"),
        ("--gpus=5", "1 0,1,2,3", "1 0"),
        ("--gpus-per-node=2 --cpus-per-gpu=2", "4 0,1", "4 0,1"),
        ("--gres=gpu:3 --ntasks=4 --cpus-per-task=2 --gpu-bind=single:1", "4 0,1,2", "4 0,1,2"),
    ],
)
def test_the_step_has_each_nodes_whole_allocation(slurm, options, first, second):
    # This is how scripts make Slurm 22.05 pass --cpus-per-task on, as later versions do.
    script = "export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}\n"
    script += f"psrun --server_num 0 --no_prefix {SHOW}"
    output = slurm.output_of(script, "--nodes=2", *options.split())
    assert shares(output) == [f"n01 {first}", f"n02 {second}"], output


@pytest.mark.slow
def test_mpi_ranks_are_the_tasks_and_keep_the_scripts_variables(lab, slurm):
    line = "psrun --framework mpi --srun_options=--label reporter.py"
    output = slurm.output_of(line, "--nodes=2", "--ntasks=3", "--cpus-per-task=2")
    first, second = (node.address for node in slurm.nodes)
    assert roles.layout(lab) == {"trainer.0": first, "trainer.1": first, "trainer.2": second}
    assert roles.seen(lab, "trainer.2")["env"]["SLURM_CPUS_PER_TASK"] == "2"
    assert "0: psrun:" in output


@pytest.mark.slow
def test_a_heterogeneous_job_is_spanned(lab, slurm):
    components = ("--nodelist=n02", ":", "--nodelist=n01", "--ntasks=3", "--gpus-per-task=1")
    script = "psrun --server_nodes het0 --worker_nodes het1 reporter.py\n"
    output = slurm.output_of(script + f"psrun --framework mpi --no_prefix {SHOW}", *components)
    first, second = (node.address for node in slurm.nodes)
    assert roles.layout(lab) == {"pserver.0": second, "trainer.0": first}, output
    assert shares(output) == ["n01 3 0,1,2"] * 3 + ["n02 1"], output


@pytest.mark.slow
@pytest.mark.parametrize(("signal", "warned"), [("B:TERM@60", True), ("TERM@60", False)])
def test_a_signal_for_the_batch_shell_gets_a_warning(slurm, signal, warned):
    output = slurm.output_of(f"#SBATCH --signal={signal}\nexec psrun echo ran")
    assert "] ran" in output and ("drop the `B:`" in output) == warned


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


@pytest.mark.slow
def test_a_range_with_a_named_leader_outlives_a_task(lab, slurm):
    script = "case $PSRUN_NODE_RANK/$PSRUN_NODE_COUNT in 1/2) kill -9 $PPID;; 0/2) sleep 600;; esac"
    srun = ["srun", "--nodes=2", "--no-kill", "--kill-on-bad-exit=0"]
    job = ["psrun", "--master=n01", "--nnodes=1:2", "--last_call=1h", "--server_num=0"]
    run = slurm.start(*srun, *job, "sh", "-c", script)
    # srun exits with the highest status of its tasks.
    assert "going on with 1 node" in run.expect(137).err
    assert lab.result()["status"] == "succeeded"
