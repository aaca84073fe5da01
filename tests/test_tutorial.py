import csv
import re
import runpy
import shlex
from pathlib import Path

import pytest

from fedlab import cli

pytestmark = pytest.mark.usefixtures("no_charts")
PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_every_block_of_the_tutorial_runs_and_gives_a_sound_table():
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language != "sh":
            Path(block.split()[1]).write_text(block)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "python":
                runpy.run_path(*arguments)
            else:
                assert (program, cli.main(arguments)) == ("fedlab", 0)
    rows, predicted, patients = (
        list(csv.DictReader(Path(name).read_text().splitlines()))
        for name in ("table/compare.csv", "predictions.csv", "patients.csv")
    )
    assert [row["setting"].split()[0] for row in rows] == ["equal_say", "fedavg", "local"]
    assert all(row["seeds"] == "3" and float(row["mean"]) > 0.9 for row in rows)
    right = sum(a["prediction"] == b["diagnosis"] for a, b in zip(predicted, patients, strict=True))
    assert right > 0.9 * len(patients)
