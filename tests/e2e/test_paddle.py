"""The flags of Paddle's three launchers, and the variables that its role maker reads."""

import pytest
from frameworks import plan, received, refusal, variable
from harness import free_port


def test_each_role_finds_itself_as_the_role_maker_would(lab):
    lab.psrun("env", env={"PADDLE_PSERVER_ID": "9", "PADDLE_TRAINER_ID": "9"}).expect(0)
    server, trainer = received(lab, "serverlog.1"), received(lab, "workerlog.1")
    for role, listed in (
        (server, "PADDLE_PSERVERS_IP_PORT_LIST"),
        (trainer, "PADDLE_TRAINER_ENDPOINTS"),
    ):
        assert role[listed].split(",").index(f"{role['POD_IP']}:{role['PADDLE_PORT']}") == 1
        assert role["PADDLE_ROLE"] == role["TRAINING_ROLE"]
        assert (role["PADDLE_TRAINERS_NUM"], role["PADDLE_WITH_GLOO"]) == ("2", "0")
        assert role["PADDLE_LOG_DIR"] == str(lab.dir / "logs")
        never = {"PADDLE_TRAINERS", "PADDLE_TRAINING_ROLE", "PADDLE_TRAINER_NUM", "POD_NAME"}
        assert not role.keys() & {"PADDLE_PSERVER_ID", "TF_CONFIG", "RANK", *never}
    assert (trainer["PADDLE_TRAINER_ID"], "PADDLE_TRAINER_ID" in server) == ("1", False)


def test_all_nodes_see_one_gloo_endpoint_on_the_first_servers_host(lab):
    lab.psrun("--local_nodes", 2, "--server_nodes", 1, "--with_gloo", 1, "env").expect(0)
    roles = [received(lab, log) for log in ("serverlog.0", "workerlog.0", "workerlog.1")]
    (endpoint,) = {role["PADDLE_GLOO_HTTP_ENDPOINT"] for role in roles}
    assert endpoint.split(":")[0] == roles[0]["POD_IP"] != roles[1]["POD_IP"]
    assert endpoint != roles[0]["PSRUN_ENDPOINT"]
    assert {role["PADDLE_WITH_GLOO"] for role in roles} == {"1"}


def test_launch_ps(lab):
    flags = "--cluster_node_ips=127.0.0.1 --node_ip=127.0.0.1 --print_config=True --worker_num=1"
    port = free_port()
    lab.psrun(*flags.split(), f"--start_port={port}", "--log_dir=log", "env").expect(0)
    assert f"\nENDPOINTS=127.0.0.1:{port},127.0.0.1:{port + 1}\n" in lab.log("workerlog.0", "log")


def test_fleetrun(lab):
    flags = "--servers=a:7000,b:7000 --workers=a,b,b:7100 --http_port=7200 --run_mode=ps"
    processes = plan(lab, *flags.split(), "--heter_workers=", "--coordinators=", "true")
    assert [each["host"] for each in processes.values()] == list("ababb")
    assert processes["trainer.2"]["endpoint"] == "b:7100"
    assert set(variable(processes, "PADDLE_GLOO_HTTP_ENDPOINT").values()) == {"a:7200"}
    started = plan(lab, "true", env={"FLAGS_START_PORT": "7300"})
    assert started["pserver.1"]["endpoint"] == "127.0.0.1:7301"


def test_distributed_launch_counts_for_each_node(lab):
    flags = "--master=a:7000 --nnodes=2 --rank=-1 --server_num=1 --trainer_num=2 --gloo_port=6767"
    flags += " --job_id=default --log_level=INFO --max_restart=3"
    processes = plan(lab, *flags.split(), "true")
    assert "".join(variable(processes, "PSRUN_NODE_RANK").values()) == "010011"


