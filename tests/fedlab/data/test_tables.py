import datetime
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedlab
from fedlab.composing.federated import compose
from fedlab.data.preprocessing import Moments
from fedlab.readers.tables import grids
from fedlab.readers.tables.numbers import Numbers, marks_for
from fedlab.tasks.lookup import load_data
from tests.nodes import NAMES, Network, require_same_run
from tests.tables import HEADER, KEYS, as_csv, file_per_client, one_file, patients

pytestmark = pytest.mark.usefixtures("no_charts")
CLEAN = as_csv(patients())


def loaded(*keys):
    return load_data(compose(keys))


def german(x):
    return f"{x:,.2f}".translate(str.maketrans(".,", ",."))


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Patients")
    for row in (["Outcome"], [], HEADER, *patients()):
        sheet.append([None, *row])
    book.save("all.xlsx")
    return (*KEYS, "data.path=all.xlsx", "data.client=hospital")


def parquet_file():
    parquet.write_table(pa.table(dict(zip(HEADER, map(list, zip(*patients()))))), "all.parquet")
    return (*KEYS, "data.path=all.parquet", "data.client=hospital")


PANDAS = {
    **{f"all.csv.{end}": ("to_csv", {"index": False}) for end in ("gz", "bz2", "xz", "zip")},
    "all.json": ("to_json", {}),
    "records.json": ("to_json", {"orient": "records", "indent": 1}),
    "all.jsonl.gz": ("to_json", {"orient": "records", "lines": True}),
}


def by_pandas(name):
    writer, options = PANDAS[name]
    getattr(pd.DataFrame(patients(), columns=HEADER), writer)(name, **options)
    return (*KEYS, f"data.path={name}", "data.client=hospital")


SAVED = {
    "semicolons": lambda: one_file(as_csv(patients(), number=german, delimiter=";")),
    "quoted thousands": lambda: one_file(as_csv(patients(), number="{:,}".format)),
    "swiss": lambda: one_file(as_csv(patients(), number=lambda x: f"{x:,}".replace(",", "'"))),
    "tabs": lambda: one_file(as_csv(patients(), delimiter="\t"), "all.txt", "utf-16"),
    "mark": lambda: one_file(CLEAN, encoding="utf-8-sig"),
    "windows": lambda: (*one_file(CLEAN, encoding="cp1252"), "data.encoding=windows-1252"),
    "old mac": lambda: one_file(CLEAN.replace("\r\n", "\r")),
    "title": lambda: one_file("sep=,\nOutcome,,,\nWard report; May, 2026\n\n" + CLEAN),
    "empty rows": lambda: one_file(
        CLEAN.replace("\r\nbasel", "\r\n,,,,,,\r\n\r\nbasel") + "Source: us\n"
    ),
    "header": lambda: one_file(as_csv(patients(), [f" {name.title()}\u00a0" for name in HEADER])),
    "spaces": lambda: one_file(as_csv(patients(), number=" {} ".format).replace("home", " home ")),
    "missing": lambda: one_file(CLEAN.replace(",,", ",N/A,")),
    "pandas index": lambda: one_file(
        as_csv([[i, *r] for i, r in enumerate(patients())], ["", *HEADER])
    ),
    "pandas index, saved twice": lambda: one_file(
        as_csv([[-i, *r] for i, r in enumerate(patients())], ["Unnamed: 0", *HEADER])
    ),
    "pasted": lambda: one_file(as_csv(patients()[:40]) + as_csv(patients()[40:])),
    "excel": workbook,
    "parquet": parquet_file,
    "file per client": file_per_client,
    "spaces before quotes": lambda: one_file(CLEAN.replace(',"east', ', "east')),
    "no header": lambda: (
        *one_file("Our patients\n" + CLEAN.partition("\n")[2], "all.data"),
        f"data.columns=[{','.join(HEADER)}]",
    ),
    "a header, and its names again": lambda: (*one_file(), f"data.columns=[{','.join(HEADER)}]"),
    "coded gaps": lambda: (
        *one_file(as_csv([[*r[:2], r[2] or -999.0, *r[3:]] for r in patients()])),
        "data.missing_codes=[-999]",
    ),
    **{name: partial(by_pandas, name) for name in PANDAS},
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(save):
    clean, other = loaded(*one_file(name="clean.csv")), loaded(*save())
    assert (other.classes, other.clients) == (["ICU", "care", "home"], list(NAMES))
    assert (other.profile, other.fingerprint()) == (clean.profile, clean.fingerprint())


def test_preprocessing_is_scikit_learns_and_sees_training_rows_alone():
    rows = [[*row[:5], index + 0.5, row[6]] for index, row in enumerate(patients())]
    keys = (
        *one_file(as_csv(rows)),
        "data.label=stay",
        "data.ignore=outcome",
        "data.validation=0.3",
    )
    data = loaded(*keys)
    target = data.profile.target
    places = {
        s: (d.y * target.spread + target.mean).long().tolist() for s, d in data.splits.items()
    }
    assert sorted(sum(places.values(), [])) == list(range(90))  # noqa: RUF017
    numbers = np.array([row[1:3] for row in rows], float)
    theirs = make_pipeline(StandardScaler(), SimpleImputer()).fit(numbers[places["train"]])
    assert data.profile.inputs == [
        *("age", "income", "income is missing", "ward=east, new", "ward=none", "ward=süd"),
        *("smoker=false", "smoker=true", "smoker is missing"),
    ]
    for split, own in places.items():
        x = data.splits[split].x.numpy()
        assert x[:, :2] == pytest.approx(theirs.transform(numbers[own]))
        flags = [
            [
                r[2] is None,
                *(r[3] == w for w in ("east, new", "none", "Süd")),
                *(r[4] is s for s in (False, True, None)),
            ]
            for r in (rows[place] for place in own)
        ]
        assert (x[:, 2:] == flags).all()


@given(st.lists(st.lists(st.floats(-1e3, 1e3))))
def test_moments_add_up(parts):
    total, values = sum((Moments.of(np.array(part)) for part in parts), Moments()), sum(parts, [])  # noqa: RUF017
    if values:
        assert (total.mean, total.squares) == pytest.approx(
            (np.mean(values), len(values) * np.var(values)), abs=1e-6
        )


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([".,", ",.", ", ", ".'"])
)
def test_numbers_read_back_in_any_habit(cents, marks):
    cells = [f"{c / 100:,.2f}".translate(str.maketrans(".,", marks)) for c in cents]
    numbers = Numbers(grids.Grid(Path("f"), {"a": cells}, range(len(cells))), "auto", "a")
    values = numbers.read("a", {cell: marks_for(cell) for cell in cells})
    assert [values[cell] for cell in cells] == [c / 100 for c in cents]


