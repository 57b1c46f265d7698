"""What one trainer can do with an offloaded model. The argument names the function to run."""

import copy
import itertools
import os
import sys
from functools import partial
from unittest import mock

import psrun_sdk
import torch
from offload_habits import (
    CLIPS,
    EXACT,
    ROWS,
    STEPS,
    WIDTH,
    Habits,
    Model,
    batch,
    compare,
    raises,
    same,
    table,
    take_steps,
    through_a_file,
    train,
)
from psrun import ps
from psrun.torch import Embedding, fetch, offload, without_rows
from torch import nn, optim
from torch.utils.checkpoint import checkpoint


def random_habits():
    for seed in range(int(os.environ.get("COMBINATIONS", 80))):
        compare(Habits.drawn(seed))


def backward_reaches_only_the_inputs_that_it_names():
    def trained(wrap, layers):
        model = wrap(nn.Sequential(table(), nn.Linear(WIDTH, 1)))
        optimizer = optim.SGD(model.parameters(), 0.1)
        model(batch(0)[0]).sum().backward(inputs=list(model[layers].parameters()))
        optimizer.step()
        return model.state_dict()

    for layers in (slice(1, 2), slice(0, 2)):
        same(trained(offload, layers), trained(lambda model: model, layers))


def sparse_adam_and_lazy_adam_move_only_rows_with_a_gradient():
    plain = table(sparse=True, padding_idx=1)
    wanted = take_steps(plain, optim.SparseAdam(plain.parameters(), 0.1))
    for kind, lazy in [(optim.SparseAdam, False), (optim.Adam, True)]:
        ours = offload(table(sparse=True, padding_idx=1), lazy=lazy)
        same(take_steps(ours, kind(ours.parameters(), 0.1)), wanted)


def bags_of_every_shape_have_torchs_gradient():
    ids = torch.tensor([3, 3, 0, 7, 1, 3])
    calls = [(ids.view(3, 2).T,), (ids.view(6, 1).int(),), (ids[:0], ids[2:3])]
    calls += [(ids, torch.tensor(each)) for each in ([0, 6], [0, 0, 4, 4, 6], [0, 2, 6, 6])]

    def run(wrap, **options):
        torch.manual_seed(0)
        bag = wrap(nn.EmbeddingBag(ROWS, WIDTH, **options))
        for call in calls:
            bag(*call).mul_(2).sin().sum().backward()
        optim.SGD(bag.parameters(), 0.1).step()
        return bag.state_dict()

    for mode, last, padding in itertools.product(("sum", "mean"), (False, True), (None, 3)):
        options = dict(mode=mode, include_last_offset=last, padding_idx=padding)
        same(run(offload, **options), run(lambda bag: bag, **options))


def fetched_rows_come_in_one_call_and_never_go_stale():
    ids, client = torch.tensor([1, 2]), ps.Client()
    modules = [offload(table()), Embedding("fetched", WIDTH), table()]
    wanted = [each(ids) for each in modules]
    with mock.patch.object(client, "_start_pulls", wraps=client._start_pulls) as pulls:
        fetch(modules, [ids] * 3)
        same([each(ids) for each in modules], wanted)
    assert pulls.call_count == 1
    modules[0](ids).sum().backward()
    fetch(modules[:1], [ids])
    optim.SGD(modules[0].parameters(), 1).step()
    same(modules[0](ids), wanted[0] - 1)
    raises(ValueError, "3 modules, but 1 inputs", fetch, modules, [ids])


def max_norm_changes_the_rows_that_it_looks_up():
    models = table(max_norm=1), offload(table(max_norm=1))
    same(*(take_steps(each, optim.SGD(each.parameters(), 0.1)) for each in models))


def a_new_optimizer_starts_afresh_and_an_earlier_one_goes_on():
    def run(wrap):
        model = table()
        first = optim.Adagrad(model.parameters(), 0.1)
        take_steps(model, first)
        model.zero_grad()
        take_steps(wrap(model), first)
        second = optim.Adagrad(model.parameters(), 0.1)
        unused = copy.deepcopy(second.state_dict())
        take_steps(model, second)
        second.load_state_dict(unused)
        return take_steps(model, second), model, first

    got, model, first = run(offload)
    same(got, run(lambda model: model)[0])
    raises(ValueError, "another optimiser", take_steps, model, first)


