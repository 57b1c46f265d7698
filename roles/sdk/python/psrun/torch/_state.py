"""What Elastic keeps the same on all ranks: it is sent to those behind, saved, and rolled back."""

from __future__ import annotations

import copy
import io
import os
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import torch
from torch import nn

from ._rows import Rows
from ._weights import without_rows

# A tuple of the number of steps, the model's state, the optimiser's, and a dict with the format.
# Format 1 lacks that dict.
_FORMAT = 2
_FILE = "state.pt"


class Progress(NamedTuple):
    """The steps that are done, and what has taken effect of one that was cut short."""

    steps: int = 0
    updates: int = 0  # Calls of optimizer.step.
    pushes: int = 0  # Steps of the servers.


class State:
    def __init__(self, model: nn.Module, optimizer: Any, others: Sequence[Any]) -> None:
        self._model = nn.ModuleDict({"module": model})  # Its keys are those that DDP gives.
        self._optimizer, self._others = optimizer, others

    def dump(self, steps: int) -> bytes:
        with without_rows():
            rest = {"format": _FORMAT, "others": [each.state_dict() for each in self._others]}
            parts = steps, self._model.state_dict(), self._optimizer.state_dict(), rest
        torch.save(parts, buffer := io.BytesIO())
        return buffer.getvalue()

    def load(self, dumped: bytes) -> int:
        """Gives the number of steps."""
        steps, model, optimizer, *more = torch.load(io.BytesIO(dumped), map_location="cpu")
        rest = more[0] if more else {"format": 1, "others": []}
        if rest["format"] > _FORMAT:
            raise ValueError("this checkpoint is of a later version of psrun; upgrade psrun")
        if len(rest["others"]) != len(self._others):
            raise ValueError(
                f"this checkpoint has {len(rest['others'])} schedulers and other objects, "
                f"but Elastic was given {len(self._others)}"
            )
        with without_rows():
            self._model.load_state_dict(model)
            self._optimizer.load_state_dict(optimizer)
        for each, saved in zip(self._others, rest["others"]):
            each.load_state_dict(saved)
        return int(steps)

    def mark(self) -> None:
        """Notes what a step may change before it is cut short. Weights change only at its end."""
        self._buffers = [each.clone() for each in self._model.buffers()]
        self._states = copy.deepcopy([each.state_dict() for each in self._others])
        self._settings = [
            {key: copy.deepcopy(value) for key, value in group.items() if key != "params"}
            for group in self._optimizer.param_groups
        ]
        self._random = torch.get_rng_state()
        self._cuda_random = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None

    def roll_back(self) -> None:
        with torch.no_grad():
            for buffer, before in zip(self._model.buffers(), self._buffers):
                buffer.copy_(before)
        for each, before in zip(self._others, copy.deepcopy(self._states)):
            each.load_state_dict(before)
        for group, before in zip(self._optimizer.param_groups, copy.deepcopy(self._settings)):
            group.update(before)
        torch.set_rng_state(self._random)
        if self._cuda_random is not None:
            torch.cuda.set_rng_state(self._cuda_random)
        self._model.zero_grad()
        Rows.forget_step()

    def has_gradient(self) -> bool:
        return any(each.grad is not None for each in self._model.parameters())


def steps_in(folder: Path) -> int:
    """Of the checkpoint that this host sees, or -1."""
    path = folder / _FILE
    return int(torch.load(path, map_location="cpu", mmap=True)[0]) if path.exists() else -1


def read(folder: Path) -> bytes:
    return (folder / _FILE).read_bytes()


def write(folder: Path, dumped: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(f".{_FILE}.*"):
        leftover.unlink(missing_ok=True)
    draft = folder / f".{_FILE}.{os.urandom(8).hex()}"
    with open(draft, "wb") as file:
        file.write(dumped)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / _FILE)
