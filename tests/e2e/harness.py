"""Runs the real psrun and watches it from outside."""

import contextlib
import itertools
import json
import os
import platform
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PSRUN_BUILD_DIR", ROOT / "build")).resolve()
PSRUN = BUILD / "bin/psrun"
PSCTL = BUILD / "bin/psctl"
SHARED = ROOT.parent / "shared"
PATIENCE = 60
MARK = "PSRUN_TEST_MARK"
CLANG_ASAN = f"libclang_rt.asan-{platform.machine()}.so"


def wait_until(condition, what=None, timeout=PATIENCE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(0.005)
    return value


def read(path):
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def setting(name):
    """A CMake setting of the build under test."""
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def client_python(lab, python=sys.executable):
    """A Python that can load the client under test, which may need a sanitizer's runtime."""
    sanitizers = setting("PSRUN_SANITIZE")
    if not sanitizers:
        return Path(python)
    # Clang 14's own runtime for threads crashes when it is preloaded.
    compiler, name = ("g++", "libtsan.so") if "thread" in sanitizers else ("clang++", CLANG_ASAN)
    runtime = subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
    # Python frees little at its exit, and its own threads are not instrumented.
    script = f"""
        #!/bin/sh
        export LD_PRELOAD={runtime}:libstdc++.so.6 ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0
        export TSAN_OPTIONS=$TSAN_OPTIONS:ignore_noninstrumented_modules=1
        exec {python} "$@"
    """
    wrapper = lab.dir / "sanitized/python3"
    return wrapper if wrapper.exists() else lab.write(wrapper, script)


def children(pid):
    return [int(child) for child in read(f"/proc/{pid}/task/{pid}/children").split()]


def state(pid):
    """The kernel's one-letter state, or "" once the process is gone."""
    return read(f"/proc/{pid}/stat").rpartition(") ")[2][:1]


class Run:
    """One started command. Its output goes to files unless the test redirects it."""

    def __init__(self, command, stem, **popen):
        self._out, self._err = Path(f"{stem}.out"), Path(f"{stem}.err")
        with open(self._out, "wb") as out, open(self._err, "wb") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.process = subprocess.Popen(command, **{**defaults, **popen})
        self.pid = self.process.pid

    @property
    def out(self):
        return read(self._out)

    @property
    def err(self):
        return read(self._err)

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def supervisor(self):
        return wait_until(lambda: children(self.pid), "the supervisor")[-1]

    def send(self, number):
        self.process.send_signal(number)

    def wait_for(self, text, count=1):
        def seen():
            ended = not self.running
            found = (self.out + self.err).count(text) >= count
            assert found or not ended, f"ended without {text!r}:\n{self.out}\n{self.err}"
            return found

        wait_until(seen, f"{count} x {text!r}")
        return self

    def expect(self, status, timeout=PATIENCE):
        actual = self.process.wait(timeout)
        assert actual == status, f"status {actual}:\n{self.out[-3000:]}\n{self.err[-6000:]}"
        return self


class Lab:
    """A scratch folder, and every process that a test starts in it, however deeply nested."""

    def __init__(self, folder):
        self.dir = folder
        self.runs = []
        self._mark = uuid.uuid4().hex
        kept = ("LANG", "ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS")
        self.env = {name: os.environ[name] for name in kept if name in os.environ}
        self.env["PATH"] = f"{BUILD}/bin:{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/bin"
        self.env["HOME"] = str(folder)  # psrun may keep a secret there.
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"
        self.env[MARK] = self._mark

    def let_freed_memory_go(self):
        """For a test that measures memory, which AddressSanitizer would hold back."""
        options = self.env.get("ASAN_OPTIONS", "")
        self.env["ASAN_OPTIONS"] = (
            options + ":quarantine_size_mb=0:thread_local_quarantine_size_kb=0"
        )

    def write(self, name, text, mode=0o755):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path

    def spawn(self, *command, env=None, **popen):
        popen.setdefault("cwd", self.dir)
        words = [word if isinstance(word, bytes) else str(word) for word in command]
        stem = self.dir / f"run{len(self.runs)}"
        self.runs.append(Run(words, stem, env={**self.env, **(env or {})}, **popen))
        return self.runs[-1]

    def psrun(self, *args, via=(), **options):
        """Starts psrun, behind the words of `via` if there are any."""
        return self.spawn(*via, PSRUN, *args, **options)

    def psctl(self, *args, via=(), **options):
        return self.spawn(*via, PSCTL, *args, **options)

    def log(self, name, folder="logs"):
        return read(self.dir / folder / name)

    def result(self, folder="logs"):
        return json.loads((self.dir / folder / "result.json").read_text())

    def survivors(self):
        """Live processes that descend from this test, known by an inherited variable."""
        mark = f"{MARK}={self._mark}".encode()
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (entry / "environ").read_bytes():
                    found.append(int(entry.name))
        return found

    def close(self):
        """Ends whatever is left, and returns its command lines."""
        left = {pid: read(f"/proc/{pid}/cmdline") for pid in self.survivors()}
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for run in self.runs:
            run.process.kill()
            run.process.wait()
        return left


def status(lab, folder="logs"):
    return json.loads(lab.psctl("--log_dir", folder, "status", "--json").expect(0).out)


def metrics(lab, *flags):
    return lab.psctl(*flags, "metrics").expect(0).out


def samples(text, name, label="process"):
    """The metric's values by one of its labels."""
    found = re.findall(rf'^psrun_{name}{{.*\b{label}="(.*?)".*}} (\S+)$', text, re.MULTILINE)
    return {key: float(value) for key, value in found}


def pid_of(lab, name):
    def named():
        mark = f"PSRUN_NAME={name}"
        return [p for p in lab.survivors() if mark in read(f"/proc/{p}/environ").split("\0")]

    return wait_until(named, name)[0]


def free_port():
    """A port below the ephemeral range that no other test process is handed."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    while True:
        port = 21000 + worker % 10 * 1000 + next(_port_counter) % 100 * 10
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


_port_counter = itertools.count(os.getpid())
