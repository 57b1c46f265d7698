"""Keeps TORCHELASTIC_USE_AGENT_STORE to the job's own store, in each rank's Python.

With that variable torch expects a store at every address. A program that chooses one of its own
would wait there for ever, since no rank starts one.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
from functools import partial
from typing import Any

VARIABLE = "TORCHELASTIC_USE_AGENT_STORE"


def execute_and_patch(execute: Any, rendezvous: Any) -> None:
    execute(rendezvous)
    create = getattr(rendezvous, "_create_c10d_store", None)

    def create_store(hostname: str, port: int, *arguments: Any, **keywords: Any) -> Any:
        is_other_store = str(port) != os.environ.get("PSRUN_STORE_PORT", str(port))
        hidden = os.environ.pop(VARIABLE, None) if is_other_store else None
        try:
            return create(hostname, port, *arguments, **keywords)  # type: ignore[misc]
        finally:
            if hidden is not None:
                os.environ[VARIABLE] = hidden

    if create:
        rendezvous._create_c10d_store = create_store


class AfterImport:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> Any:
        if name != "torch.distributed.rendezvous":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            spec.loader.exec_module = partial(execute_and_patch, spec.loader.exec_module)
        return spec


sys.meta_path.insert(0, AfterImport)

# This file has hidden any other of its name. If there is none, Python expects the ImportError.
sys.path.remove(os.path.dirname(__file__))
del sys.modules[__name__]
importlib.import_module(__name__)
