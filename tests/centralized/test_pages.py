"""The libraries' examples in the docs run as they stand."""

import re
from pathlib import Path

import pytest

from tests.helpers import RECIPES

PAGES = Path(__file__).parents[2] / "docs" / "methods"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("method", RECIPES)
def test_the_example_runs_and_saves_its_file(method):
    page = (PAGES / f"{method.replace('_', '-')}.md").read_text()
    (block,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(block, {})
    assert len(list(Path().glob("*.safetensors"))) == 1
