"""A primary is killed under a stream of writes: psrun's servers beside Valkey Cluster.

Also prints what a second copy costs, and the longest wait while a large table is copied again.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np

SECONDS = 4
VALKEY = "--cluster-enabled yes --cluster-node-timeout 100 --cluster-replica-validity-factor 0"
VALKEY += " --repl-diskless-sync-delay 0"


def longest_wait(
    write: Callable[[], bool], fault: Callable[[], object], seconds: float
) -> tuple[float, int]:
    """Between two writes that were acknowledged, and how many were."""
    times = [time.perf_counter()]
    struck = False
    while time.perf_counter() < times[0] + seconds or len(times) < 2:
        if not struck and times[-1] > times[0] + 1:
            struck = fault() is None
        if write():
            times.append(time.perf_counter())
    return float(np.diff([*times, time.perf_counter()]).max()), len(times) - 1


def trainer(kind: str, psctl: str, rows: int) -> None:
    from psrun import ps

    table = ps.Client().table("t", 16, optimizer=ps.SGD(lr=1))
    for first in range(0, rows, 10**6):
        table.assign(np.arange(first, first + 10**6), np.zeros((10**6, 16), np.float32))
    dice, ones = np.random.default_rng(), np.ones((4096, 16), np.float32)
    counters = np.arange(-64, 0)

    def count() -> bool:
        table.push(counters, -ones[:64])
        return True

    def learn() -> bool:
        ids = dice.integers(0, rows, len(ones))
        table.push(ids, table.pull(ids) * 0 + ones)
        return True

    if kind == "speed":
        print(json.dumps(longest_wait(learn, bool, SECONDS)[1] * len(ones) / SECONDS))
        return
    status = json.loads(subprocess.check_output([psctl, "status", "--json"]))
    victim = status["processes"][0]["pid"]
    wait, writes = longest_wait(
        count, lambda: os.kill(victim, signal.SIGKILL), SECONDS + rows / 10**6
    )
    slots = json.loads(subprocess.check_output([psctl, "status", "--json"]))["slots"]
    assert all(len(each["copies"]) == 2 for each in slots), "the copies are not whole again"
    print(json.dumps([wait, writes - int(table.pull(counters).min())]))


def ours(psrun: Path, kind: str, rows: int, replicas: int = 2, trainers: int = 1) -> list[Any]:
    flags = ["--builtin_servers", "--server_num=3", f"--worker_num={trainers}", "--no_prefix"]
    flags += [
        f"--replicas={replicas}",
        "--max_restart=1",
        f"--env=PYTHONPATH={psrun.parents[1]}/python",
    ]
    program = [
        sys.executable,
        __file__,
        "--trainer",
        kind,
        str(psrun.with_name("psctl")),
        str(rows),
    ]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([str(psrun), *flags, *program], cwd=folder, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return [json.loads(line) for line in done.stdout.splitlines()]


def ask(port: int, command: str, lines: dict[int, Any]) -> str:
    """The first line of the answer, or "-" for none."""
    try:
        if port not in lines:
            lines[port] = socket.create_connection(("127.0.0.1", port)).makefile("rw", newline="")
        print(command, end="\r\n", file=lines[port], flush=True)
        if answer := lines[port].readline():
            return str(answer)
    except OSError:
        pass
    lines.pop(port, None)
    return "-"


def valkey(folder: Path) -> tuple[float, int]:
    """Three primaries, each with a replica. The client asks around until one takes its write."""
    ports = range(7001, 7007)
    lines: dict[int, Any] = {}
    with ExitStack() as stack:
        servers = {}
        for port in ports:
            home = stack.enter_context(tempfile.TemporaryDirectory())
            words = [str(folder / "valkey-server"), "--port", str(port), *VALKEY.split()]
            servers[port] = stack.enter_context(
                subprocess.Popen(words, cwd=home, stdout=subprocess.DEVNULL)
            )
            stack.callback(servers[port].kill)
        time.sleep(1)
        create = ["--cluster", "create", *(f"127.0.0.1:{port}" for port in ports), "--cluster-yes"]
        subprocess.run(
            [folder / "valkey-cli", *create, "--cluster-replicas", "1"],
            check=True,
            capture_output=True,
        )
        time.sleep(3)
        primary, value = ports[0], 0

        def write() -> bool:
            nonlocal primary, value
            answer = ask(primary, "INCR counter", lines)
            if answer.startswith(":"):
                value = int(answer[1:])
                return True
            primary = ports[(ports.index(primary) + 1) % len(ports)]
            time.sleep(0.001)
            return False

        wait, writes = longest_wait(write, lambda: servers[primary].kill(), SECONDS + 2)
    return wait, writes - value


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    if sys.argv[1:2] == ["--trainer"]:
        return trainer(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--psrun", type=Path, required=True)
    parser.add_argument("--valkey", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--runs", type=int, default=5)
    flags = parser.parse_args()
    failovers: dict[str, Callable[[], Any]] = {
        "psrun": lambda: ours(flags.psrun, "kill", 0)[0],
        "psrun, with 20 million rows of 16 floats": lambda: ours(flags.psrun, "kill", 20 * 10**6)[
            0
        ],
        "Valkey Cluster": lambda: valkey(flags.valkey),
    }
    print("| A primary is killed | Longest wait, s | Acknowledged writes lost |\n|---|---|---|")
    for name, run in failovers.items():
        waits, losses = zip(*(run() for _ in range(flags.runs)))
        print(f"| {name} | {spread(waits)} | {sum(losses)} in {flags.runs} runs |", flush=True)
    print(
        "\n| Trainers | Million rows a second, one copy | Two copies | Ratio |\n|---|---|---|---|"
    )
    for trainers in (1, 4):
        runs = [
            [sum(ours(flags.psrun, "speed", 10**6, copies, trainers)) for copies in (1, 2)]
            for _ in range(flags.runs)
        ]
        one, two = np.median(runs, axis=0) / 10**6
        ratios = [with_two / with_one for with_one, with_two in runs]
        print(f"| {trainers} | {one:.1f} | {two:.1f} | {spread(ratios)} |")


if __name__ == "__main__":
    main()
