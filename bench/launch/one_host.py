"""What is measured on one host. A measure gives a number, or words where there is none."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass

from launchers import Launcher
from stage import Stage, alive, context_switches, mebibytes

PATIENCE = 15  # Seconds. psrun waits 5 for servers, and 5 for a stalled reader.
SETTLE = 1  # Seconds for a launcher to finish starting or dying.
WHOLE_LINE = re.compile(rb"[^x]+x{99}\n")


def yes_or_no(holds: bool) -> str:
    return "yes" if holds else "no"


@dataclass
class OneHost:
    stage: Stage
    launcher: Launcher
    probe: str

    def start(self, count: int, *words: str) -> subprocess.Popen[bytes]:
        launcher = self.launcher
        return self.stage.start(launcher.command(launcher.logged, [self.probe, *words], count))

    def start_waiting(self, count: int) -> tuple[subprocess.Popen[bytes], list[int]]:
        job = self.start(count, "wait")
        probes = self.stage.probes(count)
        time.sleep(SETTLE)
        return job, probes

    def start_printing(self, megabytes: int) -> subprocess.Popen[bytes]:
        words = [self.probe, "print", str(megabytes)]
        command = self.launcher.command(self.launcher.tagged, words, 4)
        return self.stage.start(command, subprocess.PIPE)

    def launch(self, count: int) -> float:
        self.start(count, "exit")
        return self.stage.until_status(0)

    def react(self, count: int) -> float | str:
        job, probes = self.start_waiting(count)
        self.stage.strike(probes[-1:], signal.SIGUSR1)
        elapsed = self.stage.until_ended([job.pid], PATIENCE)
        return "no reaction" if elapsed is None or any(map(alive, probes)) else elapsed

    def memory(self, count: int) -> float:
        return mebibytes(self.stage.launcher_processes(*self.start_waiting(count)))

    def wake_ups(self) -> float:
        own = self.stage.launcher_processes(*self.start_waiting(6))
        time.sleep(1)  # psrun lists the job's sockets once, shortly after the start.
        before = context_switches(own)
        time.sleep(10)
        return context_switches(own) - before

    def console(self) -> float:
        job = self.start_printing(200)
        subprocess.run(["cat"], stdin=job.stdout, stdout=subprocess.DEVNULL, check=True)
        return 800_000 / self.stage.until_status(0, 300)

    def torn_lines(self) -> float:
        job = self.start_printing(10)
        assert job.stdout is not None
        whole = sum(WHOLE_LINE.fullmatch(line) is not None for line in job.stdout)
        self.stage.until_status(0)
        return 100 - 100 * whole / 400_000

    def shows_tail(self) -> str:
        self.react(6)
        return yes_or_no("the probe's last words" in self.stage.errors())

    def left_after_sigkill(self) -> float:
        job, probes = self.start_waiting(6)
        self.stage.strike([job.pid], signal.SIGKILL)
        self.stage.until_ended(probes, 3)
        return sum(map(alive, probes))

    def daemons_left(self) -> float:
        job = self.start(2, "daemon")
        probes = self.stage.probes(4)
        daemons = [pid for pid in probes if not os.path.lexists(f"/proc/{pid}/fd/1")]
        self.stage.strike([pid for pid in probes if pid not in daemons], signal.SIGUSR2)
        self.stage.until_ended([job.pid, *daemons], 3)
        return sum(map(alive, daemons))

    def stops_servers(self) -> str:
        flags = self.launcher.with_servers or self.launcher.logged
        job = self.stage.start(self.launcher.command(flags, [self.probe, "wait"], 6))
        self.stage.strike(self.stage.probes(6)[2:], signal.SIGUSR2)
        return yes_or_no(self.stage.until_ended([job.pid], PATIENCE) is not None)

    def outlives_reader(self) -> str:
        job = self.start_printing(10)
        return yes_or_no(self.stage.until_ended([job.pid], PATIENCE) is not None)
