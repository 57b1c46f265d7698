"""Finds psrun's programs, and turns Python values into their words."""

from __future__ import annotations

import numbers
import os
import shlex
import shutil
from datetime import timedelta
from pathlib import Path
from typing import Iterable, Mapping

_REPEATED = {"env", "hyperparameter", "channel", "sharded_channel", "instance_group"}
_COMMANDS = {"setup", "on_end", "ssh", "srun_options"}


def find_program(name: str) -> str:
    """The one that came with this package, whatever PATH has."""
    # As far up as PREFIX/lib/python3/dist-packages/psrun. A build links to the sources, so links
    # are not resolved.
    near = [str(folder / "bin") for folder in list(Path(__file__).absolute().parents)[1:5]]
    found = shutil.which(name, path=os.pathsep.join([*near, *os.get_exec_path()]))
    if not found:
        raise FileNotFoundError(
            f"the program {name} is neither installed with {Path(__file__).parent} nor on PATH; "
            "install psrun, or build it and put build/python on PYTHONPATH"
        )
    return found


def word(value: object, what: str) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}"
    if isinstance(value, numbers.Number):
        return str(value)
    raise TypeError(f"{what} cannot take {value!r}; give text, a number or a path")


def flag_words(flags: Mapping[str, object]) -> list[str]:
    """psrun itself judges names and values."""
    return [f"--{name}={text}" for name, value in flags.items() for text in _texts(name, value)]


def _texts(name: str, value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, bool):
        return [str(value).lower()]
    if isinstance(value, Mapping):
        items = [f"{key}={word(item, f'{name}[{key!r}]')}" for key, item in value.items()]
    elif isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        items = [word(item, name) for item in value]
    else:
        return [word(value, name)]
    if name in _REPEATED:
        return items
    return [shlex.join(items) if name in _COMMANDS else ",".join(items)]
