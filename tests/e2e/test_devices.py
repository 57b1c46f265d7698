"""Devices are named through variables: psrun never opens one."""

import os
import subprocess

import pytest
from frameworks import plan, received, refusal, variable
from harness import PSRUN

CORES = sorted(os.sched_getaffinity(0))


def dealt(lab, visible, *flags):
    processes = plan(lab, *flags, "true", env={"CUDA_VISIBLE_DEVICES": visible})
    return variable(processes, "CUDA_VISIBLE_DEVICES")


def test_a_trainer_gets_each_gpu_and_servers_see_none(lab):
    lab.psrun("--gpus", "2, 5", "env", env={"CUDA_VISIBLE_DEVICES": "2,3,5"}).expect(0)
    server, trainer = received(lab, "serverlog.0"), received(lab, "workerlog.1")
    assert (server["CUDA_VISIBLE_DEVICES"], "FLAGS_selected_gpus" in server) == ("", False)
    assert (trainer["CUDA_VISIBLE_DEVICES"], trainer["FLAGS_selected_gpus"]) == ("5", "0")


def test_one_trainer_a_gpu_from_inherited_uuids(lab):
    assert dealt(lab, "GPU-a1,MIG-b2", "--workers_per_node", "gpu") == {
        "pserver.0": "",
        "trainer.0": "GPU-a1",
        "trainer.1": "MIG-b2",
    }


def test_torch_trainers_see_all_chosen_gpus(lab):
    devices = dealt(lab, "4,5,6", "--framework", "torch", "--gpus", "0,2")
    assert devices == {"trainer.0": "4,6", "trainer.1": "4,6"}


WITHOUT_NVIDIA = pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="NVIDIA's come first")


@WITHOUT_NVIDIA
@pytest.mark.parametrize(
    ("inherited", "name", "expected"),
    [
        ("ROCR_VISIBLE_DEVICES=4,5,6", "CUDA_VISIBLE_DEVICES", ["", "0", "1", "2"]),
        ("HIP_VISIBLE_DEVICES=4,5,6", "HIP_VISIBLE_DEVICES", ["", "4", "5", "6"]),
        ("NEURON_RT_VISIBLE_CORES=4-6", "NEURON_RT_VISIBLE_CORES", ["", "4", "5", "6"]),
    ],
)
def test_auto_counts_and_deals_other_makers_devices(lab, inherited, name, expected):
    processes = plan(lab, "--workers_per_node=auto", "true", env=dict([inherited.split("=")]))
    assert list(variable(processes, name).values()) == expected


def test_devices_are_left_alone_unless_asked_for(lab):
    assert dealt(lab, "0,1") == {}
    job = lab.write("job.yaml", "server_num: 1\nroles: {pserver: {gpus: none}, board: {gpus: 1}}")
    assert dealt(lab, "0,1", "--config", job) == {"pserver.0": "", "board.0": "1"}


@pytest.mark.parametrize(
    ("visible", "flags", "words"),
    [
        ("", ["--gpus", "0"], "no visible GPU"),
        ("-1", ["--gpus", "all"], "no visible GPU"),
        ("", ["--workers_per_node", "gpu"], "no visible GPU"),
        ("4,5", ["--gpus", "7"], "--gpus: there is no GPU 7 here; the visible ones are 4,5"),
        ("4,5", ["--gpus", "4,4"], "listed twice"),
    ],
)
def test_gpus_that_are_not_there(lab, visible, flags, words):
    assert words in refusal(lab, *flags, "true", env={"CUDA_VISIBLE_DEVICES": visible})


def test_every_node_learns_that_one_has_no_gpu(lab):
    flags = ["--local_nodes", 2, "--workers_per_node", "gpu"]
    run = lab.psrun(*flags, "true", env={"CUDA_VISIBLE_DEVICES": ""}).expect(2)
    assert "no visible GPU" in run.err


def test_the_affinity_mask_limits_trainers_and_pinning(lab):
    one_core = ["taskset", "--cpu-list", CORES[-1]]
    processes = plan(lab, "--workers_per_node", "cpu", "true", via=one_core)
    assert variable(processes, "OMP_NUM_THREADS") == {"pserver.0": "1", "trainer.0": "1"}
    assert "may use only 1" in refusal(lab, "--bind", "cores", "true", via=one_core)


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_bind_pins_each_process_to_its_own_core(lab):
    two_cores = ["taskset", "--cpu-list", f"{CORES[0]},{CORES[1]}"]
    flags = ["--bind", "cores", "--server_num", 0, "--workers_per_node", "cpu"]
    lab.psrun(*flags, "grep", "Cpus_allowed_list", "/proc/self/status", via=two_cores).expect(0)
    assert [int(lab.log(f"workerlog.{i}").split()[1]) for i in range(2)] == CORES[:2]


def test_psrun_does_not_link_cuda():
    libraries = subprocess.check_output(["ldd", PSRUN], text=True)
    assert "libc.so" in libraries
    assert "cuda" not in libraries and "nvidia" not in libraries
