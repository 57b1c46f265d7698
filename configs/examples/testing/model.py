"""A stand-in for a training script: it saves after each epoch, and resumes from there."""

from __future__ import annotations

import signal
import sys
import time
from pathlib import Path

import psrun


def my_files(files: list[str]) -> list[str]:
    me = psrun.identity()
    return files[me.index :: me.trainer_count] if me else files


def train(checkpoint: Path, epochs: int) -> None:
    done = int(checkpoint.read_text()) if checkpoint.exists() else 0
    print(f"resuming after {done}" if done else "starting")
    for epoch in range(done + 1, epochs + 1):
        time.sleep(0.05)  # The work.
        part = Path(f"{checkpoint}.part")
        part.write_text(str(epoch))
        part.replace(checkpoint)
        print(f"epoch {epoch} saved")


if __name__ == "__main__":
    me = psrun.identity()
    if not me:
        sys.exit("run this with psrun")
    if me.is_server:
        signal.pause()
    train(Path(sys.argv[1], me.name), epochs=int(sys.argv[2]))
