import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from sklearn.covariance import EmpiricalCovariance
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA

import fedlab
from centralized.cfl import CFLMonitor
from centralized.cfl.plant import Plant
from centralized.cfl.series import windows
from experiments.recipes.cfl import baselines
from tests.tables import as_csv

TRAIN, NORMAL, NEW = (Plant.of(0).run(400, np.random.default_rng(n))[:, :5] for n in range(3))
FAULTY = NEW + 4 * np.outer(np.arange(400) >= 100, np.arange(5) == 0)
NAMES = ["=<b>flow", "b", "c", "d", "e"]
KEYS = ("method=cfl", "data.path=train.csv", "data.calibration=normal.csv", "model.components=3")


@pytest.fixture
def files():
    for name, x in (("train", TRAIN), ("normal", NORMAL), ("part", TRAIN[30:380])):
        Path(f"{name}.csv").write_text(as_csv(x.tolist(), NAMES))
    Path("faulty.csv").write_text(as_csv(FAULTY[:, ::-1].tolist(), NAMES[::-1]))
    Path("gap.csv").write_text(as_csv([*NEW[:2].tolist(), [""] * 5, *NEW[2:].tolist()], NAMES))


def test_own_runs_get_the_librarys_alarms_in_the_report_the_csv_and_predictions(files):
    keys = (*KEYS, "data.monitor=faulty.csv", "data.onset=100", "method.repeats=2")
    result = fedlab.run(*keys, "out=run")
    alarms = CFLMonitor(n_components=3).fit(TRAIN).calibrate(NORMAL).predict(FAULTY) < 0
    expected = {"detection_rate": alarms[100:].mean(), "false_alarm_rate": alarms[3:100].mean()}
    assert result.metrics == pytest.approx(expected)
    assert alarms[100:].mean() > 0.9
    assert [row[0] for row in result.summary["tables"][0]["rows"]] == ["CFL", *baselines.FAMILIES]

    lines = list(csv.DictReader(Path("run/alarms.csv").read_text("utf-8-sig").splitlines()))
    assert [int(line["row"]) for line in lines] == (np.flatnonzero(alarms) + 2).tolist()
    assert lines[-1]["variables"].startswith("'=<b>flow")
    page = Path("run/report.html").read_text()
    assert "&lt;b&gt;flow" in page
    assert "<b>flow" not in page
    assert (fedlab.predict("run", "faulty.csv").values == "alarm").tolist() == alarms.tolist()


