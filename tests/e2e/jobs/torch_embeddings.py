"""Trains a model with its tables on the servers, and the same model in plain torch beside it."""

import pickle
import sys
import unittest

import torch
from psrun import ps
from psrun.torch import Embedding, EmbeddingBag
from torch import distributed, nn

ROWS, WIDTH, RATE, BAGS, STEPS = 50, 4, 0.1, 6, 12
MODES = ("sum", "mean", "max")
raises = unittest.TestCase().assertRaisesRegex


def spread(rows):
    """Row numbers as ids from all over the 64 bits."""
    return rows * 0x6A09E667F3BCC909


class Model(nn.Module):
    def __init__(self, bag, embedding, to_ids):
        super().__init__()
        self.tables = nn.ModuleList([*map(bag, MODES), embedding()])
        self.to_ids = to_ids
        torch.manual_seed(0)
        self.dense = nn.Linear(WIDTH * 5, 1)

    def forward(self, rows, offsets, weights):
        ids = self.to_ids(rows)
        total, mean, most, single = self.tables
        parts = [total(ids, offsets, weights), mean(ids, offsets), most(ids, offsets)]
        parts += [total(ids.view(BAGS, -1)), single(ids.view(BAGS, -1)).sum(1)]
        return self.dense(torch.cat(parts, 1)).square().mean()


class Batches(torch.utils.data.Dataset):
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return STEPS

    def __getitem__(self, step):
        random = torch.Generator().manual_seed(100 * step + self.rank)
        offsets = torch.randint(BAGS * 3, (BAGS,), generator=random).sort()[0]
        offsets[0] = 0
        rows = torch.randint(ROWS, (BAGS * 3,), generator=random)
        return rows, offsets, torch.rand(BAGS * 3, generator=random)


def assert_same(ours, plain):
    for served, local in zip(ours.tables, plain.tables):
        rows = served.table.pull(spread(torch.arange(ROWS)))
        torch.testing.assert_close(torch.from_numpy(rows), local.weight, atol=1e-5, rtol=0)
    torch.testing.assert_close(ours.dense.weight, plain.dense.weight, atol=1e-5, rtol=0)


def equals_torch():
    distributed.init_process_group("gloo")
    rank, world = distributed.get_rank(), distributed.get_world_size()
    client, sgd, padding = ps.Client(mode="sync"), ps.SGD(RATE), int(spread(torch.tensor(3)))
    ours = Model(
        lambda mode: EmbeddingBag(mode, WIDTH, mode, optimizer=sgd, padding_idx=padding),
        lambda: Embedding("single", WIDTH, padding, optimizer=sgd),
        spread,
    )
    torch.manual_seed(1)
    plain = Model(
        lambda mode: nn.EmbeddingBag(ROWS, WIDTH, mode=mode, padding_idx=3),
        lambda: nn.Embedding(ROWS, WIDTH, 3),
        lambda rows: rows,
    )
    for served, local in zip(ours.tables, plain.tables):
        served.table.assign(spread(torch.arange(ROWS)), local.weight.detach())
    client.barrier()

    ddp = nn.parallel.DistributedDataParallel(ours)
    optimizer = torch.optim.SGD([*ours.parameters(), *plain.parameters()], lr=RATE)
    loader = torch.utils.data.DataLoader(Batches(rank), batch_size=None, num_workers=1)
    for step, batch in enumerate(loader):
        optimizer.zero_grad()
        for table in ours.tables[step % 2 :: 2]:
            table.prefetch(spread(Batches(rank)[step + 1][0]))
        ddp(*batch).backward()
        (sum(plain(*Batches(other)[step]) for other in range(world)) / world).backward()
        optimizer.step()
        assert_same(ours, plain)

    # One trainer's bad gradient undoes the step for all, in every table.
    rows, offsets, weights = Batches(rank)[0]
    weights[0] = torch.inf if rank == 0 else 1
    rows[0] = 0
    optimizer.zero_grad()
    ddp(rows, offsets, weights).backward()
    raises(ValueError if rank == 0 else ps.Error, "not all finite", optimizer.step)
    client.barrier()
    assert_same(ours, plain)
    distributed.destroy_process_group()


def alone():
    bag = EmbeddingBag(
        "bag", 2, mode="sum", optimizer=ps.SGD(1), include_last_offset=True, init_range=0
    )
    ids, offsets = torch.tensor([5, 5, -7], dtype=torch.int32), torch.tensor([0, 2, 3]).int()
    with torch.no_grad():
        assert not bag(ids, offsets).requires_grad
    with torch.inference_mode():
        bag(ids, offsets)
    bag(ids, offsets)
    assert not bag.requires_grad_(False)(ids, offsets).requires_grad and len(bag.table) == 0

    bag.requires_grad_().prefetch(ids)
    pickle.loads(pickle.dumps(bag))(ids, offsets).sum().backward()
    assert bag(ids, offsets).tolist() == [[0, 0], [0, 0]], "in async mode, rows from before"
    assert bag(ids, offsets).tolist() == [[-4, -4], [-1, -1]]
    bag(ids[:0], offsets[:1] * 0).sum().backward()

    raises(TypeError, "int32 or int64", bag, ids.float(), offsets)
    raises(ValueError, "offsets", bag, ids)
    raises(TypeError, "max_norm", EmbeddingBag, "other", 2, max_norm=1)
    raises(ValueError, "not all finite", (bag(ids, offsets).sum() / 0).backward)
    assert bag.table.pull([5, -7]).tolist() == [[-2, -2], [-1, -1]]

    # Each rule that torch has too.
    for name, ours, theirs in [
        ("adam", ps.Adam(0.1), torch.optim.Adam),
        ("adagrad", ps.Adagrad(0.1), torch.optim.Adagrad),
    ]:
        served, local = Embedding(name, 3, optimizer=ours, init_range=0), nn.Embedding(2, 3)
        nn.init.zeros_(local.weight)
        optimizer, ids = theirs(local.parameters(), lr=0.1), torch.tensor([[0, 1], [1, 1]])
        for target in torch.randn(20, 2, 2, 3):
            optimizer.zero_grad()
            for table in (served, local):
                (table(ids) - target).square().sum().backward()
            optimizer.step()
        torch.testing.assert_close(served(ids), local(ids), atol=1e-5, rtol=0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
