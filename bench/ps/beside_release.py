"""Runs a benchmark on the last release and on this checkout in turn, and prints their medians.

In the command, {} stands for the build folder. A line of its output with a figure is a label, two
spaces or more, the number and its unit.
"""

import argparse
import os
import re
import statistics
import subprocess

FIGURE = re.compile(r"(.*?\S)\s{2,}([\d.]+) (\S+)(.*)")


def run(command: list[str], build: str) -> list[str]:
    words = [word.replace("{}", build) for word in command]
    environment = {**os.environ, "PSRUN_BUILD_DIR": build}
    return subprocess.check_output(words, text=True, env=environment).splitlines()


def numbers(lines: tuple[str, ...]) -> list[float]:
    return [float(found[2]) for found in map(FIGURE.match, lines) if found]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--release", required=True, help="its build folder")
parser.add_argument("--build", required=True)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("command", nargs=argparse.REMAINDER)
flags = parser.parse_args()

rounds = [
    [run(flags.command, build) for build in (flags.release, flags.build)]
    for _ in range(flags.rounds)
]
print(f"{'':28}{'release':>10}{'now':>10}{'':8}now/release (range)")
for old_lines, new_lines in zip(*(zip(*outputs) for outputs in zip(*rounds))):
    figure = FIGURE.match(new_lines[-1])
    if not figure:
        print(new_lines[-1])
        continue
    old, new = numbers(old_lines), numbers(new_lines)
    ratios = sorted(ours / theirs for ours, theirs in zip(new, old))
    medians = "".join(f"{statistics.median(each):10.7g}" for each in (old, new))
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"{figure[1]:28}{medians} {figure[3]:7}{spread}{figure[4]}")
for line in rounds[-1][1][len(rounds[-1][0]) :]:
    print(f"{line}   (new, in the last round)")
