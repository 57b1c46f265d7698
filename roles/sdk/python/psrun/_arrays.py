"""Checks what users pass for ids and rows, and gathers the rows that the C++ client hands over."""

from __future__ import annotations

import ctypes
import operator
from typing import TYPE_CHECKING, Any, Tuple

import numpy as np

from ._native import StartOver, TakeRows, library

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ids = NDArray[np.int64]
    Floats = NDArray[np.float32]
    Export = Tuple[Ids, Floats]


def as_ids(given: Any) -> Ids:
    """Signed and unsigned ids with the same bits are the same id."""
    ids = np.asarray(given)
    if ids.ndim != 1:
        raise ValueError(f"ids must have one dimension, not the shape {ids.shape}")
    if ids.dtype.kind not in "iu":
        if hasattr(given, "dtype") or ids.dtype.kind not in "fO":
            raise TypeError(f"ids must be integers, not {ids.dtype}")
        # NumPy makes floats of a list that is empty, or has ids both below and above 2**63.
        whole = [operator.index(each) for each in given]
        if not all(-(2**63) <= each < 2**64 for each in whole):
            raise ValueError("ids must fit in 64 bits")
        ids = np.array([each % 2**64 for each in whole], np.uint64)
    return np.ascontiguousarray(ids.view(np.int64) if ids.dtype == np.uint64 else ids, np.int64)


def as_rows(given: Any, shape: tuple[int, ...], what: str) -> Floats:
    rows = np.asarray(given)
    if rows.dtype.kind not in ("f" if hasattr(given, "dtype") else "fiu"):
        raise TypeError(f"{what} must be floats, not {rows.dtype}")
    if rows.shape != shape:
        raise ValueError(f"{what} must have the shape {shape}, not {rows.shape}")
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(rows, np.float32)
    if not library.psrun_all_finite(rows.size, rows.ctypes.data):
        raise ValueError(f"{what} are not all finite; nothing was changed")
    return rows


def distinct(given: Any) -> tuple[Ids, Ids]:
    """As np.unique with return_inverse, but unsorted, which is ten times as fast."""
    ids = np.array(given, np.int64, order="C")
    places, count = np.empty_like(ids), ctypes.c_size_t(ids.size)
    library.psrun_distinct(count, ids.ctypes.data, places.ctypes.data)
    return ids.reshape(-1)[: count.value], places


def add_rows(count: int, places: Ids, rows: Floats, ends: Ids | None = None) -> Floats:
    """Adds each row to its place among `count` rows of zeros.

    With `ends`, row i goes to all of places[ends[i - 1] : ends[i]].
    """
    places, rows = np.ascontiguousarray(places, np.int64), np.ascontiguousarray(rows, np.float32)
    sums = np.zeros((count, rows.shape[1]), np.float32)
    bags = None if ends is None else ends.ctypes.data
    library.psrun_add_rows(
        *rows.shape, rows.ctypes.data, places.size, places.ctypes.data, bags, sums.ctypes.data
    )
    return sums


class Gatherer:
    """`take` and `start_over` are callbacks, and `tables()` what it has got."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, list[Export]] = {}
        self._error: BaseException | None = None
        self.take, self.start_over = TakeRows(self._take), StartOver(self._pieces.clear)

    def tables(self) -> dict[str, Export]:
        if self._error:
            raise self._error
        return {name.decode(): _by_id(self._pieces.pop(name)) for name in list(self._pieces)}

    def _take(
        self, table: bytes, width: int, count: int, ids: int, id_step: int, rows: int, row_step: int
    ) -> None:
        try:
            piece = (
                _copy(ids, count, id_step, 1, np.int64),
                _copy(rows, count, row_step, width, np.float32),
            )
            self._pieces.setdefault(table, []).append(piece)
        except BaseException as error:  # ctypes would print it and go on.
            self._error = error


def _copy(address: int, count: int, step: int, width: int, kind: Any) -> Any:
    memory: Any = (ctypes.c_char * (count * step)).from_address(address) if count else None
    return np.ndarray((count, width), kind, memory, strides=(step, np.dtype(kind).itemsize)).copy()


def _by_id(pieces: list[Export]) -> Export:
    ids, rows = (np.concatenate(parts) for parts in zip(*pieces))
    pieces.clear()
    order = ids[:, 0].argsort()
    return ids[order, 0], rows[order]
