"""How soon a DDP job runs again after it loses a node, and how much of its work it keeps."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from stage import Stage, descendants, fresh_stage, read

JOB = str(Path(__file__).with_name("ddp_steps.py"))
PATIENCE = 60
SETTLING = 12  # For the next Pythons of --preload to import.
NO_HANDLER = "... and no trainer handles SIGTERM"
SHORT_TIMERS = "keep_alive_interval=1,keep_alive_max_attempt=3,last_call_timeout=1"


@dataclass
class Launcher:
    name: str
    words: Callable[[str, bool], list[str]]  # From a node's address, and whether it is the first.
    collective_timeout: int = 1800


def launchers(psrun: str, torchrun: str) -> list[Launcher]:
    python = str(Path(torchrun).with_name("python3"))

    def ours(*flags: str) -> Callable[[str, bool], list[str]]:
        return lambda *_: [psrun, "--framework=torch", f"--python={python}", *flags]

    def theirs(*settings: str) -> Callable[[str, bool], list[str]]:
        # Without it, workers may hang on the keys that an earlier round left in the store.
        tuned = ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"] if settings else []
        return lambda address, first: [
            *tuned,
            torchrun,
            f"--local_addr={address}",
            "--rdzv_conf=" + ",".join([f"is_host={first}", *settings]),
        ]

    return [
        Launcher("psrun", ours()),
        Launcher("psrun --preload", ours("--preload=torch")),
        Launcher("psrun, short timers", ours("--node_timeout=3", "--last_call=1", "--grace=1")),
        Launcher("torchrun", theirs()),
        Launcher("torchrun, short timers", theirs(SHORT_TIMERS), 10),
    ]


class Cluster:
    """Three hosts, which are network namespaces on a bridge, and a job that trains on them."""

    def __init__(self, stage: Stage, launcher: Launcher, nnodes: str) -> None:
        self.stage, self.launcher, self.nnodes = stage, launcher, nnodes
        switch, *self.hosts = (stage.add_host() for _ in range(4))
        switch.ip("link add br0 up type bridge")
        for n, host in enumerate(self.hosts):
            switch.ip(f"link add p{n} up master br0 type veth peer name eth0 netns {host.pid}")
            host.ip(f"addr add 10.0.0.{n + 1}/24 dev eth0", "link set eth0 up")
        most = int(nnodes[-1])
        self.nodes = [self.start(n) for n in range(most)]
        stage.wait_until(lambda: len(self.times("training", most)) == most)
        self.nodes += [self.start(n) for n in range(most, 3)]
        time.sleep(2 if most == 3 else 10)  # A spare must have joined.

    def start(self, n: int) -> subprocess.Popen[bytes]:
        words = self.launcher.words(f"10.0.0.{n + 1}", n == 0)
        words += [f"--nnodes={self.nnodes}", "--nproc_per_node=1", "--max_restarts=100"]
        words += ["--rdzv_backend=c10d", "--rdzv_endpoint=10.0.0.1:29400"]
        timeout = str(self.launcher.collective_timeout)
        return self.stage.start([*self.hosts[n].enter, *words, JOB, timeout])

    def times(self, name: str, size: int, since: float = 0) -> list[float]:
        notes = [line.split() for line in read(self.stage.folder / name).splitlines()]
        return [float(at) for at, world in notes if float(at) > since and int(world) == size]

    def notify(self, n: int) -> None:
        self.nodes[n].terminate()

    def kill(self, n: int) -> None:
        pids = [self.nodes[n].pid, *descendants(self.nodes[n].pid)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            self.stage.strike(pids, number)

    def cut(self, n: int) -> None:
        self.hosts[n].ip("addr flush dev eth0")


def recovery(cluster: Cluster, event: Callable[[Cluster, int], None], node: int) -> str:
    """Until two new processes have started, from the event or from the end of the saving."""
    since = time.perf_counter()
    event(cluster, node)
    while len(starts := cluster.times("started", 2, since)) < 2:
        if time.perf_counter() - since > PATIENCE:
            return f"over {PATIENCE} s"
        if all(each.poll() is not None for each in cluster.nodes):
            return "job ends"
        time.sleep(0.01)
    saved = cluster.times("stopped", int(cluster.nnodes[-1]), since)
    return f"{starts[1] - max([since, *saved]):.2f} s"


def standstill(cluster: Cluster, event: Callable[[Cluster, int], None], node: int) -> str:
    """From the last step that three nodes finished to the first of the two that are left."""
    time.sleep(SETTLING)
    event(cluster, node)
    return gap(cluster, 3, 2)


def arrival(cluster: Cluster) -> str:
    standstill(cluster, Cluster.notify, 2)
    time.sleep(SETTLING)
    (cluster.stage.folder / "stepped").unlink()
    cluster.nodes[2] = cluster.start(2)
    return gap(cluster, 2, 3)


def gap(cluster: Cluster, size_before: int, size_after: int) -> str:
    give_up_at = time.perf_counter() + PATIENCE
    while not (after := cluster.times("stepped", size_after)):
        if time.perf_counter() > give_up_at:
            return f"over {PATIENCE} s"
        time.sleep(0.01)
    before = cluster.times("stepped", size_before)
    return f"{after[0] - before[-1]:.2f} s" if before else "job ends"


def goodput(cluster: Cluster, minutes: int) -> str:
    """In each minute the third node is killed, or comes back."""

    def steps_a_second(seconds: float, events: list[Callable[[], object]]) -> float:
        first = int(read(cluster.stage.folder / "saved"))
        for event in events:
            event()
            time.sleep(seconds)
        return (int(read(cluster.stage.folder / "saved")) - first) / seconds / len(events)

    def come_back() -> None:
        cluster.nodes[2] = cluster.start(2)

    undisturbed = steps_a_second(30, [lambda: None])
    turns = itertools.islice(itertools.cycle([lambda: cluster.kill(2), come_back]), minutes)
    return f"{steps_a_second(60, list(turns)) / undisturbed:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("psrun", "torchrun"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--rows", default="")
    parser.add_argument("--launchers", default="")
    parser.add_argument("--minutes", type=int, default=4)
    flags = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="eth0", OMP_NUM_THREADS="1")
    rows: dict[str, tuple[str, Callable[[Cluster], str]]] = {
        "A node gets notice": ("2:3", lambda job: recovery(job, Cluster.notify, 2)),
        "... and a spare is there": ("2:2", lambda job: recovery(job, Cluster.notify, 1)),
        "The leader gets notice": ("2:3", lambda job: recovery(job, Cluster.notify, 0)),
        "A node is killed": ("2:3", lambda job: recovery(job, Cluster.kill, 2)),
        "The leader is killed": ("2:3", lambda job: recovery(job, Cluster.kill, 0)),
        "A node falls silent": ("2:3", lambda job: recovery(job, Cluster.cut, 2)),
        NO_HANDLER: ("2:3", lambda job: recovery(job, Cluster.cut, 2)),
        "The leader falls silent": ("2:3", lambda job: recovery(job, Cluster.cut, 0)),
        "Standstill after a notice": ("2:3", lambda job: standstill(job, Cluster.notify, 2)),
        "Standstill after the leader's": ("2:3", lambda job: standstill(job, Cluster.notify, 0)),
        "Standstill after a kill": ("2:3", lambda job: standstill(job, Cluster.kill, 2)),
        "Standstill for an arrival": ("2:3", arrival),
        "Goodput": ("2:3", lambda job: goodput(job, flags.minutes)),
    }
    chosen = [
        e for e in launchers(flags.psrun, flags.torchrun) if re.search(flags.launchers, e.name)
    ]
    print("|", "", *(f"| {each.name}" for each in chosen), "|")
    for name, (nnodes, measure) in rows.items():
        if not re.search(flags.rows, name):
            continue
        print("|", name, end=" |", flush=True)
        for launcher in chosen:
            with fresh_stage() as stage:
                if name == NO_HANDLER:
                    (stage.folder / "no_handler").touch()
                print("", measure(Cluster(stage, launcher, nnodes)), end=" |", flush=True)
        print()


if __name__ == "__main__":
    main()
