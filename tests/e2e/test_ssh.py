"""--hostfile against real sshd servers, each in a network namespace with keys of its own."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import platform_roles as roles
import pytest
from harness import BUILD, MARK, children, read, wait_until

SSHD = "/usr/sbin/sshd"
AWKWARD = ["", "two  words", "it's", '"$HOME" `id` *', "a\\b\\", "l1\nl2", "=x", "!!", "--", "é世"]


class Site:
    """Three hosts with sshd. The user sits at the first."""

    def __init__(self, lab, network):
        self.lab = lab
        self.hosts = [network.add(name) for name in ("head", "alpha", "beta")]
        network.publish_names()
        keys = lab.dir / "keys"
        keys.mkdir()
        for name in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name], check=True
            )
        lab.write("keys/known", f"* {read(keys / 'host.pub')}")
        sanitizers = " ".join(f"{k}={v}" for k, v in lab.env.items() if k.endswith("SAN_OPTIONS"))
        server = f"""
            HostKey {keys}/host
            AuthorizedKeysFile {keys}/user.pub
            PidFile none
            StrictModes no
            UsePAM no
            PermitUserRC no
            KexAlgorithms curve25519-sha256
            SetEnv {MARK}={lab.env[MARK]} SEEN={lab.dir} HOME={keys} {sanitizers}
        """
        lab.write("keys/passwd", "root:*:0:0::/:/bin/sh\nsshd:*:99:99::/:/bin/false\n")
        config = lab.write("keys/sshd_config", server)
        self.servers = [self.serve(host, config) for host in self.hosts]
        for server in self.servers:
            server.wait_for("Server listening")
        self.options = {"IdentityFile": keys / "user", "UserKnownHostsFile": keys / "known"}

    def serve(self, host, config):
        # Its own accounts, and its own /run for sshd's empty folder.
        host.run("mount", "--bind", self.lab.dir / "keys/passwd", "/etc/passwd")
        host.run("sh", "-c", "mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd")
        return self.lab.spawn(
            *host.via, SSHD, "-D", "-e", "-f", config, "-o", f"ListenAddress={host.address}"
        )

    def psrun(self, hosts, *words, **popen):
        (self.lab.dir / "hosts").write_bytes(hosts.encode())
        options = [f"-o{name}={value}" for name, value in self.options.items()]
        ssh = shlex.join(["ssh", "-F", "none", *options])
        return self.lab.psrun(
            "--hostfile=hosts", "--ssh", ssh, *words, via=self.hosts[0].via, **popen
        )

    def await_nothing_left(self):
        servers = {server.pid for server in self.servers}
        wait_until(lambda: set(self.lab.survivors()) <= servers, "every session's end")

    def close(self):
        self.await_nothing_left()
        for server in self.servers:
            server.process.terminate()
            server.process.wait()


@pytest.fixture
def site(lab, network):
    if not (os.path.exists(SSHD) and shutil.which("ssh")):
        pytest.skip("needs openssh-server and openssh-client")
    roles.install(lab)
    site = Site(lab, network)
    yield site
    site.close()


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


def stop_server(site):
    site.servers[2].process.terminate()
    site.servers[2].process.wait()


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


@pytest.mark.parametrize(("flags", "expected"), [((), "aabb"), (("--worker_num=3",), "aab")])
def test_a_dry_run_shows_the_hosts_and_the_users_count_beats_slots(lab, flags, expected):
    lab.write("hosts", "a:2\nb\nb\n")
    plan = json.loads(lab.psrun("--hostfile=hosts", "--dry_run", *flags, "true").expect(0).out)
    assert "".join(p["host"] for p in plan["processes"] if p["role"] == "trainer") == expected
