"""The chain's forward and backward passes against the module's own, on random models."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from fedlab.core.randomness import Stream
from fedlab.models.architecture import examine
from fedlab.readers.layout import SampleLayout
from fedlab.stacking.chain import ChainNetwork
from fedlab.stacking.choose import choose_network
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Model
from fedlab.tasks.classification import Classification
from fedlab.tasks.regression import Regression
from fedlab.training.cohort import Batch
from fedlab.training.objective import Objective
from tests.fedlab.stacking.chains import convolutions, dense_layers, images


def architecture_of(module, shape, outputs=3, dtype=torch.float64):
    torch.manual_seed(0)
    samples = torch.rand(3, *shape, dtype=dtype)
    return examine("model", module.to(dtype), samples, SampleLayout.plain(outputs))


def by_autograd(task, model, batch):
    return batch.mean(task.losses(model(batch.x), batch.y))


def penalised(model, batch):
    """A loss with a second derivative in it."""
    x = batch.x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).sin().sum(), x, create_graph=True)
    return batch.mean(slope.flatten(2).square().sum(2))


def require_agreement(data, module, shape, outputs):
    torch.manual_seed(0)
    module.double()(torch.zeros(2, *shape).double())
    layers = [layer for layer in module if list(layer.parameters())]
    for layer in layers[:-1]:
        layer.requires_grad_(data.draw(st.sampled_from([True, True, False])))
    architecture = architecture_of(module, shape, outputs)
    architecture = architecture.with_frozen(architecture.weights.keys() - architecture.trainable)
    fast, plain = choose_network(architecture), PlainNetwork(architecture, "")
    assert isinstance(fast, ChainNetwork)

    counts = torch.tensor(data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=4)))
    clients, width = len(counts), int(counts.max())
    weights = {
        n: w + torch.randn(clients, *w.shape) * w.abs().max()
        for n, w in architecture.weights.items()
    }
    x = torch.randn(clients, width, *shape).double()
    y = torch.randint(outputs, x.shape[:2]) if outputs > 1 else torch.randn(x.shape[:2]).double()
    mask, rng = torch.arange(width) < counts[:, None], Stream.of(0, 1, np.arange(clients))
    shares = mask / counts[:, None].double()
    task = (Classification if outputs > 1 else Regression)("", None, [], None, None)
    usual = Objective(partial(by_autograd, task), task.compiled_loss)
    objective = data.draw(
        st.sampled_from([usual, usual, Objective(usual.loss), Objective(penalised)])
    )

    def results(network, these, samples):
        batch = Batch(*(t[these, samples] for t in (x, y, shares)), counts[these], rng[these])
        model = Model(network, {n: w[these] for n, w in weights.items()}, rng[these], True)
        losses, gradients = objective(model, batch)
        dense = {n: torch.zeros_like(w) for n, w in model.parameters.items()}
        for name, gradient in gradients.items():
            gradient.add_to(dense[name], scale=0.7)
        features = (model.frozen().with_features(batch.x, activated=a)[1] for a in (False, True))
        return [losses, *dense.values(), *(batch.mean(each.mT) for each in features)]

    stacked = results(fast, slice(None), slice(None))
    for client, count in enumerate(counts.tolist()):
        alone = results(plain, slice(client, client + 1), slice(count))
        for ours, theirs in zip(stacked, alone, strict=True):
            torch.testing.assert_close(ours[client], theirs[0], rtol=1e-9, atol=1e-10)


@given(st.data(), st.sampled_from([1, 2, 4]), st.sampled_from([(1,), (5,), (2, 3), (70,)]))
def test_dense_chains_equal_the_module(data, outputs, shape):
    require_agreement(data, nn.Sequential(*data.draw(dense_layers(outputs))), shape, outputs)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(st.data(), images)
def test_convolutional_chains_equal_the_module(data, shape):
    layers = data.draw(convolutions()) + data.draw(dense_layers(3))
    require_agreement(data, nn.Sequential(*layers), shape, 3)


class Written(nn.Module):
    """Two layers, with a function of the user's between them."""

    def __init__(self, between):
        super().__init__()
        self.first, self.last, self.between = nn.Linear(4, 4), nn.Linear(4, 3), between
        self.calls = 0

    def forward(self, x):
        return self.last(self.between(self, x.view(x.size(0), -1)))


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: -gradient)


def without_gradient(self, x):
    with torch.no_grad():
        return self.first(x)


def counting(self, x):
    self.calls += 1
    return self.first(x)


def through_a_view(self, x):
    (hidden := self.first(x)).view(len(x), 2, 2).relu_()
    return hidden


NO_CHAINS = {
    "skip": lambda self, x: x + self.first(x),
    "discarded": lambda self, x: (self.first(x), x)[1],
    "discarded dropout": lambda self, x: (F.dropout(x, 0.5, self.training), x)[1],
    "scaled": lambda self, x: 2 * self.first(x),
    "detached": lambda self, x: self.first(x).detach(),
    "reversed": lambda self, x: Reversal.apply(self.first(x)),
    "by value": lambda self, x: self.first(x) if x.sum() >= 0 else x,
    "by size": lambda self, x: self.first(x) if len(x) > 8 else x,
    "by mode": lambda self, x: self.first(x) if self.training else x,
    "always dropping": lambda self, x: F.dropout(self.first(x), 0.5),
    "across samples": lambda self, x: F.softmax(self.first(x), 0),
    "mixing samples": lambda self, x: x.view(4, -1).relu().view(-1, 4),
    "derived weight": lambda self, x: F.linear(x, self.first.weight.T),
    "without gradient": without_gradient,
    "counting": counting,
    "through a view": through_a_view,
}


@pytest.mark.parametrize("between", NO_CHAINS.values(), ids=NO_CHAINS)
def test_a_module_that_does_anything_else_is_no_chain(between):
    assert ChainNetwork.recognise(architecture_of(Written(between), (2, 2))) is None


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.last = nn.Conv2d(1, 2, 3), nn.Linear(8, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.convolution(x)), 2)
        return F.log_softmax(self.last(F.dropout(x.view(-1, 8), training=self.training)), dim=1)


@pytest.mark.parametrize(
    ("module", "shape"), [(LeNet(), (1, 6, 6)), (Written(lambda s, x: s.first(x).tanh()), (2, 2))]
)
def test_a_class_with_a_straight_forward_pass_is_a_chain(module, shape):
    architecture = architecture_of(module, shape)
    weights = {name: w[None] for name, w in architecture.weights.items()}
    x = torch.randn(5, math.prod(shape)).double().view(5, *shape)
    found = Model(ChainNetwork.recognise(architecture), weights, Stream.of(0))(x[None])
    torch.testing.assert_close(found[0], module.eval()(x))
