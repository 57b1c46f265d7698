"""Tables of rows on a job's parameter servers, as NumPy arrays."""

from __future__ import annotations

import ctypes
import multiprocessing
import operator
import os
import threading
from concurrent.futures import Future
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Iterable, TypeVar

import numpy as np
from psrun_sdk import identity

from ._arrays import Gatherer, as_ids, as_rows
from ._native import (
    Caller,
    Error,
    OptimizerSpec,
    PeerLost,
    Pull,
    TableSpec,
    TrainerLost,
    appender,
    as_name,
    library,
    result,
)
from ._optimizers import FTRL, SGD, Adagrad, Adam, Optimizer, RowWiseAdagrad
from ._saved import Saved, SavedTable, read
from ._saved import open as open  # Not in __all__, where it would hide Python's own.

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._arrays import Export, Floats, Ids

__all__ = [
    "Client",
    "Table",
    "read",
    "Saved",
    "SavedTable",
    "Error",
    "PeerLost",
    "TrainerLost",
]
__all__ += ["Optimizer", "SGD", "Adagrad", "RowWiseAdagrad", "Adam", "FTRL"]

T = TypeVar("T")

_DTYPES = ("float32", "float16", "bfloat16")
_USAGE = "psrun --builtin_servers --server_num 2 --worker_num 4 PROGRAM"


