"""Starts launchers in a scratch folder, watches them from outside, and clears up after them."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import secrets
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator

PR_SET_CHILD_SUBREAPER = 36


def read(path: Path | str) -> str:
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def descendants(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    children = [int(c) for t in threads for c in read(f"/proc/{pid}/task/{t}/children").split()]
    return children + [deeper for child in children for deeper in descendants(child)]


def alive(pid: int) -> bool:
    return read(f"/proc/{pid}/stat").rpartition(") ")[2][:1] not in ("", "Z")


def mebibytes(pids: list[int]) -> float:
    maps = "".join(read(f"/proc/{pid}/smaps_rollup") for pid in pids)
    return sum(map(int, re.findall(r"^Pss: +(\d+)", maps, re.MULTILINE))) / 1024


def context_switches(pids: list[int]) -> int:
    text = "".join(
        read(path) for pid in pids for path in Path(f"/proc/{pid}").glob("task/*/status")
    )
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", text)))


class Host:
    """A network namespace, which the process `pid` keeps alive."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.enter = ["nsenter", f"--target={pid}", "--net"]

    def ip(self, *lines: str) -> None:
        for line in lines:
            subprocess.run([*self.enter, "ip", *line.split()], check=True)


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs: list[subprocess.Popen[bytes]] = []
        self.since = time.perf_counter()

    def start(self, command: list[str], out: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        with open(self.folder / "errors", "ab") as errors:
            self.since = time.perf_counter()
            job = subprocess.Popen(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=out, stderr=errors
            )
        self.jobs.append(job)
        return job

    def add_host(self) -> Host:
        script = "ip link set lo up && echo && exec sleep infinity"
        keeper = self.start(["unshare", "--net", "sh", "-c", script], subprocess.PIPE)
        assert keeper.stdout is not None
        keeper.stdout.readline()
        return Host(keeper.pid)

    def errors(self) -> str:
        return read(self.folder / "errors")

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if any(job.poll() is not None for job in self.jobs) or self.elapsed() > 120_000:
                raise RuntimeError(f"{self.jobs[0].args!r} did not start:\n{self.errors()}")
            time.sleep(0.002)

    def probes(self, count: int) -> list[int]:
        """Their pids, in order of starting, once that many are up."""
        self.wait_until(lambda: read(self.folder / "up").count("\n") >= count)
        pids = [int(pid) for pid in read(self.folder / "up").split()]
        wrap = int(read("/proc/sys/kernel/pid_max"))
        return sorted(pids, key=lambda pid: (pid - self.jobs[0].pid) % wrap)

    def launcher_processes(self, job: subprocess.Popen[bytes], probes: list[int]) -> list[int]:
        return list({job.pid, *descendants(job.pid)} - set(probes))

    def strike(self, pids: list[int], number: int) -> None:
        self.since = time.perf_counter()
        for pid in pids:
            os.kill(pid, number)

    def elapsed(self) -> float:
        """Milliseconds since the last start or strike."""
        return (time.perf_counter() - self.since) * 1000

    def until_ended(self, pids: list[int], seconds: float) -> float | None:
        """elapsed() once all have ended, or None if they outlast the limit."""
        for pid in pids:
            with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb") as end:
                watch = select.poll()
                watch.register(end)
                if not watch.poll(max(seconds * 1000 - self.elapsed(), 0)):
                    return None
        return self.elapsed()

    def until_status(self, status: int, seconds: float = 25) -> float:
        """elapsed() once every launcher has exited with that status; infinity if one hangs."""
        elapsed = self.until_ended([job.pid for job in self.jobs], seconds)
        if elapsed is None:
            return math.inf
        if {job.wait() for job in self.jobs} != {status}:
            raise RuntimeError(f"{self.jobs[0].args!r} did not exit {status}:\n{self.errors()}")
        return elapsed

    def clear(self) -> None:
        while left := descendants(os.getpid()):
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for job in self.jobs:
                job.wait()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0] != 0:
                    pass


@contextlib.contextmanager
def fresh_stage() -> Iterator[Stage]:
    # Whatever a launcher leaves behind is then this process's to find and to end.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = folder
        # Or an elastic job would leave a secret in the home folder.
        os.environ["PSRUN_SECRET"] = secrets.token_hex(32)
        stage = Stage(Path(folder))
        try:
            yield stage
        finally:
            stage.clear()
