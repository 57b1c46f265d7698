"""How a job ended: result.json as objects."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Mapping, TypeVar

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Cause:
    """`process` is None when no process is to blame."""

    reason: str
    process: str | None = None
    host: str | None = None
    command: list[str] = field(default_factory=list)
    exit_code: int | None = None
    signal: int | None = None
    log: str | None = None
    tail: list[str] = field(default_factory=list)
    remedy: str | None = None
    candidates: list[str] = field(default_factory=list)
    left_early: list[str] = field(default_factory=list)
    stuck: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Process:
    """`pid` is None for one that never started, or whose node was lost."""

    name: str
    role: str
    index: int
    host: str
    endpoint: str
    log: str
    pid: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    stopped_by_psrun: bool = False
    tolerated: bool = False
    restarts: int = 0
    seconds: float | None = None
    cpu_seconds: float | None = None
    max_rss_bytes: int | None = None


@dataclass(frozen=True)
class Attempt:
    attempt: int
    nodes: int
    seconds: float
    cause: Cause | None = None


@dataclass(frozen=True)
class Result:
    """`status` is "succeeded", "failed", "stopped" or "timed_out"."""

    status: str
    exit_code: int
    log_dir: Path
    job_id: str = ""
    attempts: int = 0
    seconds: float = 0.0
    cause: Cause | None = None
    history: list[Attempt] = field(default_factory=list, repr=False)
    processes: dict[str, Process] = field(default_factory=dict, repr=False)
    values: dict[str, Any] = field(default_factory=dict, repr=False)

    def log(self, process: str) -> str:
        """What a process, such as "trainer.0", wrote in all its attempts."""
        if process not in self.processes:
            names = ", ".join(self.processes) or "none"
            raise ValueError(f"the job has no process {process!r}; it has {names}")
        path = self.log_dir / Path(self.processes[process].log).name
        if self.processes[process].pid is None and not path.exists():
            return ""
        return path.read_bytes().decode(errors="replace")


class JobFailed(Exception):
    """Its text is the failure block."""

    def __init__(self, text: str, result: Result) -> None:
        super().__init__(text, result)  # With both in `args`, it can be pickled.
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


def parse_result(data: Mapping[str, Any], log_dir: Path, values: dict[str, Any]) -> Result:
    return _record(
        Result,
        data,
        log_dir=log_dir,
        values=values,
        history=[_record(Attempt, entry) for entry in data.get("history", ())],
        processes={entry["name"]: _record(Process, entry) for entry in data.get("processes", ())},
    )


def _record(kind: type[_Record], data: Mapping[str, Any], **more: object) -> _Record:
    """Skips the keys that a later psrun may add."""
    given = {**data, **more}
    if given.get("cause"):
        given["cause"] = _record(Cause, given["cause"])
    return kind(**{known.name: given[known.name] for known in fields(kind) if known.name in given})
