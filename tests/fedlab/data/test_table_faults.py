"""Tables that could give a wrong number, a misleading message or a traceback."""

import csv
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedlab
from fedlab import InputError
from fedlab.composing.federated import compose
from fedlab.data import preprocessing
from fedlab.readers.records import read_records, texts_in
from fedlab.readers.tables import codes, grids
from fedlab.readers.tables.table import Layout, read_table
from fedlab.tasks.lookup import load_data
from tests.helpers import saved
from tests.tables import HEADER, KEYS, as_csv, file_per_client, one_file, patients

pytestmark = pytest.mark.usefixtures("no_charts")
RNG = np.random.default_rng(0)
AGES, INCOMES = RNG.integers(20, 90, 200), RNG.uniform(0, 9000, 200).round()


def loaded(*keys):
    return load_data(compose(keys))


def with_cell(column, cell, row=4):
    rows = patients()
    rows[row][HEADER.index(column)] = cell
    return rows


@given(
    st.lists(st.lists(st.text('ab,;"\n é', max_size=5), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t"),
)
def test_cells_read_back_as_pythons_csv_writes_them(rows, delimiter):
    rows = [[f"x{cell}" for cell in row] for row in rows]
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["title"], [], list("pqr"), *rows])
    grid = read_table(Path("t.csv"), Layout(["p"], prose=True))
    assert [list(row) for row in zip(*grid.columns.values())] == rows
    assert grid.rows == list(range(4, 4 + len(rows)))


@pytest.mark.parametrize(
    ("rest", "coded"),
    [
        (AGES, [-999]),
        (AGES, [999]),
        (INCOMES, [-999]),
        (INCOMES, [-9999, -8888, 99999]),
        (RNG.normal(size=200), [-99]),
        (RNG.normal(size=200), [12345]),
        (AGES % 2, [9]),
        (AGES % 5 + 1, [-9]),
        (AGES % 5 + 1, []),
        (AGES[:0], [-999]),
        (AGES, []),
        (AGES % 2 * 99, []),
        (np.append(AGES + 80, [0] * 50), []),
        (np.append(AGES, [99] * 9), []),
        (10.0 ** (AGES % 5), []),
        (np.append(INCOMES, 1e6), []),
        (RNG.lognormal(0, 2, 5000).round(), []),
    ],
)
def test_a_repeated_value_far_from_the_rest_is_suspect(rest, coded):
    assert codes.suspects(np.append(rest, coded * 5).astype(float)) == coded


def test_a_code_is_refused_until_a_key_settles_it_and_also_in_new_rows():
    rows = [[row[0], -999 if n % 20 == 0 else row[1], *row[2:]] for n, row in enumerate(patients())]
    keys = one_file(as_csv(rows))
    with pytest.raises(InputError, match=r"age has -999 in 5 rows.*data\.missing_codes=.age:-999"):
        loaded(*keys)
    for key, is_real in [
        ("missing_codes=[Age:-999]", 0),
        ("missing_codes=[]", 1),
        ("keep=[age]", 1),
    ]:
        data = loaded(*keys, f"data.{key}")
        assert (data.splits["train"].x[:, 0].min() < -9) == is_real
        assert ("age is missing" in data.profile.inputs) != is_real
    assert "age is missing" in loaded(*keys, "data.missing_codes=-999").profile.inputs
    assert (
        "age is missing"
        not in loaded(*keys, "data.missing_codes=[income:-999]", "data.keep=age").profile.inputs
    )
    fedlab.run(*one_file(name="clean.csv"), "rounds=1", "out=run")
    with pytest.raises(InputError, match=r"age has -999.*data\.missing_codes"):
        fedlab.predict("run", "all.csv")


@pytest.mark.parametrize("other", ["yes.", "Yes", "yes;"])
def test_labels_that_look_alike_are_refused_across_files(other):
    Path("d").mkdir()
    for name, label in (("a", "yes"), ("b", other)):
        Path(f"d/{name}.csv").write_text(
            as_csv([[age, [label, "no"][age % 2]] for age in AGES], "xy")
        )
        np.savez(f"d/{name}.npz", x=AGES, y=[label, "no"] * 100)
    with pytest.raises(InputError, match=rf"b\.csv, row \d+, column y has '{other}'"):
        loaded("data=file", "data.path=d", "data.label=y")
    for file in Path("d").glob("*.csv"):
        file.unlink()
    with pytest.raises(InputError, match="differ only in"):
        loaded("data=file", "data.path=d")


