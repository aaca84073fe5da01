"""Runs of release 0.1.0 on files that today's defaults refuse, or read or split otherwise.

That release wrote the archive: one round of each run, and its scores after three unbroken rounds.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import fedlab

FILES = {
    **dict.fromkeys(("visits", "pooled", "private"), "visits.csv"),
    "encodings": "sites",
    "workbook": "errors.xlsx",
    "classes": "copies.npz",
}


def write_files():
    rng = np.random.default_rng(0)
    rows = [
        [n // 4 * 3, "AB"[n % 2], -999 if n % 9 == 0 else 20 + n % 50, "süd" if n % 3 else "ost"]
        for n in range(120)
    ]
    rows = [["patient_id", "site", "age", "ward", "y"], *([*r, rng.integers(2)] for r in rows)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    Path("visits.csv").write_text(text, "utf-8")
    Path("sites").mkdir()
    for name in ("utf-8", "cp1252"):
        Path("sites", f"{name}.csv").write_text(text, name)
    Path("sites/third.txt").write_text(text, "utf-8")
    book = openpyxl.Workbook()
    for row in (*rows, [1, "A", "#DIV/0!", "ost", 1]):
        book.active.append(row)
    book.save("errors.xlsx")
    x, y = rng.integers(256, size=(200, 6)), np.arange(200) % 10
    np.savez("copies.npz", x=x / 256, y=y, x_test=x[:50] / 256, y_test=y[:50], patient_id=y)


@pytest.mark.parametrize(("run", "file"), FILES.items())
def test_it_resumes_on_the_split_that_it_had(run, file, no_charts):
    write_files()
    with tarfile.open(Path(__file__).with_name("first_splits.tar.xz")) as tar:
        tar.extractall(filter="data")
    for rounds in (2, 3):  # the second time, from a folder that this release has written to
        metrics = fedlab.resume(f"runs/{run}", f"rounds={rounds}", f"data.path={file}").metrics
    then = json.loads(Path("figures.json").read_text())[run]
    assert {name: metrics[name] for name in then} == pytest.approx(then, abs=1e-8)
    assert (
        len(
            fedlab.predict(
                f"runs/{run}", "copies.npz" if run == "classes" else "visits.csv"
            ).probabilities
        )
        >= 120
    )
    with pytest.raises(fedlab.InputError):  # a new run has today's rules
        fedlab.run(f"data.path={file}", config=f"runs/{run}/config.yaml")
