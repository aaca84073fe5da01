from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from scipy.optimize import minimize
from sklearn.cross_decomposition import CCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from centralized.cfl import CausalFeatureLearner, CFLMonitor, detection_report
from centralized.cfl.plant import Plant
from fedlab import InputError
from fedlab.core.tensor_files import serialise
from fedlab.support.versions import RUN_FORMAT

PLANT = Plant.of(0)
TRAIN, NORMAL, NEW = (PLANT.run(700, np.random.default_rng(seed)) for seed in range(3))
NEED_NO_ORDER = {"check_methods_sample_order_invariance", "check_methods_subset_invariance"}


@pytest.fixture(scope="module")
def monitor():
    return CFLMonitor().fit(TRAIN).calibrate(NORMAL)


@pytest.mark.parametrize(
    ("estimator", "reads_earlier_rows"),
    [
        (CausalFeatureLearner(n_lags=1), False),
        (CFLMonitor(("T2", "R"), n_lags=1, alpha=0.2), False),
        (CausalFeatureLearner(), True),
        (CFLMonitor(alpha=0.3), True),
    ],
)
def test_scikit_learns_checks_pass_but_for_shuffling_a_time_series(estimator, reads_earlier_rows):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert set(failed) <= (NEED_NO_ORDER if reads_earlier_rows else set()), failed
    assert sum(r["status"] == "passed" for r in results) > 35


def test_without_invariance_the_features_are_scikit_learns_canonical_variates():
    x, y = TRAIN[:, :6], TRAIN[:, 6:9]
    ours = CausalFeatureLearner(2, n_lags=1, invariance=0, ridge=1e-12)
    ours = ours.fit(x, y, np.zeros(len(x))).transform(x)
    theirs = CCA(2, tol=1e-14, max_iter=5000).fit(x, y).transform(x)
    np.testing.assert_allclose(np.abs(np.corrcoef(ours.T, theirs.T)[:2, 2:]), np.eye(2), atol=1e-5)
    np.testing.assert_allclose(np.cov(ours.T, bias=True), np.eye(2), atol=1e-9)


def test_the_three_statistics_equal_their_definitions():
    fitted = CFLMonitor(n_components=5, ridge=1e-12).fit(TRAIN)
    past, target = np.hstack([TRAIN[1:-1], TRAIN[:-2]]), TRAIN[2:]
    features = fitted.learner_.transform

    def distance(rows, reference):
        centred = rows - reference.mean(0)
        return np.sum(centred @ np.linalg.inv(np.cov(reference.T, bias=True)) * centred, 1)

    def errors(x):
        return x[2:] - np.column_stack([features(x)[1:-1], np.ones(len(x) - 2)]) @ forecast

    forecast = linalg.lstsq(np.column_stack([features(TRAIN)[1:-1], np.ones(len(past))]), target)[0]
    t2 = distance(features(NEW)[2:], features(TRAIN)[1:-1])
    rest = distance(np.hstack([NEW[2:], NEW[1:-1]]), past) - t2
    found = fitted.read(NEW).values
    for name, expected in (("T2", t2), ("R", rest), ("E", distance(errors(NEW), errors(TRAIN)))):
        np.testing.assert_allclose(found[name][2:], expected, rtol=1e-7)


@given(st.integers(0, 10**6))
def test_units_and_offsets_change_no_statistic(seed):
    rng, x = np.random.default_rng(seed), TRAIN[:320, :5]
    scale, offset = 10.0 ** rng.uniform(-4, 4, 5), rng.uniform(-50, 50, 5)
    plain, moved = (
        CFLMonitor(n_components=3).fit(each).score_samples(each)
        for each in (x, (x + offset) * scale)
    )
    np.testing.assert_allclose(moved, plain, rtol=1e-6)


def test_no_window_crosses_from_one_run_to_the_next():
    runs, labels = [TRAIN[:300], TRAIN[300:] + 3], np.repeat(["a", "b"], [300, 400])
    one = CausalFeatureLearner().fit(np.vstack(runs), environments=labels)
    other = CausalFeatureLearner().fit(np.vstack(runs[::-1]), environments=labels[::-1])
    np.testing.assert_allclose(one.components_, other.components_, atol=1e-8)


