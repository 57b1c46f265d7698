"""--hostfile against real sshd servers."""

import os
import shutil
import signal
import subprocess
import sys

import platform_roles as roles
import pytest
from harness import BUILD, children, read, wait_until
from ssh_site import stop_server

AWKWARD = ["", "two  words", "it's", '"$HOME" `id` *', "a\\b\\", "l1\nl2", "=x", "!!", "--", "é世"]


def ssh_clients(run):
    return [pid for pid in children(run.supervisor) if read(f"/proc/{pid}/comm") == "ssh\n"]


def test_one_command_runs_everywhere_with_its_arguments_intact(lab, site):
    hosts = "\ufeff# the cluster\r\nhead\r\n\r\nroot@alpha  # spare\r\nbeta\r\n"
    run = site.psrun(hosts, "reporter.py", *AWKWARD, b"\xff\x01").expect(0)
    assert roles.layout(lab) == roles.one_of_each_on(site.hosts)
    seen = roles.seen(lab, "trainer.2")
    assert seen["args"] == [*AWKWARD, "\udcff\x01"]
    assert seen["cwd"] == str(lab.dir)
    assert "PSRUN_SECRET" not in seen["env"] and "not a secret" not in run.err
    assert "SSH_CONNECTION" in seen["env"]
    assert "SSH_CONNECTION" not in roles.seen(lab, "trainer.0")["env"]


def test_slots_are_trainers_and_consoles_are_merged(site):
    run = site.psrun("alpha slots=2\nbeta:1\n", "sh", "-c", 'echo "at ${PSRUN_ENDPOINT%:*}"')
    _, alpha, beta = (host.address for host in site.hosts)
    assert sorted(run.expect(0).out.splitlines()) == [
        f"[pserver.0] at {alpha}",
        f"[pserver.1] at {beta}",
        f"[trainer.0] at {alpha}",
        f"[trainer.1] at {alpha}",
        f"[trainer.2] at {beta}",
    ]


def test_stdin_stderr_and_hooks_work_through_ssh(lab, site):
    data = bytes(range(256)) * 1000
    flags = ("--stdin", "trainer.2", "--split_stderr", "--setup", "true", "--on_end", "echo bye")
    script = "cat > $PSRUN_NAME; echo done >&2"
    run = site.psrun("head\nalpha\nbeta\n", *flags, "sh", "-c", script, stdin=subprocess.PIPE)
    run.process.communicate(data, timeout=60)
    assert run.expect(0).out == "[on_end] bye\n" and "\n[trainer.2] done\n" in run.err
    assert (lab.dir / "trainer.2").read_bytes() == data


def test_a_remote_failure_is_reported_once(site):
    run = site.psrun("head\nalpha\nbeta\n", "failer").expect(7)
    assert run.err.count("job failed") == 1
    assert "trainer.1" in run.err and "ValueError: bad row" in run.err


def test_ctrl_c_stops_every_host_in_order(lab, site):
    run = site.psrun("head\nalpha\nbeta\n", "saver", start_new_session=True)
    roles.await_savers(lab, 6)
    os.killpg(run.pid, signal.SIGINT)
    run.expect(130)
    roles.assert_saved_in_order(lab, 3)


@pytest.mark.parametrize("victim", ["psrun", "ssh"])
def test_a_dropped_connection_leaves_nothing(lab, site, victim):
    run = site.psrun("alpha\nbeta\n", "saver")
    roles.await_savers(lab, 4)
    os.kill(run.pid if victim == "psrun" else ssh_clients(run)[-1], signal.SIGKILL)
    run.expect(-signal.SIGKILL if victim == "psrun" else 125)
    assert victim == "psrun" or "beta" in run.err.splitlines()[-1]
    site.await_nothing_left()


def test_a_host_that_is_cut_off_ends_its_part_alone(lab, site):
    run = site.psrun("head\nalpha\n", "--node_timeout=1", "--grace=1", "saver")
    roles.await_savers(lab, 4)
    site.hosts[1].cut()
    wait_until(lambda: read(lab.dir / "events").count("saved") == 4, "both sides' end")
    site.hosts[1].mend()
    assert "alpha" in run.expect(125).err


def hide(host, folder):
    host.run("mount", "-t", "tmpfs", "tmpfs", folder)


