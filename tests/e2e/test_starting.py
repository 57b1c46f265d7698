"""What a role receives, and what is refused before anything starts."""

import json
import os
import re
import resource
import signal
import socket
import sys

import pytest
from frameworks import plan
from harness import free_port, read

PRINT_ENVIRONMENT = "import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1:]]))"


def received(lab, log):
    return json.loads(lab.log(log))


def test_a_script_for_paddles_launch_ps_runs_unchanged(lab):
    lab.write("model.py", PRINT_ENVIRONMENT, mode=0o644)
    port = free_port()
    flags = ["--cluster_node_ips", "127.0.0.1", "--node_ip", "127.0.0.1", "--start_port", port]
    flags += ["--print_config", "True", "--worker_num", 3, "--server_num", 2, "--log_dir", "logs"]
    arguments = ["--worker_num", "9", "--", "", "a b", "-m"]
    lab.psrun(*flags, "model.py", *arguments).expect(0)
    servers = f"127.0.0.1:{port},127.0.0.1:{port + 1}"
    for stem, role, count in [("serverlog", "PSERVER", 2), ("workerlog", "TRAINER", 3)]:
        for index in range(count):
            env, argv = received(lab, f"{stem}.{index}")
            assert argv == arguments
            four = [
                env[name] for name in ("TRAINING_ROLE", "CURRENT_ID", "TRAINER_NUM", "ENDPOINTS")
            ]
            assert four == [role, str(index), "3", servers]
            assert env["PADDLE_PSERVERS_IP_PORT_LIST"] == servers
            peers = servers if role == "PSERVER" else env["PADDLE_TRAINER_ENDPOINTS"]
            assert peers.split(",")[index] == f"{env['POD_IP']}:{env['PADDLE_PORT']}"
            assert env.get("PADDLE_TRAINER_ID") == (str(index) if role == "TRAINER" else None)


@pytest.mark.parametrize("keep", [False, True])
def test_proxies_and_the_secret_are_withheld(lab, keep):
    proxies = dict.fromkeys(["http_proxy", "HTTPS_PROXY", "grpc_proxy"], "http://127.0.0.1:1")
    inherited = {**proxies, "PSRUN_SECRET": "hunter2", "OMP_NUM_THREADS": "7", "CURRENT_ID": "9"}
    flags = ["--env", "A=b=c", "--env=D=", *(["--keep-proxy"] if keep else [])]
    lab.psrun(*flags, sys.executable, "-c", PRINT_ENVIRONMENT, env=inherited).expect(0)
    env, _ = received(lab, "workerlog.1")
    assert [name in env for name in proxies] == [keep] * 3 and "PSRUN_SECRET" not in env
    assert (env["A"], env["D"], env["OMP_NUM_THREADS"], env["CURRENT_ID"]) == ("b=c", "", "7", "1")


def test_a_role_inherits_no_input_descriptor_or_signal_state(lab):
    def spoil():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        resource.setrlimit(resource.RLIMIT_NOFILE, (333, 4000))

    with open(lab.write("input", "typed")) as extra:
        options = {"preexec_fn": spoil, "pass_fds": [extra.fileno()], "stdin": extra}
        lab.psrun("cat", "-", "/proc/self/status", "/proc/self/limits", **options).expect(0)
        status = lab.log("workerlog.0")
        lab.psrun("ls", "/proc/self/fd", **options).expect(0)
    assert status.startswith("Name:") and re.search(r"open files +333 +4000", status)
    assert [int(mask, 16) for mask in re.findall(r"Sig(?:Blk|Ign):\s+(\w+)", status)] == [0, 0]
    assert lab.log("workerlog.0").split() == ["0", "1", "2", "3"]  # 3 is the listing's own.


def test_closed_standard_descriptors_do_no_harm(lab):
    lab.psrun("echo", "hi", via=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]).expect(0)
    assert lab.log("workerlog.0") == "hi\n"


def test_a_taken_port_is_skipped_or_named(lab, network):
    via = network.add("a").via
    hold = "import socket, time; s = socket.create_server(('', 6170)); print('up'); time.sleep(600)"
    holder = lab.spawn(*via, sys.executable, "-uc", hold).wait_for("up")
    lab.psrun("sh", "-c", "echo $ENDPOINTS", via=via).expect(0)
    assert lab.log("workerlog.0") == "127.0.0.1:6171,127.0.0.1:6172\n"
    run = lab.psrun("--start_port", 6169, "touch", "started", via=via).expect(125)
    assert re.search(rf"port 6170 is in use by python\S* \(pid {holder.pid}\)", run.err)
    assert not (lab.dir / "started").exists() and lab.result()["exit_code"] == 125
    holder.process.kill()
    holder.expect(-9)