def hooks_of_the_optimizer_find_the_gradient():
    def run(model):
        optimizer = optim.SGD(model.parameters(), 0.1)
        optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_value_(model.weight, 0.1))
        optimizer.register_step_post_hook(lambda *_: model.zero_grad())
        for step in range(STEPS):
            model(batch(step)[0]).sin().sum().backward()
            optimizer.step()
        return model.state_dict()

    same(run(offload(table())), run(table()))


def copies_are_plain_and_train_on():
    for duplicate in (copy.deepcopy, through_a_file):
        model = offload(table())
        optimizer = optim.Adagrad(model.parameters(), 0.1)
        before = take_steps(model, optimizer)
        other, its_optimizer = duplicate((model, optimizer))
        assert type(other) is nn.Embedding
        after = take_steps(other, its_optimizer)
        same(model.state_dict(), before)
        same(take_steps(model, optimizer), after)


def what_cannot_be_equal_raises():
    model = offload(table())
    before = model.state_dict()
    for make, way in [
        (optim.Adam, "lazy=True"),
        (partial(optim.SGD, momentum=0.9), "lazy=True"),
        (partial(optim.Adagrad, weight_decay=0.1), "lazy=True"),
        (partial(optim.Adam, amsgrad=True), "no amsgrad"),
        (optim.RMSprop, "do not have RMSprop"),
    ]:
        raises(ValueError, way, take_steps, model, make(model.parameters()))
    weight = model.weight
    assert weight.shape == (ROWS, WIDTH) and weight.size(0) == len(weight) == ROWS
    for use in [
        lambda: torch.ones(WIDTH) @ weight.T,
        lambda: weight.norm(),
        lambda: weight.data.copy_(torch.ones(ROWS, WIDTH)),
        lambda: setattr(weight, "data", torch.ones(ROWS, WIDTH)),
        lambda: setattr(model, "weight", nn.Parameter(torch.ones(ROWS, WIDTH))),
        lambda: weight.register_hook(print),
        model.reset_parameters,
    ]:
        raises(TypeError, "on the servers", use)
    for use in [
        lambda: weight.grad.add_(1),
        lambda: weight.grad.clamp_(min=1),
        lambda: weight.grad.mean(),
        lambda: weight.grad.norm(-1),
        lambda: weight.grad.norm(dim=1),
        lambda: weight.grad.__setitem__(0, 0),
        lambda: setattr(weight, "grad", torch.ones(ROWS, WIDTH)),
    ]:
        raises(TypeError, "only the rows that were looked up", use)
    for outside in (-1, ROWS):
        raises(IndexError, "out of range", model, torch.tensor([outside]))
    raises(RuntimeError, "size mismatch", model.load_state_dict, {"weight": torch.ones(1, WIDTH)})
    raises(TypeError, "trace a plain model", torch.jit.trace, model, torch.tensor([1]))
    raises(RuntimeError, "Missing", model.load_state_dict, {})
    same(model.to(torch.float64).float().state_dict(), before)

    normed = offload(table(max_norm=1))
    raises(ValueError, "max_norm", take_steps, normed, optim.Adagrad(normed.parameters()))
    tied = nn.Sequential(table(), nn.Linear(WIDTH, ROWS), table())
    tied[1].weight = tied[0].weight
    raises(ValueError, r"also 1.weight.*skip=\['0'\]", offload, tied)
    offload(tied, skip=["0"])
    assert not hasattr(tied[0], "table") and tied[2].table.name == "2"


def a_table_larger_than_the_trainer_is_saved_by_the_servers():
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(2**40, 64, padding_idx=0), nn.Linear(64, 1))
    offload(model, lazy=True).to_empty(device="cpu")
    for layer in model:
        layer.reset_parameters()
    first = model[0](torch.arange(100))
    assert not first[0].any() and 0.9 < first.std() < 1.1
    optimizer = optim.Adam(model.parameters(), 0.1)

    def go_on():
        with without_rows():
            take_steps(model, optimizer)
        return model(torch.arange(ROWS))

    go_on()
    raises(ps.Error, "client.save", model.state_dict)
    raises(ps.Error, "client.save", optimizer.state_dict)
    with without_rows():
        saved = through_a_file((model.state_dict(), optimizer.state_dict()))
    ps.Client().save("large")
    wanted = go_on()
    optimizer = optim.Adam(model.parameters(), 0.1)
    ps.Client().load("large")
    raises(ValueError, "lacks the rows", optimizer.load_state_dict, saved[1])
    with without_rows():
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
    same(go_on(), wanted)


