"""The commands' output on a terminal that lacks the user's letters."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

import fedlab
from fedlab.cli import commands

pytestmark = pytest.mark.usefixtures("no_charts", "no_drawing")
LABELS = ("болен", "здоров")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    rows = (f"{'ЖБ'[n // 30]},{n % 2 + rng.normal():.3f},{LABELS[n % 2]}\n" for n in range(60))
    Path("rows.csv").write_text(text := "site,dose,state\n" + "".join(rows), encoding="utf-8")
    keys = ("data=file", "data.path=rows.csv", "data.label=state", "data.client=site")
    fedlab.run(*keys, "rounds=1", "out=run")
    return text


def printed(monkeypatch, words, terminal=False):
    stream = io.TextIOWrapper(written := io.BytesIO(), encoding="cp1252")
    stream.isatty = lambda: terminal
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        assert commands.main(words.split()) == 0
    return written.getvalue().decode("cp1252" if terminal else "utf-8")


def test_redirected_output_is_utf8_and_a_terminal_gets_escapes(table, monkeypatch):
    text = printed(monkeypatch, "predict run rows.csv")
    assert text == fedlab.predict("run", "rows.csv").to_csv()
    assert next(csv.reader([text.splitlines()[0]]))[2:] == [f"p({name})" for name in LABELS]
    assert r"p(\u0431\u043e" in printed(monkeypatch, "predict run rows.csv", terminal=True)
    assert {"Ж", "Б"} & set(printed(monkeypatch, "compare run"))


def test_predict_takes_the_new_files_encoding(table):
    Path("new.csv").write_text(table, encoding="cp1251")
    with pytest.raises(fedlab.InputError, match=r"data\.encoding"):
        fedlab.predict("run", "new.csv")
    found = fedlab.predict("run", "new.csv", "data.encoding=windows-1251")
    assert found.to_csv() == fedlab.predict("run", "rows.csv").to_csv()
