"""Times psrun beside a bare posix_spawn loop and, if it is installed, MPICH's Hydra.

Usage: compare.py PATH_TO_PSRUN [ROUNDS]
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Callable, Iterator

Command = Callable[[int], "list[str]"]


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [deeper for child in children for deeper in descendants(child)]


def is_probe(pid: int) -> bool:
    return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:2] == [b"wait"]


@contextlib.contextmanager
def running(commands: list[list[str]], probes: int) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Starts the commands in a new folder, and yields once that many probes are up."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = subprocess.DEVNULL
        jobs = [
            subprocess.Popen(c, cwd=folder, stdin=quiet, stdout=quiet, stderr=quiet)
            for c in commands
        ]
        while sum(p.is_file() and p.stat().st_size == 3 for p in Path(folder).rglob("*")) < probes:
            if any(job.poll() is not None for job in jobs):
                raise RuntimeError(f"{commands[0]} ended early")
            time.sleep(0.1)
        try:
            yield jobs
        finally:
            for job in jobs:
                job.terminate()
                job.wait()


def milliseconds_until_over(
    jobs: list[subprocess.Popen[bytes]], start: float, status: int
) -> float:
    statuses = {job.wait() for job in jobs}
    elapsed = (time.perf_counter() - start) * 1000
    if statuses != {status}:
        raise RuntimeError(f"{jobs[0].args!r} ended with {statuses}")
    return elapsed


class Bench:
    def __init__(self, psrun: str, probe: str) -> None:
        self.psrun, self.probe = psrun, probe
        self.launchers: dict[str, Command] = {
            "floor": lambda n: [probe, "floor", str(n)],
            "psrun": lambda n: [psrun, "--server_num", "0", "--worker_num", str(n)],
        }
        if shutil.which("mpiexec.hydra"):
            hydra = "mpiexec.hydra -launcher fork -iface lo -hosts 127.0.0.1"
            hydra += " -outfile-pattern out.%r -errfile-pattern err.%r -n"
            self.launchers["hydra"] = lambda n: [*hydra.split(), str(n)]

    def launch(self, count: int, launcher: str) -> float:
        command = [*self.launchers[launcher](count), self.probe, "exit"]
        with tempfile.TemporaryDirectory() as folder:
            quiet = subprocess.DEVNULL
            start = time.perf_counter()
            job = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
            return milliseconds_until_over([job], start, 0)

    def fail(self, commands: list[list[str]], count: int) -> float:
        with running([[*command, self.probe, "wait"] for command in commands], count) as jobs:
            last = max(filter(is_probe, descendants(jobs[-1].pid)))
            start = time.perf_counter()
            os.kill(last, signal.SIGUSR1)
            return milliseconds_until_over(jobs, start, 3)

    def fail_on_one_node(self, count: int, launcher: str) -> float:
        return self.fail([self.launchers[launcher](count)], count)

    def memory(self, launcher: str) -> float:
        with running([[*self.launchers[launcher](64), self.probe, "wait"]], 64) as (job,):
            pids = [job.pid, *descendants(job.pid)]
            probes = list(filter(is_probe, pids))
            maps = "".join(
                Path(f"/proc/{p}/smaps_rollup").read_text() for p in pids if p not in probes
            )
            os.kill(probes[0], signal.SIGKILL)
            job.wait()
        return sum(map(int, re.findall(r"^Pss: +(\d+)", maps, re.MULTILINE))) / 1024

    def console(self, _launcher: str) -> float:
        command = [*self.launchers["psrun"](4), self.probe, "print", "200"]
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            job = subprocess.Popen(
                command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            subprocess.run(["cat"], stdin=job.stdout, stdout=subprocess.DEVNULL, check=True)
            return 800_000 / milliseconds_until_over([job], start, 0)

    def nodes(self, count: int) -> list[list[str]]:
        hosts = [f"127.0.0.{n + 1}" for n in range(count)]
        flags = [
            "--cluster_node_ips",
            ",".join(hosts),
            "--control_port",
            "6100",
            "--node_timeout",
            "3",
        ]
        return [[self.psrun, *flags, "--node_ip", host] for host in hosts]

    def fail_on_another_node(self, count: int, _launcher: str) -> float:
        return self.fail(self.nodes(count), 2 * count)

    def lose_the_leader(self, last_signal: int, _launcher: str) -> float:
        with running([[*command, self.probe, "wait"] for command in self.nodes(3)], 6) as jobs:
            supervisor = descendants(jobs[0].pid)[0]
            start = time.perf_counter()
            os.kill(supervisor, last_signal)
            elapsed = milliseconds_until_over(jobs[1:], start, 125)
            if last_signal == signal.SIGSTOP:
                os.kill(supervisor, signal.SIGCONT)
            return elapsed

    def rows(self) -> Iterator[tuple[str, Callable[[str], float], list[str]]]:
        everyone, reactive, alone = list(self.launchers), ["floor", "psrun"], ["psrun"]
        for count in (6, 64, 512):
            yield f"Launch and reap {count}, ms", partial(self.launch, count), everyone
        for count in (6, 64):
            yield (
                f"One of {count} exits 3, until all is over, ms",
                partial(self.fail_on_one_node, count),
                reactive,
            )
        yield "Memory (PSS) watching 64, MiB", self.memory, everyone
        yield "Tagged console, 4 x 200 MB, MB/s", self.console, alone
        for count in (3, 20):
            yield (
                f"An exit 3 ends {count} nodes, ms",
                partial(self.fail_on_another_node, count),
                alone,
            )
        yield "The leader is killed, ms", partial(self.lose_the_leader, signal.SIGKILL), alone
        yield (
            "The leader freezes, timeout 3 s, ms",
            partial(self.lose_the_leader, signal.SIGSTOP),
            alone,
        )


def main(psrun: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        probe = f"{folder}/probe"
        subprocess.run(["cc", "-O2", "-o", probe, Path(__file__).with_name("probe.c")], check=True)
        for title, measure, launchers in Bench(psrun, probe).rows():
            samples = [[measure(launcher) for launcher in launchers] for _ in range(rounds)]
            cells = [
                f"{name} {statistics.median(runs):.1f} ({min(runs):.1f} to {max(runs):.1f})"
                for name, runs in zip(launchers, zip(*samples))
            ]
            print(f"{title}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 7)