def test_heterogeneous_workers_form_a_pipeline_and_are_stopped_like_servers(lab):
    script = 'env; touch "$PSRUN_NAME"; test "$TRAINING_ROLE" = TRAINER || exec sleep 600\n'
    script += "for i in 0 1 2; do until test -e heter_trainer.$i; do sleep 0.01; done; done"
    flags = ["--heter_worker_num", "2;1", "--heter_devices", "gpu;cpu", "--server_wait", 0]
    lab.psrun(*flags, "--worker_num", 1, "sh", "-c", script).expect(0)
    roles = [received(lab, log) for log in ("workerlog.0", *(f"heterlog.{i}" for i in range(3)))]
    trainer, *workers = (role["PSRUN_ENDPOINT"] for role in roles)
    middle = ",".join(workers[:2])
    expected = {
        "TRAINING_ROLE": ["TRAINER"] + ["HETER_TRAINER"] * 3,
        "STAGE_ID": ["1", "2", "2", "3"],
        "STAGE_NUM": ["3"] * 4,
        "PADDLE_STAGE_TRAINERS_NUM": ["[1, 2, 1]"] * 4,
        "HETER_DEVICE_TYPE": ["cpu", "gpu", "gpu", "cpu"],
        "PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST": ["", trainer, trainer, middle],
        "PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST": [middle, workers[2], workers[2], ""],
        "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST": [",".join(workers)] * 4,
        "PADDLE_HETER_TRAINER_IP_PORT_LIST": [",".join(workers)] * 4,
    }
    assert {name: [role[name] for role in roles] for name in expected} == expected


def test_heterogeneous_workers_by_endpoint(lab):
    flags = ["--servers=a:7000", "--workers=a", "--heter_workers=b:7001;c:7002,a:7003"]
    processes = plan(lab, *flags, "true")
    assert list(variable(processes, "STAGE_ID").values()) == ["1", "2", "3", "3"]
    assert processes["heter_trainer.2"]["endpoint"] == "a:7003"


@pytest.mark.parametrize(
    ("flags", "inherited", "gpus", "xpus"),
    [
        ("", {"CUDA_VISIBLE_DEVICES": "4,5"}, "454", "454"),
        ("--gpus=5,6", {"CUDA_VISIBLE_DEVICES": "4,5,6"}, "565", "565"),
        ("", {"CUDA_VISIBLE_DEVICES": "", "XPU_VISIBLE_DEVICES": "2,3"}, "", "232"),
    ],
)
def test_heterogeneous_workers_get_a_device_each_in_turn(lab, flags, inherited, gpus, xpus):
    processes = plan(lab, "--heter_worker_num=2;1", *flags.split(), "true", env=inherited)
    workers = {name: each for name, each in processes.items() if name.startswith("heter")}
    names = ("CUDA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES", "FLAGS_selected_gpus")
    seen = ["".join(variable(workers, name).values()) for name in (*names, "FLAGS_selected_xpus")]
    assert seen == [gpus, xpus, "0" * len(gpus), "000"]


def test_collective_ranks_on_uneven_nodes(lab):
    flags = ["--run_mode=collective", f"--master=127.0.0.1:{free_port()}", "--nnodes=2"]
    env = {"MASTER_ADDR": "stale", "MASTER_PORT": "1", "CUDA_VISIBLE_DEVICES": ""}
    for run in [
        lab.psrun(*flags, f"--rank={i}", f"--nproc_per_node={i + 1}", "env", env=env)
        for i in (0, 1)
    ]:
        assert "roles do not get MASTER_ADDR, MASTER_PORT" in run.expect(0).err
    ranks = [received(lab, f"workerlog.{i}") for i in range(3)]
    expected = {"GLOBAL_RANK": "012", "TRAINER_ID": "012", "GLOBAL_SIZE": "333"}
    expected |= {"LOCAL_RANK": "001", "RANK_IN_NODE": "001", "LOCAL_SIZE": "122"}
    assert {key: "".join(rank[f"PADDLE_{key}"] for rank in ranks) for key in expected} == expected
    endpoints = [rank["PADDLE_CURRENT_ENDPOINT"] for rank in ranks]
    (master,) = {rank["PADDLE_MASTER"] for rank in ranks}
    assert master.startswith("127.0.0.1:") and master not in endpoints
    for rank in ranks:
        assert rank["PADDLE_TRAINER_ENDPOINTS"] == ",".join(endpoints)
        assert (rank["PADDLE_DISTRI_BACKEND"], rank["GLOO_SOCKET_IFNAME"]) == ("gloo", "lo")
        assert not rank.keys() & {"MASTER_ADDR", "MASTER_PORT", "FLAGS_selected_gpus"}


