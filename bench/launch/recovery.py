"""How long a DDP job stands still when it loses a node, and how much of its work it keeps."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import signal
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from stage import Stage, descendants, fresh_stage, read

PATIENCE = 60
SHORT_TIMERS = "keep_alive_interval=1,keep_alive_max_attempt=3,last_call_timeout=1"


@dataclass
class Launcher:
    name: str
    words: Callable[[str, bool], list[str]]  # From a node's address, and whether it is the first.
    collective_timeout: int = 1800
    job: str = "ddp_steps.py"
    settling: int = 2  # Seconds before an event. The next Pythons of --preload must have imported.


def launchers(psrun: str, torchrun: str) -> list[Launcher]:
    python = str(Path(torchrun).with_name("python3"))
    package = Path(psrun).parents[1] / "python"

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
        Launcher("psrun with Elastic", ours(f"--env=PYTHONPATH={package}"), job="elastic_steps.py"),
        Launcher("psrun", ours()),
        Launcher("psrun --preload", ours("--preload=torch"), settling=12),
        Launcher("torchrun", theirs()),
        Launcher("torchrun, short timers", theirs(SHORT_TIMERS), 10),
    ]


class Cluster:
    """Three hosts, which are network namespaces on a bridge, and a job that trains on them."""

    def __init__(self, stage: Stage, launcher: Launcher) -> None:
        self.stage, self.launcher = stage, launcher
        switch, *self.hosts = (stage.add_host() for _ in range(4))
        switch.ip("link add br0 up type bridge")
        for n, host in enumerate(self.hosts):
            switch.ip(f"link add p{n} up master br0 type veth peer name eth0 netns {host.pid}")
            host.ip(f"addr add 10.0.0.{n + 1}/24 dev eth0", "link set eth0 up")
        self.nodes = [self.start(n) for n in range(3)]
        stage.wait_until(lambda: len(self.times("stepped", 3)) > 3)

    def start(self, n: int) -> subprocess.Popen[bytes]:
        words = self.launcher.words(f"10.0.0.{n + 1}", n == 0)
        words += ["--nnodes=2:3", "--nproc_per_node=1", "--max_restarts=100"]
        words += ["--rdzv_backend=c10d", "--rdzv_endpoint=10.0.0.1:29400"]
        job = str(Path(__file__).with_name(self.launcher.job))
        timeout = str(self.launcher.collective_timeout)
        return self.stage.start([*self.hosts[n].enter, *words, job, timeout])

    def times(self, name: str, size: int, since: float = 0) -> list[float]:
        notes = [line.split() for line in read(self.stage.folder / name).splitlines()]
        return [float(at) for at, world, _ in notes if float(at) > since and int(world) == size]

    def mean_step(self) -> float:
        """Without the standstills: across each of those, the process or the job's size changes."""
        notes = [line.split() for line in read(self.stage.folder / "stepped").splitlines()]
        by_process = sorted((pid, float(at), world) for at, world, pid in notes)
        steps: list[float] = []
        for _, stretch in itertools.groupby(by_process, lambda note: (note[0], note[2])):
            times = [at for _, at, _ in stretch]
            steps += [later - earlier for earlier, later in zip(times, times[1:])]
        return statistics.mean(steps)

    def notify(self, n: int) -> None:
        self.nodes[n].terminate()

    def kill(self, n: int) -> None:
        pids = [self.nodes[n].pid, *descendants(self.nodes[n].pid)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            self.stage.strike(pids, number)

    def kill_trainer(self, n: int) -> None:
        trainers = {
            int(line.split()[2]) for line in read(self.stage.folder / "stepped").splitlines()
        }
        (trainer,) = trainers.intersection(descendants(self.nodes[n].pid))
        self.stage.strike([trainer], signal.SIGKILL)

    def come_back(self, n: int) -> None:
        self.nodes[n] = self.start(n)

    def cut(self, n: int) -> None:
        self.hosts[n].ip("addr flush dev eth0")


def standstill(cluster: Cluster, event: Callable[[], object], size_after: int) -> str:
    """The longest time between two steps, from before the event until that many ranks train."""
    time.sleep(cluster.launcher.settling)
    since = time.perf_counter()
    event()
    while not (resumed := cluster.times("stepped", size_after, since + 0.15))[20:]:
        if time.perf_counter() - since > PATIENCE:
            return f"over {PATIENCE} s"
        if all(each.poll() is not None for each in cluster.nodes):
            return "job ends"
        time.sleep(0.05)
    steps = sorted(at for size in (2, 3) for at in cluster.times("stepped", size, since - 0.3))
    steps = [at for at in steps if at <= resumed[-1]]
    return f"{max(later - earlier for earlier, later in zip(steps, steps[1:])):.2f} s"


def arrival(cluster: Cluster) -> str:
    standstill(cluster, lambda: cluster.notify(2), 2)
    return standstill(cluster, lambda: cluster.come_back(2), 3)


def goodput(cluster: Cluster, minutes: int) -> str:
    """In each minute the third node is killed or has a notice, and comes back 20 s later."""
    time.sleep(cluster.launcher.settling)
    first = int(read(cluster.stage.folder / "saved"))
    for lose in itertools.islice(itertools.cycle([cluster.kill, cluster.notify]), minutes):
        lose(2)
        time.sleep(20)
        cluster.come_back(2)
        time.sleep(40)
    saved = int(read(cluster.stage.folder / "saved")) - first
    return f"{saved * cluster.mean_step() / (60 * minutes):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("psrun", "torchrun"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--rows", default="")
    parser.add_argument("--launchers", default="")
    parser.add_argument("--minutes", type=int, default=2)
    flags = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="eth0", OMP_NUM_THREADS="1")
    rows: dict[str, Callable[[Cluster], str]] = {
        "A node gets notice": lambda job: standstill(job, lambda: job.notify(2), 2),
        "The leader gets notice": lambda job: standstill(job, lambda: job.notify(0), 2),
        "A node arrives": arrival,
        "A trainer is killed": lambda job: standstill(job, lambda: job.kill_trainer(2), 3),
        "A node is killed": lambda job: standstill(job, lambda: job.kill(2), 2),
        "The leader is killed": lambda job: standstill(job, lambda: job.kill(0), 2),
        "A node falls silent": lambda job: standstill(job, lambda: job.cut(2), 2),
        "The leader falls silent": lambda job: standstill(job, lambda: job.cut(0), 2),
        "Goodput": lambda job: goodput(job, flags.minutes),
    }
    chosen = [
        e for e in launchers(flags.psrun, flags.torchrun) if re.search(flags.launchers, e.name)
    ]
    print("|", "", *(f"| {each.name}" for each in chosen), "|")
    for name, measure in rows.items():
        if not re.search(flags.rows, name):
            continue
        print("|", name, end=" |", flush=True)
        for launcher in chosen:
            with fresh_stage() as stage:
                print("", measure(Cluster(stage, launcher)), end=" |", flush=True)
        print()


if __name__ == "__main__":
    main()
