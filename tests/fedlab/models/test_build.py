import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import fedlab
from fedlab.core.randomness import Stream
from fedlab.models.dropout import dropout_mask
from tests.helpers import ZOO, assemble, blobs, custom, gap, saved, trained


@pytest.mark.parametrize("shape", [(7,), (5, 6), (3, 7, 5), (7, 5, 3), (1, 1, 1)])
@pytest.mark.parametrize("model", ["linear", "mlp", "cnn"])
def test_built_in_models_take_any_ordinary_sample_shape(model, shape):
    federation = assemble(f"model={model}", *saved(blobs([30, 30], shape=shape)))
    losses = [federation.train(r)["train_loss"] for r in range(1, 7)]
    assert losses[-1] < losses[0]


def test_colour_images_saved_channels_last_are_convolved_as_images():
    arrays = blobs([20], shape=(3, 8, 6))
    last = arrays | {name: np.moveaxis(arrays[name], 1, -1) for name in ("x", "x_test")}
    keys = ("model=cnn", "data.pool=2", "dtype=float64")
    arrays, last = (
        {**a, **{n: a[n].repeat(2, axis) for n in ("x", "x_test")}}
        for a, axis in ((arrays, 2), (last, 1))
    )
    first, second = (trained(*keys, *saved(a), rounds=1).evaluate(1)[0] for a in (arrays, last))
    assert first["loss"] == pytest.approx(second["loss"], abs=1e-12)


def test_weights_follow_the_seed_and_leave_the_global_generators_alone():
    for seeder in (torch.manual_seed, random.seed, np.random.seed):
        seeder(5)
    expected = torch.rand(1), random.random(), np.random.rand()
    for seeder in (torch.manual_seed, random.seed, np.random.seed):
        seeder(5)
    first, again, other = (trained(*custom("Noisy"), f"seed={s}", rounds=1) for s in (1, 1, 2))
    assert (torch.rand(1), random.random(), np.random.rand()) == expected
    assert gap(first.snapshot(), again.snapshot()) == 0 < gap(first.snapshot(), other.snapshot())


def test_dropout_masks_have_the_right_rate_and_scale():
    masks = dropout_mask(Stream.of(0, clients=np.arange(2)), 0, (20000,), 0.25, torch.empty(0))
    assert masks.unique().tolist() == pytest.approx([0, 4 / 3])
    assert masks.mean() == pytest.approx(1, abs=0.01)
    assert (masks[0] == masks[1]).double().mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.01)


def test_dropout_acts_in_training_only():
    plain, dropped = (assemble(f"model.dropout={p}") for p in (0, 0.5))
    assert plain.evaluate(0)[0]["loss"] == dropped.evaluate(0)[0]["loss"]
    assert plain.train(1)["train_loss"] != dropped.train(1)["train_loss"]


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (f"{ZOO}:wrong_width", r"shape \(3, 10\) for 3 samples. It returned \(3, 11\)"),
        (f"{ZOO}:wrong_input", r"fails on a batch of shape \(3, 1, 8, 8\): RuntimeError"),
        (f"{ZOO}:not_a_module", "returned str"),
        (f"{ZOO}:batchnorm", "no function batchnorm. Did you mean batch_norm?"),
        (f"{ZOO}", "should look like my_file.py:build"),
        ("absent.py:build", "there is no file"),
        ("broken.py:build", "raised SyntaxError"),
        ("one_argument.py:build", "raised TypeError"),
    ],
)
def test_a_bad_factory_is_named(factory, message):
    Path("broken.py").write_text("def build(:")
    Path("one_argument.py").write_text("def build(shape): pass")
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.run("model=custom", f"model.factory={factory}", "out=run")
    assert not Path("run").exists()


def test_a_factory_may_import_its_neighbour_and_is_read_afresh():
    Path("my_widths.py").write_text("HIDDEN = 3")
    source = (
        "from torch import nn\nfrom my_widths import HIDDEN\n"
        "def build(shape, classes):\n"
        "    width = {0} * HIDDEN\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, classes))"
    )
    for factor in (1, 2):
        Path("model.py").write_text(source.format(factor))
        os.utime("model.py", (0, 0))
        setup = assemble("model=custom", "model.factory=model.py:build").setup
        assert setup.architectures[0].feature_width == 3 * factor
