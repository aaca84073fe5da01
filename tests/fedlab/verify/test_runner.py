import json
import subprocess
import sys
from pathlib import Path

import pytest

from fedlab import InputError
from fedlab.checking.selection import claims_of, select
from fedlab.cli.commands import main
from fedlab.config import catalog
from fedlab.verify import verify

CLAIMS = '''
from fedlab.verify import Curves, Evidence, claim, main

@claim("theorem")
def good(size: int = 2, radii: tuple[float, ...] = (0.5,)):
    """Small <b>numbers</b> stay small."""
    curves = Curves("x", [1, 2], "y", {"a": [1, 8]})
    return Evidence("$size", [size, *radii], high=3, control=[1, 9], curves=curves)

@claim("empirical")
def false():
    """It is not so."""
    return Evidence("x", [1, 5], low=[0, 6], control=[0, 0])

@claim("theorem")
def toothless():
    """Its control passes too."""
    return Evidence("x", 1, high=3, control=2)

@claim("theorem")
def no_control():
    """It has none."""
    return Evidence("x", 1, high=3)

@claim("theorem")
def nan_control():
    """NaN is not within any bound, and is no failure either."""
    return Evidence("x", 1, high=3, control=float("nan"))

@claim("observation")
def seen():
    """Just a number."""
    return Evidence("x", 7)

if __name__ == "__main__":
    main(__file__)
'''


@pytest.fixture(autouse=True)
def users_file(own_folder_and_cache):
    Path("mine.py").write_text(CLAIMS)


def test_a_claim_passes_only_if_it_holds_and_its_control_fails():
    assert main(["verify", "mine.py", "--out", "out"]) == 1
    records = {record["name"]: record for record in json.loads(Path("out/verify.json").read_text())}
    assert {name: (r["holds"], r["control_fails"], r["passed"]) for name, r in records.items()} == {
        "good": (True, True, True),
        "false": (False, True, False),
        "toothless": (True, False, False),
        "no_control": (None, None, False),
        "nan_control": (None, None, False),
        "seen": (None, None, True),
    }
    assert "not finite" in records["nan_control"]["error"]
    good = {
        "method": "mine",
        "kind": "theorem",
        "measured": [2, 0.5],
        "bound": {"low": None, "high": [3]},
    }
    assert good.items() <= records["good"].items()
    page = Path("out/verify.html").read_text()
    assert "1 of 5 claims pass" in page
    assert "Small &lt;b&gt;numbers" in page
    assert page.count("<img") == 5
    for row in (["2", "≤ 3", "9", "≤ 3"], ["5", "≥ 6", "0", "≥ 6"], ["7", "", "", ""]):
        assert "".join(f"<td>{cell}</td>" for cell in row) in page


def test_settings_reach_the_claims_that_take_them():
    assert main(["verify", "mine.py:good", "mine.py:seen", "size=3", "radii=[1,2]"]) == 0
    assert main(["verify", "mine.py:good", "size=4"]) == 1
    assert verify("mine.py:good", "radii=2")[0]["measured"] == [2, 2]


@pytest.mark.matrix
def test_a_file_of_claims_is_a_script():
    statuses = [
        subprocess.run([sys.executable, "mine.py", "good", size], timeout=240).returncode
        for size in ("size=1", "size=9")
    ]
    assert statuses == [0, 1]


@pytest.mark.matrix
def test_workers_give_the_same_records():
    Path("other.py").write_text(CLAIMS)
    one, two = (
        [r | {"seconds": 0} for r in verify("mine.py", "other.py", workers=n)] for n in (1, 2)
    )
    assert one == two


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("multitsak", "Did you mean multitask"),
        ("fedprox", "no claims for 'fedprox'"),
        ("rfl:selcetion", "Did you mean selection"),
        ("mine.py sise=3", "Did you mean size"),
        ("mine.py size=big", "Bad value for size of good"),
        ("fal samples=[25]", "at least 2 items"),
        ("rfl seed=-1", "Bad value for seed"),
        ("absent.py", "there is no file"),
    ],
)
def test_bad_words_are_refused_before_anything_runs(words, message):
    with pytest.raises(InputError, match=message):
        verify(*words.split(), out="out")
    assert not Path("out").exists()


def test_results_are_not_overwritten():
    verify("mine.py:seen", out="out")
    with pytest.raises(InputError, match="already holds"):
        verify("mine.py:seen", out="out")


def test_the_listed_claims_are_the_real_ones_and_fal_includes_its_variants():
    assert catalog.claims() == {method: list(claims_of(method)) for method in catalog.claims()}
    assert [job.method for job in select(("fal",))] == ["fal", "fal_moreau", "fal_zo"]


@pytest.mark.parametrize(
    "body", ["1 / 0", 'Evidence("x", 1, curves=Curves("x", [1, 2], "y", {"a": [1]}))']
)
def test_an_observation_that_cannot_be_made_is_an_error(body):
    Path("mine.py").write_text(CLAIMS.replace('Evidence("x", 7)', body))
    assert main(["verify", "mine.py:seen", "--out", "out"]) == 1
    assert "ERROR" in Path("out/verify.html").read_text()


def test_a_setting_may_name_a_python_file():
    Path("mine.py").write_text(CLAIMS.replace("seen()", 'seen(factory: str = "")'))
    assert verify("mine.py:seen", "factory=my.py:build")[0]["settings"] == {
        "factory": "my.py:build"
    }
