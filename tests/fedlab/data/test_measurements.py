from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from centralized.cfl.logs import read_log, read_sites
from centralized.cfl.series import windows
from fedlab import InputError
from fedlab.readers.measurements import Reading, read_measurements
from tests.tables import as_csv

X = np.random.default_rng(0).normal(20, 9, (12, 3)).round(4)
NAMES, ROWS = ["flow", "druck ä", "level"], X.tolist()
CLEAN = as_csv(ROWS, NAMES)


def read(text, name="run.csv", encoding="utf-8", **keys):
    Path(name).write_bytes(text.encode(encoding))
    return read_measurements(
        Path(name), Reading(**keys, encoding="cp1252" if encoding == "cp1252" else None)
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (as_csv(ROWS, NAMES, lambda x: str(x).replace(".", ","), delimiter=";"), "cp1252"),
        (as_csv(ROWS, [f" {name.upper()} " for name in NAMES], delimiter="\t"), "utf-16"),
        (f"Plant 2, export of 2024\n\n{CLEAN}\n\n", "utf-8"),
        (f"Plant 2,,\n,,\n{CLEAN},,\nSource: the historian,,\n", "utf-8"),
        (
            as_csv([[f"2024-01-{n + 1:02}", *r] for n, r in enumerate(ROWS)], ["day", *NAMES]),
            "utf-8",
        ),
    ],
)
def test_files_as_people_save_them_give_the_same_numbers(text, encoding):
    run = read(text, encoding=encoding)
    assert (run.names, run.x.tolist()) == (NAMES, ROWS)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("run.dat", lambda name: np.savetxt(name, X, "%16.7e")),
        ("run.csv", lambda name: np.savetxt(name, X, delimiter=",")),
        ("run.csv", lambda name: pd.DataFrame(X).to_csv(name, index=False)),
        ("run.csv", lambda name: pd.DataFrame(X).to_csv(name)),
        ("run.xlsx", lambda name: pd.DataFrame(X, columns=NAMES).to_excel(name, startrow=2)),
        ("run.parquet", lambda name: pd.DataFrame(X, columns=NAMES).to_parquet(name)),
        ("run.npy", lambda name: np.save(name, X)),
        ("run.npz", lambda name: np.savez(name, anything=X)),
    ],
)
def test_what_numpy_and_pandas_write_loses_no_row_and_gains_none(name, save):
    save(name)
    np.testing.assert_allclose(read_measurements(Path(name), Reading()).x, X)


def test_a_first_row_of_numbers_is_data_with_a_note_unless_the_user_says_otherwise():
    text = as_csv(ROWS, [400, 410, 420])
    assert len(read(text).x) == 13
    assert "data.header=true" in read(text).notes[0]
    assert read(text, header=True).names == ["400", "410", "420"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1.5, "", 2.5], "row 6, column druck ä is empty"),
        ([1.5, "Bad Input", 2.5], "row 6.*druck ä"),
        ([1.5, "inf", 2.5], "row 6.*druck ä"),
        ([1.5, 2.5, 3.5, 4.5], "row 6"),
    ],
)
def test_a_bad_cell_is_named(row, message):
    Path("run.csv").write_text(as_csv([*ROWS[:4], row, *ROWS[4:]], NAMES))
    with pytest.raises(InputError, match=message):
        read_log(Path("run.csv"), Reading())


@pytest.mark.parametrize("spelling", ["({})", "{}-", "{} kg"])
def test_a_column_of_oddly_spelled_numbers_is_not_dropped_as_text(spelling):
    text = as_csv([[a, spelling.format(abs(b)), c] for a, b, c in ROWS], NAMES)
    with pytest.raises(InputError, match=r"row 2, column druck ä.*looks like numbers"):
        read(text)
    assert read(text, ignore=["druck ä"]).names == ["flow", "level"]


