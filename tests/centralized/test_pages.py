"""The libraries' examples in the docs run as they stand."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import PRETRAINED, RECIPES
from tests.pretrained import folder_of, language_model, vision_model

PAGES = Path(__file__).parents[2] / "docs" / "methods"


def example_of(method):
    page = (PAGES / f"{method.replace('_', '-')}.md").read_text()
    (block,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    return block


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("method", RECIPES)
def test_the_example_runs_and_saves_its_file(method):
    exec(example_of(method), {})
    assert len(list(Path().glob("*.safetensors"))) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", PRETRAINED)
def test_the_example_runs_on_a_tiny_model_of_the_same_name(method, capsys):
    (name,) = re.findall(r'"(\w+/[\w-]+)"', block := example_of(method))
    folder_of(vision_model("idefics3") if method == "keyvt" else language_model("llama"), name)
    Path("temple").mkdir()
    for view in range(3):
        Image.new("RGB", (8, 8), 99 * view).save(f"temple/{view}.png")
        np.savetxt(f"temple/{view}.txt", np.eye(4))
    exec(block, {})
    assert capsys.readouterr().out
