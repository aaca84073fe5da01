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


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: v for name, each in parts for key, v in leaves(each, f"{path}/{name}").items()}


def test_this_release_has_an_archive():
    assert fedlab.__version__ in RELEASES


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
    for key, value in then.items():
        wanted = pytest.approx(value, tolerance, tolerance) if isinstance(value, float) else value
        assert now[key] == wanted, key
