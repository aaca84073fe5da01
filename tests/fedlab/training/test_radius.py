import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import fedlab
from fedlab.composing.federated import compose
from fedlab.nodes import node
from fedlab.setup import make_setup
from fedlab.tasks.lookup import load_data
from tests.helpers import assemble, saved, trained
from tests.nodes import Network, own_files, require_same_run
from tests.tables import as_csv

PIXELS, LABELS = (each[:300] for each in load_digits(return_X_y=True))


def radius(x, *keys):
    return assemble("method=fal", *saved({"x": x, "y": LABELS}), *keys).setup.config.attack.eps


@pytest.mark.parametrize(
    ("scale", "shift", "expected"),
    [(1 / 16, 0, 0.1), (1, 0, 1.6), (255 / 16, 0, 25.5), (1 / 8, -1, 0.2), (1e-3, 0, 0.0016)],
)
def test_the_default_radius_is_a_tenth_of_the_range(scale, shift, expected):
    assert radius(PIXELS * scale + shift) == expected


def test_the_default_attack_on_raw_pixels_bites():
    keys = ("method=fal", *saved({"x": PIXELS, "y": LABELS}), "train.lr=0.01", "model=linear")
    scores = trained(*keys, rounds=5).evaluate(5)[0]
    assert scores["robust_accuracy"] < scores["accuracy"] - 0.15


def test_the_default_l2_ball_has_the_volume_of_the_cube():
    eps = radius(PIXELS, "attack.norm=l2")
    assert (math.pi**32 / math.factorial(32)) ** (1 / 64) * eps == pytest.approx(3.2, rel=2e-3)
    config = assemble("method=fal", "data=file", "data.path=data.npz", "eval.attack.norm=l2")
    assert (config.setup.config.attack.eps, config.setup.config.eval.attack.eps) == (1.6, eps)


def test_a_tables_radius_is_in_standard_units():
    rows = [[1000 * a, b / 1000, "xy"[y % 2]] for a, b, y in zip(*PIXELS.T[20:22], LABELS)]
    Path("t.csv").write_text(as_csv(rows, ["a", "b", "label"]))
    keys = ("method=fal", "data=file", "data.path=t.csv", "data.label=label")
    assert assemble(*keys).setup.config.attack.eps == 0.1


@pytest.mark.parametrize(
    "x",
    [
        np.random.default_rng(0).standard_normal((300, 20)),
        PIXELS * np.geomspace(1, 1000, 64),
        PIXELS + 1000 * np.eye(300, 64),
    ],
    ids=["standardised", "mixed units", "outliers"],
)
def test_a_range_that_says_little_needs_a_radius(x):
    with pytest.raises(fedlab.InputError, match=r"no default radius.*attack\.eps="):
        radius(x)
    assert radius(x, "attack.eps=0.25") == 0.25


@pytest.mark.parametrize("private", ["privacy=dp", "engine=deploy"])
def test_a_private_range_never_sets_the_radius(private):
    def resolved(x):
        keys = ["method=fal", *saved({"x": x, "y": LABELS})]
        return make_setup(compose([*keys, private]), load_data(compose(keys))).config.attack.eps

    assert resolved(PIXELS / 16) == 0.1
    with pytest.raises(fedlab.InputError, match=r"Give attack\.eps"):
        resolved(PIXELS)


def test_real_nodes_agree_on_the_default_radius_or_ask_for_one(no_charts):
    keys = (
        "method=fal",
        "data=file",
        "model=linear",
        "attack.norm=l2",
        "dtype=float64",
        "rounds=1",
    )
    simulated = fedlab.run(*keys, *own_files())
    deployed = Network(*keys).run_on_server()
    assert deployed.summary["attack"] == simulated.summary["attack"]
    require_same_run(simulated.folder, deployed.folder)
    shutil.rmtree(deployed.folder)
    for file in Path("data").iterdir():
        arrays = dict(np.load(file))
        np.savez(file, **arrays | {"x": 16 * arrays["x"]})
    node._load.cache_clear()
    with pytest.raises(fedlab.InputError, match=r"Give attack\.eps"):
        Network(*keys).run_on_server()