@pytest.mark.parametrize(
    ("flags", "visible", "selected"),
    [
        ("--run_mode=collective", ["4,5,6"] * 3, ["0", "1", "2"]),
        ("--run_mode=collective --gpus=5,6", ["5,6"] * 2, ["0", "1"]),
        ("--run_mode=collective --gpus=5,6 --nproc_per_node=1", ["5,6"], ["0,1"]),
        ("--run_mode=collective --nproc_per_node=2", [], ["0", "1"]),
        ("--server_num=0", [], ["0", "1"]),
        ("--server_num=0 --gpus=5,6", ["5", "6"], ["0", "0"]),
    ],
)
def test_each_collective_rank_selects_its_own_gpu(lab, flags, visible, selected):
    processes = plan(lab, *flags.split(), "true", env={"CUDA_VISIBLE_DEVICES": "4,5,6"})
    assert list(variable(processes, "CUDA_VISIBLE_DEVICES").values()) == visible
    assert list(variable(processes, "FLAGS_selected_gpus").values()) == selected
    assert not variable(processes, "PADDLE_DISTRI_BACKEND")


def test_a_job_with_servers_is_not_collective(lab):
    lab.psrun("env", env={"MASTER_ADDR": "kept"}).expect(0)
    trainer = received(lab, "workerlog.0")
    assert trainer["MASTER_ADDR"] == "kept" and "PADDLE_MASTER" not in trainer


@pytest.mark.parametrize(
    ("flags", "cure", "inherited", "words"),
    [
        ("--gpus=0", "--run_mode=ps", {}, "add --run_mode collective"),
        ("--with_gloo=1 --local_nodes=2", "--local_nodes=1", {}, "ignores GLOO_SOCKET_IFNAME"),
        ("", "--max_restart=1", {"PADDLE_MAX_RESTART": "1"}, "give it as --max_restart"),
    ],
)
def test_a_doubtful_line_gets_a_warning(lab, flags, cure, inherited, words):
    env = {"CUDA_VISIBLE_DEVICES": "0", **inherited}
    assert words in lab.psrun(*flags.split(), "true", env=env).expect(0).err
    assert "warning" not in lab.psrun(*flags.split(), cure, "true", env=env).expect(0).err


@pytest.mark.parametrize(
    ("variable", "one_host", "two_hosts"),
    [("PADDLE_NNODES", "1", "2"), ("PADDLE_TRAINERS_ENDPOINTS", "a:1,a:2", "a:1,b:1")],
)
def test_a_variable_for_several_hosts_does_not_leave_each_alone(lab, variable, one_host, two_hosts):
    assert f"from {variable}; give" in lab.psrun("true", env={variable: two_hosts}).expect(2).err
    lab.psrun("true", env={variable: one_host}).expect(0)
    lab.psrun("--local_nodes=2", "true", env={variable: two_hosts}).expect(0)


def test_the_federated_coordinator(lab):
    lab.psrun("--coordinator_num", 1, "env").expect(0)
    coordinator = received(lab, "coordinator.0")
    names = ("TRAINING_ROLE", "PADDLE_COORDINATOR_NUM", "PADDLE_TRAINER_ID")
    assert [coordinator[name] for name in names] == ["COORDINATOR", "1", "0"]
    endpoints = received(lab, "serverlog.0")["PADDLE_COORDINATOR_ENDPOINTS"]
    assert endpoints == coordinator["PSRUN_ENDPOINT"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--elastic_level=1", "has no meaning in psrun: --nnodes MIN:MAX resizes a job"),
        ("--xpus=0", "has no meaning in psrun: psrun deals only NVIDIA devices"),
        ("--backend=gloo", "has no meaning in psrun: use --env PADDLE_DISTRI_BACKEND"),
        ("--run_mode=rpc", "expected ps, ps-heter or collective"),
        ("--run_mode=collective --server_num=1", "runs trainers alone"),
        ("--run_mode=collective --heter_worker_num=1", "runs trainers alone"),
        ("--run_mode=collective --restart=trainer --max_restart=1", "meet only once"),
        ("--framework=torch --with_gloo=1", "has no meaning for the framework torch"),
        ("--heter_worker_num=1;x", "expected workers for each stage"),
        ("--heter_devices=gpu", "gives 0 stages"),
        ("--heter_worker_num=2 --heter_workers=a:7000", "differs from the endpoints"),
        ("--with_gloo=1 --restart=trainer --max_restart=1", "meet over gloo only once"),
    ],
)
def test_a_flag_that_cannot_work_says_why(lab, flags, words):
    assert words in refusal(lab, *flags.split(), "true")
