"""A process group of the job's present trainers, which can be formed again when they change."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
import time
import uuid
from datetime import timedelta
from typing import Any, Callable, Tuple

import psrun_sdk
import torch
from torch import distributed
from torch.distributed import distributed_c10d

from . import _ranks

Members = Tuple[psrun_sdk._Trainer, ...]

_POLL_SECONDS = 0.005
_WATCH_SECONDS = 0.02
# Nothing wakes gloo while it waits for a lost peer to connect.
_SECONDS_TO_CONNECT, _MORE_FOR_EACH_RANK = 5, 0.1


class Superfluous(Exception):
    """The job has no more use for this trainer."""


class Group:
    """The first trainer holds a store, through which it calls the roll and the ranks meet.

    A thread watches psrun's word. When a member is gone it shuts down the group's sockets, which
    ends any collective that waits for it.
    """

    def __init__(self, backend: str, timeout: timedelta | None) -> None:
        self._backend = backend
        self._timeout = timeout or distributed_c10d._get_default_timeout(backend)
        self._uses_nccl = "nccl" in backend
        if self._uses_nccl:  # Its watchdog would end the process when a peer is lost.
            os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        self._me = psrun_sdk.identity()
        self._lock = threading.Lock()
        self._own_store: Any = None
        self._answers: set[bytes] = set()  # Those that a roll call has used.
        self._others_sockets: set[str] | None = None  # While it is being formed.
        self._sockets: set[str] = set()
        self._calls_roll = False
        self.members: Members = ()
        self.was_cut = False
        if self._me:
            psrun_sdk._view.take_up(in_group=True)
            threading.Thread(target=self._watch, name="psrun.Elastic", daemon=True).start()

    def is_outdated(self) -> bool:
        return self.was_cut or not self.would_be(self.members)

    def check_collectives(self) -> None:
        """NCCL's run in the background, and one that was aborted leaves garbage without a word."""
        if self._uses_nccl:
            torch.cuda.synchronize()
            if self.was_cut:
                raise distributed.DistError("a peer has left the process group")

    @staticmethod
    def would_be(members: Members) -> bool:
        view = psrun_sdk._view.take_up()
        return not view.is_short and _names(_living(view)) == _names(members)

    def form(self, is_stopping: Callable[[], bool], has_state: bool) -> None:
        """Waits until all trainers that psrun knows have come."""
        if self._me is None:
            self.was_cut = False
            return self._connect(distributed.HashStore(), 0, 1)
        while True:
            self.leave()
            members = self._await_members(is_stopping, has_state)
            with self._lock:
                self.members, self.was_cut, self._others_sockets = members, False, _open_sockets()
                self._calls_roll = True
            try:
                rank = [each.name for each in members].index(self._me.name)
                store = self._call_roll(rank)
            except (_Outdated, distributed.DistError):  # Or the store's host has cut it off.
                continue
            with self._lock:
                self._calls_roll = False
                if self.was_cut:
                    continue
            self._connect(store, rank, len(members))
            with self._lock:
                self._sockets, self._others_sockets = self._own_sockets(), None
                return

    def leave(self) -> None:
        """The other ranks' collectives then fail, so they form the next group too."""
        with self._lock:
            self._cut()
            self.members, self._sockets, self._others_sockets = (), set(), None
        if distributed.is_initialized():
            distributed.destroy_process_group()

    def _await_members(self, is_stopping: Callable[[], bool], has_state: bool) -> Members:
        """A trainer that has failed is either replaced or ends the attempt."""
        assert self._me
        while True:
            view = psrun_sdk._view.take_up()
            stages = {each.stage for each in view.trainers}
            is_needless = not has_state and ("finished" in stages or is_stopping())
            if view.membership.index < 0 or is_needless:
                raise Superfluous
            members = _living(view)
            is_known = (self._me.name, self._me.restart_count) in _names(members)
            if is_known and (is_stopping() or not (view.is_short or "failed" in stages)):
                return members
            psrun_sdk.beat()
            time.sleep(_POLL_SECONDS)

    def _call_roll(self, rank: int) -> Any:
        """Gives a store that only those share who have come for this very group."""
        store = self._reach_store(rank)
        call = uuid.uuid5(uuid.NAMESPACE_OID, repr(_names(self.members))).hex
        answer = uuid.uuid4().hex
        store.set(f"{call}/{rank}", answer)
        if rank == 0:
            keys = [f"{call}/{each}" for each in range(len(self.members))]
            self._wait(
                lambda: store.check(keys) and self._answers.isdisjoint(store.multi_get(keys))
            )
            answers = store.multi_get(keys)
            self._answers.update(answers)
            store.multi_set([each.decode() for each in answers], [answer] * len(answers))
        self._wait(lambda: bool(store.check([answer])))
        return distributed.PrefixStore(store.get(answer).decode(), store)

    def _reach_store(self, rank: int) -> Any:
        host, _, port = self.members[0].endpoint.rpartition(":")
        address = host, int(port)
        if rank == 0 and self._own_store is None:
            listener = socket.create_server(address, backlog=4096)
            self._own_store = distributed.TCPStore(
                *address, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
            )
            with self._lock:
                self._others_sockets = _open_sockets()
        self._wait(lambda: _listens(address))  # torch would back off for seconds.
        store = distributed.TCPStore(*address, timeout=timedelta(seconds=1))
        store.set_timeout(self._time_to_connect())
        return store

    def _time_to_connect(self) -> timedelta:
        return timedelta(seconds=_SECONDS_TO_CONNECT + len(self.members) * _MORE_FOR_EACH_RANK)

    def _wait(self, is_over: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._timeout.total_seconds()
        while not self.was_cut and not is_over():
            if time.monotonic() > deadline:
                names = ", ".join(each.name for each in self.members)
                raise TimeoutError(f"{names} have not met at {self.members[0].endpoint}")
            psrun_sdk.beat()
            time.sleep(_POLL_SECONDS)
        if self.was_cut:
            raise _Outdated

    def _connect(self, store: Any, rank: int, size: int) -> None:
        soon = self._time_to_connect()
        try:
            distributed.init_process_group(
                self._backend, store=store, rank=rank, world_size=size, timeout=soon
            )
            groups = distributed.group.WORLD, _ranks.side_group(soon)
        except RuntimeError as error:
            distributed_c10d._world.group_count = 0  # It names the groups, and must agree.
            raise distributed.DistError(f"the ranks cannot connect: {error}") from error
        for group in groups:
            distributed_c10d._set_pg_timeout(self._timeout, group)
        store.set_timeout(self._timeout)

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                view = psrun_sdk._view.take_up()
                members, living = _names(self.members), _names(_living(view))
                is_forming = self._others_sockets is not None
                # One that has finished has closed its sockets, behind what it has sent.
                finished = _names(tuple(each for each in view.trainers if each.stage == "finished"))
                if members != living if is_forming else not {*members} <= {*living, *finished}:
                    self._calls_roll &= members[0] in living  # Or its answer may never come.
                    self._cut()
                elif self._uses_nccl and not finished and _any_hung_up(self._sockets):
                    self._cut()  # Unlike gloo, NCCL does not notice that a peer has left.

    def _own_sockets(self) -> set[str]:
        others = self._others_sockets
        return self._sockets if others is None else _open_sockets() - others

    def _cut(self) -> None:
        self.was_cut = True
        if not self._calls_roll:  # That polls, and torch would log each cut with a C++ stack.
            _shut_down(self._own_sockets())
        if self._sockets and self._uses_nccl and distributed.is_initialized():
            distributed.group.WORLD.abort()
        self._sockets = set()


class _Outdated(Exception):
    pass


def _living(view: psrun_sdk._View) -> Members:
    stages = "starting", "survives"
    return tuple(each for each in view.trainers if each.in_group and each.stage in stages)


def _names(members: Members) -> list[tuple[str, int]]:
    return [(each.name, each.life) for each in members]


def _listens(address: tuple[str, int]) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(address, timeout=0.5):
        return True
    return False


def _descriptors() -> dict[str, int]:
    """Of the sockets, by names that no later socket gets."""
    found = {}
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found[os.readlink(f"/proc/self/fd/{number}")] = int(number)
    return {name: number for name, number in found.items() if name.startswith("socket:")}


def _open_sockets() -> set[str]:
    return set(_descriptors())


def _any_hung_up(names: set[str]) -> bool:
    watch, still_open = select.poll(), _descriptors()
    for name in names & still_open.keys():
        watch.register(still_open[name], select.POLLRDHUP)
    return bool(watch.poll(0))


def _shut_down(names: set[str]) -> None:
    for name, number in _descriptors().items() if names else ():
        if name in names:
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(number)) as copy:
                is_same = os.readlink(f"/proc/self/fd/{copy.fileno()}") == name
                listens = copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if is_same and copy.family != socket.AF_UNIX and not listens:
                    copy.shutdown(socket.SHUT_RDWR)
