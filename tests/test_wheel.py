"""The wheel, in an environment that has its required dependencies and nothing else."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PACKAGES = ("fedlab", "strategies", "clients", "centralized", "experiments")
pytestmark = pytest.mark.xdist_group("wheel")


def required_by(name, extras=(), found=None):
    found = set() if found is None else found
    for each in map(Requirement, distribution(name).requires or []):
        applies = not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras))
        if applies and (key := (each.name, frozenset(each.extras))) not in found:
            found.add(key)
            required_by(each.name, each.extras, found)
    return found


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    pip("wheel", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def fedlab(wheel, tmp_path):
    """The dependencies are links to the installed ones, which spares minutes."""
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    for each in (distribution(name) for name, _ in required_by("fedlab-flower")):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(each.locate_file(top))
    pip(
        "--python", home / "bin/python", "install", "--no-deps", "--no-index", "--no-compile", wheel
    )
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return lambda *words: subprocess.run(
        [home / "bin/fedlab", *words], capture_output=True, text=True, env=variables
    )


def test_it_holds_every_file_of_the_packages(wheel):
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("[!.]*"))
    ours = {f.relative_to(ROOT).as_posix() for f in files if f.is_file() and f.suffix != ".pyc"}
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n} == ours


def test_the_main_job_runs_beside_a_users_packages_of_the_same_names(fedlab):
    for name in ("clients", "experiments"):
        Path(name).mkdir()
        Path(name, "__init__.py").write_text("raise SystemExit('the wrong package')")
    done = fedlab("run", "method=rfl", "partition=classes", "out=run")
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("run/summary.json").read_text())["metrics"]["accuracy"] > 0.9
    assert "data:image/svg+xml" in Path("run/report.html").read_text()
    refused = fedlab("run", "method=slash")
    assert refused.returncode == 2
    assert "pip install 'fedlab-flower[language]'" in refused.stderr
