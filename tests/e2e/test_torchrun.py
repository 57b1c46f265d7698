"""torchrun's flags and variables are followed, or refused by name."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from frameworks import JOBS, PREFIX, plan, received, refusal, require, values
from harness import PSRUN, free_port

TORCH = ("--framework", "torch")
POD = {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "3", "PET_NODE_RANK": "1"}
POD |= {"PET_MASTER_ADDR": "10.0.0.1", "PET_MASTER_PORT": "29500"}


def warnings(lab, *args, **options):
    run = lab.psrun(*args, "true", **options).expect(0)
    return [line for line in run.err.splitlines() if "warning" in line]


LIST_OPTIONS = """
import json
from torch.distributed.run import get_args_parser
print(json.dumps([
    (a.option_strings, a.dest, a.nargs == 0, (a.choices or [str(a.default or 0)])[0],
     type(a).__name__.endswith("env"))
    for a in get_args_parser()._actions if a.option_strings and a.dest != "help"
]))
"""


@pytest.mark.frameworks
def test_every_option_of_the_installed_torchrun_is_followed_or_refused_by_name(lab):
    listed = subprocess.check_output([require(PREFIX / "bin/python3"), "-c", LIST_OPTIONS])
    samples = {"rdzv_endpoint": "a:7000", "local_addr": "127.0.0.2", "rdzv_conf": "timeout=9"}
    lab.write("job.py", "")

    def outcome(*flags, env=None):
        run = lab.psrun(*TORCH, "--dry_run", *flags, "job.py", env=env)
        return run.process.wait(), run.out, run.err

    refused = set()
    for spellings, name, is_switch, value, has_variable in json.loads(listed):
        value = samples.get(name, value)
        results = {each: outcome(each, *([] if is_switch else [value])) for each in spellings}
        if has_variable:
            pet = f"PET_{name.upper()}"
            results[pet] = outcome(env={pet: "1" if is_switch else value})
        assert len({result[:2] for result in results.values()}) == 1, results
        for spelling, (status, _, errors) in results.items():
            named = f"{spelling} has no meaning in psrun: " in errors
            assert named if status else not errors, errors
            refused |= {name} if status else set()
    logging = {"duplicate_stdout_filters", "duplicate_stderr_filters", "event_log_handler"}
    assert refused == {*logging, "logs_specs", "numa_binding"}


def test_variables_stand_for_flags(lab):
    more = {"PET_RDZV_ID": "run7", "PET_MAX_RESTARTS": "4", "PET_LOG_DIR": "out", "PET_ROLE": "r"}
    processes = plan(lab, *TORCH, "true", env={**POD, **more, "PET_STANDALONE": "0"})
    assert values(processes, "GROUP_RANK") == "0 0 0 1 1 1"
    same = {"MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500", "TORCHELASTIC_RUN_ID": "run7"}
    same |= {"TORCHELASTIC_MAX_RESTARTS": "4", "PSRUN_LOG_DIR": f"{lab.dir}/out", "ROLE_NAME": "r"}
    assert all(same.items() <= each["env"].items() for each in processes.values())


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [
        ("--nproc_per_node 1", "0 1"),
        ("--worker_num 3", "0 0 1"),
        ("--standalone", "0 0 0"),
        ("--local_nodes 3 --nproc_per_node 1", "0 1 2"),
        ("--config job.yaml", "0 0 1 1"),
    ],
)
def test_flags_and_the_job_file_beat_variables(lab, flags, nodes):
    lab.write("job.yaml", "roles: {trainer: {per_node: 2}}")
    assert values(plan(lab, *TORCH, *flags.split(), "true", env=POD), "GROUP_RANK") == nodes


def test_the_endpoints_variable_beats_the_masters_but_not_its_flag(lab):
    env = {**POD, "PET_RDZV_ENDPOINT": "b:7000"}
    for flags, leader in (([], "b"), (["--master_addr=c"], "c")):
        assert plan(lab, *TORCH, *flags, "true", env=env)["trainer.0"]["host"] == leader


def test_a_pod_that_passes_its_variables_to_master_keeps_the_port_for_the_channel(lab):
    processes = plan(lab, *TORCH, "--master", "10.0.0.1:29500", "true", env=POD)
    assert "29500" not in values(processes, "MASTER_PORT")


def test_variables_reach_hosts_that_inherit_nothing(lab):
    kept = 'PATH=/usr/bin:/bin TSAN_OPTIONS="$TSAN_OPTIONS"'
    login = lab.write("login", f'#!/bin/sh\nexec env -i {kept} sh -c "$2"')
    flags = ["--hostfile", lab.write("hosts", "127.0.0.1\n127.0.0.2\n"), "--ssh", login]
    lab.psrun(*TORCH, *flags, "env", env={"PET_NPROC_PER_NODE": "2"}).expect(0)
    assert received(lab, "workerlog.3")["WORLD_SIZE"] == "4"


def test_nodes_with_different_counts_meet_at_the_endpoint(lab):
    flags = ["--nnodes=2:2", "--rdzv-backend=c10d", f"--rdzv-endpoint=localhost:{free_port()}"]
    counts = [["--nproc-per-node=3"], []]
    runs = [lab.psrun(*TORCH, *flags, f"--node-rank={i}", *counts[i], "env") for i in (0, 1)]
    for run in runs:
        run.expect(0)
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    seen = ["".join(received(lab, f"workerlog.{i}")[name] for name in names) for i in range(4)]
    assert seen == ["0403", "1413", "2423", "3401"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--worker_num=4"], "the trainer count is"), (["--role=other"], "--role is")],
)
def test_nodes_still_agree_on_the_rest(lab, flags, words):
    meeting = ["--nnodes=2", f"--rdzv_endpoint=127.0.0.1:{free_port()}"]
    leader = lab.psrun(*TORCH, *meeting, "--node_rank=0", "true")
    assert words in lab.psrun(*TORCH, *meeting, "--node_rank=1", *flags, "true").expect(125).err
    leader.expect(125)


def test_the_endpoint_beats_the_master_and_its_options_limit_the_wait(lab):
    port = free_port()
    flags = [f"--rdzv_endpoint=127.0.0.1:{port}", "--master_addr=b", f"--master_port={port}"]
    flags += ["--nnodes=2", "--node_rank=1", "--rdzv_conf=join_timeout=0.3"]
    assert f"{port} did not answer" in lab.psrun(*TORCH, *flags, "true").expect(124).err
    assert str(port) not in values(plan(lab, *TORCH, *flags, "true"), "MASTER_PORT")


UNTIL_GO = ("sh", "-c", "echo rank $RANK of $WORLD_SIZE; until [ -e go ]; do sleep 0.01; done")


def test_the_host_of_an_elastic_job_is_the_node_that_says_so(lab):
    flags = [*TORCH, "--nnodes=1:2", f"--rdzv-endpoint=localhost:{free_port()}", "--last_call=1h"]
    guest = lab.psrun(*flags, "--rdzv-conf=is_host=false", *UNTIL_GO).wait_for("for the leader")
    host = lab.psrun(*flags, "--rdzv-conf=is_host=1,store_type=tcp", *UNTIL_GO)
    lab.write("go", "")
    assert "rank 0 of 2" in host.expect(0).out and "rank 1 of 2" in guest.expect(0).out


def test_node_ranks_order_the_nodes_of_a_range(lab):
    flags = [*TORCH, "--nnodes=1:3", f"--rdzv-endpoint=localhost:{free_port()}", "--last_call=0"]
    runs = {}
    for rank in (0, 2, 1):
        runs[rank] = lab.psrun(*flags, f"--node-rank={rank}", *UNTIL_GO).wait_for("] rank")
    lab.write("go", "")
    assert all(f"rank {rank} of 3" in run.expect(0).out for rank, run in runs.items())


def test_a_pods_variables_make_an_elastic_job_and_set_its_timers(lab):
    env = {"PET_NNODES": "1:4", "PET_RDZV_ENDPOINT": f"localhost:{free_port()}"}
    env |= {"PET_RDZV_BACKEND": "c10d", "PET_RDZV_ID": "7", "PET_MAX_RESTARTS": "3"}
    timers = "join_timeout=0.01,last_call_timeout=0.2,keep_alive_interval=4"
    first = lab.psrun(*TORCH, "--join_timeout=60", *UNTIL_GO, env={**env, "PET_RDZV_CONF": timers})
    assert "--last_call (200 ms)" in first.wait_for("rank 0 of 1").err
    refused = lab.psrun(*TORCH, *UNTIL_GO, env=env).expect(125)
    assert "--node_timeout is 12 s on the leader" in refused.err
    second = lab.psrun(*TORCH, "--node_timeout=12", *UNTIL_GO, env=env).wait_for("rank 1 of 2")
    lab.write("go", "")
    first.expect(0), second.expect(0)


@pytest.mark.frameworks
def test_the_elastic_line_of_pytorchs_manual_trains_through_a_notice(lab, cluster):
    line = ["--nnodes=1:4", "--nproc-per-node=1", "--max-restarts=3", "--rdzv-id=7"]
    line += ["--rdzv-backend=c10d", f"--rdzv-endpoint={cluster.hosts(2)[0].name}:29400"]
    stays, leaves = (cluster.start_on(i, *TORCH, *line, JOBS / "torch_elastic.py") for i in (0, 1))
    leaves.wait_for("2 ranks train").send(signal.SIGTERM)
    leaves.expect(143)
    stays.wait_for("1 ranks train")
    lab.write("go", "")
    assert "1 ranks train from step 0" not in stays.expect(0).out


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--local-ranks-filter 0 --tee 3", "02"),
        ("-r 3", ""),
        ("-r 3 -t 3", "0123"),
        ("-r 3 -t 1:3", "13"),
        ("--redirects 1:3", "02"),
        ("--redirects 3 --console trainer.1", "1"),
    ],
)
def test_whose_output_is_shown(lab, flags, shown):
    job = ["--local_nodes=2", "--nproc_per_node=2", "--no_prefix", "printenv", "RANK"]
    run = lab.psrun(*TORCH, *flags.split(), *job).expect(0)
    assert "".join(sorted(run.out.split())) == shown
    assert lab.log("workerlog.3") == "3\n"


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("--module pkg.fit -x", "python3 -u -m pkg.fit -x"),
        ("-m --rdzv_endpoint localhost:0 pkg.fit", "python3 -u -m pkg.fit"),
        ("--no_python fit.py", "fit.py"),
        ("--run_path ./script", "python3 -u script"),
        ("--local_rank_arg fit.py -x", "python3 -u fit.py --local_rank=1 -x"),
        ("--local_rank_arg -m pkg.fit -x", "python3 -u -m pkg.fit --local_rank=1 -x"),
        ("--local_rank_arg python3 -O fit.py -x", "python3 -O fit.py --local_rank=1 -x"),
        ("--local_rank_arg script fit.py", "script --local_rank=1 fit.py"),
    ],
)
def test_how_the_program_is_started(lab, words, command):
    lab.write("fit.py", ""), lab.write("script", "")
    planned = plan(lab, *TORCH, *words.split())["trainer.1"]["command"]
    assert [word.rpartition("/")[2] for word in planned] == command.split()


def test_only_trainers_get_their_local_rank_as_an_argument(lab):
    role = lab.write("role", '#!/bin/sh\necho "$@"')
    flags = ["--local_nodes=2", "--nproc_per_node=2", "--server_num=1", "--local_rank_arg"]
    lab.psrun(*TORCH, *flags, role, "-x").expect(0)
    logs = [lab.log(name) for name in ("serverlog.0", "workerlog.1", "workerlog.2")]
    assert logs == ["-x\n", "--local_rank=1 -x\n", "--local_rank=0 -x\n"]


def test_a_virtual_local_rank_sees_one_gpu(lab):
    flags = ["--virtual-local-rank", "--nproc_per_node=2"]
    processes = plan(lab, *TORCH, *flags, "true", env={"CUDA_VISIBLE_DEVICES": "4,5,6"})
    assert values(processes, "CUDA_VISIBLE_DEVICES") == "4 5"
    assert values(processes, "LOCAL_RANK") == "0 0"


def test_gloo_follows_the_interface_that_was_asked_for_on_one_node_too(lab):
    lab.psrun(*TORCH, "--interface", "lo", "env").expect(0)
    assert received(lab, "workerlog.0")["GLOO_SOCKET_IFNAME"] == "lo"


@pytest.mark.parametrize(
    ("own", "on_path", "wins"),
    [
        ("pyvenv.cfg", "", "own"),
        ("conda-meta", "", "own"),
        ("pyvenv.cfg", "conda-meta condabin", "own"),
        ("pyvenv.cfg", "pyvenv.cfg", "on_path"),
        ("pyvenv.cfg", "conda-meta", "on_path"),
        ("pyvenv.cfg pipx_metadata.json", "", "on_path"),
        ("", "", "on_path"),
    ],
)
def test_which_python_runs_a_script(lab, own, on_path, wins):
    for name, marks in {"own": own, "on_path": on_path}.items():
        for file in ["bin/python3", *marks.split()]:
            lab.write(f"{name}/{file}", "")
    psrun = shutil.copy(PSRUN, lab.dir / "own/bin")
    run = lab.spawn(psrun, "--dry_run", "-m", "fit", env={"PATH": f"{lab.dir}/on_path/bin"})
    command = json.loads(run.expect(0).out)["processes"][0]["command"]
    assert command[0] == f"{lab.dir}/{wins}/bin/python3"


def test_python_exec_names_the_interpreter_unless_the_flag_does(lab):
    env = {"PYTHON_EXEC": "/bin/sh"}
    assert plan(lab, *TORCH, "-m", "fit", env=env)["trainer.0"]["command"][0] == "/bin/sh"
    processes = plan(lab, *TORCH, "--python", sys.executable, "-m", "fit", env=env)
    assert processes["trainer.0"]["command"][0] == sys.executable


@pytest.mark.parametrize(
    ("flags", "env", "sign"),
    [
        ("--nproc-per-node 2 --server_num 0", {}, "--nproc_per_node"),
        ("--max_restarts 1 --local_nodes 3 --builtin_servers", {}, "--max_restarts"),
        ("--config job.yaml --server_num 1", {}, "--rdzv_id"),
    ],
)
def test_a_torchrun_line_with_servers_but_no_framework_gets_one_warning(lab, flags, env, sign):
    lab.write("job.yaml", "rdzv_id: 7")
    (warning,) = warnings(lab, *flags.split(), env=env)
    assert f"{sign} looks like torchrun" in warning and "add --framework torch" in warning


@pytest.mark.parametrize(
    "flags",
    [
        "--workers_per_node 2 --max_restart 1 --rank 0",
        "--framework torch --nproc_per_node 2",
        "--framework paddle --max_restarts 1",
        "--run_mode collective --nproc_per_node 2",
    ],
)
def test_a_clear_line_gets_none(lab, flags):
    assert warnings(lab, *flags.split()) == []


def test_an_unknown_variable_is_named(lab):
    (warning,) = warnings(lab, *TORCH, env={"PET_NNODE": "2", "PET_NNODES": "1:1"})
    assert "ignoring PET_NNODE:" in warning


def test_a_dropped_proxy_is_named_but_not_shown(lab):
    env = {"https_proxy": "http://me:hunter2@127.0.0.1:1", "http_proxy": ""}
    (warning,) = warnings(lab, *TORCH, env=env)
    assert "do not get https_proxy; add --keep_proxy" in warning and "hunter2" not in warning
    for flag in ("--keep_proxy", "--keep_proxy=false", "--env=https_proxy=", "--framework=paddle"):
        assert warnings(lab, *TORCH, flag, env=env) == []


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        ("--num_gpus 3", {}, "use --nproc_per_node N"),
        ("--nproc_per_node xpu", {}, "--nproc_per_node: expected a whole number, gpu"),
        ("--rdzv_backend etcd-v2", {}, "use c10d"),
        ("--rdzv_backend etcd --nnodes 1:4 --rdzv_endpoint a:2379", {}, "use c10d"),
        ("--rdzv_conf read_timeout=60", {}, "'read_timeout=60' has no meaning in psrun"),
        ("--rdzv_conf store_type=file", {}, "'store_type=file' has no meaning in psrun"),
        ("--rdzv_conf is_host=0", {}, "is_host=0 needs a range"),
        ("--rdzv_conf is_host=0 --node_rank 0", {}, "is_host contradicts"),
        ("--rdzv_conf keep_alive_interval=0", {}, "keep_alive_interval takes a whole number"),
        ("--rdzv_conf last_call_timeout=soon", {}, "last_call_timeout: expected a duration"),
        ("--rdzv_conf last_call_timeout=1", {}, "last_call_timeout: also needs a range"),
        ("--rdzv_endpoint a --nnodes 1:4 --node_rank 4", {}, "--node_rank: expected"),
        ("--standalone --nnodes 1:4", {}, "--standalone: needs --nnodes 1"),
        ("--join_timeout 9", {"PET_RDZV_CONF": "timeout=1,protocol=https"}, "'protocol=https'"),
        ("--rdzv_endpoint a:0 --nnodes 2", {}, "--rdzv_endpoint: the port in"),
        ("--rdzv_endpoint a --master b:1", {}, "give only one of them"),
        ("--redirects 2", {}, "together or not at all"),
        ("--tee 0:4", {}, "--tee: expected 0, 1, 2 or 3"),
        ("--local_ranks_filter a", {}, "expected local ranks"),
        ("--signals_to_handle SIGTERM,SIGALRM", {}, "expected some of SIGTERM"),
        ("--module --no_python", {}, "drop one"),
        ("", {"PET_NNODES": "1:4"}, "PET_NNODES: a range needs --master"),
        ("", {"PET_SHUTDOWN_TIMEOUT": "soon"}, "PET_SHUTDOWN_TIMEOUT: expected a duration"),
        ("", {"PET_STANDALONE": "maybe"}, "PET_STANDALONE: expected true or false"),
        ("", {"PET_NUMA_BINDING": "node"}, "PET_NUMA_BINDING has no meaning in psrun: use --bind"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(lab, flags, env, words):
    assert words in refusal(lab, *TORCH, *flags.split(), "true", env=env)
