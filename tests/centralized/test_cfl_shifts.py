import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal

from centralized.cfl import CFLMonitor
from centralized.cfl import moments as stats
from centralized.cfl.plant import Plant
from centralized.cfl.series import windows
from centralized.cfl.shifts import _long_run_covariance, find_shifts

PLANT = Plant.of(0)
TRAIN, NORMAL, NEW = (PLANT.run(700, np.random.default_rng(seed)) for seed in range(3))
MOVE, LINE = PLANT.moves[0], [-2, 1, 0, 2, -1]


def fitted(points, moves, named=True, columns=24, **options):
    sites = np.arange(700) * len(points) // 700
    x = TRAIN + np.reshape(points, (len(points), -1))[sites] @ np.atleast_2d(moves)
    return CFLMonitor(**options).fit(x[:, :columns], environments=sites if named else None)


def rate(monitor, x):
    return np.mean(monitor.predict(x)[2:] < 0)


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize(
    ("points", "moves", "new", "options"),
    [
        (LINE, MOVE, 8 * MOVE, {}),
        (LINE, MOVE, -30 * MOVE, {}),
        (LINE, MOVE, 8 * MOVE, {"named": False}),
        (LINE, MOVE, 8 * MOVE, {"n_lags": 1}),
        (LINE, MOVE, 8 * MOVE, {"n_lags": 3, "n_components": 4}),
        (LINE, 2 * MOVE, 16 * MOVE, {"columns": 4}),
        ([-1, 1], MOVE, 10 * MOVE, {}),
        ([[0, 0], [2, 0], [0, 2], [-2, -2]], PLANT.moves, [9, -7] @ PLANT.moves, {}),
    ],
)
def test_a_new_operating_point_raises_no_alarms_and_hides_no_fault(
    points, moves, new, options, calibrate
):
    ours, other = (fitted(points, moves, ignore_shifts=on, **options) for on in (True, False))
    columns = ours.n_features_in_
    for each in (ours, other) if calibrate else ():
        each.calibrate(NORMAL[:, :columns])
    moved = (NEW + new)[:, :columns]
    assert rate(ours, moved) < 0.03
    assert rate(other, moved) > 0.3
    assert rate(ours, moved + 12 * np.eye(columns)[1]) > 0.95
    found = ours.shifts_.T, np.atleast_2d(moves)[:, :columns].T
    assert len(ours.shifts_) == found[1].shape[1]
    assert np.degrees(linalg.subspace_angles(*found)).max() < 15  # a random line is near 80


@settings(max_examples=10)
@given(st.floats(-1e3, 1e3), st.integers(1, 3))
def test_no_residual_of_any_statistic_changes_along_a_shift(distance, lags):
    monitor = fitted(LINE, 3 * MOVE, columns=6, n_lags=lags, n_components=3)
    here = windows(NEW[:20, :6], lags + 1)
    charts = monitor._charts()
    assert list(charts) == ["T2", "R", "E"]
    for chart in charts.values():
        there = chart.residuals(here + distance * monitor.shifts_[0])
        np.testing.assert_allclose(there, chart.residuals(here), atol=1e-7)


@pytest.mark.parametrize("environments", [None, np.arange(700) // 140, np.arange(700) // 20])
def test_environments_that_do_not_differ_cost_nothing(environments):
    ours, other = (
        CFLMonitor(ignore_shifts=on).fit(TRAIN, environments=environments) for on in (True, False)
    )
    assert not len(ours.shifts_)
    np.testing.assert_array_equal(ours.score_samples(NEW), other.score_samples(NEW))


def test_a_jump_along_a_shift_raises_an_alarm_when_it_happens():
    alarms = fitted(LINE, MOVE).read(NEW + np.outer(np.arange(700) >= 20, 8 * MOVE)).alarms
    assert alarms[20]
    assert alarms[46:].mean() < 0.03


def test_a_faulty_sensor_is_named_at_a_new_operating_point_and_after_loading():
    (monitor := fitted(LINE, MOVE)).save("monitor.safetensors")
    x = NEW + 8 * MOVE + 6 * np.eye(24)[7]
    readings = CFLMonitor.load("monitor.safetensors").read(x)
    np.testing.assert_array_equal(readings.excess, monitor.read(x).excess)
    assert (readings.suspects[2:] == np.eye(24)[7]).all()


def test_sites_that_differ_in_every_direction_leave_the_changes_from_row_to_row():
    points = 20 * np.random.default_rng(0).standard_normal((7, 24))
    monitor = fitted(points, np.eye(24), columns=3)
    assert len(monitor.shifts_) == 3
    assert rate(monitor, NEW[:, :3] + 50) < 0.03
    assert rate(monitor, 6 * NEW[:, :3]) > 0.8


def test_the_noise_of_a_mean_is_that_of_an_autoregression_in_closed_form():
    x = signal.lfilter([1], [1, -0.5, -0.2], np.random.default_rng(0).standard_normal(50_000))
    moments = stats.Moments.of(stats.environments_of(x[:, None], None, None, None, 2))
    found = _long_run_covariance(moments.within, 1, 1e-9)
    assert found.item() == pytest.approx(1 / (1 - 0.5 - 0.2) ** 2, rel=0.1)


def test_a_directions_error_is_its_scatter_over_new_draws_of_the_noise():
    rng, sites = np.random.default_rng(0), np.arange(1000) // 200
    offsets, found = np.outer(np.array(LINE)[sites], [3, 4]), []
    for _ in range(150):
        x = signal.lfilter([1], [1, -0.6], rng.standard_normal((1000, 2)), axis=0) + offsets
        moments = stats.Moments.of(stats.environments_of(x, None, sites, None, 2))
        found.append(find_shifts(moments, 2, 1e-6, named=True))
    scatter = np.var([np.abs(each.directions[0]) for each in found], 0)
    stated = np.mean([np.diag(each.error) for each in found], 0)
    assert (scatter < stated).all()
    assert (stated < 3 * scatter).all()
