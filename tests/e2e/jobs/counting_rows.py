"""Adds 1 to each row in each step, whatever the number of trainers, until the file `go` exists."""

import os
import signal
import sys
import time
from pathlib import Path

import psrun
from psrun import ps

ROWS = range(50)
me, stop = psrun.identity(), []
signal.signal(signal.SIGTERM, lambda *_: stop.append(True))


def require(holds, what):
    """In a file, since a restart would hide a failure."""
    if not holds:
        Path("broken").write_text(f"trainer {me.index} at step {step}: {what}")


client = ps.Client(mode="sync")
table = client.table("counts", 1, optimizer=ps.SGD(lr=1))
# Rows that never change keep the increments small, so that saves form chains.
ballast = client.table("ballast", 1, optimizer=ps.SGD(lr=1))
step = first = int(client.load("state", missing_ok=True) or 0)
require(all(step >= int(path.suffix[1:]) for path in Path().glob("saved.*")), "a save is lost")
if step == 0 and me.index == 0:
    ballast.assign(range(2000), [[1]] * 2000)
require(step == 0 or len(ballast) == 2000, "rows of an earlier save are lost")
mine = ROWS[me.index :: me.trainer_count]
stopping = done = False
while not (stopping or done):
    require((table.pull(ROWS) == step).all(), "the rows are of another step")
    table.push(mine, [[-1]] * len(mine))
    step += 1
    stopping, done = client.barrier([len(stop), os.path.exists("go")])
    if stopping or step % 3 == 0:
        client.save("state", extra=b"%d" % step, incremental=True)
        Path(f"saved.{step}").touch()
    if step == first + 4:
        print(f"attempt {os.environ['PSRUN_RESTART_COUNT']} of {me.trainer_count} runs")
    time.sleep(0.01)
sys.exit(143 if stopping else 0)