def test_warm_up_rows_are_flagged_and_no_row_reads_the_future(monitor):
    readings = monitor.read(NEW[:50] + 100)
    assert readings.warm_up.tolist() == [True] * 2 + [False] * 48
    assert readings.alarms.tolist() == (monitor.predict(NEW[:50] + 100) == -1).tolist()
    assert readings.alarms.tolist() == (~readings.warm_up).tolist()
    np.testing.assert_allclose(monitor.read(NEW[:9]).excess, monitor.read(NEW).excess[:9])
    assert monitor.read(NEW[:1]).warm_up.tolist() == [True]


@given(st.lists(st.integers(1, 39), max_size=8, unique=True))
def test_a_stream_reads_as_the_whole_run_does_however_it_is_cut(monitor, cuts):
    run, stream = NEW[:40] + 3 * (np.arange(24) == 5), monitor.stream()
    parts = [stream.update(x[0] if len(x) == 1 else x) for x in np.split(run, sorted(cuts))]
    for name in ("excess", "warm_up", "alarms", "contributions"):
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_allclose(joined, getattr(monitor.read(run), name), atol=1e-9)


def test_a_stream_survives_a_bad_row(monitor):
    stream = monitor.stream()
    stream.update(NEW[:5])
    with pytest.raises(ValueError, match="NaN"):
        stream.update(NEW[5] * np.nan)
    assert stream.update(NEW[5]).excess == pytest.approx(monitor.read(NEW[:6]).excess[5:])


def test_a_contribution_is_the_fall_that_the_best_correction_of_that_variable_gives():
    fitted, run = CFLMonitor(("T2", "R", "E")).fit(TRAIN), NEW[:3] + 4 * (np.arange(24) == 7)
    readings = fitted.read(run)

    def statistic(correction, variable):
        values = fitted.read(run + np.outer(correction, np.arange(24) == variable)).values
        return sum(values[name][-1] / limit for name, limit in fitted.limits_.items())

    for variable in (2, 7):
        least = minimize(statistic, np.zeros(3), (variable,)).fun
        share = 1 - least / statistic(np.zeros(3), variable)
        assert readings.contributions[-1, variable] == pytest.approx(share, abs=1e-4)


@pytest.mark.parametrize("sensor", [0, 11, 23])
def test_every_alarm_of_a_large_sensor_fault_names_that_sensor(monitor, sensor):
    readings = monitor.read(NEW + 5 * (np.arange(24) == sensor))
    assert readings.alarms[2:].all()
    assert set(readings.contributions[2:].argmax(1)) == {sensor}


@pytest.mark.parametrize("variables", [2, 4])
def test_a_faulty_sensor_is_named_among_few_too(variables):
    fitted = CFLMonitor().fit(TRAIN[:, :variables])
    for faulty in np.eye(variables, dtype=bool):
        assert (fitted.read(NEW[:, :variables] + 30 * faulty).suspects[2:] == faulty).all()


def test_variables_that_the_statistic_cannot_tell_apart_are_all_suspects():
    readings = CFLMonitor(("T2",), n_components=2).fit(TRAIN).read(NEW + 99 * (np.arange(24) == 5))
    assert readings.alarms.any()
    assert (readings.suspects == readings.alarms[:, None]).all()


@pytest.mark.parametrize("environments", [None, np.arange(700) >= 400])
def test_no_window_crosses_a_change_of_run(environments):
    runs, x = np.arange(700) >= 200, TRAIN[:, :3]
    starts = [t for t in range(1, 700) if t != 200 and (environments is None or t != 400)]
    starts = np.array(starts)
    ours = CausalFeatureLearner(n_lags=1).fit(x, environments=environments, runs=runs)
    labels = None if environments is None else environments[starts]
    pairs = CausalFeatureLearner(n_lags=1).fit(x[starts - 1], x[starts], labels)
    np.testing.assert_allclose(ours.components_, pairs.components_, atol=1e-10)


