"""Repeats measures and prints them as Markdown."""

from __future__ import annotations

import math
import statistics
from typing import Callable, Sequence, Union

from stage import Stage, fresh_stage

Sample = Union[float, str]
Measure = Callable[[Stage], Sample]


def interleave(measures: Sequence[Measure | None], rounds: int) -> list[list[Sample]]:
    """Takes turns, so that a busy moment hits all alike. An answer in words is not repeated."""
    samples: list[list[Sample]] = [[] for _ in measures]
    for _ in range(rounds):
        for measure, runs in zip(measures, samples):
            if measure is not None and not (runs and isinstance(runs[-1], str)):
                with fresh_stage() as stage:
                    runs.append(measure(stage))
    return samples


def median(runs: list[Sample]) -> float | None:
    numbers = [run for run in runs if not isinstance(run, str)]
    return statistics.median(numbers) if runs and len(numbers) == len(runs) else None


def finite(middle: float | None) -> float:
    """0 for a hang or an answer in words, which have neither a ratio nor a bar."""
    return 0 if middle is None or middle == math.inf else middle


def figure(number: float) -> str:
    if number == math.inf:
        return "a hang"
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def cell(runs: list[Sample]) -> str:
    middle = median(runs)
    if middle is None:
        return str(runs[-1]) if runs else ""
    least, most = min(map(float, runs)), max(map(float, runs))
    return figure(middle) + (f" ({figure(least)} to {figure(most)})" if least < most else "")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
