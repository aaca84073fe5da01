"""A run says when it learnt nothing, and why."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedlab
from fedlab.rounds.verdict import judge
from fedlab.runs.result import result_text
from tests.helpers import OTHER_METHODS, assemble, blobs, saved

pytestmark = pytest.mark.usefixtures("no_charts")


def noise(rate=None, rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=rows) if rate is None else rng.random(rows) < rate
    return {"x": rng.normal(size=(rows, 5)), "y": y * 1, "client": np.arange(rows) % 4}


def run(arrays, *keys):
    return fedlab.run(*saved(arrays), "rounds=4", "eval.every=0", "workers=1", *keys)


def test_a_rare_outcome_in_noise_is_called_what_it_is_everywhere(capsys):
    result = run(noise(0.04), "out=run")
    metrics, rate = result.metrics, f"{result.metrics['accuracy']:.4f}"
    assert metrics["accuracy"] == metrics["baseline_accuracy"] > 0.93
    assert metrics["balanced_accuracy"] == 0.5
    assert result.learnt is json.loads(Path("run/summary.json").read_text())["learnt"] is False
    for text in (result_text(result), Path("run/report.html").read_text(), capsys.readouterr().err):
        assert f"trivial predictor: {rate}" in text
        assert "learnt nothing" in text


def test_noise_is_not_taken_for_learning():
    assert run(noise(0.5)).learnt is False
    assert run(noise(), "train.lr=0.01").learnt is False


@pytest.mark.parametrize("values", [False, True])
def test_personal_models_that_know_only_their_clients_level_learnt_nothing(values):
    arrays = noise(None if values else 0.1)
    arrays["y"] = arrays["y"] + 5 * arrays["client"] if values else arrays["y"] ^ arrays["client"]
    result = run(arrays, "method=local", "model=linear")
    assert result.metrics["r2" if values else "accuracy"] > 0.8
    assert result.learnt is False
    assert "each client's own" in result_text(result)


def test_random_text_teaches_nothing():
    Path("texts").mkdir()
    for seed in range(2):
        letters = np.random.default_rng(seed).choice(list("abcdefgh"), 2000)
        Path(f"texts/{seed}.txt").write_text("".join(letters))
    keys = (*OTHER_METHODS["modular_experts"], "data=text", "data.path=texts", "rounds=2")
    result = fedlab.run(*keys)
    assert result.metrics["baseline_loss"] == pytest.approx(np.log(8), abs=0.05)
    assert result.learnt is False


@pytest.mark.parametrize("outcome", ["common", "rare", "value"])
def test_a_model_that_learnt_gets_no_warning(outcome):
    arrays = noise()
    x = arrays["x"][:, 0]
    arrays["y"] = {"common": (x > 0) * 1, "rare": (x > 1.7) * 1, "value": x + arrays["y"]}[outcome]
    result = run(
        arrays, "model=linear", "train.epochs=3", f"train.lr={0.02 if outcome == 'value' else 0.5}"
    )
    assert (result.learnt, result.summary["verdict"]) == (True, None)


@pytest.mark.parametrize(
    ("scale", "keys", "cause"),
    [
        (65535, "", "unscaled inputs, which reach 10,000"),
        (1e-5, "", "unscaled inputs, which span under"),
        (1, "train.lr=1e6 model=linear", "train.lr below 1e+06"),
        (1, "train.lr=50", "train.lr below 50"),
        (1, "faults.clients=1", "faults.clients"),
    ],
)
def test_the_likely_cause_is_named(scale, keys, cause):
    arrays = blobs([60] * 3)
    arrays |= {name: scale * arrays[name] for name in ("x", "x_test")}
    result = run(arrays, "dtype=float64", *keys.split())
    assert cause in result.summary["verdict"]
    assert result.summary["verdict"] in result.summary["notes"]


def test_a_run_that_diverges_on_unscaled_inputs_names_them():
    arrays = noise()
    with pytest.raises(fedlab.RunError, match="unscaled inputs"):
        run(arrays | {"x": 65535 * arrays["x"]})


def test_probabilities_that_tell_who_is_at_risk_count_as_learning():
    arrays = noise(rows=4000)
    arrays["y"] = ((arrays["x"][:, 0] > 1) & (arrays["y"] > 0.7)) * 1  # a risk of 24% at most
    result = run(arrays, "model=linear")
    assert result.metrics["accuracy"] <= result.metrics["baseline_accuracy"]
    assert result.learnt
    assert "but its loss" in result.summary["verdict"]


def verdict_on(personalised=False, **scores):
    federation = assemble(*saved(noise(0.04)))
    return judge([scores], 200, federation.setup, federation.census, personalised=personalised)


def test_a_model_that_trades_accuracy_for_a_rare_class_has_learnt():
    scores = {"accuracy": 0.85, "baseline_accuracy": 0.96, "baseline_balanced_accuracy": 0.5}
    scores |= {"loss": 0.4, "baseline_loss": 0.17}
    verdict = verdict_on(**scores, balanced_accuracy=0.85, balanced_accuracy_se=0.07)
    assert verdict.learnt
    assert "Do not judge this model by its accuracy" in verdict.note
    assert verdict_on(**scores, balanced_accuracy=0.6, balanced_accuracy_se=0.07).learnt is False


def test_a_baseline_that_is_a_range_must_be_beaten_at_its_top():
    scores = {"baseline_accuracy_low": 0.94, "baseline_accuracy_high": 0.985}
    assert "0.9400 to 0.9850" in verdict_on(accuracy=0.985, **scores).note
    assert verdict_on(accuracy=1.0, **scores).learnt
    scores |= {"partial_balanced_accuracy": 0.5, "partial_baseline_balanced_accuracy": 0.5}
    verdict = verdict_on(accuracy=0.96, loss=0.2, partial_balanced_accuracy_se=0.1, **scores)
    assert "its partial balanced accuracy" in verdict.note


def test_a_lead_on_a_few_patients_with_many_visits_is_not_taken_as_clear():
    scores = {"accuracy": 0.75, "baseline_accuracy": 0.5, "loss": 0.55, "baseline_loss": 0.69}
    scores |= {"balanced_accuracy": 0.75, "baseline_balanced_accuracy": 0.5}
    rows, verdicts = [scores | {"balanced_accuracy_se": 0.052}], []
    for visits in (1, 6):
        run = assemble(
            *saved(
                noise(0.5, rows=360)
                | {"group": np.arange(360) // visits, "client": np.zeros(360, int)}
            )
        )
        verdicts.append(judge(rows, 72, run.setup, run.census, personalised=False))
    assert [each.learnt for each in verdicts] == [True, None]
    assert "only 12 independent" in verdicts[1].note
