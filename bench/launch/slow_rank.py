"""Measures whom `psctl profile` names, and what it costs. `bench/run profile` calls this."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from stage import Stage, fresh_stage, read
from table import print_head, print_row

JOB = Path(__file__).with_name("lagging_steps.py")
SECONDS = 5
# Ranks that compute get a core each.
RANKS = {"compute": 2, "sleep": 4, "load": 3}


def step_times(stage: Stage) -> list[float]:
    return [float(line) for line in read(stage.folder / "steps").splitlines()]


def pace(stage: Stage, begin: float, end: float) -> float:
    times = [each for each in step_times(stage) if begin <= each <= end]
    return (times[-1] - times[0]) / (len(times) - 1)


def measure(options: argparse.Namespace, kind: str, slow: int, spy: bool) -> None:
    python = Path(options.python)
    with fresh_stage() as stage:
        if not spy:  # psrun looks for py-spy beside the interpreter.
            (stage.folder / "python3").write_text(f'#!/bin/sh\nexec {python} "$@"\n')
            (python := stage.folder / "python3").chmod(0o755)
        flags = ["--framework=torch", f"--worker_num={RANKS[kind]}", f"--python={python}"]
        stage.start([options.psrun, *flags, str(JOB), kind, str(slow)])
        stage.wait_until(lambda: len(step_times(stage)) > 10)
        psctl = [
            str(Path(options.psrun).with_name("psctl")),
            "profile",
            f"--seconds={SECONDS}",
            "--json",
        ]
        right, costs = 0, []
        for _ in range(options.runs):
            idle = time.monotonic()
            time.sleep(SECONDS / 3)
            begin = time.monotonic()
            profile = json.loads(subprocess.check_output(psctl, cwd=stage.folder))
            assert bool(profile["trainers"][0]["places"]) == spy, profile["notes"]
            right += profile["slowest"] == (f"trainer.{slow}" if slow >= 0 else None)
            costs.append(pace(stage, begin, time.monotonic()) / pace(stage, idle, begin) - 1)
    cells = [kind, "one is 20% slower" if slow >= 0 else "even", "yes" if spy else "no"]
    print_row(*cells, f"{right} of {options.runs}", f"{statistics.mean(costs):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run profile")
    parser.add_argument("--psrun", required=True)
    parser.add_argument("--python", required=True)
    parser.add_argument("--runs", type=int, default=4, help="profiles of each job")
    options = parser.parse_args()
    print_head("A step's work", "Ranks", "py-spy", "Right", "Steps take longer by")
    for slow in (1, -1):
        for kind in RANKS:
            for spy in (True, False):
                measure(options, kind, slow, spy)


if __name__ == "__main__":
    main()
