"""Measures how psrun's time and memory grow. `bench/run scale` calls this."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from growth import print_growth
from launchers import Launcher, launchers
from one_host import SETTLE, OneHost
from stage import Stage, mebibytes
from table import cell, figure, interleave, median, print_head, print_row

ROUNDS = 5


def processes(floor: Launcher, psrun: Launcher, probe: str) -> None:
    def launch(launcher: Launcher, count: int, stage: Stage) -> float:
        return OneHost(stage, launcher, probe).launch(count)

    def memory(count: int, stage: Stage) -> float:
        return OneHost(stage, psrun, probe).memory(count)

    def all_up(count: int, stage: Stage) -> float:
        OneHost(stage, psrun, probe).start(count, "wait")
        stage.probes(count)
        return stage.elapsed()

    print_head(
        "Processes",
        "floor, ms",
        "psrun, ms",
        "ms each",
        "All up, ms",
        "ms each",
        "Memory, MiB",
        "KiB each",
    )
    for count in (6, 64, 512, 4096):
        launches = [partial(launch, each, count) for each in (floor, psrun)]
        bare, own, up = interleave([*launches, partial(all_up, count)], ROUNDS)
        (held,) = interleave([partial(memory, count)], 1)
        cells = [str(count), cell(bare)]
        for runs, unit in ((own, 1), (up, 1), (held, 1024)):
            cells += [cell(runs), figure((median(runs) or 0) * unit / count)]
        print_row(*cells)


@dataclass
class Cluster:
    """Real nodes on loopback addresses, with a server and a trainer each."""

    psrun: str
    probe: str
    size: int

    def start(self, stage: Stage) -> list[int]:
        hosts = [f"127.0.0.{rank + 1}" for rank in range(self.size)]
        for host in hosts:
            if host == hosts[-1]:
                stage.wait_until(
                    lambda: stage.errors().count(f"for {hosts[-1]}\n") >= self.size - 1
                )
            flags = ["--cluster_node_ips", ",".join(hosts), "--node_ip", host, "--log_dir", host]
            stage.start([self.psrun, *flags, self.probe, "wait"])
        return stage.probes(2 * self.size)

    def time_to_start(self, stage: Stage) -> float:
        self.start(stage)
        return stage.elapsed()

    def time_to_end(self, stage: Stage) -> float:
        probes = self.start(stage)
        time.sleep(SETTLE)
        stage.strike(probes[-1:], signal.SIGUSR1)
        return stage.until_status(3)

    def memory(self, rank: int, stage: Stage) -> float:
        probes = self.start(stage)
        time.sleep(SETTLE)
        return mebibytes(stage.launcher_processes(stage.jobs[rank], probes))


def nodes(psrun: str, probe: str) -> None:
    print_head("Nodes", "Start, ms", "End, ms", "Leader, MiB", "Follower, MiB")
    for size in (2, 20, 200):
        cluster = Cluster(psrun, probe, size)
        times = interleave([cluster.time_to_start, cluster.time_to_end], ROUNDS)
        memory = interleave([partial(cluster.memory, rank) for rank in (0, 1)], 1)
        print_row(str(size), *map(cell, times + memory))


def simulated_nodes(simulator: str) -> None:
    print_head("Simulated nodes", "ms", "ms each", "Peak memory, MiB", "KiB each")
    for size in (1000, 10000):
        start = time.perf_counter()
        run = subprocess.Popen(
            [simulator, "--gtest_filter=*AThousandNodes*"],
            env={"PSRUN_SIM_NODES": str(size)},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(run.pid, 0)
        if status != 0:
            raise RuntimeError(f"the simulator failed with {size} nodes")
        ms, kib = (time.perf_counter() - start) * 1000, usage.ru_maxrss
        print_row(str(size), *map(figure, (ms, ms / size, kib / 1024, kib / size)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--psrun", required=True)
    parser.add_argument("--probe", required=True)
    parser.add_argument("--simulator", required=True)
    options = parser.parse_args()
    floor, psrun, *_ = launchers(options.psrun, options.probe, Path())
    processes(floor, psrun, options.probe)
    nodes(options.psrun, options.probe)
    simulated_nodes(options.simulator)
    print_growth(options.psrun, options.probe)


if __name__ == "__main__":
    main()
