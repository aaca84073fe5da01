"""What each release stored still opens, resumes and compares, with the figures of that release."""

import json
import tarfile
from pathlib import Path

import pytest

import fedlab
from tests.promises.stored import ARCHIVES, KINDS, as_json

pytestmark = pytest.mark.usefixtures("no_drawing")
RELEASES = {path.name.removesuffix(".tar.xz"): path for path in sorted(ARCHIVES.glob("*.tar.xz"))}
IN_FLOAT32 = ("agent", "trainings", "language_tools", "recipes", "models")
# Figures that a release computed wrongly from what it stored, and their right values. 0.1.0 paired
# personal models' scores with a global model's.
CORRECTED = {
    ("0.1.0.tar.xz", "sweep"): {
        "/1/baseline": "local",
        "/1/pairs": 0,
        "/1/difference": None,
        "/1/difference_interval": None,
    }
}


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: v for name, each in parts for key, v in leaves(each, f"{path}/{name}").items()}


def test_each_release_has_an_archive():
    assert "0.1.0" in RELEASES
    assert fedlab.__version__ in RELEASES or ".dev" in fedlab.__version__


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("archive", RELEASES.values(), ids=RELEASES)
def test_it_gives_the_figures_of_its_release(archive, kind):
    with tarfile.open(archive) as tar:
        tar.extractall(filter="data")
    figures = json.loads(Path("figures.json").read_text())
    if kind not in figures:
        pytest.skip("that release did not store it")
    then, now = leaves(figures[kind]), leaves(as_json(KINDS[kind][1]()))
    assert then
    tolerance = 1e-4 if kind in IN_FLOAT32 else 1e-7
    for key, value in (then | CORRECTED.get((archive.name, kind), {})).items():
        wanted = pytest.approx(value, tolerance, tolerance) if isinstance(value, float) else value
        assert now[key] == wanted, key