def test_a_column_of_environments_cuts_training_and_calibration_at_every_change(no_drawing):
    modes, stretches = np.array(list("ab"))[np.arange(400) // 50 % 2], np.arange(400) // 50
    train, normal = (x + 50 * (modes == "b")[:, None] for x in (TRAIN, NORMAL))
    for name, x in (("train", train), ("normal", normal)):
        rows = [[*row, mode] for row, mode in zip(x.tolist(), modes)]
        Path(f"{name}.csv").write_text(as_csv(rows, [*NAMES, "mode"]))
    result = fedlab.run(*KEYS, "data.environment=mode")
    expected = CFLMonitor(n_components=3).fit(train, environments=modes)
    expected.calibrate(normal, stretches)
    found = CFLMonitor.load(result.folder / "model.safetensors")
    assert found.limits_ == pytest.approx(expected.limits_)
    np.testing.assert_allclose(found.learner_.eigenvalues_, expected.learner_.eigenvalues_)
    (note,) = result.summary["notes"]  # on the 400 rows, and none on the environments
    assert note.startswith("The statistics M, V are left out")
    assert result.summary["tables"][-1]["title"].endswith("that raise no alarm")
    with pytest.raises(fedlab.InputError, match="row 52: mode changes"):
        fedlab.predict(result.folder, "normal.csv")


def test_the_alarm_rate_is_of_the_rows_that_can_be_scored(files, no_drawing):
    Path("short.csv").write_text(as_csv((100 * NEW[:6]).tolist(), NAMES))
    assert fedlab.run(*KEYS, "data.monitor=short.csv").metrics == {"alarm_rate": 1}


@pytest.mark.parametrize(
    ("copy", "onset"),
    [
        (TRAIN, []),
        (NORMAL[50:55], []),
        (np.vstack([NEW[::-1], NORMAL[200:]]).astype("float32"), []),
        (np.vstack([NORMAL[:100], FAULTY[::-1].repeat(8, 0)]), ["data.onset=100"]),
    ],
)
def test_a_watched_run_that_repeats_normal_rows_is_left_out(files, no_drawing, copy, onset):
    Path("watched").mkdir()
    Path("faulty.csv").rename("watched/faulty.csv")
    keys = (*KEYS, "data.monitor=watched", "method.baselines=false", *onset)
    alone = fedlab.run(*keys, "out=alone")
    Path("watched/again.csv").write_text(as_csv(copy.tolist(), NAMES))
    both = fedlab.run(*keys, "out=both")
    assert both.metrics == alone.metrics
    assert Path("both/alarms.csv").read_bytes() == Path("alone/alarms.csv").read_bytes()
    assert any(n.endswith("no test: again. They are left out.") for n in both.summary["notes"])


def test_a_baselines_search_widens_to_the_window_that_the_process_needs():
    """Each row all but repeats the one five rows earlier, which a window of four cannot see."""
    noise = np.random.default_rng(0).standard_normal((3, 500, 2))
    train, normal, _ = signal.lfilter([1], [1, 0, 0, 0, 0, -0.98], noise, axis=1)
    wide, capped, narrow = (
        baselines.tuned("Lagged Mahalanobis", [train], [normal], 0.01, np.random.default_rng(0), n)
        for n in (100, 5, None)
    )
    assert wide.window >= 6
    assert capped.window == narrow.window <= 4


@pytest.mark.parametrize("lengths", [[], [8]])
@pytest.mark.parametrize("name", ["PCA", "SFA"])
def test_planted_faults_are_scored_as_the_faulty_runs_themselves_are(name, lengths):
    rival = baselines.tuned(name, [TRAIN], [NORMAL], 0.05, np.random.default_rng(0), None)
    if lengths:
        rival = baselines.with_lasting(rival, [NORMAL], 0.05, np.random.default_rng(0), lengths)
    faults = [(1, np.linspace(0, 2, 400)), (4, np.sin(np.arange(400)))]
    alarms = [rival.alarms(NEW + np.outer(error, np.arange(5) == at))[4:] for at, error in faults]
    assert 0.1 < rival.share_found(NEW, faults) == pytest.approx(np.mean(alarms))


def test_baselines_get_the_lasting_statistics_if_cfl_has_them_and_find_a_faint_bias_by_them():
    train, normal, new = np.random.default_rng(0).standard_normal((3, 800, 3))

    def rivals(*statistics):
        monitor = CFLMonitor(statistics, n_components=2, alpha=0.05).fit(train).calibrate(normal)
        return baselines.rivals([train], [normal], monitor, lambda: np.random.default_rng(0), None)

    assert list(rivals("T2", "E")) == list(baselines.FAMILIES)
    found = rivals("T2", "E", "M", "V")
    assert len(found) == 2 * len(baselines.FAMILIES) - 1
    plain, lasting = found["PCA"], found["PCA with M and V"]
    biased = new + np.array([1.2, 0, 0])
    assert plain.alarms(biased).mean() < 0.3 < 0.9 < lasting.alarms(biased).mean()
    assert lasting.alarms(new).mean() < 0.08


def test_a_baseline_gets_no_limits_that_would_miss_their_rate():
    """For 1% false alarms, four statistics take 399 values, and two take 199."""
    short, shorter = (
        baselines.tuned("SFA", [TRAIN], [NORMAL[:n]], 0.01, np.random.default_rng(0), 100)
        for n in (350, 150)
    )
    assert len(short.limits) < 4
    assert shorter is None


def test_the_layout_of_tennessee_eastman_is_recognised(no_drawing):
    Path("tep").mkdir()
    rng = np.random.default_rng(0)
    np.savetxt("tep/d00.dat", rng.standard_normal((52, 300)), "%16.7e")
    np.savetxt("tep/d00_te.dat", rng.standard_normal((400, 52)), "%16.7e")
    for fault in range(1, 22):
        x = rng.standard_normal((170, 52))
        x[160:, 30 if fault in (3, 9, 15) else 0] += 99  # an analyser is not monitored
        np.savetxt(f"tep/d{fault:02}_te.dat", x, "%16.7e")
    metrics = fedlab.run("method=cfl", "data.path=tep", "method.baselines=false").metrics
    assert metrics["detection_rate_of_detectable"] == 1
    assert metrics["detection_rate"] == pytest.approx(18 / 21, abs=0.02)
    assert metrics["false_alarm_rate"] < 0.03


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["data.calibration=train.csv"], "repeats a training run"),
        (["data.calibration=part.csv"], "or a part of one"),
        (["data.monitor=part.csv"], "repeat rows of data.path or data.calibration"),
        (["data.monitor=normal.csv", "data.onset=100"], "would be no test: normal"),
        (["data.onset=100"], "needs runs with a fault"),
        (["data.monitor=faulty.csv", "data.onset=400"], "below the 400 rows"),
        (["method.alpha=0.001"], "at least 3001 normal rows"),
        (["data.environment=site"], "no column site"),
        (["data.ignore=[bb]"], "data.ignore: there is no bb"),
        (["data.monitor=gap.csv"], "empty rows above row 5"),
    ],
)
def test_bad_input_is_named(files, keys, message):
    chosen = dict(key.split("=") for key in (*KEYS, *keys))
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.run(*map("=".join, chosen.items()))


