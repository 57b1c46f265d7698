"""The psrun process, which cannot outlive this one."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import subprocess
import threading

_ERROR_BYTES_KEPT = 1 << 20

_held: set[int] = set()


class Launcher:
    """Passes psrun's stderr on, and keeps the end of it in `errors`."""

    def __init__(self, command: list[str]) -> None:
        self.errors = bytearray()
        self.ended = threading.Event()
        self._tether = os.pipe()
        _held.update(self._tether)
        try:
            # In its own session, so that Ctrl-C makes one stop request, the caller's, and not two.
            self.process = subprocess.Popen(
                command, stderr=subprocess.PIPE, bufsize=0, start_new_session=True
            )
        except BaseException:
            self._untie()
            raise
        # When one end of a pipe closes, the kernel signals the other's owner, and psrun clears up
        # after SIGKILL. PR_SET_PDEATHSIG would fire as soon as the calling thread ended.
        for end in self._tether:
            with contextlib.suppress(ProcessLookupError):
                fcntl.fcntl(end, fcntl.F_SETOWN, self.process.pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        threading.Thread(target=self._follow, name="psrun", daemon=True).start()

    def stop(self) -> None:
        try:
            self.process.terminate()
            self.ended.wait()
        finally:  # Ctrl-C, or a test's time limit, cuts the grace short.
            self.process.kill()
            self.ended.wait()

    def _follow(self) -> None:
        assert self.process.stderr
        with self.process.stderr as stream:
            while piece := stream.read(1 << 16):
                self.errors += piece
                del self.errors[:-_ERROR_BYTES_KEPT]
                with contextlib.suppress(OSError):
                    while piece:
                        piece = piece[os.write(2, piece) :]
        self.process.wait()
        self._untie()
        self.ended.set()

    def _untie(self) -> None:
        for end in self._tether:
            _held.remove(end)
            os.close(end)


def _let_go() -> None:
    """A forked child, such as a data loader, must not keep its parent's jobs alive."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go)