@pytest.mark.parametrize("label", ["setosa", "1", "3.5", "outcome"])
@pytest.mark.parametrize("delimiter", [",", ";", " "])
def test_a_missing_header_is_named(label, delimiter):
    rows = [[n / 7, 5 - n / 9, n % 2, "setosa" if n > 12 else "other"] for n in range(100)]
    rows[20][0] = 3.5
    Path("t.data").write_text(as_csv(rows[1:], rows[0], delimiter=delimiter))
    with pytest.raises(InputError, match=r"header of .* is missing.*4 columns.*data\.columns"):
        loaded("data=file", "data.path=t.data", f"data.label={label}")


def test_a_label_may_be_named_as_one_of_its_values_and_columns_as_numbers():
    rows = [[*RNG.normal(size=3), ["disease", "healthy"][n % 2]] for n in range(40)]
    for header in (["a", "b", "c", "disease"], [400, 410, 420, "state"]):
        data = loaded(
            *one_file(as_csv(rows, header))[:1], "data.path=all.csv", f"data.label={header[-1]}"
        )
        assert data.profile.inputs == list(map(str, header[:-1]))


def test_a_folder_is_read_wherever_each_of_its_files_would_be():
    Path("d").mkdir()
    for name in ("basel", "geneva", "zurich"):
        first, *rows = [row[1:] for row in patients() if row[0] == name]
        Path(f"d/{name}.data").write_text(as_csv(rows, first))
    Path("d/about.txt").write_text("Three hospitals, in 2024.\nAsk us for more.")
    keys = (*KEYS, "data.path=d", f"data.columns=[{','.join(HEADER[1:])}]")
    assert loaded(*keys).fingerprint() == loaded(*one_file()).fingerprint()
    fedlab.run(*keys, "rounds=1", "out=run")
    Path("new.data").write_text(
        as_csv([row[1:-1] for row in patients()[3::3]], patients()[0][1:-1])
    )
    whole, folder, unlabelled = (
        fedlab.predict("run", path) for path in ("all.csv", "d", "new.data")
    )
    assert folder.probabilities[:30] == pytest.approx(whole.probabilities[::3])
    assert unlabelled.probabilities == pytest.approx(whole.probabilities[::3])


@pytest.mark.parametrize(
    ("encoding", "labels"), [("cp1251", ["да", "нет"]), ("shift_jis", ["健康", "病気"])]
)
def test_another_encoding_is_refused_until_it_is_named(encoding, labels):
    text = as_csv([[age, labels[age % 2]] for age in AGES], "xy")
    Path("t.csv").write_bytes(text.encode(encoding))
    keys = ("data=file", "data.path=t.csv", "data.label=y")
    with pytest.raises(InputError, match=r"line 2 is not UTF-8.*data\.encoding"):
        loaded(*keys)
    assert loaded(*keys, f"data.encoding={encoding}").classes == labels


@pytest.mark.parametrize("column", ["age", "ward", "outcome"])
@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_spreadsheets_error_is_refused_alike_in_both_formats(column, kind):
    def save(cell):
        book = openpyxl.Workbook()
        for row in (HEADER, *with_cell(column, cell)):
            book.active.append(row)
        book.save("all.xlsx")
        return (*one_file(as_csv(with_cell(column, cell))), f"data.path=all.{kind}")

    with pytest.raises(InputError, match=f"row 6, column {column}.*#DIV/0!"):
        loaded(*save("#DIV/0!"))
    settled = loaded(*save("#DIV/0!"), "data.missing_codes=[#DIV/0!]").fingerprint()
    assert settled == loaded(*save("#N/A")).fingerprint() == loaded(*save(None)).fingerprint()


def test_a_percentage_in_a_workbook_of_texts_stays_one():
    book = openpyxl.Workbook()
    for row in (["question", "answer"], ["a", 0.25], ["b", 0.125], ["c", 25], ["d", 0.25]):
        book.active.append(row)
    for cell, style in zip(book.active["B"][1:], ["0%", "0.0%", '0"%"']):
        cell.number_format = style
    book.save("q.xlsx")
    assert texts_in(read_records(Path("q.xlsx"), ["question"]), "answer") == [
        "25%",
        "12.5%",
        "25",
        "0.25",
    ]


