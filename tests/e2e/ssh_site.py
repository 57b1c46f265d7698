"""Real sshd servers, each in a network namespace with keys of its own."""

import os
import shlex
import shutil
import subprocess

import platform_roles as roles
import pytest
from harness import MARK, read, wait_until

SSHD = "/usr/sbin/sshd"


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
        self.config = lab.write("keys/sshd_config", server)
        self.client_config = "none"
        self.servers = [self.serve(host) for host in self.hosts]
        for server in self.servers:
            server.wait_for("Server listening")
        self.options = {"IdentityFile": keys / "user", "UserKnownHostsFile": keys / "known"}

    def serve(self, host, *options):
        # Its own accounts, and its own /run for sshd's empty folder.
        host.run("mount", "--bind", self.lab.dir / "keys/passwd", "/etc/passwd")
        host.run("sh", "-c", "mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd")
        listen = f"-oListenAddress={host.address}"
        return self.lab.spawn(*host.via, SSHD, "-D", "-e", "-f", self.config, listen, *options)

    def add(self, host, *options):
        self.servers.append(self.serve(host, *options).wait_for("Server listening"))
        return self.servers[-1]

    def configure(self, text):
        """The user's ssh config, which the ssh for a jump host reads too."""
        shared = "".join(f"{name} {value}\n" for name, value in self.options.items())
        self.client_config = str(self.lab.write("keys/config", shared + text, mode=0o600))

    def psrun(self, hosts, *words, **popen):
        (self.lab.dir / "hosts").write_bytes(hosts.encode())
        options = [f"-o{name}={value}" for name, value in self.options.items()]
        ssh = shlex.join(["ssh", "-F", self.client_config, *options])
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


def stop_server(site):
    site.servers[2].process.terminate()
    site.servers[2].process.wait()