class Client:
    """This process's connection to the servers. Asking again gives the one that is open."""

    mode: str
    trainer_count: int
    _open: Client | None = None
    _opening = threading.RLock()

    def __new__(cls, mode: str | None = None, *, connect_timeout: float = 120) -> Client:
        if mode not in (None, "async", "sync"):
            raise ValueError(f"mode must be 'async' or 'sync', not {mode!r}")
        with Client._opening:
            client = Client._open
            if client is None:
                client = super().__new__(cls)
                client._connect(mode or "async", connect_timeout, _made_by_multiprocessing())
                Client._open = client
        if mode not in (None, client.mode):
            raise Error(
                f"this process's client is open in {client.mode} mode; "
                f"call Client(mode={mode!r}) before making any table or embedding"
            )
        return client

    def table(
        self,
        name: str,
        width: int,
        *,
        optimizer: Optimizer = Adagrad(lr=0.1),  # noqa: B008 (it is frozen)
        init_range: float = 0.0,
        seed: int = 0,
        admit_after: int = 1,
        max_rows: int | None = None,
        max_age: int | None = None,
        dtype: str = "float32",
        _any_rule: bool = False,
        _normal: bool = False,
    ) -> Table:
        """Creates the table, or opens it if a trainer has declared the same before."""
        if not isinstance(name, str) or not isinstance(optimizer, Optimizer):
            raise TypeError("a table takes a str as its name, and one of psrun.ps's optimizers")
        if dtype not in _DTYPES:
            raise ValueError(f"dtype must be one of {_DTYPES}, not {dtype!r}")
        spec = TableSpec(
            optimizer=OptimizerSpec(**asdict(optimizer)),
            precision=_DTYPES.index(dtype),
            any_rule=_any_rule,
            normal_init=_normal,
            width=_whole("width", width, 1, 2**32),
            init_range=init_range,
            seed=_whole("seed", seed, 0, 2**32),
            admit_after=_whole("admit_after", admit_after, 1, 2**32),
            max_rows=0 if max_rows is None else _whole("max_rows", max_rows, 1, 2**64),
            max_age=0 if max_age is None else _whole("max_age", max_age, 1, 2**32),
        )
        return Table(name, spec, self)

    def barrier(self, values: Iterable[float] = ()) -> list[float]:
        """Waits for every trainer that has not finished, and returns the sums of their values."""
        return self._run(partial(self._barrier, np.array(list(values), np.float64)))

    def save(
        self, folder: str | os.PathLike[str], extra: bytes = b"", *, incremental: bool = False
    ) -> None:
        """Every trainer calls it. The first one's `extra` is saved with the tables."""
        extra = bytes(memoryview(extra))
        self._call(library.psrun_save, as_name(folder), extra, len(extra), bool(incremental))

    def load(
        self, folder: str | os.PathLike[str], missing_ok: bool = False, *, strict: bool = True
    ) -> bytes | None:
        """Every trainer calls it, after declaring the tables. Returns the save's `extra`."""
        extras: list[bytes] = []
        self._call(library.psrun_load, as_name(folder), bool(strict), appender(extras))
        self._version += 1
        self._loads += len(extras)
        if not extras and not missing_ok:
            raise Error(f"{os.path.abspath(folder)} holds no save, on any server's host")
        return extras[0] if extras else None

    def finish(self) -> None:
        """Barriers no longer wait for this trainer. Exiting with 0 does the same."""
        if Client._open is not self:
            return
        Client._open = None
        try:
            self._call(library.psrun_finish)
        finally:
            self._caller.stop()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self.finish()

    def __reduce__(self) -> tuple[object, ...]:
        return Client, (self.mode,)

    def _connect(self, mode: str, timeout: float, read_only: bool) -> None:
        me = identity()
        if me is None or me.is_server:
            where = f"{me.name} is a server" if me else "this process is not in a psrun job"
            raise Error(f"{where}; start trainers with: {_USAGE}")
        self.mode, self.trainer_count, self._timeout = mode, me.trainer_count, timeout
        self._version = 0  # Goes up when rows that were fetched ahead no longer hold.
        self._loads = 0  # Of those that found a save.
        self._handle, self._caller = library.psrun_new(), Caller()
        settings = (mode == "sync", read_only, min(timeout, 1e9))
        result(self._caller.submit(partial(library.psrun_open, self._handle, *settings)))
        self._pid = os.getpid()

    def _submit(self, call: Callable[[], T]) -> Future[T]:
        if self._pid != os.getpid():  # No thread survives a fork.
            with Client._opening:
                if self._pid != os.getpid():
                    self._connect(self.mode, self._timeout, read_only=True)
        return self._caller.submit(call)

    def _run(self, call: Callable[[], T]) -> T:
        return result(self._submit(call))

    def _call(self, function: Callable[..., None], *arguments: object) -> None:
        self._run(lambda: function(self._handle, *arguments))

    def _barrier(self, values: Any) -> list[float]:
        sums: list[bytes] = []
        library.psrun_barrier(self._handle, values.size, values.ctypes.data, appender(sums))
        self._version += self.mode == "sync"
        return list(memoryview(sums[0]).cast("d"))

    def _set_mode(self, mode: str) -> None:
        self._call(library.psrun_set_mode, mode == "sync")
        self.mode = mode

    def _start_pulls(self, pulls: list[tuple[Table, Ids, bool]]) -> Future[list[Floats]]:
        """All in one round trip. The flag asks for first values where there is no row."""
        rows = [np.empty((len(ids), table.width), np.float32) for table, ids, _ in pulls]

        def pull() -> list[Floats]:
            orders = (Pull * len(pulls))()
            for i, (table, ids, first_values) in enumerate(pulls):
                number = table._declared()[1].value
                addresses = ids.ctypes.data, rows[i].ctypes.data
                orders[i] = Pull(number, len(ids), *addresses, first_values)
            library.psrun_pull(self._handle, len(pulls), orders)
            return rows

        return self._submit(pull)

    def _push(
        self,
        pushes: list[tuple[Table, Ids, Floats]],
        end_step: bool,
        optimizers: Iterable[tuple[Table, Optimizer]] = (),
    ) -> None:
        """All in one round trip."""

        def push() -> None:
            if len(pushes) > 1:
                library.psrun_bundle(self._handle)
            try:
                for table, optimizer in optimizers:
                    spec = OptimizerSpec(**asdict(optimizer))
                    library.psrun_start_set_optimizer(*table._declared(), spec)
                for table, ids, gradients in pushes:
                    addresses = ids.ctypes.data, gradients.ctypes.data
                    library.psrun_start_push(*table._declared(), len(ids), *addresses)
            except Error as error:
                if end_step:  # The other trainers wait for this step, and must not take it either.
                    library.psrun_veto(self._handle, str(error).encode())
                raise
            (library.psrun_end_step if end_step else library.psrun_wait)(self._handle)
            self._version += end_step

        self._run(push)