def test_a_port_that_another_job_has_claimed_is_taken_too(lab):
    flags = ("--start_port", free_port())
    first = lab.psrun(*flags, "sh", "-c", "echo up; exec sleep 600").wait_for("] up", 4)
    assert f"psrun (pid {first.supervisor})" in lab.psrun(*flags, "true").expect(125).err
    first.send(signal.SIGTERM)
    first.expect(143)


def test_the_ports_of_a_large_job_are_claimed_in_blocks(lab, network):
    via = network.add("a").via
    large = lab.psrun("--worker_num", 62, "sh", "-c", "echo up; exec sleep 600", via=via)
    large.wait_for("] up", 64)
    assert read(f"/proc/{large.pid}/net/unix").count("@psrun-") < 32
    lab.psrun("--log_dir", "next", "sh", "-c", "echo $ENDPOINTS", via=via).expect(0)
    assert int(lab.log("workerlog.0", "next").split(":")[-1]) > 6170 + 64
    refused = lab.psrun("--start_port", 6200, "true", via=via).expect(125)
    assert f"port 6200 is in use by psrun (pid {large.supervisor})" in refused.err
    large.send(signal.SIGTERM)
    large.expect(143)


def test_a_role_can_bind_its_port_without_so_reuseaddr(lab):
    bind = "import os, socket; h, p = os.environ['PSRUN_ENDPOINT'].split(':'); "
    lab.psrun(sys.executable, "-c", bind + "socket.socket().bind((h, int(p)))").expect(0)
    assert len({process["endpoint"] for process in lab.result()["processes"]}) == 4


def test_the_search_order_for_a_bare_name(lab):
    def chosen():
        return plan(lab, "train", env=path)["pserver.0"]["command"][-1]

    path = {"PATH": f"{lab.dir}/bin:{lab.env['PATH']}"}
    assert chosen().endswith("libexec/psrun/train")
    for name, expected in [
        ("bin/train", f"{lab.dir}/bin/train"),
        ("train.py", "./train.py"),
        ("train", "./train"),
    ]:
        lab.write(name, "#!/bin/sh\n")
        assert chosen() == expected


def test_a_module_runs_under_the_chosen_python(lab):
    lab.write("tool.py", PRINT_ENVIRONMENT)
    run = lab.psrun("--python", sys.executable, "-m", "tool", "--help").expect(0)
    assert received(lab, "serverlog.0")[1] == ["--help"]
    assert f"running {sys.executable} -u -m tool\n" in run.err


@pytest.mark.parametrize(
    ("text", "mode", "status", "message"),
    [
        (None, 0, 127, "./role was not found"),
        ("#!/bin/sh\n", 0o644, 126, "chmod +x ./role"),
        ("#!/no/such/shell\n", 0o755, 127, "interpreter /no/such/shell"),
        ("#!/usr/bin/env no-such-shell\n", 0o755, 127, "no-such-shell"),
        ("#!/bin/sh\r\ntrue\r\n", 0o755, 126, "Windows line ends"),
        ("echo hi\n", 0o755, 126, "#!/bin/sh"),
    ],
)
def test_a_program_that_cannot_run(lab, text, mode, status, message):
    if text is not None:
        lab.write("role", text, mode)
    assert message in lab.psrun("./role").expect(status).err
    assert lab.result()["exit_code"] == status


