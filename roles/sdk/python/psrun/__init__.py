"""Launches psrun jobs from Python, and lets their roles report to psrun."""

from psrun_sdk import Identity, beat, fail, identity, progress, ready

__all__ = [
    "Attempt",
    "Cause",
    "Identity",
    "Job",
    "JobFailed",
    "Process",
    "Result",
    "beat",
    "fail",
    "identity",
    "progress",
    "ready",
    "run",
    "start",
]

# Every role imports this package, so the launching half is loaded only when it is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._job import Job, run, start
    from ._result import Attempt, Cause, JobFailed, Process, Result
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'psrun' has no attribute {name!r}")
        from . import _job, _result

        return getattr(_result if hasattr(_result, name) else _job, name)

    def __dir__() -> "list[str]":
        return sorted({*globals(), *__all__})
