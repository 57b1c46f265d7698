"""What frameworks and platforms expect of the variables and commands that their ranks get."""

import json

import pytest
from frameworks import plan, refusal, values
from harness import BUILD

GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2"}
TORCH = ("--framework=torch", "--nproc_per_node=2")


@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        ("--workers_per_node gpu", "0,1,2 0,1,2 0,1,2"),
        ("--gpus 1,2", "1,2 1,2"),
        ("--config top.yaml", "1,2 1,2"),
        ("--config role.yaml", "1 2"),
    ],
)
def test_mpi_ranks_see_all_chosen_gpus_unless_a_role_deals_them(lab, flags, seen):
    lab.write("top.yaml", "gpus: [1, 2]")
    lab.write("role.yaml", "roles: {trainer: {gpus: [1, 2]}}")
    ranks = plan(lab, "--framework=mpi", *flags.split(), "true", env=GPUS)
    assert values(ranks, "CUDA_VISIBLE_DEVICES") == seen


def test_deepspeed_and_accelerate_get_their_launchers_variables(lab):
    ranks = plan(lab, *TORCH, "--local_nodes=2", "true", env={"CUDA_VISIBLE_DEVICES": ""})
    found = [values(ranks, name) for name in ("LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE")]
    assert found == ["2 2 2 2", "0 0 1 1", "2 2 2 2"]
    assert values(ranks, "ACCELERATE_USE_CPU") == "true true true true"
    for env in (GPUS, {"ACCELERATE_USE_CPU": "false"}):
        assert "true" not in values(plan(lab, *TORCH, "true", env=env), "ACCELERATE_USE_CPU")


@pytest.mark.parametrize(
    ("file", "env", "shown"),
    [
        ("none", {}, "=lo"),
        (".nccl.conf", {}, "unset"),
        (".nccl.conf", {"NCCL_CONF_FILE": ""}, "unset"),
        (".nccl.conf", {"NCCL_CONF_FILE": "other.conf"}, "=lo"),
        ("site.conf", {"NCCL_CONF_FILE": "site.conf"}, "unset"),
    ],
)
def test_nccl_gets_the_exact_interface_unless_a_file_names_one(lab, file, env, shown):
    lab.write(file, "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME=ib\n")
    words = [*TORCH, "--interface=lo", "sh", "-c", "echo ${NCCL_SOCKET_IFNAME-unset}"]
    assert f"] {shown}\n" in lab.psrun(*words, env={"HOME": str(lab.dir), **env}).expect(0).out


def test_kubeflows_variables_choose_torch_unless_a_framework_is_named(lab):
    env = {"PET_NNODES": "1", "PET_NPROC_PER_NODE": "3"}
    assert values(plan(lab, "true", env=env), "RANK") == "0 1 2"
    run = lab.psrun("--framework=mpi", "true", env=env).expect(0)
    assert "asks for --framework torch, but psrun was given mpi" in run.err


@pytest.mark.parametrize("flags", ["--nproc_per_node 2", "--max_restarts 1 --local_nodes 2"])
def test_a_line_of_torchruns_that_says_nothing_of_servers_is_refused(lab, flags):
    assert "add --framework torch, or --framework paddle" in refusal(lab, *flags.split(), "true")


def sagemaker(lab, **files):
    host = {"current_host": "localhost", "hosts": ["localhost"], "network_interface_name": "lo"}
    for name, content in {"resourceconfig": host, **files}.items():
        lab.write(f"ml/input/config/{name}.json", json.dumps(content))
    for folder in ("output/data", "model"):
        (lab.dir / "ml" / folder).mkdir(parents=True)
    return {"SAGEMAKER_BASE_DIR": str(lab.dir / "ml")}


@pytest.mark.parametrize("installed", [True, False])
def test_sagemakers_mpi_runs_python_under_mpi4py_and_names_a_master(lab, installed):
    env = sagemaker(lab, hyperparameters={"sagemaker_mpi_enabled": "true"})
    lab.write("site/mpi4py.py", "" if installed else "raise ImportError")
    rank = plan(lab, lab.write("fit.py", ""), env={**env, "PYTHONPATH": "site"})["trainer.0"]
    assert (rank["command"][2:4] == ["-m", "mpi4py"]) == installed
    assert rank["env"]["MASTER_PORT"] == "7777" and rank["env"]["MASTER_ADDR"]


def test_train_saves_where_sagemakers_checkpoint_config_says(lab):
    env = sagemaker(lab, checkpointconfig={"LocalPath": str(lab.dir / "elsewhere")})
    (lab.dir / "elsewhere").mkdir()
    lab.psrun(BUILD / "libexec/psrun/train", env=env).expect(0)
    assert list((lab.dir / "elsewhere").iterdir())


def test_rehearsed_hosts_have_names_of_their_own_which_resolve(lab, network):
    words = ["--local_nodes=2", "--platform=sagemaker", "--server_num=0", "--no_prefix", "sh", "-c"]
    run = lab.psrun(*words, "getent hosts $(uname -n)").expect(0)
    assert sorted(map(str.split, run.out.splitlines())) == [
        ["127.0.0.1", "algo-1"],
        ["127.0.0.2", "algo-2"],
    ]
