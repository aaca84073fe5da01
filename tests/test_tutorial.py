"""The README's first lines, the tutorial and the notebook, run as they stand."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch

from fedlab.cli import commands

pytestmark = pytest.mark.usefixtures("no_charts")
ROOT = Path(__file__).parents[1]


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_ten_lines():
    (language, code), names = blocks_of("README.md")[0], {}
    assert (language, len(code.splitlines())) == ("python", 10)
    exec(code, names)
    x = torch.randn(500, 20)
    assert (names["net"](x).argmax(1) == (x[:, 0] > x[:, 1])).float().mean() > 0.95
    assert names["result"].metrics["auroc"] > 0.99


def test_every_block_of_the_tutorial_runs_and_gives_a_sound_table(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for language, block in blocks_of("docs/tutorial.md"):
        if language != "sh":
            Path(block.split()[1]).write_text(block)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "python":
                first = runpy.run_path(*arguments)
            else:
                assert (program, commands.main(arguments)) == ("fedlab", 0)
    rows = list(csv.DictReader(Path("table/compare.csv").read_text().splitlines()))
    assert [row["setting"].split()[0] for row in rows] == ["equal_say", "fedavg", "pooled"]
    assert all(row["seeds"] == "3" and float(row["mean"]) > 0.95 for row in rows)
    truth = first["hospitals"]()["E"].tensors[1].numpy()
    assert (first["predicted"].values == truth).mean() > 0.9


def test_the_notebook():
    cells, names = json.loads((ROOT / "examples/own_work.ipynb").read_text())["cells"], {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert min(names[run].metrics["dice"] for run in ("result", "longer", "looped")) > 0.7
    by_the_module = names["trained"](names["new"].images)[:, 0] > 0
    assert (by_the_module.numpy() == names["masks"]).all()
