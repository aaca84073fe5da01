from functools import partial

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from fedlab.core.randomness import Stream
from fedlab.stacking import small_maps
from fedlab.stacking.model import Model
from tests.fedlab.stacking.test_chain import architecture_of
from tests.helpers import blobs, custom, gap, saved, trained


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


CENTRED = pairs(0, 2).map(lambda p: ((1, 1), (2 * p[0] + 1, 2 * p[1] + 1), (1, 2), p, (1, 1)))
ANY = st.tuples(pairs(1, 6), pairs(1, 5), pairs(1, 3), pairs(0, 1), pairs(1, 2))
LAYOUTS = st.sampled_from([torch.contiguous_format, torch.channels_last])


@given(CENTRED | ANY | ANY, st.booleans(), LAYOUTS)
def test_the_product_is_torchs_convolution(shapes, bias, layout):
    image, kernel, _, padding, dilation = shapes
    assume(all(n + 2 * p > d * (k - 1) for n, k, p, d in zip(image, kernel, padding, dilation)))
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 3, *shapes[1:], bias=bias).double()
    x = torch.randn(4, 2, *image).double().requires_grad_()
    convolve = partial(small_maps._convolve, small_maps._product, layout)
    ours, theirs = (
        (output, *torch.autograd.grad(output.sin().sum(), [x, *layer.parameters()]))
        for output in (convolve(layer, x, layer.weight, layer.bias), layer(x))
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-10, atol=1e-12)
    assert ours[0].is_contiguous(memory_format=layout)


@pytest.mark.parametrize("flattens_by", ["view", "reshape"])
def test_maps_lie_channels_last_unless_the_module_would_raise(flattens_by):
    layouts = []

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.maps = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
            self.head = nn.Linear(27, 2)

        def forward(self, x):
            layouts.append((maps := self.maps(x)).is_contiguous())
            return self.head(getattr(maps, flattens_by)(len(x), -1))

    architecture = architecture_of(module := Net().double(), (2, 4, 4), 2)
    weights = {name: weight[None] for name, weight in architecture.weights.items()}
    x = torch.randn(1, 5, 2, 4, 4).double()
    found = Model(small_maps.SmallMapNetwork(architecture), weights, Stream.of(0))(x)
    assert layouts[-1] == (flattens_by == "view")
    torch.testing.assert_close(found[0], module.eval()(x[0]))


def test_a_residual_network_takes_the_path_and_gives_the_modules_result(monkeypatch):
    calls, convolve = [], small_maps._convolve
    monkeypatch.setattr(small_maps, "_convolve", lambda *all: calls.append(1) or convolve(*all))
    keys = (*custom("Residual"), *saved(blobs([20, 3, 7], shape=(1, 4, 4))), "dtype=float64")
    plain = trained(*keys, "engine=messages", rounds=2)
    assert not calls
    assert gap(trained(*keys, rounds=2).snapshot(), plain.snapshot()) < 1e-10
    assert calls


@pytest.mark.parametrize(
    "keys",
    [
        [],
        ["train.momentum=0.9", "train.weight_decay=0.1"],
        ["train.optimizer=adam", "train.lr=0.001"],
        ["train.optimizer=RMSprop", "train.lr=0.001"],
        ["method=fedprox"],
        ["method=scaffold"],
        ["method=fal", "attack.steps=2"],
    ],
)
def test_updates_fused_into_the_products_are_autograds(keys):
    keys = (
        *custom("SmallMaps"),
        *saved(blobs([20, 3, 7], shape=(1, 4, 4))),
        "dtype=float64",
        *keys,
    )
    ours, plain = (
        trained(*keys, "train.batch_size=8", f"engine={engine}", rounds=2)
        for engine in ("local", "messages")
    )
    assert "convolutions" in ours.engine.paths[0]
    assert gap(ours.snapshot(), plain.snapshot()) < 1e-8
