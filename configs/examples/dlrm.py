"""DLRM on Criteo's click logs: the dense part under DDP, the embeddings on psrun's servers."""

import argparse
import io
import os
import signal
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
distributed.init_process_group("gloo")
rank, world = distributed.get_rank(), distributed.get_world_size()
client, rule = ps.Client(mode="sync"), ps.RowWiseAdagrad(0.02)
fields = psrun.torch.Embedding("fields", WIDTH, optimizer=rule, init_range=0.01, dtype=flags.dtype)
model = nn.parallel.DistributedDataParallel(Dlrm(fields))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
train = torch.utils.data.TensorDataset(*read(flags.train or parser.error("give --train")))
done, stops = 0, []
if saved := client.load(flags.checkpoint, missing_ok=True):
    done, weights, moments = torch.load(io.BytesIO(saved))
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    print(f"resumed after step {done}")

signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
# A step has the same rows, and the same gradient, however many trainers divide it.
orders = [torch.randperm(len(train)) for _ in range(flags.epochs)]
batches = [b for order in orders for b in order.tensor_split(max(len(train) // flags.batch, 1))]
for step, batch in enumerate(batches[done:], done + 1):
    counts, ids, labels = train[batch[rank::world]]
    optimizer.zero_grad()
    losses = nn.BCEWithLogitsLoss(reduction="none")(model(counts, ids), labels)
    (losses.sum() * world / len(batch)).backward()
    optimizer.step()
    psrun.progress(step, len(batches))
    (stopping,) = client.barrier([len(stops)])  # All must stop after the same step.
    if stopping or step % flags.save_every == 0 or step == len(batches):
        torch.save((step, model.state_dict(), optimizer.state_dict()), state := io.BytesIO())
        client.save(flags.checkpoint, extra=state.getvalue(), incremental=True)
        print(f"saved step {step}")
    if stopping:
        raise SystemExit(128 + signal.SIGTERM)

if rank == 0:
    scores = model.module.requires_grad_(False)(*test)
    ranks = scores.argsort().argsort()[clicks == 1].double()
    auc = (ranks.mean() - (len(ranks) - 1) / 2) / (len(clicks) - len(ranks))
    loss = nn.functional.binary_cross_entropy_with_logits(scores, clicks)
    print(f"test auc={auc:.4f} logloss={loss:.4f} rows={len(fields.table)}")
    table = [torch.from_numpy(each) for each in fields.table.export()]
    torch.save({"dense": model.module.state_dict(), "fields": table}, flags.model_dir / "dlrm.pt")
distributed.destroy_process_group()
