import copy
import json
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn
from torch.nn import functional as F

from centralized.stackelberg import (
    StackelbergOptimizer,
    TwoTimeScaleLR,
    ball,
    best_response,
    box,
    curvature_report,
    split_parameters,
    stackelberg_param_groups,
)
from fedlab import InputError
from tests.helpers import assemble, blobs, gap, module_of, samples_of, saved

_rng = torch.Generator().manual_seed(0)
X, Y = (torch.randn(40, width, generator=_rng, dtype=torch.float64) for width in (5, 3))
CLASSES = Y.argmax(1)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 3)).double()


def closure_for(model, x=X, y=CLASSES):
    def closure():
        (loss := F.cross_entropy(model(x), y)).backward()
        return loss

    return closure


def test_a_step_by_hand_with_projections():
    m, w = (nn.Parameter(torch.tensor([start])) for start in (2.0, 1.0))
    optimizer = StackelbergOptimizer(
        [m], [w], body_lr=0.5, head_lr=0.2, project=(box(1.8, 3), None)
    )

    def closure():
        (loss := ((1 - m * w) ** 2).sum() / 2).backward()
        return loss

    assert optimizer.step(closure).item() == 0.5
    # m = max(1.8, 2 - 0.5 * 1), and then w = 1 - 0.2 * (1.8 - 1) * 1.8
    assert (m.item(), w.item()) == pytest.approx((1.8, 0.712))


@pytest.mark.parametrize(
    "base",
    [
        partial(torch.optim.SGD, momentum=0.9),
        torch.optim.AdamW,
        torch.optim.Adagrad,
        partial(torch.optim.LBFGS, max_iter=3),
    ],
)
def test_it_equals_two_optimizers_in_turn_also_across_a_save(base):
    ours, theirs = network(), network()

    def make():
        return StackelbergOptimizer(*split_parameters(ours, "2"), base, body_lr=0.02)

    optimizer = make()
    pair = [base(theirs[place].parameters(), lr=lr) for place, lr in ((0, 0.02), (2, 0.06))]
    for step in range(6):
        optimizer.step(closure_for(ours))
        for each in pair:
            each.step(lambda: theirs.zero_grad() or closure_for(theirs)())
        if step == 2:
            optimizer.save("optimizer.safetensors")
            (optimizer := make()).load("optimizer.safetensors")
    assert gap(ours.state_dict(), theirs.state_dict()) == 0
    assert gap(ours.state_dict(), network().state_dict()) > 1e-3


def test_a_schedule_goes_on_from_json_and_another_models_state_is_refused():
    def make(model):
        optimizer = StackelbergOptimizer(*split_parameters(model, "2"), body_lr=0.02)
        return optimizer, TwoTimeScaleLR(optimizer, "strongly_convex", offset=2)

    optimizer, schedule = make(model := network())
    for step in range(6):
        optimizer.step(closure_for(model))
        schedule.step()
        if step == 2:
            optimizer.save("optimizer.safetensors")
            text = json.dumps(schedule.state_dict())
            optimizer, schedule = make(model)
            optimizer.load("optimizer.safetensors")
            schedule.load_state_dict(json.loads(text))
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.02 / (1 + 6 / 2))
    with pytest.raises(InputError, match="other shapes"):
        make(nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)))[0].load(
            "optimizer.safetensors"
        )


def test_a_cyclic_schedule_moves_it_as_it_moves_a_plain_optimizer():
    ours, theirs, adam = network(), network(), torch.optim.Adam
    optimizers = (
        StackelbergOptimizer(*split_parameters(ours, "2"), adam, body_lr=1, alternating=False),
        adam(stackelberg_param_groups(theirs, "2", 1)),
    )
    for model, optimizer in zip((ours, theirs), optimizers):
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.01, 0.03], 10)
        for _ in range(8):
            optimizer.zero_grad()
            optimizer.step(closure_for(model))
            schedule.step()
    assert gap(ours.state_dict(), theirs.state_dict()) == 0


