"""Long jobs and large inputs, at a usual size and at ten times that."""

from __future__ import annotations

import random
import subprocess
import sys
import time
from pathlib import Path

from stage import Stage, fresh_stage, mebibytes, read
from table import figure, print_head, print_row

TRAINERS_A_NODE = 16
Cost = tuple[float, float]  # Seconds and MiB.


def resizes(stage: Stage, psrun: str, probe: str, count: int) -> Cost:
    """A second node comes and gets notice, again and again. Each time, every process restarts."""
    flags = ["--master=127.0.0.1", "--nnodes=1:2", "--last_call=0", "--servers_per_node=0"]
    command = [psrun, *flags, f"--workers_per_node={TRAINERS_A_NODE}"]
    leader = stage.start([*command, probe, "wait"])
    up = len(stage.probes(TRAINERS_A_NODE))
    start = time.perf_counter()
    for _ in range(count // 2):
        guest = stage.start([*command, "--log_dir=guest", probe, "wait"])
        stage.probes(up + 2 * TRAINERS_A_NODE)
        stage.jobs.pop().terminate()
        guest.wait()
        probes = stage.probes(up + 3 * TRAINERS_A_NODE)
        up = len(probes)
    cost = time.perf_counter() - start, mebibytes(stage.launcher_processes(leader, probes))
    leader.terminate()
    leader.wait()
    return cost


def with_tables(psrun: str, kind: str, count: int, *flags: str) -> list[str]:
    package = f"--env=PYTHONPATH={Path(psrun).parents[1]}/python"
    program = [sys.executable, str(Path(__file__).with_name("growing_tables.py"))]
    return [psrun, "--builtin_servers", package, *flags, *program, kind, str(count)]


def resizes_in_place(stage: Stage, psrun: str, count: int) -> Cost:
    """Likewise, but the first node's trainer goes on, and rows move. The memory is the node's."""
    flags = ["--master=127.0.0.1", "--nnodes=1:2", "--last_call=0", "--workers_per_node=1"]
    leader = stage.start(with_tables(psrun, "members", 0, *flags))
    stage.wait_until((stage.folder / "pushed.0.0").exists)
    start = time.perf_counter()
    for epoch in range(1, count, 2):
        guest = stage.start(with_tables(psrun, "members", 0, *flags, "--log_dir=guest"))
        stage.wait_until((stage.folder / f"pushed.{epoch}.1").exists)
        stage.jobs.pop().terminate()
        guest.wait()
        stage.wait_until((stage.folder / f"pushed.{epoch + 1}.0").exists)
    return time.perf_counter() - start, mebibytes(stage.launcher_processes(leader, []))


def cost_of(stage: Stage, *command: str) -> Cost:
    """The memory is the largest process's peak."""
    timed = ["/usr/bin/time", "--format=%e %M", "--output=cost", *command]
    if stage.start(timed).wait() != 0:
        raise subprocess.SubprocessError(stage.errors())
    seconds, kibibytes = read(stage.folder / "cost").split()
    return float(seconds), int(kibibytes) / 1024


def click_rows(stage: Stage, psrun: str, count: int) -> Cost:
    """Criteo's layout, with a thousand categories in each field."""
    draw = random.Random(0)
    cells = ([n % 2, *draw.choices(range(1000), k=39)] for n in range(10_000))
    block = "".join("\t".join(map(str, row)) + "\n" for row in cells)
    (stage.folder / "rows.tsv").write_text(block * (count // 10_000))
    return cost_of(stage, psrun, "train", "--train=rows.tsv", "--format=criteo", "--epochs=1")


def print_growth(psrun: str, probe: str) -> None:
    def show(work: str, count: int, cost: Cost) -> None:
        print_row(work, f"{count:,}", *map(figure, (cost[0], cost[0] / count * 1000, cost[1])))

    print_head("Work", "Count", "s", "ms each", "MiB")
    for count in (100, 1000):
        with fresh_stage() as stage:
            show("Resizes", count, resizes(stage, psrun, probe, count))
            events = read(stage.folder / "logs/events.jsonl").count("\n")
            psctl = str(Path(psrun).with_name("psctl"))
            show("Events in their report", events, cost_of(stage, psctl, "report"))
    for count in (100, 1000):
        with fresh_stage() as stage:
            show("Resizes in place", count, resizes_in_place(stage, psrun, count))
    for work, kind, usual in (("Tables", "tables", 400), ("Incremental saves", "saves", 100)):
        for count in (usual, 10 * usual):
            with fresh_stage() as stage:
                job = with_tables(psrun, kind, count, "--server_num=2", "--worker_num=1")
                show(work, count, cost_of(stage, *job))
    for count in (200_000, 2_000_000):
        with fresh_stage() as stage:
            show("Rows through `train`", count, click_rows(stage, psrun, count))
