"""Hands a function to a job's roles, and collects what it returned. _role.py is the other end."""

from __future__ import annotations

import io
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from types import FunctionType
from typing import Any, Callable, Sequence

from . import _role


class _Packer(pickle.Pickler):
    """Notes each module's file, since a test or a script may have no name to be imported by."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.label: list[str] = []
        self.modules: dict[str, tuple[str, str | None]] = {}

    def reducer_override(self, item: object) -> Any:
        if isinstance(item, (type, FunctionType)):
            module = sys.modules.get(item.__module__)
            file = getattr(module, "__file__", None)
            if module and file and os.path.isfile(file):
                self.modules[item.__module__] = os.path.abspath(file), module.__package__
                if not self.label and isinstance(item, FunctionType):
                    self.label = [file, item.__qualname__]
            elif item.__module__ == "__main__":
                raise pickle.PicklingError(f"{item.__name__} is not defined in a file")
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class("__main__" if module == _role.MAIN else module, name)


class Call:
    def __init__(self, function: Callable[..., object], arguments: Sequence[object]) -> None:
        call = io.BytesIO()
        packer = _Packer(call)
        try:
            packer.dump((function, arguments))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"cannot send {function!r} to the roles: {error}; define it at the top level of a "
                "file, and give it arguments that can be pickled"
            ) from None
        self._label = packer.label
        self._packed = pickle.dumps((sys.path, sys.argv, packer.modules, call.getvalue()))

    def place(self, log_dir: Path) -> list[str]:
        """Returns psrun's words for it. The log folder is the one that hosts may share."""
        self._folder = Path(tempfile.mkdtemp(prefix=".call-", dir=log_dir))
        (self._folder / "call").write_bytes(self._packed)
        # The label shows in the failure block, and psrun reads a torch job's files.
        return [f"--env={_role.FOLDER}={self._folder}", "--", _role.__file__, *self._label]

    def collect(self) -> dict[str, Any]:
        try:
            files = sorted(self._folder.glob("*.value"))
            return {file.stem: _Unpacker(io.BytesIO(file.read_bytes())).load() for file in files}
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
