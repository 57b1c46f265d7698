"""Launches psrun jobs from Python, and lets their roles report to psrun."""

# Every role and every pytest imports this package, so each part is loaded at its first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from psrun_sdk import Identity, Membership, beat, fail, identity, membership, progress, ready

    from ._job import Job, run, start
    from ._result import Attempt, Cause, JobFailed, Process, Result
else:

    def __getattr__(name: str) -> object:
        if name in ("ps", "torch"):  # Not in __all__: they need NumPy and PyTorch.
            return __import__(f"psrun.{name}", fromlist=[name])
        if name not in __all__:
            raise AttributeError(f"module 'psrun' has no attribute {name!r}")
        for part in ("psrun_sdk", "psrun._result", "psrun._job"):
            module = __import__(part, fromlist=[name])
            if hasattr(module, name):
                return globals().setdefault(name, getattr(module, name))

    def __dir__() -> "list[str]":
        return sorted({*globals(), *__all__})


__all__ = ["Identity", "Membership", "beat", "fail", "identity", "membership", "progress", "ready"]
__all__ += ["Attempt", "Cause", "Job", "JobFailed", "Process", "Result", "run", "start"]
