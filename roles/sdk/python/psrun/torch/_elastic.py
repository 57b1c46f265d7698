"""DDP training that goes on when peers come and go, and takes each step once."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import signal
import threading
import time
import weakref
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Iterator, Sequence

import psrun_sdk
from torch import distributed, nn

from .. import ps
from . import _ranks, _state, _team
from ._group import Group, Superfluous
from ._lookup import never_compiled
from ._state import Progress, State

_TRIES_WITHOUT_A_CAUSE = 3
_SECONDS_FOR_PSRUNS_WORD = 0.3

# gloo raises plain RuntimeErrors.
_LOST_CONNECTION = re.compile(
    "gloo.*(closed|reset by peer|broken pipe|read error|write error|writev|not connected)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass
class Step:
    """`with step:` holds its work. If a peer is lost meanwhile, the same number comes again."""

    number: int
    rank: int
    world_size: int
    _job: Elastic
    _outcome: str = "not begun"

    def __enter__(self) -> Step:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is not None and not _is_a_peers(error):
            self._outcome = "cut short"
            return False
        self._outcome = "done" if self._job._end_step(error) else "cut short"
        return True


class Elastic:
    """Makes the process group, and wraps the model in DDP, as `model`.

    `others` are more objects with state_dict and load_state_dict, such as a GradScaler.
    Any further keywords are DistributedDataParallel's.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Any,
        scheduler: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        save_every: int | None = None,
        others: Sequence[Any] = (),
        backend: str | None = None,
        timeout: timedelta | None = None,
        **ddp_options: Any,
    ) -> None:
        if distributed.is_initialized() or isinstance(model, nn.parallel.DistributedDataParallel):
            raise ValueError(
                "Elastic makes the process group and the DDP model itself; give it the plain "
                "model, and do not call init_process_group"
            )
        if save_every is not None and (checkpoint is None or save_every < 1):
            raise ValueError("save_every must be 1 or more, and needs a checkpoint folder")
        self.model: Any = object.__new__(nn.parallel.DistributedDataParallel)
        self._comm_hooks: list[Any] = []
        self._module, self._optimizer, self._ddp_options = model, optimizer, ddp_options
        self._state = State(model, optimizer, [*([scheduler] if scheduler else []), *others])
        self._checkpoint = Path(checkpoint).absolute() if checkpoint else None
        self._save_every, self._saved_at = save_every, 0
        self._client = ps.Client._open
        self._progress: Progress | None = None  # None until this process has the job's state.
        self._updates = self._first_push = self._failures = 0
        self._is_stopping = self._all_must_save = self._is_broken = False
        uses_gpu = any(each.is_cuda for each in model.parameters())
        self._group = Group(backend or ("cpu:gloo,cuda:nccl" if uses_gpu else "gloo"), timeout)
        atexit.register(_end_group, self._group, weakref.ref(self.model), os.getpid())
        optimizer.register_step_pre_hook(self._guard_update)
        optimizer.register_step_post_hook(self._count_update)
        self._regroup()

    @property
    def steps_done(self) -> int:
        return self._progress.steps if self._progress else 0

    def steps(self, total: int) -> Iterator[Step]:
        """Those from the first that is not done to `total` - 1."""
        if ps.Client._open is not self._client:
            raise ValueError("make the tables and embeddings before Elastic")
        with self._saving_on_sigterm():
            while not self._prepare(total):
                yield from self._run_until_update(total)
                psrun_sdk.progress(self.steps_done, total)

    def _run_until_update(self, total: int) -> Iterator[Step]:
        """Steps that only add to the gradients stand or fall with the one that uses them."""
        self._state.mark()
        self._updates, self._first_push = 0, _team.steps(self._client) if self._client else 0
        for number in range(self.steps_done, total):
            step = Step(number, distributed.get_rank(), distributed.get_world_size(), self)
            try:
                yield step
            except GeneratorExit:  # The loop was left.
                if step._outcome == "done":
                    self._progress = Progress(number + 1)
                raise
            if step._outcome == "not begun":
                raise RuntimeError("each step's work must be within `with step:`")
            if step._outcome == "cut short":
                return
            if self._updates or not self._state.has_gradient():
                break
        self._progress, self._failures = Progress(number + 1), 0

    def _end_step(self, error: BaseException | None) -> bool:
        """Says whether it counts."""
        with self._surviving():
            if error is not None:
                raise error
            if self._client:  # For pushes that the program has made by itself.
                self._client._push([], end_step=True)
            return True
        assert self._progress
        pushes = _team.steps(self._client) - self._first_push if self._client else 0
        self._progress = max(self._progress, Progress(self.steps_done, self._updates, pushes))
        self._state.roll_back()
        return False

    @never_compiled
    def _guard_update(self, optimizer: Any, arguments: Any, keywords: Any) -> Any:
        """An update that has been made before gets no gradients, and so changes nothing."""
        self._group.check_collectives()
        if self._progress is None or self._updates >= self._progress.updates:
            return None
        closure = arguments[1] if len(arguments) > 1 else keywords.get("closure")
        if closure is None:
            return optimizer.zero_grad()
        return (optimizer,), {"closure": lambda: (closure(), optimizer.zero_grad())[0]}

    @never_compiled
    def _count_update(self, *_: object) -> None:
        self._updates += 1

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not _is_a_peers(error):
                raise
            self._is_broken = True
            self._failures = 0 if self._learns_of_change() else self._failures + 1
            if self._failures > _TRIES_WITHOUT_A_CAUSE or psrun_sdk.identity() is None:
                raise

    def _learns_of_change(self) -> bool:
        """Leaving at once wakes those that wait for this rank.

        The pause keeps the next roll call away from a trainer that is still dying.
        """
        members = self._group.members
        self._group.leave()
        deadline = time.monotonic() + _SECONDS_FOR_PSRUNS_WORD
        while self._group.would_be(members):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def _prepare(self, total: int) -> bool:
        """Does what is due between two steps. Says whether all ranks have taken the last."""
        while True:
            if self._is_stopping:
                self._end_if_node_leaves()
            if self._is_broken or self._is_stopping or self._group.is_outdated():
                self._regroup()
            with self._surviving():
                is_over = self.steps_done >= total
                every = self._save_every or total + 1
                if (
                    is_over
                    or self._all_must_save
                    or self.steps_done // every > self._saved_at // every
                ):
                    self._save()
                if self._is_stopping and self._all_must_save:
                    raise SystemExit(128 + signal.SIGTERM)
                self._all_must_save = False
                if is_over:  # Until then, a rank may need another's state.
                    distributed.barrier(_ranks.side_group())
                return is_over

    def _regroup(self) -> None:
        while True:
            self._group.leave()
            if self._client:
                _team.leave(self._client)
            try:
                with self._surviving():
                    self._group.form(lambda: self._is_stopping, self._progress is not None)
                    self._catch_up()
                    self._is_broken = False
                    return
            except Superfluous:
                raise SystemExit(128 + signal.SIGTERM if self._is_stopping else 0) from None

    def _catch_up(self) -> None:
        """Brings every rank to the state of the one that is furthest."""
        all_ranks = _gather((self._progress, self._saved_at, self._is_stopping))
        progresses: list[Progress | None] = [progress for progress, _, _ in all_ranks]
        furthest = max((each for each in progresses if each), default=None)
        if self._client:
            _team.form(self._client, self._group.members, furthest.pushes if furthest else 0)
        if furthest is None:
            self._progress = Progress(self._resume())
            self._saved_at = self.steps_done
            if self.steps_done:
                print(f"resumed after step {self.steps_done}", flush=True)
        else:
            if any(each != furthest for each in progresses):
                self._take_state(
                    progresses.index(furthest), lambda: self._state.dump(furthest.steps)
                )
            self._progress = furthest
            self._saved_at = min(saved_at for progress, saved_at, _ in all_ranks if progress)
        self._all_must_save = any(is_stopping for _, _, is_stopping in all_ranks)
        self._wrap()

    def _take_state(self, source: int, dump: Any) -> int:
        dumped = [dump() if distributed.get_rank() == source else None]
        distributed.broadcast_object_list(dumped, source, _ranks.side_group())
        # Loading an optimiser's state may set that of its tables, which all ranks must do alike.
        return self._state.load(dumped[0])

    def _wrap(self) -> None:
        """The object stays, since the program may have kept it."""
        if "reducer" in vars(self.model):
            self._comm_hooks = self.model._comm_hooks
            self.model._remove_autograd_hooks()
        _release_group(self.model)
        vars(self.model).clear()
        self.model.__init__(self._module, **self._ddp_options)
        for hook, state in self._comm_hooks:
            self.model.register_comm_hook(state, hook)

    def _resume(self) -> int:
        folder = self._checkpoint
        if self._client:
            first_life = int(os.environ["PSRUN_ATTEMPT"])
            are_late = all(each.life > first_life for each in self._group.members)
            are_used = are_late and _team.steps(self._client) > 0
            dumped = self._client.load(folder, missing_ok=True) if folder else None
            if dumped is None and are_used:
                raise ps.Error(
                    "all trainers were lost, and their tables cannot go back to the first step; "
                    "give Elastic a checkpoint folder"
                )
            return 0 if dumped is None else self._state.load(dumped)
        seen = _gather(_state.steps_in(folder) if folder else -1)
        if folder is None or max(seen) < 0:
            return 0
        return self._take_state(seen.index(max(seen)), lambda: _state.read(folder))

    def _save(self) -> None:
        """Not with a step half in effect, as when that step has ended the attempt."""
        if not self._checkpoint or self._saved_at == self.steps_done:
            return
        if self._progress != Progress(self.steps_done):
            return
        if self._client:
            dumped = self._state.dump(self.steps_done) if distributed.get_rank() == 0 else b""
            self._client.save(self._checkpoint, dumped, incremental=True)
        else:
            self._write_on_every_disk(self._checkpoint)
        self._saved_at = self.steps_done
        print(f"saved step {self.steps_done}", flush=True)

    def _write_on_every_disk(self, folder: Path) -> None:
        """Any host may go. Ranks take turns, since they cannot know who shares a disk."""
        writer, has_it = 0, False
        while True:
            if distributed.get_rank() == writer:
                _state.write(folder, self._state.dump(self.steps_done))
                has_it = True
            distributed.barrier(_ranks.side_group())
            has_it = has_it or _state.steps_in(folder) == self.steps_done
            if all(seen := _gather(has_it)):
                return
            writer = seen.index(False)

    def _end_if_node_leaves(self) -> None:
        """The others then have the state, and go on without a save."""
        deadline = time.monotonic() + _SECONDS_FOR_PSRUNS_WORD
        while time.monotonic() < deadline:
            if psrun_sdk.membership().index < 0:
                raise SystemExit(128 + signal.SIGTERM)
            time.sleep(0.005)

    @contextlib.contextmanager
    def _saving_on_sigterm(self) -> Iterator[None]:
        """A handler of the program's own stays in charge."""
        is_main = threading.current_thread() is threading.main_thread()
        handles = (
            self._checkpoint and is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        )
        if handles:
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_stopping", True))
        try:
            yield
        finally:
            if handles:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _end_group(group: Group, model: weakref.ref[Any], pid: int) -> None:
    """A thread of gloo's that frees a tensor while Python shuts down aborts the process."""
    if os.getpid() != pid:  # A fork would cut its parent's connections.
        return
    group.leave()
    if ddp := model():
        _release_group(ddp)


def _release_group(ddp: Any) -> None:
    """In this order, since only the group's own object lets go of the GIL to join its threads."""
    for name in ("logger", "reducer", "process_group"):
        vars(ddp).pop(name, None)


def _is_a_peers(error: BaseException) -> bool:
    is_gloos = type(error) is RuntimeError and _LOST_CONNECTION.search(str(error))
    return bool(is_gloos) or isinstance(error, (ps.TrainerLost, distributed.DistError))


def _gather(mine: Any) -> list[Any]:
    gathered: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(gathered, mine, _ranks.side_group())
    return gathered
