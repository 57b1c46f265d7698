"""Input for the DLRM example, and what it makes of it."""

import random
import re


def write_clicks(lab, unique=False):
    """In Criteo's layout. Only a category tells the label."""
    draw = random.Random(0)
    for name, count in (("train", 3200), ("test", 300)):
        rows = []
        for row in range(count):
            ids = [draw.randrange(10) for _ in range(26)]
            if unique:
                ids[-1] = row
            cells = [ids[0] % 2, "", -1, *draw.choices(range(9), k=11), *(f"{n:08x}" for n in ids)]
            rows.append("\t".join(map(str, cells)) + "\n")
        lab.write(f"{name}/part.tsv", "".join(rows))


def scores(text):
    return tuple(map(float, re.search(r"test auc=(\S+) logloss=(\S+)", text).groups()))