def test_limits_are_the_calibration_runs_order_statistics():
    fitted = CFLMonitor(("T2",), alpha=0.05).fit(TRAIN).calibrate(NORMAL[:100])
    values = np.sort(fitted.read(NORMAL[:100]).values["T2"][1:])  # 99 of them
    assert fitted.limits_["T2"] == pytest.approx(values[94])


def test_invariance_keeps_the_features_t2_quiet_at_a_new_operating_point():
    sites, points = np.arange(700) // 140, np.array([-2, 1, 0, 2, -1])
    x, moved = TRAIN + np.outer(points[sites], PLANT.moves[0]), NEW + 8 * PLANT.moves[0]
    monitors = (CFLMonitor(("T2",), invariance=each, ignore_shifts=False) for each in (0, 100))
    rates = [
        np.mean(each.fit(x, environments=sites).calibrate(NORMAL).predict(moved) < 0)
        for each in monitors
    ]
    assert rates[0] > 0.9
    assert rates[1] < 0.1


def test_it_saves_and_loads_with_its_columns_names():
    frame = pd.DataFrame(TRAIN, columns=[f"Größe {n}" for n in range(24)])
    (fitted := CFLMonitor(alpha=0.02).fit(frame)).save("deep/monitor.safetensors")
    loaded = CFLMonitor.load("deep/monitor.safetensors")
    assert loaded.get_params() == fitted.get_params()
    assert loaded.variables_ == list(frame.columns)
    np.testing.assert_array_equal(loaded.score_samples(frame), fitted.score_samples(frame))
    np.testing.assert_array_equal(
        loaded.learner_.transform(frame), fitted.learner_.transform(frame)
    )
    assert loaded.stream().update(frame.iloc[0]).warm_up.tolist() == [True]
    with pytest.raises(ValueError, match="same order"):
        loaded.predict(frame[frame.columns[::-1]])
    with pytest.raises(InputError, match="holds a CFLMonitor, not a CausalFeatureLearner"):
        CausalFeatureLearner.load("deep/monitor.safetensors")


def test_it_works_in_a_pipeline_with_classes_as_text():
    labels = np.where(TRAIN[:, 0] > 0, "high", "low")
    features = make_pipeline(StandardScaler(), CausalFeatureLearner(n_lags=1)).fit_transform(
        TRAIN, labels
    )
    assert features.shape == (700, 1)
    assert abs(np.corrcoef(features[:, 0], labels == "high")[0, 1]) > 0.75


@pytest.mark.parametrize(
    ("x", "options", "environments", "message"),
    [
        (np.where(np.arange(24) == 3, np.nan, TRAIN), {}, None, "NaN"),
        (np.where(np.arange(24) == 3, 0.1, TRAIN), {}, None, "constant: 3"),
        (TRAIN[:, 0], {}, None, "2D array"),
        (TRAIN[:50], {}, None, "Too few rows: n_samples=50 gives 48 windows"),
        (TRAIN, {}, [0, 1], "environments has shape"),
        (TRAIN, {}, np.arange(700) % 2, "changes every few rows"),
        (TRAIN, {}, np.arange(700) > 697, "too few rows in a row: True"),
        (TRAIN, {}, [np.nan] * 700, "missing value"),
        (TRAIN, {"n_lags": 0}, None, "Bad value for n_lags"),
        (TRAIN, {"n_components": 2.5}, None, "Bad value for n_components"),
        (TRAIN, {"invariance": -1}, None, "Bad value for invariance"),
        (TRAIN, {"alpha": 5}, None, "Bad value for alpha"),
        (TRAIN, {"statistics": "T2"}, None, "should list"),
        (TRAIN, {"statistics": ["R"], "n_lags": 1, "n_components": 24}, None, "nothing for R"),
    ],
)
def test_bad_input_is_named(x, options, environments, message):
    with pytest.raises(ValueError, match=message):
        CFLMonitor(**options).fit(x, environments=environments)


def test_too_short_a_run_for_the_limits_is_refused(monitor):
    limits = dict(monitor.limits_)
    with pytest.raises(InputError, match="at least 301 normal rows"):
        monitor.calibrate(NORMAL[:300])
    assert monitor.limits_ == limits


