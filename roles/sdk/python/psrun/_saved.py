"""Saves of tables, read without a job."""

from __future__ import annotations

import ctypes
import os
import threading
import warnings
import weakref
from typing import TYPE_CHECKING, Iterator, Mapping

import numpy as np

from ._arrays import Gatherer, as_ids
from ._native import appender, as_name, library

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._arrays import Export, Floats


def read(folder: str | os.PathLike[str]) -> dict[str, Export]:
    """The ids and rows of each table of a save, as Table.export() gives them."""
    rows = Gatherer()
    notes: list[bytes] = []
    library.psrun_read_save(as_name(folder), rows.start_over, rows.take, appender(notes))
    for note in notes:
        warnings.warn(f"ps.read {os.fsdecode(note)}", stacklevel=2)
    return rows.tables()


def open(folder: str | os.PathLike[str]) -> Saved:
    """The folder's newest save, for looking rows up without reading them into memory."""
    return Saved(folder)


class _Files:
    """One save's open files. They are closed when the last lookup has let go of them."""

    def __init__(self, handle: ctypes.c_void_p, extra: bytes, widths: dict[str, int]) -> None:
        self.handle, self.extra, self.widths = handle, extra, widths
        self.in_use = threading.Lock()
        weakref.finalize(self, library.psrun_close_save, handle).atexit = False


class Saved(Mapping[str, "SavedTable"]):
    """A save's tables, by name. It stays with that save until refresh()."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.path.abspath(as_name(folder))
        self._files = self._newest(None)

    @property
    def extra(self) -> bytes:
        return self._files.extra

    def refresh(self) -> bool:
        """Moves to the newest save, and says whether there was one."""
        known = self._files
        self._files = self._newest(known)
        return self._files is not known

    def __getitem__(self, name: str) -> SavedTable:
        return SavedTable(self, name, self._files.widths[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._files.widths)

    def __len__(self) -> int:
        return len(self._files.widths)

    def __reduce__(self) -> tuple[object, ...]:
        return Saved, (self._folder,)

    def _newest(self, known: _Files | None) -> _Files:
        handle, tables = ctypes.c_void_p(), Gatherer()
        extras: list[bytes] = []
        notes: list[bytes] = []
        callbacks = appender(extras), tables.take, appender(notes)
        library.psrun_open_save(self._folder, known and known.handle, handle, *callbacks)
        for note in notes:
            warnings.warn(f"ps.open {os.fsdecode(note)}", stacklevel=3)
        if known and not handle:
            return known
        widths = {name: rows.shape[1] for name, (_, rows) in tables.tables().items()}
        return _Files(handle, extras[0], widths)


class SavedTable:
    """A table of whichever save its Saved is at."""

    def __init__(self, saved: Saved, name: str, width: int) -> None:
        self._saved, self.name, self.width = saved, name, width

    def lookup(self, ids: ArrayLike) -> Floats:
        """An id without a row gives zeros."""
        keys, files = as_ids(ids), self._saved._files
        rows = np.empty((len(keys), self.width), np.float32)
        where = len(keys), keys.ctypes.data, rows.ctypes.data
        with files.in_use:
            library.psrun_look_up(files.handle, as_name(self.name), self.width, *where)
        return rows
