"""psrun's own servers: who is in the world, how they end, and their figures."""

import json
import os
import signal
import sys

import pytest
from frameworks import JOBS, plan, refusal, variable
from harness import BUILD, metrics, samples, status, wait_until
from hosts import UNTIL_GO, Job
from sagemaker_hosts import write_tree

BUILTIN = "--builtin_servers"
SERVER = [str(BUILD / "libexec/psrun/psrun-server")]

TELLS_OF_TABLES = """
    import os, time, zmq
    index = int(os.environ["PSRUN_INDEX"])
    health = zmq.Context().socket(zmq.DEALER)
    health.connect(os.environ["PSRUN_HEALTH"])
    usage = {"rows": 5_000_000_000 + index, "bytes": 3 << 20, "requests": 7}
    while os.environ["PSRUN_ROLE"] == "pserver":
        health.send_json({"format": 1, "type": "tables", "name": os.environ["PSRUN_NAME"], **usage})
        time.sleep(0.05)
    while True:
        time.sleep(0.01)
"""


def ready_servers(lab, count, folder="logs"):
    def pids():
        processes = status(lab, folder)["processes"]
        found = [each["pid"] for each in processes if each["state"] == "ready"]
        return found if len(found) == count else None

    return wait_until(pids, "the servers")


@pytest.mark.parametrize(
    ("flags", "rank", "size"),
    [
        ("--framework=torch", "RANK", "WORLD_SIZE"),
        ("--framework=mpi", "PMI_RANK", "PMI_SIZE"),
        ("--framework=paddle", "PADDLE_GLOBAL_RANK", "PADDLE_GLOBAL_SIZE"),
        ("--run_mode=collective", "PADDLE_GLOBAL_RANK", "PADDLE_GLOBAL_SIZE"),
    ],
)
def test_the_world_holds_the_trainers_alone(lab, flags, rank, size):
    processes = plan(lab, flags, BUILTIN, "--server_num=2", "--worker_num=4", "true", "argument")
    assert variable(processes, rank) == {f"trainer.{n}": str(n) for n in range(4)}
    trainer, servers = processes["trainer.3"]["env"], [processes[f"pserver.{n}"] for n in (0, 1)]
    assert (trainer[size], trainer["TRAINER_NUM"], trainer["PSRUN_INDEX"]) == ("4", "4", "3")
    assert trainer["ENDPOINTS"] == ",".join(server["endpoint"] for server in servers)
    assert not trainer.get("PADDLE_PSERVERS_IP_PORT_LIST")
    assert [server["command"] for server in servers] == [SERVER, SERVER]
    assert variable(processes, "CUDA_VISIBLE_DEVICES") == {"pserver.0": "", "pserver.1": ""}


def test_tensorflow_gets_workers_and_no_chief(lab):
    processes = plan(lab, "--framework=tensorflow", BUILTIN, "true")
    assert list(processes) == ["pserver.0", "trainer.0", "trainer.1"]
    configs = variable(processes, "TF_CONFIG")
    assert [list(json.loads(text)["cluster"]) for text in configs.values()] == [["worker"]] * 2


def test_a_node_with_only_servers_is_no_part_of_torchs_world(lab):
    flags = ["--framework=torch", "--ips=a,b,c", "--worker_nodes=b,c", "--nproc_per_node=2"]
    processes = plan(lab, *flags, BUILTIN, "true")
    assert [processes[f"pserver.{n}"]["host"] for n in range(3)] == list("abc")
    env = processes["trainer.2"]["env"]
    names = ("MASTER_ADDR", "RANK", "WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE")
    assert [env[name] for name in names] == ["b", "2", "4", "1", "2"]


def test_as_a_hyperparameter_it_keeps_the_others_from_the_servers(lab):
    env = write_tree(lab.dir / "ml", hyperparameters={"psrun_builtin_servers": "True", "lr": "1"})
    processes = plan(lab, "true", env=env)
    assert processes["pserver.0"]["command"] == SERVER
    assert processes["trainer.0"]["command"][1:] == ["--lr", "1"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("framework: dmlc", "ps-lite's servers"),
        ("run_mode: ps", "Paddle's own servers"),
        ("heter_worker_num: 1", "the role heter_trainer"),
        ("server_num: 0", "0 servers"),
        ("end_with: pserver.0", "never end by themselves"),
        ("roles: {pserver: {wait: true}}", "never end by themselves"),
        ("roles: {pserver: {command: sleep 1}}", "`command` of their own"),
        ("roles: {pserver: {gpus: [0]}}", "no GPU"),
    ],
)
def test_what_they_cannot_do_is_refused_by_name(lab, line, words):
    lab.write("job.yaml", f"builtin_servers: true\n{line}\n")
    said = refusal(lab, "--config", "job.yaml", "true")
    assert words in said and "builtin_servers" in said


