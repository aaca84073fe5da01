"""privacy.score_noise, against plain loops and the noise's closed form."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants import RDPAccountant
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

import fedlab
from fedlab import InputError
from fedlab.core import accounting
from fedlab.core.accounting import Steps
from fedlab.nodes.budget import Draw, Ledger
from fedlab.setup import make_setup
from tests.helpers import assemble, blobs, module_of, saved, trained

pytestmark = pytest.mark.usefixtures("no_charts")
TINY = "privacy.score_noise=1e-9"
VARIANCE = 4**2 / 12  # of the label's range in the schema


def private(*keys):
    Path("schema.yaml").write_text("classes: [0, 1, 2]")
    data = saved(blobs([90, 40, 70]))
    return "privacy=records", "dtype=float64", *data, "data.schema=schema.yaml", *keys


def table(task):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(120), rng.integers(1, 6, 120))
    x = rng.uniform(-1, 1, len(patients))
    y = x + rng.normal(0, 0.5, len(x))
    columns = {"site": patients % 3, "patient": patients, "x": x}
    pd.DataFrame(columns | {"y": y if task == "regression" else 1 * (y > 0)}).to_csv(
        "t.csv", index=False
    )
    rest = ", y: {range: [-2, 2]}}" if task == "regression" else "}\nclasses: [0, 1]"
    Path("schema.yaml").write_text("columns: {x: {range: [-1, 1]}" + rest)
    keys = ("data=file", "data.path=t.csv", "data.label=y", "data.client=site", "model=linear")
    more = ("data.group=patient", "data.schema=schema.yaml", f"data.task={task}", "dtype=float64")
    return *keys, *more, "privacy=records", TINY


@pytest.mark.parametrize(
    "keys", ["engine=local", "engine=messages", "aggregator=secure", "method=fedper model=mlp"]
)
def test_with_next_to_no_noise_they_are_the_exact_scores(keys):
    keys = private("privacy.seeded=true", "data.validation=0.2", *keys.split())
    exact, noisy = (trained(*keys, *more, rounds=1).evaluate(1) for more in ((), (TINY,)))
    for name in ("accuracy", "balanced_accuracy"):
        for split in ("", "val_"):
            found = noisy[0][f"{split}noisy_{name}"]
            assert found == pytest.approx(exact[0][split + name], abs=1e-7)
    assert not exact[0].keys() & noisy[0].keys() - {"eval_bytes_down"}
    assert noisy[1] == []


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_patient_counts_once_and_a_loss_up_to_the_clip(task):
    federation = trained(*table(task), "privacy.score_clip=0.3", rounds=1)
    test, model = federation.data.splits["test"], module_of(federation, federation.strategy.model)
    outputs, patients = model(test.x).detach(), np.array(federation.data.groups["test"])
    found, weights = federation.evaluate(1)[0], 1 / np.bincount(patients)[patients]
    if task == "regression":
        losses = (outputs[:, 0] - test.y).square().numpy()
        assert losses.min() < 0.3 < losses.max()
        assert found["noisy_loss"] == pytest.approx(
            VARIANCE * np.average(losses.clip(0, 0.3), None, weights)
        )
    else:
        assert found["noisy_accuracy"] == pytest.approx(
            np.average(outputs.argmax(1) == test.y, None, weights)
        )
        assert found["noisy_balanced_accuracy"] == pytest.approx(
            balanced_accuracy_score(test.y, outputs.argmax(1), sample_weight=weights)
        )


def test_weights_that_overflow_count_as_the_clip():
    federation = assemble(*table("regression"))
    federation.strategy.model = {n: w + 1e300 for n, w in federation.strategy.model.items()}
    assert federation.evaluate(1)[0]["noisy_loss"] == pytest.approx(2 * VARIANCE)


def test_the_noise_is_normal_with_the_stated_deviation_and_new_each_time():
    exact, noisy = (
        assemble(*private("train.lr=0", *more)) for more in ((), ("privacy.score_noise=0.3",))
    )
    truth, found = exact.evaluate(1)[0], [noisy.evaluate(1)[0] for _ in range(150)]
    for name in ("accuracy", "balanced_accuracy"):
        errors = [(row[f"noisy_{name}"] - truth[name]) / row[f"noisy_{name}_se"] for row in found]
        assert 0.7 < np.std(errors) < 1.3
    errors = [(r["noisy_accuracy"] - truth["accuracy"]) / r["noisy_accuracy_se"] for r in found]
    assert stats.kstest(errors, "norm").pvalue > 1e-6
    samples = noisy.setup.sizes["test"].sum()
    assert found[0]["noisy_accuracy_se"] == pytest.approx(0.3 * (3 * 6) ** 0.5 / (2 * samples))


def test_a_whole_run_reports_them_and_nothing_exact():
    result = fedlab.run(*private("privacy.score_noise=1", "rounds=4", "out=run"), quiet=True)
    page = Path("run/report.html").read_text()
    assert all("noisy_" in name or name == "epsilon" for name in result.metrics)
    assert not any(client.get("accuracy") for client in result.summary["clients"])
    assert "the noise has a deviation of" in page
    assert "are exact" not in page
    assert f"epsilon of {accounting.epsilon((Steps(0.5, 1, 1),), 1e-5):.3g} after 4" in page


def test_scores_without_noise_are_refused():
    with pytest.raises(InputError, match="have no noise"):
        assemble(*private(TINY, "eval.metrics=[auroc]"))


def test_a_node_does_not_hold_its_rows_against_the_servers_limits():
    federation = assemble(*private())
    config = federation.setup.config
    config = config.model_copy(
        update={"attack": config.attack.model_copy(update={"clip": (0, 0.1)})}
    )
    with pytest.raises(InputError, match="cut into the data"):
        make_setup(config, federation.data)
    on_a_node = config.model_copy(update={"data": config.data.model_copy(update={"path": None})})
    assert make_setup(on_a_node, federation.data).config.attack.clip == (0, 0.1)


@given(st.lists(st.tuples(st.floats(1, 30), st.integers(1, 9)), min_size=1, max_size=4))
def test_scorings_merge_into_one_of_the_same_epsilon(scorings):
    (accountant := RDPAccountant()).history = [(noise, 1, count) for noise, count in scorings]
    (one,) = accounting.merged(Steps(*each) for each in accountant.history)
    expected = accountant.get_epsilon(1e-5, alphas=accounting._ORDERS)
    assert accounting.renyi_epsilon([one], 1e-5) == pytest.approx(expected)


def test_a_patient_pays_for_one_side_of_a_split_and_may_change_sides_between_splits():
    def spent(*draws):
        return Ledger(Path("empty"), None).spent(1e-5, *draws)

    def of(*noises):
        return accounting.epsilon((Steps(sum(each**-2 for each in noises) ** -0.5, 1, 1),), 1e-5)

    three, four = Steps(3, 1, 1), Steps(4, 1, 1)
    assert spent(Draw(three, "a"), Draw(four, "a", True)) == pytest.approx(of(3))
    assert spent(Draw(four, "a"), Draw(three, "a", True)) == pytest.approx(of(3))
    assert spent(Draw(three, "a"), Draw(four, "b", True)) == pytest.approx(of(3, 4))
    draws = (Draw(three, split, side) for split in "abcd" for side in (False, True))
    assert spent(*draws) >= of(3, 3, 3, 3)
