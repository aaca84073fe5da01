"""The libraries' examples in the docs run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from experiments.recipes.defacto.planted import new_policy
from experiments.recipes.post_training.words import word_policy
from tests.helpers import POST_TRAINING, PRETRAINED, RECIPES
from tests.pretrained import folder_of, language_model, vision_model

PAGES = Path(__file__).parents[2] / "docs" / "methods"


def example_of(method):
    page = (PAGES / f"{method.replace('_', '-')}.md").read_text()
    (block,) = re.findall(r"```python\n(?!# \w+\.py)(.*?)```", page, re.DOTALL)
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


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", POST_TRAINING)
def test_the_example_trains_a_tiny_model_of_the_same_name(method, capsys):
    (name,) = re.findall(r'"(\w+/[\w-]+)"', block := example_of(method))
    policy = new_policy(0) if method == "defacto" else word_policy("abc", 8, 0, context=64)
    if method == "defacto":
        eyes = policy.processor.image_processor
        eyes.do_resize, eyes.size = True, {"height": 16, "width": 16}
        for photo in ("a.jpg", "b.jpg"):
            Image.new("RGB", (160, 90), "red").save(photo)
    policy.save(name)
    exec(block, {})
    assert capsys.readouterr().out
    assert list(Path().glob("*/model/model.safetensors"))


def test_cyberteams_example_finds_what_its_report_says(capsys):
    exec(example_of("cyberteam"), {})
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("T1003.001", " 9.8 ", "['hxxp://cdn[.]example/a']"))
    assert printed.endswith("{19: {'Acc': 1.0}}\n{19: {'Acc': 0.0}}\n")


def test_rewards_and_metrics_import_without_the_trainers():
    libraries = ", ".join(f"centralized.{name}" for name in (*POST_TRAINING, "cyberteam"))
    absent = dict.fromkeys(("trl", "peft", "accelerate", "datasets", "transformers"))
    code = f"import sys; sys.modules.update({absent}); import {libraries}\n"
    code += "print(centralized.truthrl.TernaryReward()(['?'], ['Paris'], ['paris']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[1.0]\n", done.stderr