def test_without_alternation_it_equals_the_parameter_groups_and_survives_a_copy():
    ours, theirs = network(), network()
    optimizer = StackelbergOptimizer(
        *split_parameters(ours, ours[2]), torch.optim.Adam, body_lr=0.01, alternating=False
    )
    ours, optimizer = copy.deepcopy((ours, optimizer))
    plain = torch.optim.Adam(stackelberg_param_groups(theirs, "2", 0.01))
    for model, each in ((ours, optimizer), (theirs, plain)):
        schedule = TwoTimeScaleLR(each, offset=2)
        for _ in range(4):
            each.zero_grad()
            closure_for(model)()
            each.step()
            schedule.step()
    assert gap(ours.state_dict(), theirs.state_dict()) == 0


@pytest.mark.parametrize(
    ("mode", "factors"),
    [("constant", (1, 1)), ("strongly_convex", (1 / 8, 1 / 4)), ("nonconvex", (8**-0.6, 8**-0.4))],
)
def test_schedules_reach_the_inner_optimizers(mode, factors):
    m, w = (nn.Parameter(torch.zeros(1)) for _ in range(2))
    optimizer = StackelbergOptimizer([m], [w], body_lr=1, head_lr=2)
    schedule = TwoTimeScaleLR(optimizer, mode, offset=2)
    for _ in range(14):
        optimizer.step(lambda: None)
        schedule.step()
    optimizer.step(lambda: (m + w).sum().backward())
    assert (-m.item(), -w.item() / 2) == pytest.approx(factors)


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=5), st.floats(0.1, 9))
def test_the_ball_moves_only_what_is_outside(values, radius):
    point = torch.tensor(values, dtype=torch.float64)
    found = ball(radius)(point)
    assert float(found.norm()) == pytest.approx(min(radius, float(point.norm())))
    assert float(found @ point) == pytest.approx(float(found.norm() * point.norm()))


def test_the_best_response_is_scikit_learns():
    ones = F.pad(X, (0, 1), value=1.0).numpy()
    ridge = Ridge(0.1 * len(X), fit_intercept=False).fit(ones, Y.numpy())
    np.testing.assert_allclose(best_response(X, Y, 0.1, bias=True), ridge.coef_)
    logistic = LogisticRegression(C=1 / (0.1 * len(X)), fit_intercept=False, tol=1e-12)
    expected = logistic.fit(X.numpy(), CLASSES.numpy()).coef_
    np.testing.assert_allclose(best_response(X, CLASSES, 0.1), expected, atol=1e-6)


@pytest.mark.parametrize("y", [Y, CLASSES], ids=["values", "classes"])
def test_the_curvatures_are_those_of_dense_hessians(y):
    model = network()
    before, start = copy.deepcopy(model.state_dict()), torch.column_stack([*model[0].parameters()])
    own = torch.column_stack([*model[2].parameters()]).detach()

    def features(body):
        return F.pad((F.pad(X, (0, 1), value=1.0) @ body.T).tanh(), (0, 1), value=1.0)

    def f(body, head):
        outputs = features(body) @ head.T
        fit = (outputs - y).square().sum() / 80 if y.ndim == 2 else F.cross_entropy(outputs, y)
        return fit + 0.025 * head.square().sum()

    def phi(body):  # Newton's steps from the best head, differentiated through
        head = best
        for _ in range(2):
            hessian = torch.func.hessian(f, 1)(body, head).reshape(21, 21)
            slope = torch.func.grad(f, 1)(body, head).flatten()
            head = head - torch.linalg.solve(hessian, slope).view(3, 7)
        return f(body, head)

    def largest(function, at):
        hessian = torch.func.jacrev(torch.func.grad(function))(at.detach())
        return float(torch.linalg.eigvalsh(hessian.reshape(at.numel(), -1))[-1])

    start = start.detach()
    best = best_response(features(start), y, 0.05)
    expected = (
        largest(phi, start),
        largest(lambda body: f(body, own), start),
        largest(lambda body: f(body, best), start),
        largest(lambda head: f(start, head), best),
        *(float(f(start, head)) for head in (own, best)),
    )
    assert curvature_report(model, "2", (X, y), 0.05) == pytest.approx(expected, rel=1e-6)
    assert gap(model.state_dict(), before) == 0


