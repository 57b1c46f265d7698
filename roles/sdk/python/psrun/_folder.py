"""A log folder that is one job's own, and can tell its files from an earlier job's."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import tempfile
import weakref
from pathlib import Path
from typing import Any

from ._command import find_program

_LEDGER, _RESULT = ".psrun", "result.json"


class Folder:
    def __init__(self, wanted: str | None) -> None:
        self.path = Path(wanted or "logs").absolute()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.path, os.O_RDONLY)
            self.release = weakref.finalize(self, os.close, lock)
            # psrun would step aside too, but to a place that it tells only the console.
            if not wanted or self._in_use(lock):
                self.release()
                self.path = Path(tempfile.mkdtemp(prefix="job-", dir=self.path))
        except OSError as error:
            remedy = f"{error.strerror}; choose another folder with log_dir"
            raise OSError(error.errno, remedy, str(self.path)) from None
        self._earlier = {name: self._stamp(name) for name in (_LEDGER, _RESULT)}

    @property
    def entered(self) -> bool:
        """Whether psrun has put an earlier job's files away."""
        return self._is_new(_LEDGER)

    def result(self) -> dict[str, Any] | None:
        return json.loads((self.path / _RESULT).read_bytes()) if self._is_new(_RESULT) else None

    def psctl(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        command = [find_program("psctl"), f"--log_dir={self.path}", *words]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)

    def _in_use(self, lock: int) -> bool:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:  # Some network file systems cannot lock a folder.
            pass
        # A job from the command line takes no such lock.
        status = self._stamp(_LEDGER) and self.psctl("status", "--json").stdout
        return "exit_code" not in json.loads(status) if status else False

    def _is_new(self, name: str) -> bool:
        return self._stamp(name) not in (None, self._earlier[name])

    def _stamp(self, name: str) -> tuple[int, int, int] | None:
        try:
            facts = (self.path / name).stat()
        except FileNotFoundError:
            return None
        return facts.st_ino, facts.st_mtime_ns, facts.st_size