@pytest.mark.parametrize(("limit", "workers"), [(100, 100), (16, 1)])
def test_too_few_descriptors_are_refused_before_the_first_start(lab, limit, workers):
    via = ["sh", "-c", f'ulimit -n {limit}; exec "$@"', "sh"]
    run = lab.psrun("--worker_num", workers, "touch", "started", via=via).expect(125)
    assert "ulimit" in run.err and not (lab.dir / "started").exists()
    needed = re.search(r"needs (\d+)", run.err)[1]
    via[2] = f'ulimit -Sn 16; ulimit -Hn {needed}; exec "$@"'
    script = "psctl notify ready; [ $TRAINING_ROLE = PSERVER ] || sleep 0.2"
    lab.psrun("--worker_num", workers, "bash", "-c", "ulimit -Sn 50; " + script, via=via).expect(0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--server_num -1", "--server_num: expected a whole number from 0 to 65536"),
        ("--worker_num 0", "from 1 to 65536"),
        ("--worker_num=two", "but got 'two'"),
        ("--worker_num 2.5", "but got '2.5'"),
        ("--worker_num 99999999999999999999", "from 1 to 65536"),
        ("--worker_num 9000", "limit of 8192"),
        ("--wroker-num 2", "Did you mean --worker_num?"),
        ("--grace soon", "a duration such as"),
        ("--timeout -1", "a duration such as"),
        ("--start_port 65535", "lower it"),
        ("--log_dir --worker_num 2", "--log_dir needs a value"),
        ("--print_config maybe", "true or false"),
        ("--console trainer.2", "has no 'trainer.2'"),
        ("--env NOVALUE", "NAME=VALUE"),
        ("--log_level loud", "--log_level"),
        ("--worker_num 2 --workers_per_node 2", "give only one"),
        ("--cluster_node_ips a,b,a", "listed twice"),
        ("--cluster_node_ips 10.0.0.300", "not a host's name"),
        ("--master a:1", "--nnodes"),
        ("--master a:1 --nnodes 2 --rank 2", "from 0 to 1"),
        ("--servers 127.0.0.1:7000,127.0.0.1:7000", "listed twice"),
        ("--secret_file missing", "cannot read missing"),
        ("--restart trainer", "--max_restart"),
    ],
)
def test_bad_flags_start_and_write_nothing(lab, flags, message):
    assert message in lab.psrun(*flags.split(), "touch", "started").expect(2).err
    assert sorted(os.listdir(lab.dir)) == ["run0.err", "run0.out"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--gpu", "--gpus"),
        ("--nnode", "--nnodes"),
        ("--nproc", "--nproc_per_node"),
        ("--wroker_nun", "--worker_num"),
        *[(far, None) for far in ("--lr", "--port", "--model_dir", "--num_workers", "--train")],
    ],
)
def test_only_a_close_flag_is_suggested(lab, typed, meant):
    advice = f"Did you mean {meant}?" if meant else "`psrun --help` lists the flags"
    assert advice in lab.psrun(typed, 2, "true").expect(2).err


def test_no_program_points_to_an_example(lab):
    assert "--worker_num 4 train" in lab.psrun().expect(2).err


def test_help_is_grouped_and_has_examples(lab):
    text = lab.psrun("--help").expect(0).out
    assert all(part in text for part in ("Output:", "Several machines:", "Examples:"))
    assert max(map(len, text.splitlines())) <= 100
    assert re.fullmatch(r"psrun \d+\.\d+\.\d+\n", lab.psrun("--version").expect(0).out)


def test_dry_run_prints_the_plan_and_touches_nothing(lab):
    with socket.create_server(("127.0.0.1", 0)) as leader:
        flags = ["--cluster_node_ips", "127.0.0.1, 127.0.0.2", "--node_ip", "127.0.0.2"]
        flags += ["--control_port", leader.getsockname()[1], "--server_num", 1, "--worker_num", 3]
        run = lab.psrun(*flags, "--dry-run", "--", "touch", "x", env={"MINE": "1"}).expect(0)
        leader.setblocking(False)
        with pytest.raises(BlockingIOError):
            leader.accept()
    processes = json.loads(run.out)["processes"]
    assert [process["host"][-1] for process in processes] == ["1", "1", "1", "2"]
    last = processes[-1]
    assert (last["name"], last["role"], last["index"]) == ("trainer.2", "trainer", 2)
    assert last["env"]["ENDPOINTS"] == "127.0.0.1:6170" and "MINE" not in last["env"]
    assert last["log"] == f"{lab.dir}/logs/workerlog.2" and last["command"][1:] == ["x"]
    assert sorted(os.listdir(lab.dir)) == ["run0.err", "run0.out"]


def test_a_variable_over_the_kernels_limit_becomes_a_file(lab):
    lab.write("job.yaml", f"env: [BIG={'x' * 140_000}]\n")
    run = lab.psrun("--config", "job.yaml", "sh", "-c", 'wc -c < "$BIG_FILE"').expect(0)
    assert read(lab.dir / "logs/workerlog.0") == "140000\n" and "BIG_FILE" in run.err