FAULTS = {
    "Connection refused": stop_server,
    "Could not resolve hostname beta": lambda site: site.hosts[0].set_names(
        {"head": site.hosts[0].address}
    ),
    "cannot type a password": lambda site: site.options.update(PubkeyAuthentication="no"),
    "accept its key": lambda site: site.options.update(UserKnownHostsFile="/dev/null"),
    "psrun is not installed on beta": lambda site: hide(site.hosts[2], BUILD / "bin"),
    "cannot be entered on beta": lambda site: hide(site.hosts[2], site.lab.dir / "top"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_host_that_cannot_start_is_a_prompt_and_clear_error(lab, site, words):
    if "installed" in words and shutil.which("psrun", path="/usr/local/bin:/usr/bin"):
        pytest.skip("this machine has psrun installed")
    folder = lab.write("top/work/hosts", "head\nbeta\n").parent
    FAULTS[words](site)
    run = site.psrun("", "--join_timeout=inf", lab.dir / "saver", cwd=folder).expect(125)
    assert words in run.err.splitlines()[-1]
    assert not (lab.dir / "events").exists()


def test_aliases_from_the_ssh_config_are_hosts(lab, site):
    head, alpha, beta = site.hosts
    site.configure(f"Host first\nHostName {alpha.address}\nHost second\nHostName beta\n")
    site.psrun("first\nsecond\nhead\n", "--server_nodes=second", "reporter.py").expect(0)
    trainers = {f"trainer.{i}": host.address for i, host in enumerate((alpha, beta, head))}
    assert roles.layout(lab) == {"pserver.0": beta.address, **trainers}


def test_a_remote_command_in_the_ssh_config_does_not_replace_the_job(lab, site):
    site.configure("Host alpha\nRemoteCommand tmux attach\n")
    site.psrun("head\nalpha\n", "reporter.py").expect(0)
    assert roles.layout(lab) == roles.one_of_each_on(site.hosts[:2])


def test_a_name_that_resolves_stands_although_ssh_goes_elsewhere(lab, site):
    _, alpha, _ = site.hosts
    alpha.ip("addr add 10.77.0.99/24 dev eth0")
    site.add(alpha, "-oListenAddress=10.77.0.99")
    site.configure("Host alpha\nHostName 10.77.0.99\n")
    site.psrun("head\nalpha\n", "reporter.py").expect(0)
    assert roles.layout(lab) == roles.one_of_each_on(site.hosts[:2])


@pytest.mark.parametrize(("limit", "count"), [("10:30:100", 24), ("2", 5)])
def test_many_hosts_behind_one_jump_host_all_start(lab, network, site, limit, count):
    jump, farm = network.add("jump"), network.add("farm")
    addresses = [f"10.77.0.{100 + i}" for i in range(count)]
    farm.ip(*(f"addr add {address}/24 dev eth0" for address in addresses))
    # An sshd has at most 16 addresses. These two stand for one on each host.
    for port, some in enumerate((addresses[:12], addresses[12:]), start=2201):
        listen = [f"-oListenAddress={address}:22" for address in some]
        site.add(farm, f"-oPort={port}", "-oMaxStartups=100", *listen)
    gate = site.add(jump, f"-oMaxStartups={limit}")
    site.configure(f"Host 10.77.0.1??\nProxyJump {jump.address}\n")
    run = site.psrun("\n".join(addresses), "--server_num=0", "echo", "ran").expect(0)
    assert run.out.count("] ran") == count and "kex_exchange" not in run.err
    assert limit != "2" or "MaxStartups" in gate.err


def test_a_login_that_is_always_dropped_can_be_stopped(lab):
    lab.write("hop", "#!/bin/sh\necho >> tries\necho 'Connection reset by it' >&2\nexit 255\n")
    lab.write("hosts", "127.0.0.2\n")
    run = lab.psrun("--hostfile=hosts", "--ssh=./hop", "true")
    wait_until(lambda: len(read(lab.dir / "tries")) > 2, "a third try")
    run.send(signal.SIGTERM)
    assert "stopped by SIGTERM" in run.expect(143).err


@pytest.fixture
def active(lab):
    """The variables of a shell in which a virtual environment is active."""
    venv = lab.dir / "it's a venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    lab.write("prefix.py", "import sys; print(sys.prefix)")
    return {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{lab.env['PATH']}"}


def test_every_host_uses_the_active_environment(site, active):
    run = site.psrun("head\nalpha\n", "--server_num=0", "--no_prefix", "prefix.py", env=active)
    assert run.expect(0).out.splitlines() == [active["VIRTUAL_ENV"]] * 2


def test_a_host_without_that_environment_is_refused(site, active):
    hide(site.hosts[2], active["VIRTUAL_ENV"])
    run = site.psrun("alpha\nbeta\n", "prefix.py", env=active).expect(125)
    assert "[beta] psrun: warning: the active environment" in run.err
    assert "the interpreter of prefix.py differs" in run.err and run.out == ""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("reporter.py", "reporter.py"),
        ("reporter.py", "python3 -W ignore reporter.py"),
        ("reporter.py", "-m reporter"),
        ("job", "job"),
        ("job", "sh job"),
        ("job.yaml", "--config=job.yaml"),
    ],
)
def test_a_stale_file_on_one_host_is_refused_unless_allowed(lab, site, name, words):
    lab.write("job", "#!/bin/sh\nexec python3 reporter.py\n")
    lab.write("job.yaml", "command: [job]\n")
    stale = lab.write("stale", read(lab.dir / name) + "# older\n")
    site.hosts[2].run("mount", "--bind", stale, lab.dir / name)
    refused = site.psrun("head\nbeta\n", *words.split()).expect(125)
    assert f"psrun: {name} differs between the hosts" in refused.err and "on beta" in refused.err
    assert roles.layout(lab) == {}
    allowed = site.psrun("head\nbeta\n", "--allow_different_programs", *words.split()).expect(0)
    assert f"warning: {name} differs" in allowed.err


def test_another_command_may_stand_in_for_ssh(lab):
    roles.install(lab)
    lab.write("hop", '#!/bin/sh\necho "$1 $2" >> hops\ncd / && exec bash -c "$3"\n')
    lab.write("hosts", "127.0.0.1\nme@127.0.0.2\n")
    lab.psrun("--hostfile=hosts", "--ssh=./hop --fast", "reporter.py", *AWKWARD).expect(0)
    assert read(lab.dir / "hops") == "--fast me@127.0.0.2\n"
    assert roles.seen(lab, "trainer.1")["args"] == AWKWARD


def test_a_host_named_like_an_option_starts_nothing(lab):
    lab.write("hop", "#!/bin/sh\ntouch ran\n")
    lab.write("hosts", "127.0.0.2\n-v\n")
    run = lab.psrun("--hostfile=hosts", "--ssh=./hop", "true").expect(2)
    assert "hosts:2: '-v' looks like an option" in run.err
    assert not (lab.dir / "ran").exists()


@pytest.mark.parametrize(
    ("hosts", "flags", "expected", "overfilled"),
    [
        ("a:2\nb\nb", "", "aabb", ""),
        ("a:2\nb\nb", "--worker_num=3", "aab", ""),
        ("a:1\nb:3", "--worker_num=4", "abbb", ""),
        ("a:3\nb:3", "--worker_num=2", "aa", ""),
        ("a:1\nb:3", "--config=four.yaml", "abbb", ""),
        ("a:1\nb:3", "--config=none.yaml", "abbb", ""),
        ("a:1\nb:3", "--worker_nodes=b", "bbb", ""),
        ("a\nb", "--worker_num=4", "aabb", ""),
        ("a:1\nb:3", "--worker_num=5", "aabbb", "a (2 in 1 slot)"),
        ("a max_slots=1\nb:3", "--worker_num=5", "abbbb", "b (4 in 3 slots)"),
        ("a:1\nb:3", "--workers_per_node=2", "aabb", "a (2 in 1 slot)"),
    ],
)
def test_slots_hold_and_a_count_beyond_them_is_warned_of(lab, hosts, flags, expected, overfilled):
    lab.write("hosts", hosts)
    lab.write("four.yaml", "roles:\n  trainer: {count: 4}\n")
    lab.write("none.yaml", "grace: 5\n")
    run = lab.psrun("--hostfile=hosts", "--dry_run", *flags.split(), "true")
    assert "".join(roles.planned_hosts(run)) == expected
    assert f"than slots on {overfilled};" in run.err if overfilled else run.err == ""


def test_real_nodes_fill_slots_and_only_one_warns(lab, site):
    run = site.psrun("head:1\nbeta:2\n", "--server_num=0", "--worker_num=4", "reporter.py")
    assert run.expect(0).err.count("more trainers than slots on head (2 in 1 slot)") == 1
    head, _, beta = (host.address for host in site.hosts)
    assert sorted(roles.layout(lab).values()) == [head, head, beta, beta]


@pytest.mark.parametrize("flag", ["--hostfile=hosts", "--local_nodes=2"])
def test_a_fanout_says_that_it_does_not_read_the_secret_file(lab, flag):
    lab.write("hosts", "localhost\n")
    run = lab.psrun(flag, "--secret_file=absent", "true").expect(0)
    assert run.err.count("warning: --secret_file is not read") == 1
