"""psrun.torch.Elastic with real PyTorch. A job must end with the weights of an undisturbed one."""

import re
import shutil
import signal
import subprocess

import pytest
from frameworks import JOBS, PREFIX
from harness import BUILD, ROOT, client_python

pytestmark = pytest.mark.frameworks
JOB = JOBS / "torch_in_place.py"
TORCH = ("--framework=torch", f"--env=PYTHONPATH={BUILD}/python")
TABLES = ("--builtin_servers", "--server_num=2")


@pytest.fixture(autouse=True)
def client(lab, cluster):
    lab.env["PATH"] = f"{client_python(lab, PREFIX / 'bin/python3').parent}:{lab.env['PATH']}"


def weights(out):
    found = {float(each) for each in re.findall(r"weights (\S+)", out)}
    assert len(found) == 1, out[-2000:]
    return pytest.approx(found.pop(), rel=1e-4)


def alone(lab, kind, **env):
    environment = {**lab.env, "PYTHONPATH": f"{BUILD}/python", **env}
    return subprocess.check_output(["python3", JOB, kind], env=environment, cwd=lab.dir, text=True)


@pytest.mark.parametrize("kind", ["plain", "offload,raw,accumulate", "named,raw"])
def test_killed_trainers_are_replaced_and_each_step_counts_once(lab, cluster, kind):
    flags = [*TORCH, *TABLES * ("raw" in kind), "--max_restart=3"]
    undisturbed = cluster.run(1, *flags, "--worker_num=1", JOB, kind)[0].out
    faults = ["0:4:backward", "1:11:update", "2:17:end" if "raw" in kind else "2:17:begin"]
    (run,) = cluster.run(1, *flags, "--worker_num=3", JOB, kind, *faults)
    assert weights(run.out).expected == weights(undisturbed)
    assert lab.result()["attempts"] == 1 and run.err.count("killed by SIGKILL") == 3


def test_an_error_of_the_program_fails_the_job_and_is_not_tried_again(lab, cluster):
    (run,) = cluster.run(
        1, *TORCH, "--worker_num=2", JOB, "plain", "1:1:begin.", "1:3:backward!", status=1
    )
    assert lab.result()["cause"]["process"] == "trainer.1" and "a mistake of the program" in run.err
    assert lab.log("workerlog.1").count("RuntimeError: a mistake") == 1
    assert lab.log("workerlog.0").count("step 1 of 2") == 1 and "Timed out" not in run.out


def test_it_saves_when_the_job_is_stopped_and_resumes_with_other_ranks_or_without_psrun(
    lab, cluster
):
    steps = {"STEPS": "60"}
    run = cluster.start_on(0, *TORCH, "--worker_num=2", JOB, "checkpoint,slow", env=steps)
    run.wait_for("step 7 of 2").send(signal.SIGTERM)
    last = max(map(int, re.findall(r"step (\d+) of", run.expect(143).out)))
    resumed = alone(lab, "checkpoint", **steps)
    assert f"resumed after step {last + 1}\nstep {last + 1} of 1" in resumed
    assert weights(resumed).expected == weights(alone(lab, "plain", **steps))


@pytest.mark.parametrize("ending", ["plain", "error", "destroyed", "own group"])
def test_no_thread_of_gloos_outlives_the_program(lab, ending):
    run = subprocess.run(
        ["python3", JOBS / "torch_exit.py", ending],
        env={**lab.env, "PYTHONPATH": f"{BUILD}/python"},
        cwd=lab.dir,
        capture_output=True,
        text=True,
    )
    assert "0 threads are left" in run.stdout.splitlines(), run
    assert run.returncode == (ending == "error") and "atexit" not in run.stderr, run


def test_a_stored_checkpoint_resumes(lab):
    shutil.copytree(ROOT / "tests/fixtures/elastic/format-2", lab.dir / "state")
    resumed = alone(lab, "checkpoint")
    assert "resumed after step 20" in resumed
    assert weights(resumed).expected == weights(alone(lab, "plain"))


def test_hosts_that_share_no_disk_each_keep_the_checkpoint(lab, cluster):
    (lab.dir / "state").mkdir()
    for host in cluster.hosts(2):
        host.run("mount", "-t", "tmpfs", "tmpfs", lab.dir / "state")
    cluster.run(2, *TORCH, "--nproc_per_node=1", JOB, "checkpoint")
    cluster.hosts(2)[1].run("cp", lab.dir / "state/state.pt", lab.dir / "kept")
    (lab.dir / "kept").rename(lab.dir / "state/state.pt")
    assert "resumed after step 24" in alone(lab, "checkpoint")


def test_tables_go_back_to_the_save_when_every_trainer_is_lost(lab, cluster):
    flags = [*TORCH, *TABLES, "--worker_num=1", "--max_restart=1", JOB]
    (run,) = cluster.run(1, *flags, "offload,raw,checkpoint", "0:13:end")
    assert "resumed after step 10" in run.out and lab.result()["attempts"] == 1
    (unsaved,) = cluster.run(1, *flags, "offload,raw", "0:13:end", status=1)
    assert "give Elastic a checkpoint folder" in unsaved.err


def test_it_goes_on_through_an_arrival_a_silent_host_and_a_lost_leader(lab, cluster):
    hosts, kind = cluster.hosts(4), "offload,raw,slow"
    flags = [*TORCH, "--builtin_servers", "--servers_per_node=1", "--replicas=2", "--nnodes=2:4"]
    flags += [f"--master={hosts[0].address},{hosts[1].address}", "--nproc_per_node=1"]
    flags += ["--last_call=1", "--node_timeout=4", "--env=STEPS=400", JOB, kind]
    nodes = [cluster.start_on(node, *flags) for node in range(3)]
    nodes[0].wait_for("step 3 of")
    nodes.append(cluster.start_on(3, *flags).wait_for(" of 4", 10))
    before = nodes[1].out.count(" of 3\n")
    hosts[2].cut()
    nodes[1].wait_for(" of 3\n", before + 10)
    for node in (0, 2):
        nodes[node].send(signal.SIGTERM)
    outs = [nodes[node].expect(0, timeout=150).out for node in (1, 3)]
    assert nodes[0].expect(143) and nodes[2].process.wait() != 0
    assert lab.result()["attempts"] == 1 and "step 399 of 2" in outs[0]
    flags = [*TORCH, *TABLES, "--worker_num=1", "--env=STEPS=400", JOB, "offload"]
    assert weights("".join(outs)).expected == weights(cluster.run(1, *flags)[0].out)