def test_an_open_documents_errors_and_percentages_are_as_shown():
    cells = [
        ('office:value-type="string"', "answer"),
        ('office:value-type="percentage" office:value="0.25"', "25%"),
        ('office:value-type="string" office:string-value="" calcext:value-type="error"', "#DIV/0!"),
    ]
    rows = "".join(
        f"<table:table-row><table:table-cell {kind}><text:p>{text}</text:p>"
        "</table:table-cell></table:table-row>"
        for kind, text in cells
    )
    with zipfile.ZipFile("q.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<a><table:table table:name="s">{rows}</table:table></a>')
    assert texts_in(read_records(Path("q.ods"), ["answer"]), "answer") == ["25%", "#DIV/0!"]


@pytest.mark.parametrize("last", ["Total,12", "TOTAL:,", "Mean (n=2),6", ",Total"])
def test_a_row_of_totals_is_no_question(last):
    Path("q.csv").write_text(f"question,answer\nTotal cost of 2 pens?,4\nSum of 3 and 5?,8\n{last}")
    with pytest.raises(InputError, match=r"row 4.*row of totals"):
        read_records(Path("q.csv"), ["question"])
    Path("q.csv").write_text("question,answer\nTotal cost of 2 pens?,4\nSum of 3 and 5?,8")
    assert len(read_records(Path("q.csv"), ["question"]).rows) == 2


def test_all_problems_come_at_once_and_the_advised_key_settles_them():
    rows = [
        [f"Sum Name{n}", *row, f"2024-01-{n % 28 + 1:02}", "a", "b"]
        for n, row in enumerate(patients())
    ]
    rows[3][2], rows[9][2], rows[5][3], rows[6][3] = "<5", "old", -99999, -99999
    header = ["who", *HEADER, "seen", "note", "note"]
    keys = (*one_file(as_csv([*rows, [*rows[0], "more"]], header)), "data.categorical=[wart]")
    with pytest.raises(InputError) as refused:
        loaded(*keys)
    for part in (
        *("The data has 8 problems", "row 92 has a cell beyond", "a second one named note"),
        *("Did you mean ward", "'<5' is not a number, nor is 'old'", "column seen holds a date"),
        *(
            "income has -99999",
            "as names or identifiers do",
            "data.ignore=[stay,who,age,seen,income]",
        ),
    ):
        assert part in str(refused.value)
    data = loaded(*one_file(as_csv(rows, header)), "data.ignore=[stay,who,age,seen,income,note]")
    assert [feature.name for feature in data.profile.features] == ["ward", "smoker"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,y\n" + "1,0\n" * 300_000, "rows, and a table may have"),
        (",".join(f"c{n}" for n in range(9999)) + ",y\n" + "1,0\n" * 4_000, "cells, and a table"),
        ("a,y\n1,0" + "," * 200_000, "columns, and a table"),
    ],
    ids=["long", "wide header", "wide row"],
)
def test_a_table_past_a_limit_is_refused_before_it_takes_memory(text, message, monkeypatch):
    monkeypatch.setattr(grids, "MOST_ROWS", 200_000)
    Path("t.csv").write_text(text)
    config = compose(["data=file", "data.path=t.csv", "data.label=y"])
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        load_data(config)
    assert tracemalloc.get_traced_memory()[1] < 100e6
    tracemalloc.stop()


def test_a_compressed_file_is_unpacked_no_further_than_the_limit(monkeypatch):
    monkeypatch.setattr(grids, "MOST_BYTES", 10_000)
    with zipfile.ZipFile("t.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", "1,0\n" * 500_000)
    with pytest.raises(InputError, match="1,048,576 bytes when unpacked"):
        loaded("data=file", "data.path=t.csv.zip", "data.label=y")


def test_the_limit_on_inputs_counts_the_rows_of_all_splits(monkeypatch):
    monkeypatch.setattr(preprocessing, "MOST_NUMBERS", 90 * 8 - 1)
    with pytest.raises(InputError, match="90 rows of 8 inputs"):
        loaded(*one_file())


SCHEMA = """
classes: [home, care, ICU, yes]
columns:
  Age: {range: [20, 80]}
  ward: {categories: [Süd, none, "east, new", north], missing: true}
"""