@pytest.mark.parametrize(
    "x",
    [
        TRAIN[:80],
        TRAIN[:300],
        TRAIN[:80, :2],
        np.hstack([TRAIN, NORMAL, NEW, NEW[::-1], TRAIN[::-1]])[:400],
    ],
)
def test_a_fit_on_too_few_rows_sets_no_limits(x):
    fitted = CFLMonitor().fit(x)
    assert fitted.limits_ == {}
    for score in (fitted.predict, fitted.read, fitted.score_samples, fitted.stream().update):
        with pytest.raises(InputError, match=r"no limits yet.* at least 301 other normal rows"):
            score(x)


def test_a_short_fit_gets_limits_from_calibration_or_from_a_larger_alpha():
    calibrated = CFLMonitor().fit(TRAIN[:80]).calibrate(NORMAL)
    assert np.mean(calibrated.predict(NEW) < 0) < 0.03
    assert 0 < np.mean(CFLMonitor(alpha=0.1).fit(TRAIN[:80, :3]).predict(NEW[:, :3]) < 0) < 0.2


@pytest.mark.parametrize("x", [TRAIN, TRAIN.astype("float32"), np.vstack([TRAIN[-99:], NORMAL])])
def test_rows_of_the_fit_cannot_set_its_limits(monitor, x):
    with pytest.raises(InputError, match="repeat those of the fit"):
        monitor.calibrate(x)


def test_a_report_counts_by_hand():
    alarms = np.array([0, 0, 1, 0, 0, 0, 1, 0, 1, 1, 1, 0], bool)
    assert detection_report(alarms, 5, warm_up=1) == (4 / 7, 1 / 4, 3)
    assert detection_report(np.where(alarms, -1, 1), 5, in_a_row=1) == (4 / 7, 1 / 5, 1)
    assert detection_report(alarms, 5, in_a_row=4).delay is None
    assert detection_report(alarms, 11).delay is None
    with pytest.raises(InputError, match="without its false alarms"):
        detection_report(alarms, 0)
    with pytest.raises(InputError, match="Booleans"):
        detection_report(alarms.astype(int), 5)


def test_m_and_v_are_the_last_errors_mean_and_size():
    fitted = CFLMonitor(window=5).fit(TRAIN).calibrate(NORMAL)
    values = fitted.read(NEW[:40]).values
    chart = fitted._charts()["E"]
    errors = [chart.residuals(NEW[t - 2 : t + 1][None, ::-1])[0] for t in range(2, 40)]
    assert np.isnan(values["M"][:6]).all()
    for t in range(6, 40):
        last = np.array(errors[t - 6 : t - 1])
        assert values["M"][t] == pytest.approx(5 * np.square(last.mean(0)).sum())
        assert values["V"][t] == pytest.approx(np.square(last).sum(1).mean())


@pytest.mark.parametrize(
    ("statistic", "error"),
    [("M", np.full(700, 0.55)), ("V", np.random.default_rng(9).normal(0, 1, 700))],
)
def test_each_finds_a_faint_fault_that_single_rows_miss_and_names_its_sensor(statistic, error):
    faulty = NEW + np.outer(error, np.arange(24) == 7)
    lasting, instant = (
        CFLMonitor(names).fit(TRAIN).calibrate(NORMAL) for names in ([statistic], ["T2", "R", "E"])
    )
    found = lasting.read(faulty)
    assert instant.read(faulty).alarms.mean() < 0.3 < 0.8 < found.alarms.mean()
    assert found.suspects[found.alarms, 7].mean() > 0.9
    assert lasting.read(NEW).alarms.mean() < 0.02


def test_a_short_calibration_leaves_m_and_v_out():
    short, instant = (
        CFLMonitor(*names).fit(TRAIN).calibrate(NORMAL[:400]) for names in ((), [("T2", "R", "E")])
    )
    assert short.limits_ == instant.limits_
    assert list(short.calibrate(NORMAL).limits_) == ["T2", "R", "E", "M", "V"]


def test_a_runs_own_model_is_no_monitor_and_not_called_newer():
    Path("model.safetensors").write_bytes(serialise({}, {"format": RUN_FORMAT}))
    with pytest.raises(InputError, match="not a saved CFLMonitor"):
        CFLMonitor.load("model.safetensors")
