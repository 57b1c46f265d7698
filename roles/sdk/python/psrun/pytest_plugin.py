"""The fixture `psrun_job`. pytest finds it through the package's entry point."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Callable, Iterator

import pytest

import psrun

_jobs: dict[object, list[psrun.Job]] = {}


@pytest.fixture
def psrun_job(request: Any, tmp_path: Path) -> Iterator[Callable[..., psrun.Job]]:
    """psrun.start(), with logs under tmp_path. Its jobs are stopped when the test ends."""
    jobs = _jobs[request.node] = []
    with contextlib.ExitStack() as stops:

        def start(program: Any = None, **flags: object) -> psrun.Job:
            flags.setdefault("log_dir", tmp_path / f"psrun-{len(jobs)}")
            jobs.append(job := stops.enter_context(psrun.start(program, **flags)))
            return job

        yield start
        del _jobs[request.node]


def pytest_runtest_call(item: object) -> None:
    """Runs after a test that passed. From the fixture, this would be an error, not a failure."""
    __tracebackhide__ = True
    for job in _jobs.get(item, ()):
        if not job.running and not job._accounted_for:
            job.wait()


# Not as a decorator, which older pluggy has no types for.
pytest.hookimpl(trylast=True)(pytest_runtest_call)