def test_nodes_must_agree(lab):
    job = Job(lab, 2)
    job.start(0, BUILTIN, "true")
    job.start(1, "true")
    assert "--builtin_servers is on on the leader but off" in job.expect_one_verdict(125)


@pytest.mark.parametrize("framework", ["paddle", "torch", "mpi", "tensorflow"])
def test_success_does_not_wait_for_them(lab, framework):
    flags = [BUILTIN, "--framework", framework, "--server_wait=inf", "--grace=inf"]
    Job(lab, 2, *flags, "--worker_nodes=1").start_all("true").expect(0)


@pytest.mark.parametrize("ending", ["stop", "trainer fails", "node lost"])
def test_they_stay_while_a_trainer_on_another_node_saves(lab, ending):
    script = """
        trap 'echo saving; until [ -e go ]; do sleep 0.01; done; exit 0' TERM
        echo up; [ $PSRUN_INDEX = 0 ] || exec sleep 600
        while :; do sleep 0.01; done
    """
    job = Job(lab, 3, BUILTIN, "--server_nodes=0", "--worker_nodes=1,2", "--grace=inf")
    job.start_all("sh", "-c", script)
    for rank in (1, 2):
        job.nodes[rank].wait_for("] up")
    (server,) = ready_servers(lab, 1, "logs0")
    if ending == "stop":
        job.nodes[0].send(signal.SIGTERM)
    elif ending == "trainer fails":
        os.kill(status(lab, "logs0")["processes"][2]["pid"], signal.SIGKILL)
    else:
        job.kill(2)
    job.nodes[1].wait_for("] saving")
    assert ready_servers(lab, 1, "logs0") == [server]
    lab.write("go", "")
    job.expect({"stop": 143, "trainer fails": 137, "node lost": 125}[ending])
    wait_until(lambda: not lab.survivors())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_server_is_the_cause(lab, number):
    script = f"{UNTIL_GO}; echo server 0 at $ENDPOINTS is gone: connection closed; exit 1"
    run = lab.psrun(BUILTIN, "--settle=60", "sh", "-c", script).wait_for("] up", 2)
    (server,) = ready_servers(lab, 1)
    lab.write("go", "")
    wait_until(lambda: lab.log("events.jsonl").count("process_exited") == 2)
    os.kill(server, number)
    assert run.process.wait(60) != 0
    assert lab.result()["cause"]["process"] == "pserver.0"
    assert "victims   trainer.0, trainer.1" in run.err


def test_status_and_metrics_show_the_tables_of_all_nodes(lab):
    job = Job(lab, 2).start_all(sys.executable, lab.write("role.py", TELLS_OF_TABLES))
    for node in job.nodes.values():
        node.wait_for("psrun: running")
    wait_until(lambda: sum("tables" in each for each in status(lab, "logs1")["processes"]) == 2)
    first = status(lab, "logs1")["processes"][0]
    assert first["tables"] == {"rows": 5_000_000_000, "bytes": 3 << 20, "requests": 7}
    last_row = lab.psctl("--log_dir=logs0", "status").expect(0).out.splitlines()[-1].split()
    assert last_row[:2] == ["pserver.1", "5000000001"] and last_row[-1] == "7"
    text = metrics(lab, "--log_dir=logs0")
    assert samples(text, "server_rows") == {"pserver.0": 5e9, "pserver.1": 5e9 + 1}
    assert set(samples(text, "server_memory_bytes").values()) == {3 << 20}
    assert set(samples(text, "server_requests_total").values()) == {7}
    job.nodes[0].send(signal.SIGTERM)
    job.expect(143)


def test_a_servers_figures_do_not_excuse_a_silent_trainer(lab):
    role = lab.write("role.py", TELLS_OF_TABLES)
    lab.psrun("--stall_timeout=2", sys.executable, role).expect(124)
    assert lab.result()["cause"]["process"].startswith("trainer.")


@pytest.mark.frameworks
@pytest.mark.parametrize("worker_nodes", ["all", "1"])
def test_ddp_runs_beside_them(cluster, worker_nodes):
    flags = ["--framework=torch", BUILTIN, "--worker_num=2", "--worker_nodes", worker_nodes]
    runs = cluster.run(2, *flags, JOBS / "torch_ddp.py")
    assert "".join(run.out for run in runs).count("OK rank") == 2