def values(charts, rows):
    return {name: chart.values(windows(NEW, rows)) for name, chart in charts.items()}


def lagged(x, rows):
    return np.hstack([x[rows - 1 - back : len(x) - back] for back in range(rows)])


def test_dynamic_pca_and_lagged_mahalanobis_are_scikit_learns():
    old, new = lagged(TRAIN, 3), lagged(NEW, 3)
    theirs, ours = PCA(0.9).fit(old), values(baselines.pca([TRAIN], 0.9, 3), 3)
    scores = theirs.transform(new)
    np.testing.assert_allclose(ours["T2"], np.square(scores / theirs.transform(old).std(0)).sum(1))
    np.testing.assert_allclose(
        ours["SPE"], np.square(new - theirs.inverse_transform(scores)).sum(1)
    )
    ours = values(baselines.mahalanobis([TRAIN], 3), 3)["D2"]
    np.testing.assert_allclose(ours, EmpiricalCovariance().fit(old).mahalanobis(new), rtol=1e-4)


def test_cvas_states_are_scikit_learns_canonical_variates():
    future, past = np.hsplit(lagged(TRAIN, 4), 2)
    theirs = CCA(3, tol=1e-14, max_iter=5000).fit(past, future)
    states = theirs.transform(lagged(NEW, 2)) / theirs.transform(past).std(0)
    ours = values(baselines.cva([TRAIN], 2, 0.3), 2)["Ts2"]
    np.testing.assert_allclose(ours, np.square(states).sum(1), rtol=1e-3)


def test_sfa_finds_a_slow_wave_among_fast_ones():
    waves = np.sqrt(2) * np.sin(np.outer(np.arange(2001), [1, 37, 91]) * 2 * np.pi / 500)
    x = waves @ np.random.default_rng(0).standard_normal((3, 3))
    charts, cut = baselines.sfa([x], 1, 1 / 3), windows(x, 2)
    steps = np.diff(waves[:, 0])
    np.testing.assert_allclose(charts["T2"].values(cut), waves[1:, 0] ** 2, atol=1e-3)
    np.testing.assert_allclose(charts["S2"].values(cut), steps**2 / np.mean(steps**2), atol=0.02)


def test_a_table_says_why_runs_do_not_compare(files, no_drawing):
    fedlab.run(*KEYS, "out=limits")
    fedlab.run(*KEYS, "data.monitor=faulty.csv", "out=watched")
    with pytest.raises(fedlab.InputError, match="no metric in common"):
        fedlab.compare("limits", "watched")
    with pytest.raises(fedlab.InputError, match="leave out --select"):
        fedlab.compare("watched", select="val_accuracy")
