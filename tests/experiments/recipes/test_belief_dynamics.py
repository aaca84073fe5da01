from pathlib import Path

import numpy as np
import pytest

from experiments.recipes.belief_dynamics import data, recipe
from tests.experiments.recipes.test_pretrained import run, write_lines

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.mark.parametrize(("protocol", "count"), [(2, 2), (1, 4)])
def test_a_question_in_another_spelling_is_read_once(protocol, count):
    questions = ["Is it caf\xe9?", "is it  CAF\xc9", "Is it 'caf\xe9'?", "Is it tea?"]
    lines = ["question,matching,other", *(f"{each},Yes,No" for each in questions)]
    Path("q.csv").write_text("\n".join(lines), "cp1252")
    assert (
        len(data.read_items(data.DataKeys(path="q.csv", encoding="cp1252"), [], protocol)) == count
    )


def test_the_search_for_a_layer_widens(monkeypatch):
    def log_probs(_, job):
        vector, magnitude, context, shots = job
        odds = magnitude * (1 + vector.layer) + np.array(shots)[:, None, None]
        return odds * np.ones((1, len(context.queries), 1)) * [0.5, -0.5] - 9

    monkeypatch.setattr(recipe.Beliefs, "_log_probs", log_probs)
    assert "after layer 2" in run("belief_dynamics", "method.layers=[0,1]").summary["text"]


def test_no_file_holds_a_users_question_or_answer():
    items = [
        {"question": f"secret {n}", "matching": f"secret a{n}", "other": "b"} for n in range(9)
    ]
    folder = run("belief_dynamics", write_lines("q.jsonl", items)).folder
    assert not any(b"secret" in file.read_bytes() for file in folder.rglob("*.*"))
