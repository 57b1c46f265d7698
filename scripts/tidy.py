"""Runs clang-tidy on each file, but not again on one that has passed with the same input.

Most of its time goes into library headers, so files with the same flags are first tried as one.
If that fails, perhaps only because two use the same private name, each half is tried by itself.

Usage: tidy.py BUILD_FOLDER FILE...
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "psrun-ci/tidy")
CONFIG = ROOT / ".clang-tidy"


def compiler_and_flags(entry: dict[str, str]) -> tuple[str, ...]:
    words = shlex.split(entry["command"])
    return tuple(words[: words.index("-o")])


def mark_of(setup: bytes, command: tuple[str, ...], file: Path) -> Path:
    """Its name covers the compiler's flags, the file and every header that it includes."""
    rule = subprocess.check_output([*command, "-M", file], text=True)
    digest = hashlib.sha256(setup + " ".join(command).replace(str(ROOT), "").encode())
    for name in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(Path(name).read_bytes())
    return PASSED / digest.hexdigest()


def tidy(command: tuple[str, ...], file: Path | str) -> subprocess.CompletedProcess[str]:
    words = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", str(file), "--", *command[1:]]
    return subprocess.run([*words, "-Wno-unknown-warning-option"], capture_output=True, text=True)


def passing(command: tuple[str, ...], files: list[Path]) -> list[Path]:
    if len(files) == 1:
        done = tidy(command, files[0])
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
        return files if done.returncode == 0 else []
    with tempfile.NamedTemporaryFile(suffix=".cpp") as joined:
        Path(joined.name).write_bytes(b"".join(file.read_bytes() for file in files))
        if tidy(command, joined.name).returncode == 0:
            return files
    middle = len(files) // 2
    return passing(command, files[:middle]) + passing(command, files[middle:])


def all_pass(setup: bytes, command: tuple[str, ...], files: list[Path]) -> bool:
    marks = {file: mark_of(setup, command, file) for file in files}
    due = [file for file in files if not marks[file].exists()]
    for file in passing(command, due) if due else []:
        marks[file].touch()
    return all(mark.exists() for mark in marks.values())


def main(build: str, files: list[str]) -> int:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): compiler_and_flags(entry) for entry in entries}
    groups: dict[tuple[tuple[str, ...], str], list[Path]] = {}
    for file in (Path(name).resolve() for name in files):
        if file not in commands:
            print(f"{file} is in no target of {build}, so clang-tidy cannot check it")
            return 1
        groups.setdefault((commands[file], str(file.parent)), []).append(file)
    setup = subprocess.check_output(["clang-tidy", "--version"]) + CONFIG.read_bytes()
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(partial(all_pass, setup), [key[0] for key in groups], groups.values())
        return 0 if all(list(results)) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
