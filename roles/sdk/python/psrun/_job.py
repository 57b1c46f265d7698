"""A running job, and the two ways to launch one."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from signal import SIGKILL, SIGTERM
from typing import Any, Callable, Iterator, Sequence, Union

from . import _role
from ._command import find_program, flag_words, word
from ._folder import Folder
from ._function import Call
from ._launcher import Launcher
from ._result import JobFailed, Result, parse_result

Program = Union[str, "os.PathLike[str]", Callable[..., object], Sequence[object], None]

_POLL_SECONDS = 0.01


def run(program: Program = None, *, check: bool = True, **flags: object) -> Result:
    """Runs a job to its end. Raises JobFailed if it does not succeed, unless `check` is False."""
    __tracebackhide__ = True
    with start(program, **flags) as job:
        return job.wait(check=check)


def start(program: Program = None, **flags: object) -> Job:
    """Starts a script, a program or a top-level function, alone or in a list with its arguments.

    Each keyword is one of psrun's flags.
    """
    return Job(program, flags)


class Job:
    """Leaving its `with` block stops it. It is killed if this process ends first."""

    def __init__(self, program: Program, flags: dict[str, object]) -> None:
        if _role.IMPORTING in os.environ:
            raise RuntimeError(
                "a role imported the function's file, which then launched a job again; "
                'put that launch under `if __name__ == "__main__":`'
            )
        parts: list[Any] = [] if program is None else [program]
        if isinstance(program, (list, tuple)):
            parts = list(program)
        self._call = Call(parts[0], parts[1:]) if parts and callable(parts[0]) else None
        words = [] if self._call else ["--", *(word(part, "the program") for part in parts)]
        command = [find_program("psrun"), f"--python={sys.executable}", *flag_words(flags)]

        wanted = flags.get("log_dir")
        self._folder = Folder(None if wanted is None else word(wanted, "log_dir"))
        self.log_dir = self._folder.path
        if self._call:
            words = self._call.place(self.log_dir)
        self._result: Result | None = None
        self._reading = threading.Lock()
        self._accounted_for = False  # The caller has seen how it ended, or has harmed it.
        self._launcher = Launcher([*command, f"--log_dir={self.log_dir}", *words])
        self.pid = self._launcher.process.pid

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self._launcher.stop()
        self._read_result()

    @property
    def running(self) -> bool:
        return not self._launcher.ended.is_set()

    def wait(self, timeout: float | None = None, *, check: bool = True) -> Result:
        """Raises JobFailed as `run` does, or TimeoutError, which leaves the job running."""
        __tracebackhide__ = True
        if not self._launcher.ended.wait(_bounded(timeout)):
            raise TimeoutError(f"the job is still running after {timeout} s{self._last_lines()}")
        self._accounted_for = True
        result = self._read_result()
        if check and result.exit_code != 0:
            raise JobFailed(self._failure_block(), result)
        return result

    def stop(self) -> Result:
        """Stops the job as SIGTERM does, if it still runs, and returns its result."""
        self._launcher.stop()
        return self.wait(check=False)

    def wait_for(
        self, text: str, process: str | None = None, timeout: float | None = None, count: int = 1
    ) -> None:
        """Waits until the log of a process, a role or the whole job has `text`, `count` times.

        Raises JobFailed if the job ends without that, or TimeoutError.
        """
        __tracebackhide__ = True
        goal = f"{process or 'it'} printed {text!r}" + (f" {count} times" if count > 1 else "")
        for _ in self._tries(goal, timeout, process):
            if self.log(process).count(text) >= count:
                return

    def kill(self, process: str, signal: int | str = SIGKILL, timeout: float | None = 30) -> None:
        """Signals one process, such as "pserver.0", as soon as it runs."""
        __tracebackhide__ = True
        name = signal if isinstance(signal, str) else int(signal)
        for _ in self._tries(f"{process} could be signalled", timeout, process):
            if self._psctl("kill", process, f"--signal={name}") is not None:
                self._accounted_for = True
                return

    def log(self, process: str | None = None) -> str:
        """What a process has written so far. For a role or the whole job, lines have tags."""
        return self._psctl("logs", process or "") or ""

    def _psctl(self, *words: str) -> str | None:
        """None if the job cannot do that now."""
        if not self._folder.entered:
            return None
        done = self._folder.psctl(*words)
        if done.returncode == 2 and b"it has none yet" not in done.stderr:
            raise ValueError(done.stderr.decode(errors="replace").strip())
        return done.stdout.decode(errors="replace") if done.returncode == 0 else None

    def _tries(self, goal: str, timeout: float | None, process: str | None) -> Iterator[None]:
        """The last try comes after the job's end, so that its last words count."""
        __tracebackhide__ = True
        first = time.monotonic()
        while True:
            began, was_running = time.monotonic(), self.running
            yield
            if not was_running:
                result = self.wait(check=False)
                why = f"\n{self._failure_block()}" if result.cause else self._last_lines(process)
                raise JobFailed(f"the job ended before {goal}{why}", result)
            if timeout is not None and time.monotonic() - first >= timeout:
                raise TimeoutError(f"{timeout} s passed before {goal}{self._last_lines(process)}")
            # Long logs take long to read, and the job needs the processor more.
            self._launcher.ended.wait(_POLL_SECONDS + min(time.monotonic() - began, 1))

    def _last_lines(self, process: str | None = None) -> str:
        lines = self.log(process).splitlines()[-10:]
        return f"; logs in {self.log_dir}" + "".join(f"\n  | {line[:500]}" for line in lines)

    def _failure_block(self) -> str:
        """psrun's last message that gives the reason, or else its last. Its body is indented."""
        reason = self._result.cause.reason if self._result and self._result.cause else ""
        errors = self._launcher.errors.decode(errors="replace")
        messages: list[str] = re.findall(r"^psrun: .*(?:\n[ \t].*)*", errors, re.MULTILINE)
        fitting = [message for message in messages if reason in message] or messages
        return fitting[-1] if fitting else reason

    def _read_result(self) -> Result:
        with self._reading:
            if not self._result:
                data = self._folder.result() or self._bare_result()
                self._folder.release()
                values = self._call.collect() if self._call else {}
                self._result = parse_result(data, self.log_dir, values)
            return self._result

    def _bare_result(self) -> dict[str, Any]:
        """A usage error, a dry run and a very early stop leave no result.json."""
        code = self._launcher.process.returncode
        if code == 0:
            return {"status": "succeeded", "exit_code": 0}
        status = 128 - code if code < 0 else code
        reason = self._failure_block().partition("psrun: ")[2]
        return {
            "status": "stopped" if status == 128 + SIGTERM else "failed",
            "exit_code": status,
            "cause": {"reason": reason or f"psrun ended with status {status}"},
        }


def _bounded(timeout: float | None) -> float | None:
    return None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