def named_modules_follow_an_optimizer_and_never_drop_rows():
    ours = nn.Sequential(Embedding("named", WIDTH, optimizer=ps.SGD(0.1)), nn.Linear(WIDTH, 1))
    plain = nn.Sequential(table(), copy.deepcopy(ours[1]))
    plain[0].weight.data = ours[0](torch.arange(ROWS)).detach()
    first = copy.deepcopy(ours.state_dict())
    ours.load_state_dict(first)
    for model in (ours, plain):
        optimizer = optim.SGD(model.parameters(), 0.1)
        for step in range(STEPS):
            model(batch(step)[0]).sum().backward()
            if step % 2:
                nn.utils.clip_grad_norm_(model.parameters(), 1)
                optimizer.step()
                optimizer.zero_grad()
    same(ours(torch.arange(ROWS)), plain(torch.arange(ROWS)))
    raises(TypeError, "share the table", copy.deepcopy, ours)
    raises(RuntimeError, "client.load first", ours.load_state_dict, first)
    with without_rows():
        ours.load_state_dict(first)

    alone = Embedding("checkpointed", 1, optimizer=ps.Adagrad(0.1))
    ids, one = torch.tensor([1]), torch.ones(1, requires_grad=True)
    before = alone(ids).detach()
    inner = checkpoint(lambda x: alone(ids) * x, one, use_reentrant=True)
    same(inner.detach(), before)
    (3 * inner - 2 * alone(ids)).backward()
    same(alone(ids).detach(), before - 0.1)


def named_modules_start_from_what_their_first_lookup_gives():
    ids = torch.tensor([0, 1])
    users, items = (Embedding(name, WIDTH, 0, optimizer=ps.SGD(1)) for name in ("users", "items"))
    first = users(ids)
    assert not first[0].any() and first[1].all() and not first.equal(items(ids))
    first.sum().backward()
    same(users(ids), first - ids[:, None])
    with torch.no_grad():
        assert not items(ids).any() and len(users.table) == 1


def compiled_models_train():
    habits = Habits(EXACT[3], CLIPS[1])
    model = offload(Model())
    model.compile(backend="aot_eager")
    same(train(model, habits), train(Model(), habits))

    def run(model, wrap):
        optimizer = EXACT[3](model.parameters())

        def step(ids):
            optimizer.zero_grad()
            (model(ids.to(model.weight.device)).sin().sum() / model.weight.shape[1]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

        for number in range(3):
            wrap(step)(batch(number)[0])
        return model.state_dict()

    same(run(offload(table()), partial(torch.compile, backend="eager")), run(table(), lambda f: f))


def alone():
    sparse_adam_and_lazy_adam_move_only_rows_with_a_gradient()
    bags_of_every_shape_have_torchs_gradient()
    fetched_rows_come_in_one_call_and_never_go_stale()
    max_norm_changes_the_rows_that_it_looks_up()
    a_new_optimizer_starts_afresh_and_an_earlier_one_goes_on()
    hooks_of_the_optimizer_find_the_gradient()
    backward_reaches_only_the_inputs_that_it_names()
    copies_are_plain_and_train_on()
    what_cannot_be_equal_raises()
    a_table_larger_than_the_trainer_is_saved_by_the_servers()
    named_modules_follow_an_optimizer_and_never_drop_rows()
    named_modules_start_from_what_their_first_lookup_gives()
    compiled_models_train()
    random_habits()


def restarted():
    ours, plain = offload(table()), table()
    wanted = take_steps(plain, optim.SGD(plain.parameters(), 0.1))
    if not psrun_sdk.identity().restart_count:
        take_steps(ours, optim.SGD(ours.parameters(), 0.1))
        sys.exit(1)
    same(ours.state_dict(), wanted)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
