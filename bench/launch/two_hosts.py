"""What is measured across two hosts, which are network namespaces joined by a veth pair."""

from __future__ import annotations

import signal
import time
from pathlib import Path

from launchers import FIRST, SECOND, Launcher
from one_host import SETTLE
from stage import Stage, read

PATIENCE = 60


class TwoHosts:
    """Starts a probe on each. Every measure is the time until the first host's launcher ends."""

    def __init__(self, stage: Stage, launcher: Launcher, probe: str) -> None:
        self.stage = stage
        first, self.second = stage.add_host(), stage.add_host()
        first.ip(f"link add eth0 type veth peer name eth0 netns {self.second.pid}")
        for host, address in ((first, FIRST), (self.second, SECOND)):
            host.ip(f"addr add {address}/24 dev eth0", "link set eth0 up")
        # Stands in for ssh. It stays between the two, as ssh would.
        remote = stage.folder / "remote"
        remote.write_text(f'#!/bin/sh\nshift\n{" ".join(self.second.enter)} sh -c "$*"\n')
        remote.chmod(0o755)
        self.jobs = [
            stage.start([*host.enter, *launcher.command(flags, [probe, "wait"])])
            for host, flags in zip((first, self.second), launcher.two_hosts)
        ]
        (self.far_probe,) = filter(self.is_far, stage.probes(2))
        time.sleep(SETTLE)

    def is_far(self, pid: int) -> bool:
        return Path(f"/proc/{pid}/ns/net").samefile(f"/proc/{self.second.pid}/ns/net")

    def until_first_host_ends(self) -> float | str:
        elapsed = self.stage.until_ended([self.jobs[0].pid], PATIENCE)
        return f"over {PATIENCE} s" if elapsed is None else elapsed

    def remote_exit(self) -> float | str:
        self.stage.strike([self.far_probe], signal.SIGUSR1)
        return self.until_first_host_ends()

    def remote_launcher_killed(self) -> float | str:
        """The probe's parent: psrun's supervisor, Hydra's proxy, orted, or torchrun."""
        parent = int(read(f"/proc/{self.far_probe}/stat").rpartition(") ")[2].split()[1])
        self.stage.strike([parent], signal.SIGKILL)
        return self.until_first_host_ends()

    def link_cut(self) -> float | str:
        # With its address gone and its link up, the host drops every packet in silence.
        self.second.ip("addr flush dev eth0")
        self.stage.since = time.perf_counter()
        return self.until_first_host_ends()
