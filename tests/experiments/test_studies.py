"""The studies behind the pages' tables: what they choose, and what they print."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import fedlab
from experiments.studies import fal, leaderboard, published, study
from experiments.studies.study import Arm, Study
from tests.helpers import BASELINES, METHODS, VARIANTS

pytestmark = pytest.mark.usefixtures("no_charts")
KEYS = "model=linear data.max_train=200 data.validation=0.25 clients=2 rounds=2 dtype=float64"
KEYS += " partition.seed=0"
RATES = (0.001, 0.5, 0.01)
ARMS = {
    "fedavg": Arm("method=fedavg", {"train.lr": RATES}),
    "local": Arm("method=local", tuned_as="fedavg"),
}
SMALL = Study("small", KEYS, ARMS, "accuracy", (), tuning_seeds=(100,), seeds=range(3))


class InThisProcess(Executor):
    def map(self, function, *arguments):
        return map(function, *arguments)


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    monkeypatch.setattr(study, "ProcessPoolExecutor", lambda *_: InThisProcess())


def metrics_of(keys):
    return fedlab.run(*KEYS.split(), *keys.split(), quiet=True).metrics


def test_a_study_tunes_on_validation_data_and_pairs_fresh_seeds(capsys):
    SMALL.execute()
    printed = capsys.readouterr().out
    tuned = [metrics_of(f"method=fedavg train.lr={lr} seed=100")["val_accuracy"] for lr in RATES]
    for lr, score in zip(RATES, tuned):
        assert f"train.lr={lr}: val_accuracy {score:.4f}" in printed
    best = f"train.lr={RATES[np.argmax(tuned)]}"
    fedavg, local = (
        [100 * metrics_of(f"method={name} {best} seed={seed}")["accuracy"] for seed in range(3)]
        for name in ARMS
    )
    low, high = stats.ttest_rel(local, fedavg).confidence_interval()
    own = f"{np.mean(local):.2f} ± {stats.sem(local) * stats.t.ppf(0.975, 2):.2f}"
    gain = f"{(low + high) / 2:+.2f} ± {(high - low) / 2:.2f}"
    assert f"| local | `{best}` | {own} | {gain} |" in printed


def test_a_study_reuses_its_finished_runs_and_none_from_other_settings():
    tiny = replace(SMALL, arms={"fedavg": Arm("method=fedavg")}, seeds=range(2))
    first, again = (tiny.execute()["fedavg"] for _ in range(2))
    assert [run.history for run in first] == [run.history for run in again]  # with their seconds
    with pytest.raises(fedlab.InputError, match="from other settings"):
        replace(tiny, keys=f"{KEYS} train.epochs=2").execute()


def test_a_study_whose_tuning_would_see_test_rows_is_refused():
    with pytest.raises(fedlab.InputError, match="the other seeds' test rows"):
        replace(SMALL, keys=KEYS.replace("partition.seed=0", "")).execute()


def test_pfllibs_partition_deals_each_row_once_and_fills_no_client_that_is_full():
    labels = np.random.default_rng(0).integers(10, size=8000)
    parts = published.pfllib_partition(labels)
    held = [np.concatenate(part) for part in parts]
    assert sorted(np.concatenate(held)) == list(range(8000))
    for (train, _), rows in zip(parts, held):
        assert len(train) == int(0.75 * len(rows)) >= 30
        counts = np.bincount(labels[rows])  # a class's last row may fall to the last client
        assert counts[: np.flatnonzero(counts > 1)[-1]].sum() < 400


def test_the_leaderboard_has_every_general_method_with_the_same_effort():
    arms = {name: arm for each in leaderboard.STUDIES for name, arm in each.arms.items()}
    general = {
        keys[0].removeprefix("method=") for keys in (METHODS | VARIANTS | BASELINES).values()
    }
    with_another_aim = {"fal", "fal_moreau", "fal_zo", "salaad_federated"}
    assert set(arms) == general - with_another_aim
    assert {len(arm.candidates()) for arm in arms.values()} == {6}


def test_foolbox_scores_the_saved_model_on_the_runs_own_test_samples():
    keys = "method=fal attack.eps=0.1 train.lr=0.5 dtype=float32 rounds=4 data.max_test=200"
    run = fedlab.run(*KEYS.split(), *keys.split(), quiet=True)
    assert run.metrics["robust_accuracy"] < run.metrics["accuracy"] - 0.1
    assert fal.by_foolbox(run) == pytest.approx(run.metrics["robust_accuracy"], abs=0.02)
