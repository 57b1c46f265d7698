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


def spread(ratios: list[float]) -> str:
    if not ratios:
        return ""
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--release", required=True, help="its build folder")
parser.add_argument("--build", required=True)
parser.add_argument("--rounds", type=int, default=4)
parser.add_argument("command", nargs=argparse.REMAINDER)
flags = parser.parse_args()

old_rounds: list[list[str]] = []
new_rounds: list[list[str]] = []
turns = [(flags.release, old_rounds), (flags.build, new_rounds)]
for _ in range(flags.rounds):
    for build, outputs in turns:
        outputs.append(run(flags.command, build))
    turns.reverse()  # Whoever comes second finds memory that has just been in use.

print(f"{'':28}{'release':>10}{'now':>10}{'':8}now/release (range)")
for number, new_lines in enumerate(zip(*new_rounds)):
    old_lines = tuple(lines[number] for lines in old_rounds if number < len(lines))
    figure = FIGURE.match(new_lines[-1])
    if not figure:
        print(new_lines[-1])
        continue
    old, new = numbers(old_lines), numbers(new_lines)
    medians = "".join(
        f"{statistics.median(each):10.7g}" if each else " " * 10 for each in (old, new)
    )
    ratios = [ours / theirs for ours, theirs in zip(new, old)]
    print(f"{figure[1]:28}{medians} {figure[3]:7}{spread(ratios)}{figure[4]}")
