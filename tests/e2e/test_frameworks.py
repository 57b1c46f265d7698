"""What each framework's processes are told, and how its jobs end, without the framework itself."""

import json

import pytest
from frameworks import plan, received, refusal, values, variable

TWO_HOSTS = ("--cluster_node_ips", "10.0.0.1,10.0.0.2")


@pytest.mark.parametrize(
    ("framework", "own", "cleared"),
    [
        ("paddle", "PADDLE_TRAINERS_NUM", "PADDLE_PSERVER_ID"),
        ("tensorflow", "TF_CONFIG", None),
        ("torch", "WORLD_SIZE", "TORCHELASTIC_USE_AGENT_STORE"),
        ("dmlc", "DMLC_ROLE", "DMLC_RANK"),
        ("mpi", "PMI_RANK", "PMI_PORT"),
    ],
)
def test_only_the_chosen_frameworks_variables_are_set(lab, framework, own, cleared):
    inherited = dict.fromkeys(filter(None, (own, cleared)), "stale")
    lab.psrun("--framework", framework, "env", env=inherited).expect(0)
    variables = received(lab, "workerlog.0")
    marks = {"PADDLE_TRAINERS_NUM", "TF_CONFIG", "WORLD_SIZE", "DMLC_ROLE", "PMI_RANK"}
    assert variables.keys() & marks == {own}
    assert "stale" not in variables.values()


def test_tensorflow_tasks_find_themselves_in_one_cluster(lab):
    processes = plan(lab, "--framework", "tensorflow", *TWO_HOSTS, "true")
    assert list(processes) == ["pserver.0", "pserver.1", "trainer.0", "trainer.1", "chief.0"]
    configs = [json.loads(text) for text in variable(processes, "TF_CONFIG").values()]
    cluster = configs[0]["cluster"]
    assert all(config["cluster"] == cluster for config in configs)
    own = [cluster[config["task"]["type"]][config["task"]["index"]] for config in configs]
    assert own == [each["endpoint"] for each in processes.values()]
    assert len(set(own)) == 5


def test_tensorflow_ends_when_the_chief_does(lab):
    script = 'test "$PSRUN_ROLE" = chief && echo done || exec sleep 600'
    lab.psrun("--framework", "tensorflow", "sh", "-c", script).expect(0)
    assert lab.log("chieflog.0") == "done\n"


def test_tensorflow_without_servers_has_no_chief(lab):
    processes = plan(lab, "--framework", "tensorflow", "--server_num", 0, "true")
    assert list(json.loads(processes["trainer.0"]["env"]["TF_CONFIG"])["cluster"]) == ["worker"]


def test_tensorflow_with_servers_and_no_chief_needs_someone_to_wait_for(lab):
    roles = "framework: tensorflow\nroles:\n  chief: {count: 0}\n"
    assert "the chief ends" in refusal(lab, "--config", lab.write("job.yaml", roles), "true")
    job = lab.write("job.yaml", roles + "  trainer: {wait: true}")
    script = 'test "$PSRUN_ROLE" = trainer && echo "$TF_CONFIG" || exec sleep 600'
    lab.psrun("--config", job, "sh", "-c", script).expect(0)
    assert list(json.loads(lab.log("workerlog.0"))["cluster"]) == ["ps", "worker"]


def test_tensorflow_follows_server_wait(lab):
    script = 'test "$PSRUN_ROLE" = chief || until test -e go; do sleep 0.01; done'
    flags = ["--framework", "tensorflow", "--server_wait", "inf", "--log_level", "debug"]
    run = lab.psrun(*flags, "sh", "-c", script).wait_for("chief.0 exited with status 0")
    lab.write("go", "")
    run.expect(0)
    assert {each["exit_code"] for each in lab.result()["processes"]} == {0}