@pytest.mark.parametrize(
    "task", [(), ("data.label=stay", "data.ignore=[outcome]")], ids=["classes", "values"]
)
def test_nodes_that_lack_classes_categories_and_values_agree_with_one_file(task):
    keys = (*task, "method=fedrep", "rounds=2")
    fedlab.run(*one_file(), *keys, "out=local")
    file_per_client()
    network = Network(*KEYS, *keys)
    for name, config in network.configs.items():
        config["data-path"] = f"data/{name}.csv"
    network.run_on_server()
    require_same_run("local", "served", network.model_of)
    ours = fedlab.predict("served", "all.csv", client="geneva", weights=network.model_of(1))
    local, part = (
        fedlab.predict("local", "all.csv", client="geneva"),
        "values" if task else "probabilities",
    )
    assert getattr(ours, part) == pytest.approx(getattr(local, part))


def table(*cells, delimiter=","):
    return "\n".join(
        ["title", f"a{delimiter}outcome", *(f"{c}{delimiter}{i % 2}" for i, c in enumerate(cells))]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(1, "1.234", delimiter=";"), r"row 4, column a: '1.234' is 1.234 or 1234"),
        (table(1, '"1,234"'), r"row 4, column a: '1,234' is 1234 or 1.234"),
        (table("1,5", "2.5", delimiter=";"), r"row 4, column a: '2.5' does not go with"),
        (table(1, 2, "<5"), r"row 5, column a: '<5' is not a number"),
        (table(1, "1e999"), "row 4, column a: '1e999' is infinite"),
        (table("5%", 7), "row 4, column a: '7' has no %"),
        (table(0, "5%", 7), "row 5, column a: '7' has no %"),
        (table(1, "1,5"), "row 4 has a cell beyond"),
        (table("2024-01-02", "2024-01-03"), "row 3, column a holds a date"),
        (table(*(f"name{i}" for i in range(12))), "names or identifiers"),
        (table(1, 2, "Total"), "row 5, column a begins a row of totals"),
        (table(1, '"2', *range(200)), "line 4: a quote opens"),
        (table(1, '"2', 3, 4), "line 4: a quote opens"),
        (table(1, '"2', 3, '4"', 5), "line 4: a quote opens"),
        (table(1, 2, "Mean (n=2)", 7), "row 5, column a begins a row of totals"),
        ("a,outcome\n" + "1,0.5\n" * 12 + ",6", "row 14, column a begins a row of totals"),
        (table(*[f"{kg} kg" for kg in range(15)] * 3), "row 3, column a: '0 kg' is not a number"),
        ("a,A ,outcome\n1,2,3", "column 2 is a second one named a"),
        ("a,outcome\n1,Yes\n2,no\n3,yes", "row 4, column outcome has 'yes'"),
        ("a,outcome\n" + "".join(f"1,{i}\n" for i in range(30)), "data.task=regression or"),
        ("a,outcomes\n1,2", "no column outcome .* Did you mean outcomes"),
        ("a,outcome\n", "no rows below"),
        ("\n", "It is empty"),
        ("a,outcome\n1,x\n2,x", "at least two classes"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_place(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(fedlab.InputError, match=message):
        loaded("data=file", "data.path=t.csv", "data.label=outcome", "clients=1")


@pytest.mark.parametrize(("key", "mean"), [("point", 1.234), ("comma", 1234)])
def test_the_user_settles_the_decimal_mark(key, mean):
    Path("t.csv").write_text(table(*["1.234"] * 10, delimiter=";"))
    data = loaded(
        "data=file", "data.path=t.csv", "data.label=Outcome", "clients=1", f"data.decimal={key}"
    )
    assert data.profile.features[0].moments.mean == pytest.approx(mean)
    assert not data.splits["train"].x.round(decimals=6).any()  # a constant column


def test_names_with_spaces_and_brackets_work_as_typed():
    header = ["Klinik (Ort)", "patient's age", "a=b [€]", "ward", "smoker", "stay, days", "Größe"]
    keys = (
        "data.label=größe",
        "data.client=Klinik (Ort)",
        "data.ignore=[a=b [€],'stay, days',ward,smoker]",
    )
    assert loaded(*one_file(as_csv(patients(), header)), *keys).profile.inputs == ["patient's age"]


def test_two_sheets_need_a_choice_and_a_workbooks_dates_are_refused():
    keys, book = workbook(), openpyxl.load_workbook("all.xlsx")
    book.copy_worksheet(book["Patients"])["E5"] = datetime.date(2026, 1, 2)
    book.save("all.xlsx")
    with pytest.raises(fedlab.InputError, match=r"Choose one with data\.sheet"):
        loaded(*keys)
    with pytest.raises(fedlab.InputError, match="row 5, column ward holds a date"):
        loaded(*keys, "data.sheet=patients copy")


@pytest.mark.parametrize("save", [one_file, workbook, parquet_file])
def test_a_table_past_the_limit_and_a_damaged_one_are_refused(save, monkeypatch):
    keys = save()
    monkeypatch.setattr(grids, "MOST_CELLS", 100)
    with pytest.raises(fedlab.InputError, match="cells, and a table may have 100"):
        loaded(*keys)
    Path(compose(keys).data.path).write_bytes(b"PK\3\4\0\0")
    with pytest.raises(fedlab.InputError, match=r"Cannot read|not plain text"):
        loaded(*keys)


@pytest.mark.parametrize("slip", ["CARE", "care.", "\uff43\uff41\uff52\uff45"])
def test_a_label_that_looks_like_another_is_refused(slip):
    rows = patients()
    rows[-1][-1] = slip
    with pytest.raises(fedlab.InputError, match=r"row 91, column outcome.*earlier row 'care'"):
        loaded(*one_file(as_csv(rows)))


def test_files_that_spell_labels_or_units_differently():
    Path("d").mkdir()
    Path("d/a.csv").write_text("outcome,share,b\n" + "0,45%,1\n1,50%,1\n" * 5 + "Source: registry")
    Path("d/b.csv").write_text("outcome,share,b\n" + "0.000000,45,1\n1.000000,50,1\n" * 5)
    for task in ("auto", "classification"):
        data = loaded("data=file", "data.path=d", "data.label=outcome", f"data.task={task}")
        assert data.classes == ["0", "1"]
        assert any("share is about 47.6 in b and 0.476 in a" in note for note in data.notes)


def test_long_codes_as_labels_stay_apart():
    codes = [str(10**16), str(10**16 + 1), str(10**20)]
    Path("t.csv").write_text("a,code\n" + "".join(f"{n % 7},{codes[n % 3]}\n" for n in range(30)))
    assert loaded("data=file", "data.path=t.csv", "data.label=code", "clients=2").classes == codes