class Table:
    """Rows of `width` floats under 64-bit ids. Client.table() makes one."""

    def __init__(self, name: str, spec: TableSpec, client: Client) -> None:
        self.name, self.width, self.client = name, int(spec.width), client
        self._spec, self._handle, self._number = spec, None, ctypes.c_size_t()
        self._dropped = False
        client._run(self._declared)

    def pull(self, ids: ArrayLike) -> Floats:
        """A row reads as zeros until it has been pushed and admitted."""
        return self._pull(as_ids(ids))

    def push(self, ids: ArrayLike, gradients: ArrayLike) -> None:
        """In sync mode it takes effect at the next barrier, added to the other trainers'."""
        self.client._push([(self, *self._checked(ids, gradients, "gradients"))], end_step=False)

    def assign(self, ids: ArrayLike, weights: ArrayLike) -> None:
        """Sets rows at once, and starts their optimizer's state afresh."""
        self._assign_stored(*self._checked(ids, weights, "weights"))

    def set_lr(self, lr: float) -> None:
        """For all trainers' updates from now on."""
        self._call(library.psrun_set_learning_rate, float(lr))

    def export(self) -> Export:
        """All ids, in order, and their rows. No trainer should push meanwhile."""
        return self._export_stored(with_state=False)

    def drop(self) -> None:
        """Removes the table, for all trainers. Its name can then be declared again."""
        self._call(library.psrun_drop)
        self._dropped = True
        self.client._version += 1

    def __len__(self) -> int:
        count = ctypes.c_size_t()
        self._call(library.psrun_row_count, count)
        return count.value

    def __repr__(self) -> str:
        return f"Table({self.name!r}, width={self.width})"

    def __reduce__(self) -> tuple[object, ...]:
        return Table, (self.name, self._spec, self.client)

    def _call(self, function: Callable[..., None], *arguments: object) -> None:
        self.client._run(lambda: function(*self._declared(), *arguments))

    def _set_optimizer(self, optimizer: Optimizer) -> None:
        self.client._push([], end_step=False, optimizers=[(self, optimizer)])

    def _export_stored(self, with_state: bool = True) -> Export:
        rows = Gatherer()
        self._call(library.psrun_scan, with_state, rows.take)
        return rows.tables()[""]

    def _assign_stored(self, ids: ArrayLike, rows: ArrayLike) -> None:
        keys = as_ids(ids)
        floats = as_rows(rows, (len(keys), np.shape(rows)[-1]), f"the rows for {self.name!r}")
        addresses = keys.ctypes.data_as(ctypes.c_void_p), floats.ctypes.data_as(ctypes.c_void_p)
        self._call(library.psrun_assign, len(keys), *addresses, floats.shape[1])
        self.client._version += 1

    def _checked(self, ids: ArrayLike, rows: ArrayLike, what: str) -> tuple[Ids, Floats]:
        keys = as_ids(ids)
        return keys, as_rows(rows, (len(keys), self.width), f"the {what} for {self.name!r}")

    def _pull(self, ids: Ids, first_values: bool = False) -> Floats:
        return result(self.client._start_pulls([(self, ids, first_values)]))[0]

    def _declared(self) -> tuple[object, ctypes.c_size_t]:
        """How C names this table. After a fork the client is new, and must be told of it."""
        if self._handle != self.client._handle and not self._dropped:
            library.psrun_table(self.client._handle, as_name(self.name), self._spec, self._number)
            self._handle = self.client._handle
        return self._handle, self._number


def _made_by_multiprocessing() -> bool:
    """Such a child may open a client while it imports the main module, before it has a parent."""
    importing = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing or multiprocessing.parent_process() is not None


# A thread that held the lock does not exist in the child.
os.register_at_fork(after_in_child=lambda: setattr(Client, "_opening", threading.RLock()))


def _whole(name: str, value: int, least: int, end: int) -> int:
    if not least <= operator.index(value) < end:
        raise ValueError(f"{name} must be from {least} to {end - 1}, not {value}")
    return value
