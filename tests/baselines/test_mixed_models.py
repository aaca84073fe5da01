"""The methods for clients of different architectures, against plain loops."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from fedlab.core.payload import Ragged
from fedlab.core.screening import Refused
from fedlab.methods import Stream, descend, low_rank, under
from tests.baselines.plain import (
    HEAD,
    LR,
    SIZES,
    assert_equal,
    assert_personal,
    batches,
    before_relu,
    class_means,
    epoch,
    features,
    first_weights,
    gradient,
    logits,
    loss,
    mean,
    minus,
    part,
    plus,
    rounds,
    start,
)

EVERYONE = range(len(SIZES))


def stacked(uploads):
    pairs = [pair for upload in uploads for pair in upload.items()]
    return torch.stack([row for _, row in pairs]), torch.tensor([label for label, _ in pairs])


def test_fedgh():
    run = start("fedgh", server_lr=0.5, server_batch_size=100)
    own = dict.fromkeys(EVERYONE, w := first_weights(run))
    for clients in rounds(run):
        own |= {i: epoch(run, own[i] | part(w, HEAD), i) for i in clients}
        p, y = stacked(class_means(run, i, lambda x, v=own[i]: features(v, x)) for i in clients)
        errors = F.linear(p, w["3.weight"], w["3.bias"]).softmax(1) - F.one_hot(y)
        w = plus(w, {"3.weight": errors.T @ p, "3.bias": errors.sum(0)}, -0.5 / len(p))
    assert_personal(run, [own[i] | part(w, HEAD) for i in EVERYONE])


@pytest.mark.parametrize("cap", [100, 0.01])
def test_fedtgp(cap):
    def generated(net):
        return F.linear(F.linear(net["e"], net["w1"], net["b1"]).relu(), net["w2"], net["b2"])

    def pulled(v, x, y):
        return loss(v, x, y) + 2 * F.mse_loss(before_relu(v, x), generated(net)[y])

    def contrast(net, p, y):
        return F.cross_entropy(-torch.cdist(p, generated(net)) - margin * F.one_hot(y).double(), y)

    keys = {"weight": 2, "max_margin": cap, "server_epochs": 3, "server_batch_size": 100}
    run = start("fedtgp", **keys)
    own, net = dict.fromkeys(EVERYONE, first_weights(run)), under("net", run.strategy.state)
    for number, clients in enumerate(rounds(run)):
        own |= {i: epoch(run, own[i], i, pulled if number else loss) for i in clients}
        p, y = stacked(class_means(run, i, lambda x, v=own[i]: before_relu(v, x)) for i in clients)
        means = [p[y == label].mean(0) for label in range(3)]
        margin = min(cap, max(sorted(float(a.dist(b)) for b in means)[1] for a in means))
        for _ in range(3):
            net = plus(net, gradient(net, (p, y), contrast), -0.01)
    assert_equal({"": run.strategy.state["prototypes"]}, {"": generated(net)})
    for client, ours in run.personal_models():
        assert_equal(ours, own[client])


def test_feddistill():
    def taught(v, x, y):
        known = torch.stack([table[int(label)] for label in y]).softmax(1)
        return loss(v, x, y) + 0.7 * F.cross_entropy(logits(v, x), known)

    run, table, has_sent = start("feddistill", weight=0.7), {}, set()
    own = dict.fromkeys(EVERYONE, first_weights(run))
    for clients in rounds(run):
        own |= {i: epoch(run, own[i], i, taught if i in has_sent else loss) for i in clients}
        p, y = stacked(class_means(run, i, lambda x, v=own[i]: logits(v, x)) for i in clients)
        table |= {label: p[y == label].mean(0) for label in y.tolist()}
        has_sent |= set(clients)
    assert_personal(run, own)


def truncated(matrix, energy):
    u, s, vt = torch.linalg.svd(matrix, full_matrices=False)
    rank = next(
        r for r in range(len(s) + 1) if s[r:].square().sum() <= (1 - energy) * s.square().sum()
    )
    if rank * sum(matrix.shape) >= matrix.numel():
        return matrix, matrix.numel()
    return u[:, :rank] * s[:rank] @ vt[:rank], rank * sum(matrix.shape)


def test_fedkd():
    def both(t, s, r, x, y, fixed_t, fixed_s):
        def divergence(v, other):
            ours, theirs = (logits(each, x).log_softmax(1) for each in (v, other))
            return F.kl_div(ours, theirs, reduction="batchmean", log_target=True)

        c = loss(fixed_t, x, y) + loss(fixed_s, x, y)
        taught = divergence(t, fixed_s) + divergence(s, fixed_t)
        taught += F.mse_loss(features(t, x), features(s, x) @ r)
        return loss(t, x, y) + loss(s, x, y) + taught / c

    run = start("fedkd", "train.clip=null", student_width=7, first_energy=0.6, ramp=2)
    own, student = dict.fromkeys(EVERYONE, first_weights(run)), dict(run.strategy.state)
    maps = dict.fromkeys(EVERYONE, torch.eye(7, 5).double())
    for clients, energy in zip(rounds(run), (0.6, 0.79, 0.98, 0.98)):
        sent = {}
        for i in clients:
            t, s, r = own[i], student, maps[i]
            for batch in batches(run, i):
                by_t, by_s, by_r = torch.func.grad(both, (0, 1, 2))(t, s, r, *batch, t, s)
                t, s, r = plus(t, by_t, -LR), plus(s, by_s, -LR), r - LR * by_r
            own[i], maps[i], changes = t, r, minus(s, student).items()
            sent[i] = {n: truncated(d, energy)[0] if d.ndim == 2 else d for n, d in changes}
        student = plus(student, mean(sent), 1)
    assert_equal(run.strategy.state, student)
    assert_personal(run, own)


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.3, 0.9, 1.0]), st.integers(0, 99))
def test_a_packed_matrix_is_its_best_approximation_and_never_larger(m, n, energy, seed):
    matrices = torch.randn(3, m, n, generator=torch.Generator().manual_seed(seed), dtype=float)
    matrices[1] = 0
    packed, wanted = low_rank.pack(matrices, energy), [truncated(m, energy) for m in matrices]
    low_rank.screen(packed, matrices[0])
    assert packed.counts.tolist() == [count for _, count in wanted]
    assert low_rank.unpack(packed, matrices[0]).allclose(torch.stack([each for each, _ in wanted]))


def test_a_packed_matrix_shows_its_nan_and_is_refused_at_an_impossible_length():
    assert low_rank.pack(torch.full((1, 9, 9), torch.nan), 0.5).rows.isnan().all()
    with pytest.raises(Refused):
        low_rank.screen(Ragged(torch.ones(7), torch.tensor([7])), torch.ones(9, 9))


def test_the_servers_sgd_takes_each_sample_once_an_epoch_in_a_new_order():
    seen, samples = [], (torch.arange(7.0), torch.arange(7))
    weights, _ = descend(
        lambda w, x, y: seen.append(y.tolist()) or w["w"] * x.sum(),
        *({"w": torch.tensor(0.0)}, samples, Stream.of(0)),
        lr=1,
        epochs=2,
        batch_size=4,
    )
    assert sorted(seen[0] + seen[1]) == sorted(seen[2] + seen[3]) == list(range(7))
    assert seen[:2] != seen[2:]
    assert weights["w"] == -2 * 21
