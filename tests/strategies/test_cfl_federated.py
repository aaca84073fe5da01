from pathlib import Path

import numpy as np
import pytest

import fedlab
from centralized.cfl import CFLMonitor
from centralized.cfl.plant import NAMES as SENSORS
from centralized.cfl.plant import Plant
from fedlab.wire import roster
from tests.helpers import assemble, gap
from tests.nodes import NAMES, Network
from tests.tables import as_csv

pytestmark = pytest.mark.usefixtures("no_charts")
KEYS = ("method=cfl_federated", "data=file", "model.components=4", "data.test=0.2")
RUNS = [
    Plant.of(0).run(rows, np.random.default_rng(rows), 3)[:, :6] * 10.0 ** np.arange(-2, 4) + 500
    for rows in (502, 102, 252)
]


def write_sites(runs=RUNS):
    Path("data").mkdir()
    for name, run, order in zip(NAMES, runs, (1, -1, 1)):
        Path(f"data/{name}.csv").write_text(as_csv(run[:, ::order].tolist(), SENSORS[:6][::order]))


@pytest.mark.parametrize("engine", ["local", "messages", "deploy"])
def test_the_sites_moments_give_the_monitor_of_their_pooled_rows(engine, monkeypatch):
    write_sites()
    if engine == "deploy":
        monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
        network = Network(*KEYS)
        for name, config in network.configs.items():
            config["data-path"] = f"data/{name}.csv"
        result = network.run_on_server()
    else:
        result = fedlab.run(*KEYS, "data.path=data", f"engine={engine}")
    training = [run[: 2 + 4 * (len(run) - 2) // 5] for run in RUNS]
    sites = np.repeat(NAMES, [len(run) for run in training])
    pooled = CFLMonitor(n_components=4).fit(np.vstack(training), environments=sites)
    ours = CFLMonitor.load(result.folder / "monitor.safetensors")

    assert ours.variables_ == SENSORS[:6]
    features = [each.learner_.transform(RUNS[0]) for each in (ours, pooled)]
    np.testing.assert_allclose(*features, atol=1e-8, rtol=0)
    with pytest.raises(fedlab.InputError, match="no limits yet"):
        ours.predict(RUNS[1])
    scores = [each.calibrate(RUNS[0][::-1]).score_samples(RUNS[1]) for each in (ours, pooled)]
    np.testing.assert_allclose(*scores, rtol=1e-8)

    def with_ones(runs):
        return np.vstack(
            [np.c_[pooled.learner_.transform(x)[1:-1], np.ones(len(x) - 2)] for x in runs]
        )

    held_out = [run[len(own) - 2 :] for run, own in zip(RUNS, training)]
    seen, unseen = (np.vstack([run[2:] for run in runs]) for runs in (training, held_out))
    errors = with_ones(held_out) @ np.linalg.lstsq(with_ones(training), seen)[0] - unseen
    assert result.metrics["loss"] == pytest.approx(np.square(errors / seen.std(0)).mean())


def test_what_a_site_sends_does_not_grow_with_its_rows():
    sent = [assemble("method=cfl_federated", f"data.rows={n}").train(1) for n in (100, 1000)]
    assert sent[0]["bytes_up"] == sent[1]["bytes_up"] < 5 * (8 * (72 * 72 + 72) + 400)


@pytest.mark.parametrize(
    ("runs", "keys", "message"),
    [
        ([np.where(np.arange(6) == 2, 1.5, run) for run in RUNS], [], "constant: sensor 3"),
        ([RUNS[0], RUNS[1][:3], RUNS[2]], [], "geneva has too few rows"),
        ([run[:6] for run in RUNS], [], "Too few rows"),
        (RUNS, ["partition=iid"], "cannot be split anew"),
        (RUNS, ["privacy=dp"], "privacy"),
        (RUNS, ["model=mlp"], "model"),
    ],
)
def test_bad_input_is_named(runs, keys, message):
    write_sites(runs)
    with pytest.raises(fedlab.InputError, match=message):
        assemble(*KEYS, "data.path=data", *keys)


def test_runs_are_compared_by_their_forecast_and_not_by_the_features_signs():
    federation = assemble("method=cfl_federated", "data.rows=100", "dtype=float64")
    federation.train(1)
    strategy = federation.strategy
    before = strategy.comparable()
    strategy.model["features.weight"][0] *= -1
    strategy.model["features.bias"][0] *= -1
    strategy.model["forecast.weight"][:, 0] *= -1
    assert gap(before, strategy.comparable()) < 1e-12
    x = federation.data.splits["test"].x
    errors = x[:, 1:].flatten(1) @ before["weight"].T + before["bias"] - x[:, 0]
    loss = (errors / strategy.model["scale"]).square().mean()
    assert loss == pytest.approx(federation.evaluate(1)[0]["loss"])
