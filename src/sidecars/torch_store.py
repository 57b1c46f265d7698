"""Holds a torch job's store, as torchrun's agent does, so that it outlives rank 0.

    torch_store.py host|client WORDS...

WORDS are the ranks' commands. To exit before `ready` leaves the store to rank 0.
"""

from __future__ import annotations

import contextlib
import importlib.util
import modulefinder
import os
import re
import signal
import sys
from pathlib import Path

PSRUN = 3
VARIABLE = "TORCHELASTIC_USE_AGENT_STORE"

# With the variable set, such a program would wait for ever at an address where nobody listens.
OWN_STORE = re.compile(
    r"""tcp://|TCPStore\(|MASTER_PORT["']\s*(\]\s*=[^=]|:)|MASTER_PORT=|putenv\(.MASTER_PORT"""
)


def texts_of(words: list[str]) -> list[str]:
    """The commands, their scripts, and the modules that those import from beside them."""
    texts = list(words)
    for before, word in zip(words, words[1:]):
        finder = modulefinder.ModuleFinder(
            ["." if before == "-m" else os.path.dirname(word) or "."]
        )
        # What it cannot parse, the ranks will report. What it has found so far still counts.
        with contextlib.suppress(Exception):
            if before == "-m":
                finder.import_hook(word)
                finder.import_hook(word + ".__main__")
            elif word.endswith(".py"):
                finder.run_script(word)
        files = filter(None, (getattr(found, "__file__", "") for found in finder.modules.values()))
        texts += [Path(file).read_text("latin-1") for file in files]
    return texts


def main() -> None:
    # A scheduler signals every process, and the ranks need the store while they save.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if os.environ.get(VARIABLE, "True") != "True" or not importlib.util.find_spec("torch"):
        return
    if any(map(OWN_STORE.search, texts_of(sys.argv[2:]))):
        return
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    os.write(PSRUN, f"env * {VARIABLE}={True}\nport {port}\n".encode())
    if sys.argv[1] != "host":
        return
    os.write(PSRUN, b"ready\n")
    with contextlib.suppress(ImportError, OSError):  # The ranks will say so themselves.
        distributed = importlib.import_module("torch.distributed")
        _store = distributed.TCPStore(address, port, is_master=True, wait_for_workers=False)
    os.read(PSRUN, 1)


if __name__ == "__main__":
    main()