def test_torch_ranks_go_host_by_host(lab):
    flags = "--nnodes 2 --node_rank 0 --nproc-per-node 2 --master_addr 10.0.0.1 --master_port 29500"
    processes = plan(lab, "--framework", "torch", *flags.split(), "--max_restarts", 3, "true")
    assert values(processes, "RANK") == "0 1 2 3"
    assert values(processes, "LOCAL_RANK") == "0 1 0 1"
    assert values(processes, "GROUP_RANK") == "0 0 1 1"
    same = {"MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "4"}
    same |= {"LOCAL_WORLD_SIZE": "2", "GROUP_WORLD_SIZE": "2", "TORCHELASTIC_MAX_RESTARTS": "3"}
    assert all(same.items() <= each["env"].items() for each in processes.values())


def test_torch_servers_come_first_and_host_the_store(lab):
    flags = ["--server_num", 1, "--server_nodes", 1]
    processes = plan(lab, "--framework", "torch", *TWO_HOSTS, *flags, "true")
    assert variable(processes, "RANK") == {"pserver.0": "0", "trainer.0": "1", "trainer.1": "2"}
    assert values(processes, "ROLE_RANK") == "0 0 1"
    assert processes["trainer.0"]["env"]["MASTER_ADDR"] == "10.0.0.2"


def test_torch_counts_restarts_and_keeps_the_users_interface(lab):
    script = 'env; test "$TORCHELASTIC_RESTART_COUNT" = 1'
    flags = ["--framework", "torch", "--local_nodes", 2, "--max_restarts", 1]
    lab.psrun(*flags, "sh", "-c", script, env={"NCCL_SOCKET_IFNAME": "ib0"}).expect(0)
    variables = received(lab, "workerlog.1")
    assert (variables["GLOO_SOCKET_IFNAME"], variables["NCCL_SOCKET_IFNAME"]) == ("lo", "ib0")


def test_dmlc_gets_numeric_addresses_for_named_hosts(lab, network):
    hosts = [network.add(name) for name in ("alpha", "beta")]
    network.publish_names()
    flags = ["--framework", "dmlc", "--cluster_node_ips", "alpha,beta"]
    for run in [lab.psrun(*flags, "env", via=host.via) for host in hosts]:
        run.expect(0)
    scheduler, worker = received(lab, "schedulerlog.0"), received(lab, "workerlog.1")
    assert (scheduler["DMLC_ROLE"], worker["DMLC_WORKER_ID"]) == ("scheduler", "1")
    assert [worker["DMLC_PS_ROOT_URI"], worker["DMLC_NODE_HOST"]] == [h.address for h in hosts]
    assert worker["DMLC_PS_ROOT_PORT"] == scheduler["PORT"]


def test_pmi_values_cross_nodes_at_a_barrier(lab):
    script = """
        ask() { echo "cmd=$*" >&3; read -r answer <&3; }
        ask init pmi_version=1 pmi_subversion=1
        ask put kvsname=psrun key="k$PMI_RANK" value="from $PMI_RANK"
        ask barrier_in
        ask get kvsname=psrun key="k$(((PMI_RANK + 1) % PMI_SIZE))"
        echo "${answer#*value=}, local $MPI_LOCALRANKID of $MPI_LOCALNRANKS"
        ask finalize
    """
    flags = ["--framework", "mpi", "--local_nodes", 2, "--worker_num", 3]
    lab.psrun(*flags, "sh", "-c", script).expect(0)
    assert [lab.log(f"workerlog.{i}") for i in range(3)] == [
        "from 1, local 0 of 2\n",
        "from 2, local 1 of 2\n",
        "from 0, local 0 of 1\n",
    ]


def test_an_mpi_job_waits_for_its_servers_too(lab):
    script = 'test "$PMI_RANK" = 1 || until test -e go; do sleep 0.01; done'
    flags = ["--framework", "MPI", "--server_num", 1, "--worker_num", 1, "--server_wait", 0]
    run = lab.psrun(*flags, "--log_level", "debug", "sh", "-c", script)
    run.wait_for("trainer.0 exited with status 0")
    lab.write("go", "")
    run.expect(0)
    assert [each["exit_code"] for each in lab.result()["processes"]] == [0, 0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--master_port=29500", "add --framework torch"),
        ("--rdzv-endpoint=a:1", "add --framework torch"),
        ("--framework=torch --nnodes=1:4", "a range needs --master"),
        ("--framework=mpi -n 4", "use --worker_num"),
        ("--framework=torch --restart=trainer --max_restart=1", "cannot take a new member"),
        ("--framework=mpi --restart=trainer --max_restart=1", "cannot take a new rank"),
        ("--framework=dmlc --restart=trainer --max_restart=1", "one death hangs the rest"),
        ("--framework=tensorflow --server_num=0 --restart=trainer", "run in step"),
    ],
)
def test_a_flag_that_cannot_work_says_why(lab, flags, words):
    assert words in refusal(lab, *flags.split(), "true")
