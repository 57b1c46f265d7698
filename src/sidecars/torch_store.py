"""Holds a torch job's store, as torchrun's agent does, so that it outlives rank 0.

It does so on the node where PSRUN_HOSTS_STORE is 1.
To exit before `ready` leaves the store to rank 0.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import signal

PSRUN = 3
VARIABLE = "TORCHELASTIC_USE_AGENT_STORE"


def main() -> None:
    # A scheduler signals every process, and the ranks need the store while they save.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if os.environ.get(VARIABLE, "True") != "True" or not importlib.util.find_spec("torch"):
        return
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    for assignment in (f"{VARIABLE}=True", f"PSRUN_STORE_PORT={port}"):
        os.write(PSRUN, os.fsencode(f"env * {assignment}\n"))
    os.write(PSRUN, f"port {port}\n".encode())
    if os.environ["PSRUN_HOSTS_STORE"] != "1":
        return
    os.write(PSRUN, b"ready\n")
    with contextlib.suppress(ImportError, OSError):  # The ranks will say so themselves.
        distributed = importlib.import_module("torch.distributed")
        _store = distributed.TCPStore(address, port, is_master=True, wait_for_workers=False)
    os.read(PSRUN, 1)


if __name__ == "__main__":
    main()
