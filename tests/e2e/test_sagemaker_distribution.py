"""An Estimator's `distribution` and a ModelTrainer's `distributed` are followed or refused."""

import json

import platform_roles as roles
import pytest
from sagemaker_hosts import TOOLKIT, write_tree

TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1"}


def on(strategy, **settings):
    names = {f"{strategy}_enabled": True, **settings}
    return {f"sagemaker_{name}": json.dumps(value) for name, value in names.items()}


def distributed(**fields):
    return {"SM_ENTRY_SCRIPT": "", "SM_DISTRIBUTED_CONFIG": json.dumps(fields)}


def dry_run(lab, hyperparameters, env=None, *flags, groups=None):
    resources = {"current_host": "a", "hosts": ["a", "b"], "instance_groups": groups or []}
    env = write_tree(lab.dir / "ml", resources, hyperparameters) | (env or {})
    return lab.psrun("--dry_run", *flags, "true", env={"CUDA_VISIBLE_DEVICES": "", **env})


def last_trainer(run):
    processes = json.loads(run.expect(0).out)["processes"]
    return [process for process in processes if process["role"] == "trainer"][-1]["env"]


@pytest.mark.parametrize(
    ("hyperparameters", "env", "servers", "trainers", "variable"),
    [
        (on("torch_distributed"), {}, "", "ab", "RANK"),
        (on("torch_distributed"), TWO_GPUS, "", "aabb", "RANK"),
        (on("pytorch_ddp"), TWO_GPUS, "", "aabb", "RANK"),
        (on("mpi"), TWO_GPUS, "", "aabb", "PMI_RANK"),
        (on("mpi", mpi_num_of_processes_per_host=3), TWO_GPUS, "", "aaabbb", "PMI_RANK"),
        (on("mpi", mpi_num_processes=3), {}, "", "aab", "PMI_RANK"),
        (on("multi_worker_mirrored_strategy"), TWO_GPUS, "", "ab", "TF_CONFIG"),
        (on("parameter_server"), {TOOLKIT: "sagemaker_tensorflow:main"}, "ab", "ab", "TF_CONFIG"),
        (on("parameter_server"), {TOOLKIT: "sagemaker_mxnet:main"}, "ab", "ab", "DMLC_ROLE"),
        ({"sagemaker_mpi_enabled": "false"}, TWO_GPUS, "ab", "ab", "PADDLE_TRAINER_ID"),
        ({}, distributed(process_count_per_node=2, smp=None), "", "aabb", "RANK"),
        ({}, distributed(mpi_additional_options=None) | TWO_GPUS, "", "aabb", "PMI_RANK"),
    ],
)
def test_a_strategy_gives_framework_and_counts(
    lab, hyperparameters, env, servers, trainers, variable
):
    run = dry_run(lab, hyperparameters, env)
    assert "".join(roles.planned_hosts(run, "pserver")) == servers
    assert "".join(roles.planned_hosts(run)) == trainers
    assert variable in last_trainer(run) and "CUDA_VISIBLE_DEVICES" not in last_trainer(run)
    assert run.err == ""


def test_mpi_options_become_variables_below_the_users_own(lab):
    options = "-verbose -x A=1 -x B=2 -x PATH --mca btl '^openib' --NCCL_DEBUG INFO"
    env = last_trainer(dry_run(lab, on("mpi", mpi_custom_mpi_options=options), {}, "--env=B=3"))
    expected = {"A": "1", "B": "3", "OMPI_MCA_btl": "^openib", "NCCL_DEBUG": "INFO"}
    assert env.items() >= expected.items()


def test_the_users_flags_win(lab):
    run = dry_run(lab, on("mpi", mpi_num_of_processes_per_host=4), {}, "--worker_num=2")
    assert roles.planned_hosts(run) == ["a", "b"]
    run = dry_run(lab, on("mpi"), {}, "--framework=torch")
    assert "RANK" in last_trainer(run) and "stands for --framework mpi" in run.err


def test_servers_of_an_unknown_framework_get_a_warning(lab):
    assert "psrun_framework" in dry_run(lab, on("parameter_server")).expect(0).err


def test_a_group_is_sized_by_its_own_type_and_other_hosts_run_without_a_rank(lab):
    groups = [
        {"instance_group_name": "data", "instance_type": "ml.g5.2xlarge", "hosts": ["a"]},
        {"instance_group_name": "work", "instance_type": "ml.c5.xlarge", "hosts": ["b"]},
    ]
    run = dry_run(lab, on("mpi", distribution_instance_groups=["work"]), TWO_GPUS, groups=groups)
    assert roles.planned_hosts(run) == ["b"] and roles.planned_hosts(run, "auxiliary") == ["a"]


def test_a_rehearsal_runs_such_a_job(lab):
    roles.install(lab)
    settings = on("mpi", distribution_instance_groups=["work"], mpi_num_of_processes_per_host=2)
    flags = [f"--hyperparameter={name}={value}" for name, value in settings.items()]
    groups = ("--instance_group=data=1", "--instance_group=work=1")
    lab.psrun("--local_nodes=2", "--platform=sagemaker", *groups, *flags, "reporter.py").expect(0)
    places = {"auxiliary.0": "127.0.0.1", "trainer.0": "127.0.0.2", "trainer.1": "127.0.0.2"}
    assert roles.layout(lab) == places
    assert roles.seen(lab, "trainer.1")["env"]["PMI_SIZE"] == "2"


@pytest.mark.parametrize(
    ("hyperparameters", "env", "words"),
    [
        (on("distributed_dataparallel"), {}, "sagemaker_distributed_dataparallel_enabled"),
        (on("pytorch_xla_multi_worker"), {}, "sagemaker_pytorch_xla_multi_worker_enabled"),
        (on("mpi") | {"mp_parameters": '{"partitions": 2}'}, {}, "mp_parameters"),
        (on("mpi", mpi_custom_mpi_options="-map-by socket"), {}, "'-map-by'"),
        ({}, distributed(mpi_additional_options=["--bind-to", "core"]), "'--bind-to'"),
        ({}, distributed(own_field=1), "neither Torchrun's nor MPI's"),
        (on("mpi"), {"SM_TRAINING_ENV": "{}", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, "4 psruns"),
        ({}, distributed(smp=None) | {"LOCAL_WORLD_SIZE": "8"}, "8 psruns"),
    ],
)
def test_the_rest_is_refused_by_name(lab, hyperparameters, env, words):
    assert words in dry_run(lab, hyperparameters, env).expect(2).err
