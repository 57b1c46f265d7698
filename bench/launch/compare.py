"""Runs psrun beside the floor and its peers. `bench/run launch` installs them and calls this."""

from __future__ import annotations

import argparse
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable

from chart import draw
from launchers import Launcher, launchers
from one_host import OneHost
from stage import Stage
from table import Sample, cell, finite, interleave, median, print_head, print_row
from two_hosts import TwoHosts


@dataclass
class Row:
    title: str
    measure: Callable[[Stage, Launcher, str], Sample]
    rounds: int
    needs: str = "logged"  # The launcher's command that it uses.
    charted: bool = False


def on_one(measure: Callable[..., Sample], *counts: int) -> Callable[..., Sample]:
    return lambda *setting: measure(OneHost(*setting), *counts)


def on_two(measure: Callable[[TwoHosts], Sample]) -> Callable[..., Sample]:
    return lambda *setting: measure(TwoHosts(*setting))


ROWS = [
    Row("Launch and reap 6, ms", on_one(OneHost.launch, 6), 15, charted=True),
    Row("Launch and reap 64, ms", on_one(OneHost.launch, 64), 7),
    Row("Launch and reap 512, ms", on_one(OneHost.launch, 512), 9, charted=True),
    Row("Exit 3 ends 6, ms", on_one(OneHost.react, 6), 7),
    Row("Exit 3 ends 64, ms", on_one(OneHost.react, 64), 15, charted=True),
    Row("Memory watching 64, MiB", on_one(OneHost.memory, 64), 3, charted=True),
    Row("Wake-ups in 10 idle seconds", on_one(OneHost.wake_ups), 1),
    Row("Tagged console, MB/s", on_one(OneHost.console), 3, "tagged", charted=True),
    Row("Torn lines, %", on_one(OneHost.torn_lines), 1, "tagged"),
    Row("A failure shows the log's tail", on_one(OneHost.shows_tail), 1),
    Row("Left after SIGKILL to the launcher, of 6", on_one(OneHost.left_after_sigkill), 1),
    Row("Daemons left, of 2", on_one(OneHost.daemons_left), 1),
    Row("Stops servers when trainers end", on_one(OneHost.stops_servers), 1),
    Row("Exits while its reader is stalled", on_one(OneHost.outlives_reader), 1, "tagged"),
    Row("Remote exit 3 ends the other host, ms", on_two(TwoHosts.remote_exit), 5, "two_hosts"),
    Row("Remote launcher killed, ms", on_two(TwoHosts.remote_launcher_killed), 3, "two_hosts"),
    Row("Link cut, ms", on_two(TwoHosts.link_cut), 1, "two_hosts"),
]


def ratios(medians: dict[str, float | None]) -> str:
    own = medians.get("psrun")
    others = {name: finite(value) for name, value in medians.items() if name != "psrun"}
    return ", ".join(f"{own / it:.3g} x {name}" for name, it in others.items() if own and it)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--psrun", required=True)
    parser.add_argument("--probe", required=True)
    parser.add_argument("--torchrun", required=True, type=Path)
    parser.add_argument("--rows", default="", help="only those whose title has this pattern")
    parser.add_argument("--launchers", default="", help="only those whose name has this pattern")
    parser.add_argument("--rounds", type=int, help="in place of each row's own number")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()

    everyone = launchers(options.psrun, options.probe, options.torchrun)
    chosen = [launcher for launcher in everyone if re.search(options.launchers, launcher.name)]
    print_head("", *(launcher.name for launcher in chosen), "psrun is")
    panels = {}
    for row in (row for row in ROWS if re.search(options.rows, row.title)):

        def measure(launcher: Launcher, stage: Stage, row: Row = row) -> Sample:
            return row.measure(stage, launcher, options.probe)

        measures = [partial(measure, each) if getattr(each, row.needs) else None for each in chosen]
        samples = interleave(measures, options.rounds or row.rounds)
        medians = {each.name: median(runs) for each, runs in zip(chosen, samples) if runs}
        print_row(row.title, *map(cell, samples), ratios(medians))
        if row.charted:
            panels[row.title] = medians
    if options.chart:
        draw(panels, options.chart)


if __name__ == "__main__":
    main()
