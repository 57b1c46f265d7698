"""The trainers of growth.py's jobs with tables: growing_tables.py tables|saves|members COUNT."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np
import psrun
from psrun import ps

kind, count = sys.argv[1], int(sys.argv[2])
client, ones = ps.Client(), np.ones((1000, 16), np.float32)
if kind == "tables":
    tables = [client.table(f"table {n}", 16) for n in range(count)]
    for table in tables:
        table.push(np.arange(len(ones)), ones)
    client.save("state")
    client.load("state")
elif kind == "saves":
    table, rows = client.table("rows", 16), 1_000_000
    table.assign(np.arange(rows), np.zeros((rows, 16), np.float32))
    for _ in range(count):
        table.push(np.random.randint(rows, size=len(ones)), ones)
        client.save("state", incremental=True)
    client.load("state")
else:
    table = client.table("rows", 16)
    while True:
        now = psrun.membership()
        table.push(np.arange(len(ones)), ones)
        Path(f"pushed.{now.epoch}.{now.index}").touch()
        time.sleep(0.01)
