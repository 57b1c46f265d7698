"""Real MPICH and Open MPI, from C and from mpi4py."""

import re
import shutil
import signal
from pathlib import Path

import pytest
from frameworks import CONFIGS
from harness import PSRUN, wait_until
from mpi_builds import MPICH, OPEN_MPI, Conda, sums

pytestmark = pytest.mark.frameworks
MPI = ("--framework", "mpi")
on_one_node_and_two = pytest.mark.parametrize("nodes", [1, 2])


NEWEST = [pytest.param(name, marks=pytest.mark.slow) for name in ("mpich=5", "openmpi=5")]


@pytest.fixture(params=["mpich=4", "openmpi=4", *NEWEST])
def mpi(request):
    return {"mpich=4": MPICH, "openmpi=4": OPEN_MPI}.get(request.param) or Conda(request.param)


@on_one_node_and_two
def test_a_rank_may_work_long_after_the_others_have_ended(cluster, lab, mpi, nodes):
    flags = ["--worker_num", 3, "--server_wait", 0, "--grace", 0]
    runs = cluster.run(nodes, *MPI, *flags, mpi.build(lab, "mpi_sum"), 2)
    assert sums(runs) == [f"rank {rank} of 3 sum 3" for rank in range(3)]


def test_the_others_wait_for_a_late_rank_on_another_host(cluster, lab, mpi):
    script = f"[ $PMI_RANK = 2 ] && sleep 3; exec {mpi.build(lab, 'mpi_sum')}"
    assert len(sums(cluster.run(2, *MPI, "--worker_num", 3, "sh", "-c", script))) == 3


def test_servers_take_the_first_ranks(cluster, lab, mpi):
    runs = cluster.run(2, *MPI, "--server_num", 2, "--worker_num", 2, mpi.build(lab, "mpi_sum"))
    assert "[pserver.1] OK rank 1 of 4 sum 6" in runs[1].out
    assert "[trainer.0] OK rank 2 of 4 sum 6" in runs[0].out


def test_nodes_may_share_a_machine(cluster, lab, mpi):
    runs = cluster.run(1, *MPI, "--local_nodes", 2, "--worker_num", 4, mpi.build(lab, "mpi_sum"))
    assert sums(runs) == [f"rank {rank} of 4 sum 6" for rank in range(4)]


@on_one_node_and_two
def test_mpi4py_knows_which_ranks_share_a_host(cluster, mpi, nodes):
    runs = cluster.run(nodes, "--python", mpi.python, "--config", CONFIGS / "mpi.yaml")
    assert f"pi is 3.141593; ranks: 4, hosts: {nodes}" in runs[0].out


@on_one_node_and_two
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("abort", 7, "called MPI_Abort with code 7"),
        ("leave", 1, "exited without calling MPI_Finalize"),
        ("crash", 137, "was killed by SIGKILL"),
    ],
)
def test_a_rank_that_gives_up_ends_the_job(cluster, lab, mpi, nodes, fault, status, words):
    job = ["--worker_num", 3, mpi.build(lab, "mpi_fault"), fault]
    for run in cluster.run(nodes, *MPI, *job, status=status):
        assert f"job failed: trainer.2 {words}" in run.err
        assert "| rank 2 gives up" in run.err


def test_an_exception_under_mpi4py_ends_the_job(cluster, lab, mpi):
    code = "from mpi4py.MPI import COMM_WORLD as w\n1 / (w.rank - 2)\nw.barrier()\n"
    job = ["--python", mpi.python, "--worker_num", 3, "-m", "mpi4py", lab.write("job.py", code)]
    for run in cluster.run(2, *MPI, *job, status=1):
        assert "job failed: trainer.2 " in run.err and "ZeroDivisionError" in run.err


def test_a_restarted_job_meets_afresh(cluster, lab, mpi):
    script = f'{mpi.build(lab, "mpi_sum")} && test "$PSRUN_RESTART_COUNT" = 1'
    cluster.run(2, *MPI, "--max_restart", 1, "sh", "-c", script)
    assert lab.result()["attempts"] == 2


def test_a_program_started_without_the_framework_gets_a_warning(lab, mpi):
    script = lab.write("job.py", "from mpi4py import MPI\n")
    for program in (mpi.build(lab, "mpi_sum"), script):
        job = ("--dry_run", "--python", mpi.python, program)
        assert "add --framework mpi" in lab.psrun(*job).expect(0).err
        assert "warning" not in lab.psrun(*MPI, *job).expect(0).err


def test_no_two_attempts_or_launches_share_a_name(lab):
    ask = "echo cmd=get_my_kvsname >&3; head -1 <&3; exit 1"
    job = (*MPI, "--job_id", "same", "--max_restart", 1, "--worker_num", 1, "sh", "-c", ask)
    out = lab.psrun(*job).expect(1).out + lab.psrun(*job).expect(1).out
    assert len(set(re.findall(r"kvsname=(\S+)", out))) == 4


def test_killed_open_mpi_ranks_leave_no_shared_memory(cluster, lab):
    script = (
        f"echo $OMPI_MCA_btl_vader_backing_directory; exec {OPEN_MPI.build(lab, 'mpi_fault')} crash"
    )
    (run,) = cluster.run(1, *MPI, "sh", "-c", script, status=137)
    assert not Path(re.search(r"/dev/shm/\S+", run.out)[0]).exists()


@pytest.mark.slow
def test_killed_mpich_5_ranks_leave_no_shared_memory(cluster, lab):
    (host,) = cluster.hosts(1)
    host.run("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
    host.run("touch", "/dev/shm/mpich_shm_1_0")
    script = f"{Conda('mpich=5').build(lab, 'mpi_fault')} crash; ls /dev/shm; exit 1"
    (run,) = cluster.run(1, *MPI, "sh", "-c", script, status=1)
    assert len(set(re.findall(r"mpich_shm_\S+", run.out))) == 2
    assert lab.spawn(*host.via, "ls", "/dev/shm").expect(0).out == "mpich_shm_1_0\n"


def test_the_job_ends_if_its_pmix_server_dies(lab):
    run = lab.psrun(*MPI, "sh", "-c", "echo up; exec sleep 600").wait_for("] up")
    pgrep = ["pgrep", "-P", run.supervisor, "psrun-pmix"]
    lab.spawn("kill", f"-{signal.SIGKILL}", lab.spawn(*pgrep).expect(0).out.strip()).expect(0)
    assert "PMIx server has died" in run.expect(125).err
    wait_until(lambda: not lab.survivors())


def test_a_build_without_libpmix_runs_mpich_and_says_what_open_mpi_lacks(cluster, lab):
    (lab.dir / "bin").mkdir()
    job = [*cluster.hosts(1)[0].via, shutil.copy(PSRUN, lab.dir / "bin"), *MPI]
    assert len(sums([lab.spawn(*job, MPICH.build(lab, "mpi_sum")).expect(0)])) == 2
    program = OPEN_MPI.build(lab, "mpi_sum")
    assert re.search("uses Open MPI.*libpmix-dev", lab.spawn(*job, program).expect(2).err)
    run = lab.spawn(*job, "env", program).expect(1)
    assert not sums([run]) and re.search("remedy .*Open MPI.*libpmix-dev", run.err)
