"""DLRM on Criteo's click logs: the dense part under DDP, the embeddings on psrun's servers."""

import argparse
import io
import os
from pathlib import Path

import psrun.torch
import torch
from psrun import ps
from torch import distributed, nn

COUNTS, FIELDS, PAIRS, WIDTH = 13, 26, 27 * 26 // 2, 16


def read(path: Path) -> list[torch.Tensor]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    rows = [row.split("\t") for file in files for row in file.read_text().splitlines() if row]
    counts = [[float(n or 0) for n in row[-COUNTS - FIELDS : -FIELDS]] for row in rows]
    # All fields share one table, so an id carries its field's number.
    ids = [[i << 32 | int(v or "0", 16) for i, v in enumerate(row[-FIELDS:])] for row in rows]
    return [torch.tensor(each) for each in (counts, ids, [float(row[0] or 0) for row in rows])]


class Dlrm(nn.Module):  # type: ignore[misc]
    def __init__(self, fields: nn.Module) -> None:
        super().__init__()
        self.fields = fields
        self.bottom = nn.Sequential(nn.Linear(COUNTS, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + PAIRS, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, counts: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(counts.clamp(0).log1p())
        vectors = torch.cat([dense[:, None], self.fields(ids)], 1)
        i, j = torch.triu_indices(FIELDS + 1, FIELDS + 1, 1)
        return self.top(torch.cat([dense, (vectors @ vectors.mT)[:, i, j]], 1))[:, 0]


parser = argparse.ArgumentParser()
for name in ("train", "test"):
    parser.add_argument(f"--{name}", type=Path, default=os.getenv(f"SM_CHANNEL_{name.upper()}"))
spot = os.getenv("PSRUN_CHECKPOINT_DIR", f"{os.getenv('SM_MODEL_DIR')}/../checkpoints") + "/dlrm"
parser.add_argument("--checkpoint", default=spot if "SM_MODEL_DIR" in os.environ else "dlrm-state")
parser.add_argument("--model_dir", type=Path, default=os.getenv("SM_MODEL_DIR", "."))
for name, default in dict(epochs=1, batch=64, save_every=50, dtype="float32").items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
flags = parser.parse_args()
*test, clicks = read(flags.test or parser.error("give --test, with --train or to score its rows"))
if not flags.train and not psrun.identity():  # Scoring needs no job, and few of the save's rows.
    save, scorer = ps.open(flags.checkpoint), nn.ModuleDict({"module": Dlrm(nn.Identity())})
    scorer.load_state_dict(torch.load(io.BytesIO(save.extra))[1])
    rows = torch.from_numpy(save["fields"].lookup(test[1].flatten())).view(-1, FIELDS, WIDTH)
    print(*scorer.module(test[0], rows).sigmoid().tolist(), sep="\n")
    raise SystemExit

torch.manual_seed(0)
rule = ps.RowWiseAdagrad(0.02)
fields = psrun.torch.Embedding("fields", WIDTH, optimizer=rule, init_range=0.01, dtype=flags.dtype)
model = Dlrm(fields)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
train = torch.utils.data.TensorDataset(*read(flags.train or parser.error("give --train")))
# A step has the same rows, and the same gradient, however many trainers divide it.
orders = [torch.randperm(len(train)) for _ in range(flags.epochs)]
batches = [b for order in orders for b in order.tensor_split(max(len(train) // flags.batch, 1))]

job = psrun.torch.Elastic(
    model, optimizer, checkpoint=flags.checkpoint, save_every=flags.save_every
)
for step in job.steps(len(batches)):
    with step:
        batch = batches[step.number]
        counts, ids, labels = train[batch[step.rank :: step.world_size]]
        optimizer.zero_grad()
        losses = nn.BCEWithLogitsLoss(reduction="none")(job.model(counts, ids), labels)
        (losses.sum() * step.world_size / len(batch)).backward()
        optimizer.step()

if distributed.get_rank() == 0:
    scores = model.requires_grad_(False)(*test)
    ranks = scores.argsort().argsort()[clicks == 1].double()
    auc = (ranks.mean() - (len(ranks) - 1) / 2) / (len(clicks) - len(ranks))
    loss = nn.functional.binary_cross_entropy_with_logits(scores, clicks)
    print(f"test auc={auc:.4f} logloss={loss:.4f} rows={len(fields.table)}")
    table = [torch.from_numpy(each) for each in fields.table.export()]
    torch.save({"dense": model.state_dict(), "fields": table}, flags.model_dir / "dlrm.pt")
