"""Test hosts: network namespaces on one bridge, each with its own /etc/hosts and no way out."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


@functools.lru_cache(maxsize=None)
def why_unavailable():
    if os.geteuid() != 0:
        return "network namespaces need root"
    if not all(shutil.which(tool, path=TOOLS["PATH"]) for tool in ("ip", "nft", "nsenter")):
        return "network namespaces need iproute2, nftables and nsenter"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "this system does not allow network namespaces"
    return None


class Host:
    """`via` is the prefix that runs a command on it, with no process in between."""

    def __init__(self, name, address=None):
        self.name, self.address = name, address
        # The namespaces live as long as this process, which ends with its stdin.
        self.keeper = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
        )
        self.keeper.stdout.readline()
        self.via = ["nsenter", f"--target={self.keeper.pid}", "--net", "--mount", "--uts", "--wd=."]
        self.ip("link set lo up")

    def run(self, *command, text=None):
        done = subprocess.run(
            [*self.via, *map(str, command)], input=text, capture_output=True, text=True, env=TOOLS
        )
        assert done.returncode == 0, f"{command} on {self.name}: {done.stderr}"
        return done.stdout

    def ip(self, *lines):
        self.run("ip", "-batch", "-", text="\n".join(lines) + "\n")

    def set_names(self, names):
        """Rewrites its /etc/hosts, from a mapping of name to address."""
        lines = [f"{address} {name}\n" for name, address in names.items()]
        self.hosts_file.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def cut(self, seconds=None):
        """Drops every packet to and from it, in silence: for that long, or until mend()."""
        drops = f'iifname "{self.port}" drop; oifname "{self.port}" drop;'
        chain = f"chain out {{ type filter hook forward priority 0; {drops} }}"
        # One shell does all three, so that a busy machine stretches the outage little.
        mend = f" && sleep {seconds} && nft delete table bridge {self.port}" if seconds else ""
        self.switch.run(
            "sh", "-c", "nft -f -" + mend, text=f"table bridge {self.port} {{\n{chain}\n}}\n"
        )

    def mend(self):
        self.switch.run("nft", "delete", "table", "bridge", self.port)

    def close(self):
        self.keeper.communicate()


class Network:
    def __init__(self, folder):
        if why_unavailable():
            pytest.skip(why_unavailable())
        self.folder = Path(folder)
        self.switch = Host("switch")
        self.switch.ip("link add br0 type bridge", "link set br0 up")
        self.hosts = []

    def add(self, name, interface="eth0"):
        """A new host at the next address of 10.77.0.0/24. It resolves no name but localhost."""
        host = Host(name, f"10.77.0.{len(self.hosts) + 1}")
        self.hosts.append(host)
        host.switch, host.interface = self.switch, interface
        port = host.port = f"port{len(self.hosts)}"
        self.switch.ip(
            f"link add {port} type veth peer name {interface} netns {host.keeper.pid}",
            f"link set {port} master br0 up",
        )
        host.ip(f"addr add {host.address}/24 dev {interface}", f"link set {interface} up")
        host.hosts_file = self.folder / f"{name}.hosts"
        host.set_names({})
        lookup = self.folder / "nsswitch.conf"
        lookup.write_text("passwd: files\ngroup: files\nshadow: files\nhosts: files\n")
        script = 'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf'
        host.run("sh", "-c", script, "sh", host.hosts_file, lookup)
        return host

    def publish_names(self):
        """Every host resolves every host's name."""
        for host in self.hosts:
            host.set_names({other.name: other.address for other in self.hosts})

    def close(self):
        for host in [*self.hosts, self.switch]:
            host.close()
