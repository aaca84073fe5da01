"""A small table of patients, and ways to save it."""

import csv
import io
from pathlib import Path

import numpy as np

from tests.nodes import NAMES

HEADER = ["hospital", "age", "income", "ward", "smoker", "stay", "outcome"]
KEYS = ("data=file", "data.label=outcome", "data.ignore=[stay]", "dtype=float64")


def patients(count=90, seed=0):
    """Geneva lacks a ward and an outcome, and never recorded income."""
    rng, rows = np.random.default_rng(seed), []
    for index in range(count):
        hospital, age = NAMES[index % 3], round(float(rng.uniform(20, 90)), 1)
        lacking = hospital == "geneva"
        ward = str(rng.choice(["Süd", "none", "east, new"][: 3 - lacking]))
        income = None if lacking or index % 7 == 0 else round(float(rng.uniform(-900, 9000)), 2)
        outcome = ["home", "care", "ICU"][min(int((age - 20) / 24), 2 - lacking)]
        stay = round(100 + age / 3 + 5 * (ward == "none") + float(rng.normal()), 2)
        rows.append(
            [hospital, age, income, ward, [True, False, None][index // 3 % 3], stay, outcome]
        )
    return rows


def as_csv(rows, header=HEADER, number=str, **dialect):
    text = io.StringIO()
    spelt = [[number(cell) if isinstance(cell, float) else cell for cell in row] for row in rows]
    csv.writer(text, **dialect).writerows([header, *spelt])
    return text.getvalue()


def one_file(text=None, name="all.csv", encoding="utf-8"):
    Path(name).write_bytes((text or as_csv(patients())).encode(encoding))
    return (*KEYS, f"data.path={name}", "data.client=hospital")


def file_per_client(folder="data"):
    """Each in the habits of its own hospital."""
    Path(folder).mkdir(exist_ok=True)
    rows = {name: [row[1:] for row in patients() if row[0] == name] for name in NAMES}
    texts = {
        "basel": as_csv(
            rows["basel"], HEADER[1:], lambda x: str(x).replace(".", ","), delimiter=";"
        ),
        "geneva": as_csv([row[::-1] for row in rows["geneva"]], [n.upper() for n in HEADER[:0:-1]]),
        "zurich": as_csv(rows["zurich"], HEADER[1:], delimiter="\t").replace("Süd", "SÜD "),
    }
    for (name, text), encoding in zip(texts.items(), ("utf-8", "utf-8-sig", "utf-16")):
        Path(folder, f"{name}.csv").write_bytes(text.encode(encoding))
    return (*KEYS, f"data.path={folder}")