@pytest.mark.parametrize(
    "spelling", ["2024-03-{:02}T08:00:00", "{}/3/2024 8:00", "8:{:02}:00", "{} Mar 2024", "lot {}"]
)
def test_times_and_names_are_left_out_with_a_note(spelling):
    run = read(as_csv([[spelling.format(n), *r] for n, r in enumerate(ROWS, 1)], ["at", *NAMES]))
    assert run.x.tolist() == ROWS
    assert "left out: at" in run.notes[0]


def test_a_clock_is_refused_until_it_is_ignored():
    Path("run.csv").write_text(as_csv([[n, *r] for n, r in enumerate(ROWS)], ["Minute", *NAMES]))
    with pytest.raises(InputError, match="minute only ever rises"):
        read_log(Path("run.csv"), Reading())
    assert read_log(Path("run.csv"), Reading(ignore=["Minute"])).x.tolist() == ROWS


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M", "%H:%M"]
)
def test_times_must_run_forwards_in_any_spelling(form):
    times = pd.date_range("2024-01-31 02:00", periods=12, freq="5h").strftime(form)
    rows = [[time, *row] for time, row in zip(times, ROWS)]
    Path("run.csv").write_text(as_csv(rows, ["at", *NAMES]))
    assert read_log(Path("run.csv"), Reading()).x.tolist() == ROWS
    Path("run.csv").write_text(as_csv(rows[::-1], ["at", *NAMES]))
    with pytest.raises(InputError, match="column at are not in order"):
        read_log(Path("run.csv"), Reading())
    assert read_log(Path("run.csv"), Reading(ignore=["at"])).x.tolist() == ROWS[::-1]


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        (as_csv([*ROWS[:5], [""] * 3, [""] * 3, *ROWS[5:]], NAMES), [ROWS[:5], ROWS[5:]]),
        (as_csv([[""] * 3, *ROWS, [""] * 3], NAMES), [ROWS]),
        (CLEAN.replace("\n", "\n\n"), [ROWS]),
    ],
)
def test_empty_rows_within_a_log_begin_a_new_run(text, runs):
    Path("run.csv").write_text(text)
    _, sites, _ = read_sites(Path("run.csv"), Reading(), None, "", notes := [])
    assert [run.tolist() for run in sites["run"]] == runs
    assert len(notes) == len(runs) - 1


def test_sites_by_file_with_their_columns_in_any_order_equal_sites_by_column():
    Path("sites").mkdir()
    Path("sites/a.csv").write_text(as_csv(ROWS[:6], NAMES))
    Path("sites/b.csv").write_text(as_csv([row[::-1] for row in ROWS[6:]], NAMES[::-1]))
    labelled = [[*row, "ab"[n // 6]] for n, row in enumerate(ROWS)]
    Path("all.csv").write_text(as_csv(labelled, [*NAMES, "Site"]))
    for path, column in (("sites", None), ("all.csv", "site")):
        names, sites, _ = read_sites(Path(path), Reading(), column, "data.client", [])
        assert names == NAMES
        assert {site: run.tolist() for site, (run,) in sites.items()} == {
            "a": ROWS[:6],
            "b": ROWS[6:],
        }


def test_a_window_has_its_newest_row_first():
    assert windows(np.arange(4.0)[:, None], 3)[..., 0].tolist() == [[2, 1, 0], [3, 2, 1]]
    assert windows(X[:1], 3).shape == (0, 3, 3)


def test_times_that_are_shuffled_late_in_a_long_log_are_refused():
    rng = np.random.default_rng(0)
    times = np.array(pd.date_range("2024-01-31", periods=1500, freq="min").astype(str))
    rng.shuffle(times[900:])
    rows = [[time, *row] for time, row in zip(times, rng.standard_normal((1500, 3)).tolist())]
    Path("run.csv").write_text(as_csv(rows, ["at", *NAMES]))
    with pytest.raises(InputError, match="column at are not in order"):
        read_log(Path("run.csv"), Reading())