def test_under_privacy_a_model_is_the_same_whichever_sites_take_part():
    keys = (*file_per_client(), "privacy=dp", "rounds=1")
    with pytest.raises(InputError, match=r"(?s)data\.schema.*range: \[18, 100\]"):
        fedlab.run(*keys)
    Path("schema.yaml").write_text(SCHEMA, "utf-8")
    fedlab.run(*keys, "data.schema=schema.yaml", "out=all")
    Path("data/basel.csv").unlink()
    Path("data/zurich.csv").rename("zurich.csv")
    Path("data/bern.csv").write_text("age,ward,outcome,stay\n" + "30,none,home,1\n" * 9)
    fedlab.run(*keys, "data.schema=schema.yaml", "out=some")
    assert Path("all/inputs.json").read_text() == Path("some/inputs.json").read_text()
    data = loaded(*keys, "data.schema=schema.yaml")
    assert data.classes == ["home", "care", "ICU", "yes"]
    assert data.splits["train"].x[0].tolist() == pytest.approx([-20 / 60 * 12**0.5, 0, 1, 0, 0, 0])
    assert data.splits["train"].y[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" ICU,", "", "has ICU, which data.schema lacks among the classes"),
        ("Süd, ", "", "has süd, which data.schema lacks among the categories of ward"),
        ("[20, 80]", "[80, 20]", "columns.age: should have a range whose"),
        ("[20, 80]", "[0, 1]", "Most values of the column age lie outside"),
        ("Age", "Height", "lacks the column height"),
    ],
)
def test_a_schema_that_does_not_fit_is_refused(old, new, message):
    Path("schema.yaml").write_text(SCHEMA.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=message):
        loaded(*one_file(), "data.schema=schema.yaml")


def test_arrays_need_public_classes_under_privacy():
    keys = (*saved({"x": INCOMES, "y": AGES % 2 * 2}), "privacy=dp")
    with pytest.raises(InputError, match=r"data\.schema"):
        loaded(*keys)
    Path("schema.yaml").write_text("classes: [0, 1, 2]")
    data = loaded(*keys, "data.schema=schema.yaml")
    assert (data.classes, set(data.splits["train"].y.tolist())) == (["0", "1", "2"], {0, 2})


def test_a_row_that_lost_a_cell_is_refused_but_not_a_habit_of_ending_early():
    rows = [
        [n % 2, age, income if n % 4 else ""] for n, (age, income) in enumerate(zip(AGES, INCOMES))
    ]
    keys = ("data=file", "data.path=all.csv", "data.label=y")
    one_file(as_csv(rows, "yab"))
    whole = loaded(*keys).fingerprint()
    one_file(as_csv(rows, "yab").replace(",\r", "\r"))
    assert loaded(*keys).fingerprint() == whole
    del rows[1][1]
    one_file(as_csv(rows, "yab"))
    with pytest.raises(InputError, match="row 3 has fewer cells"):
        loaded(*keys)


@pytest.mark.parametrize("factor", [12, 365])
def test_new_rows_in_other_units_are_refused(factor):
    fedlab.run(*one_file(), "rounds=1", "out=run")
    one_file(as_csv([[row[0], row[1] * factor, *row[2:]] for row in patients()]), "new.csv")
    with pytest.raises(InputError, match=r"age is about .* in training.*data\.keep"):
        fedlab.predict("run", "new.csv")
    assert len(fedlab.predict("run", "new.csv", "data.keep=[age]").probabilities) == 90


@pytest.mark.parametrize(
    ("cell", "message"), [(None, "age is empty"), ("x", "smoker is x, and was false, true")]
)
def test_new_rows_with_an_unusable_column_are_refused(cell, message):
    fedlab.run(*one_file(), "rounds=1", "out=run")
    place = HEADER.index(message.split()[0])
    one_file(as_csv([[*row[:place], cell, *row[place + 1 :]] for row in patients()]), "new.csv")
    with pytest.raises(InputError, match=message):
        fedlab.predict("run", "new.csv")


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["yes", "no", "Y", "N"], "several ways"), ([0, 1, 1, -999], "y has -999")],
)
def test_labels_that_are_no_classes_are_refused(labels, message):
    one_file(as_csv([[income, labels[n % 4]] for n, income in enumerate(INCOMES)], "xy"))
    with pytest.raises(InputError, match=message):
        loaded("data=file", "data.path=all.csv", "data.label=y")
