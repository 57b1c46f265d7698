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
    }
    assert {name: [role[name] for role in roles] for name in expected} == expected


def test_heterogeneous_workers_by_endpoint(lab):
    flags = ["--servers=a:7000", "--workers=a", "--heter_workers=b:7001;c:7002,a:7003"]
    processes = plan(lab, *flags, "true")
    assert list(variable(processes, "STAGE_ID").values()) == ["1", "2", "3", "3"]
    assert processes["heter_trainer.2"]["endpoint"] == "a:7003"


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
        ("--elastic_level=1", "has no meaning in psrun: a job keeps its size"),
        ("--xpus=0", "has no meaning in psrun: psrun deals only NVIDIA devices"),
        ("--backend=gloo", "has no meaning in psrun: it belongs to Paddle's collective mode"),
        ("--run_mode=collective", "psrun runs Paddle's parameter-server mode"),
        ("--framework=torch --with_gloo=1", "has no meaning for the framework torch"),
        ("--heter_worker_num=1;x", "expected workers for each stage"),
        ("--heter_devices=gpu", "gives 0 stages"),
        ("--heter_worker_num=2 --heter_workers=a:7000", "differs from the endpoints"),
        ("--with_gloo=1 --restart=trainer --max_restart=1", "meet over gloo only once"),
    ],
)
def test_a_flag_that_cannot_work_says_why(lab, flags, words):
    assert words in refusal(lab, *flags.split(), "true")
