"""Runs clang-tidy on each file, but not again on one that has passed with the same input.

Usage: tidy.py BUILD_FOLDER FILE...
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "psrun-ci/tidy")
TIDY = ["clang-tidy", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]


def fingerprint(entry: dict[str, str], setup: bytes) -> str:
    """Covers the compiler's flags, the file and every header that it includes."""
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    rule = subprocess.check_output([*words, "-M"], cwd=entry["directory"], text=True)
    digest = hashlib.sha256(setup + " ".join(words).replace(str(ROOT), "").encode())
    for name in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def passes(build: str, file: str, entry: dict[str, str] | None, setup: bytes) -> bool:
    if entry is None:
        print(f"{file} is in no target of {build}, so clang-tidy cannot check it")
        return False
    mark = PASSED / fingerprint(entry, setup)
    if mark.exists():
        return True
    done = subprocess.run([*TIDY, "-p", build, file], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    mark.touch()
    return True


def main(build: str, files: list[str]) -> int:
    commands = json.loads(Path(build, "compile_commands.json").read_text())
    entries = {Path(entry["file"]).resolve(): entry for entry in commands}
    setup = subprocess.check_output([TIDY[0], "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda f: passes(build, f, entries.get(Path(f).resolve()), setup), files)
        return 0 if all(list(results)) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
