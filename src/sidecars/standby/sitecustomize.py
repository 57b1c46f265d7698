"""Makes a role's own Python command import modules, and then wait for its turn. See standbys.hpp.

Python runs this file before it looks at the script. So once it returns, the script, its arguments
and `__main__` are Python's own work, as in any process.
"""

from __future__ import annotations

import array
import contextlib
import importlib
import os
import re
import socket
import sys
import tempfile
import traceback
from typing import IO, Any

# Torch imports these when the first optimiser or DDP module is made, which takes as long again.
LAZY_IMPORTS = {"torch": ["torch._dynamo", "torch.distributed.nn"]}

# Python, the loader and C libraries read these at their start, where no Python code can see it.
READ_UNSEEN = re.compile("PYTHON.*|LD_.*|.*THREADS|.*VISIBLE.*")


def leave_no_trace() -> list[str]:
    """Gives the modules to import."""
    sys.path.remove(os.path.dirname(__file__))
    del sys.modules[__name__]
    if earlier_path := os.environ.pop("PYTHONPATH").partition(":")[2]:
        os.environ["PYTHONPATH"] = earlier_path
    return os.environ.pop("PSRUN_PRELOAD").split()


def import_all(modules: list[str], variables_read: set[str]) -> None:
    plain: Any = type(os.environ)

    class Watched(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            # tqdm, for one, walks over all variables in search of its own.
            if sys._getframe(1).f_code.co_name not in ("__iter__", "copy"):
                variables_read.add(name)
            return plain.__getitem__(self, name)

    is_script = sys.argv[0] not in ("-m", "-c")
    folder = os.path.dirname(os.path.realpath(sys.argv[0])) if is_script else os.getcwd()
    sys.path.insert(0, folder)  # Python adds it only later.
    os.environ.__class__ = Watched
    try:
        for module in modules:
            for name in (module, *LAZY_IMPORTS.get(module, ())):
                importlib.import_module(name)
    finally:
        os.environ.__class__ = plain
        sys.path.remove(folder)


def hold_output(descriptor: int) -> IO[bytes]:
    held = tempfile.TemporaryFile()  # noqa: SIM115  The caller closes it.
    os.dup2(held.fileno(), descriptor)
    return held


def read_on(psrun: socket.socket) -> bytes:
    try:
        return psrun.recv(1 << 20)
    except ConnectionResetError:  # How the message ends if psrun had no use for the answer.
        return b""


def await_turn(psrun: socket.socket) -> dict[str, str | None]:
    """Takes the process's own descriptors, and gives the changes to its environment."""
    with psrun:
        _, attached, _, _ = psrun.recvmsg(1, socket.CMSG_SPACE(16))
        if not attached:
            os._exit(0)
        entries = os.fsdecode(b"".join(iter(lambda: read_on(psrun), b""))).split("\0")[:-1]
    for own, given in enumerate(array.array("i", attached[0][2])):
        os.dup2(given, own)
        os.close(given)
    pairs = (entry.partition("=") for entry in entries)
    return {name: value if is_set else None for name, is_set, value in pairs}


def start_afresh(environment: dict[str, str | None], why: str) -> None:
    print(f"psrun: --preload is of no use to this process: {why}", file=sys.stderr, flush=True)
    with open("/proc/self/cmdline", "rb") as file:
        command = file.read().split(b"\0")[:-1]
    variables = {name: value for name, value in environment.items() if value is not None}
    os.execve(sys.executable, command, variables)


def stand_by(modules: list[str]) -> None:
    psrun = socket.socket(fileno=os.dup(0))  # This keeps descriptor 3 free for a sidecar's use.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    outputs = {sys.stdout: hold_output(1), sys.stderr: hold_output(2)}
    environment, error = dict(os.environ), ""
    read: set[str] = set()
    try:
        import_all(modules, read)
    except BaseException:
        error = traceback.format_exc().strip().splitlines()[-1]
    for stream in outputs:
        stream.flush()
    with contextlib.suppress(BrokenPipeError):  # Its turn may have come meanwhile.
        psrun.sendall(os.fsencode(f"psrun: failed: {error}" if error else "psrun: imported"))

    changes = await_turn(psrun)
    for name in changes:
        was_set = os.environ.get(name) != environment.get(name)
        if name in read or was_set or READ_UNSEEN.fullmatch(name):
            error = error or f"the imports may depend on {name}, which has changed"
    if error:
        start_afresh({**environment, **changes}, error)
    for name, value in changes.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    for stream, held in outputs.items():
        with held, open(stream.fileno(), "wb", closefd=False) as own:
            held.seek(0)
            own.write(held.read())


MODULES = leave_no_trace()
try:
    # This file has hidden any other of its name. If there is none, Python expects the ImportError.
    importlib.import_module(__name__)
finally:
    try:
        stand_by(MODULES)
    except BaseException:
        # Python would shrug, and run the script out of turn.
        traceback.print_exc()
        os._exit(125)