def tied():
    model = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    return model


def optimizer_of(body, head, **options):
    return StackelbergOptimizer(body.parameters(), head.parameters(), **{"body_lr": 0.1} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: split_parameters(tied(), "1"), "0.weight is tied"),
        (lambda m: optimizer_of(m, m[2]), "in both"),
        (lambda m: optimizer_of(nn.Linear(1, 1), m[2], model=m), "0.weight is in neither"),
        (lambda m: split_parameters(m, nn.Linear(1, 1)), "a module of the model"),
        (lambda m: split_parameters(m, "1"), "head has no parameter"),
        (lambda m: optimizer_of(m[0], m[2]).step(), "need step\\(closure\\)"),
        (lambda m: optimizer_of(m[0], m[2], body_lr=float("nan")), "body_lr"),
        (lambda m: TwoTimeScaleLR(torch.optim.SGD(m.parameters())), "needs a Stackelberg"),
        (lambda m: TwoTimeScaleLR(optimizer_of(m[0], m[2]), "convex"), "Bad value for mode"),
        (lambda m: best_response(X, Y, 0), "Bad value for ridge"),
        (lambda m: best_response(X, Y[:5], 1), "shapes are"),
        (lambda m: best_response(X / 0, Y, 1), "NaN or infinity"),
        (lambda m: curvature_report(m.append(nn.Softmax(1)), "2", (X, Y)), "as it is"),
        (lambda m: curvature_report(m, "2", (X, Y[:, 0])), "should be floats of that shape"),
        (lambda m: curvature_report(m, "2", (X, CLASSES + 1)), "from 0 to 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(network())


@pytest.mark.parametrize("alternating", [True, False])
@pytest.mark.parametrize(
    ("keys", "base"),
    [
        (
            ["train.momentum=0.9", "train.weight_decay=0.1"],
            partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1),
        ),
        (["train.optimizer=adam"], torch.optim.Adam),
        (["train.optimizer=RMSprop", "engine=messages"], torch.optim.RMSprop),
    ],
)
def test_federated_clients_take_this_optimizers_steps(keys, base, alternating):
    sizes = (20, 7, 13)
    federation = assemble(
        *(
            *saved(blobs(sizes)),
            "dtype=float64",
            "train.shuffle=false",
            "train.batch_size=8",
            *keys,
        ),
        *("train.lr=0.01", "train.head_ratio=4", f"train.alternating={alternating}"),
    )
    federation.train(1)
    mean = dict.fromkeys(federation.strategy.model, 0)
    for client, size in enumerate(sizes):
        model, (x, y) = module_of(federation), samples_of(federation, client)
        optimizer = StackelbergOptimizer(
            *split_parameters(model, model[-1]),
            base,
            body_lr=0.01,
            head_lr=0.04,
            alternating=alternating,
        )
        for batch in zip(x.split(8), y.split(8)):
            optimizer.step(closure_for(model, *batch))
        mean = {name: mean[name] + w * size / sum(sizes) for name, w in model.state_dict().items()}
    assert gap(federation.strategy.model, mean) < 1e-10


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("method=scaffold", "do not go with"),
        ("method=multitask", "do not go with"),
        ("model=linear", "a last nn.Linear"),
    ],
)
def test_a_rate_for_the_head_is_refused_where_it_would_be_wrong(key, message):
    with pytest.raises(InputError, match=message):
        assemble(key, "train.head_ratio=3")
