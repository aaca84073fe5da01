from pathlib import Path

import numpy as np
import pytest

import fedlab
from experiments.recipes.aeca.recipe import Detection
from fedlab.composing.recipes import compose_any
from tests.experiments.recipes.test_pretrained import rows_in, run, write_lines
from tests.pretrained import folder_of, language_model

pytestmark = pytest.mark.usefixtures("no_drawing")
TEXTS = ["secret " + "".join(w) for w in np.random.default_rng(0).choice([*"abcdef"], (24, 9))]


def labelled(texts, copies=1):
    rows = [{"text": text, "label": n % 2} for n, text in enumerate(texts)]
    return write_lines("t.jsonl", rows * copies)


def test_without_a_reference_no_output_bears_aecas_own_name():
    Path("known.txt").write_text("\n".join(TEXTS[12:]))
    result = run("aeca", labelled(TEXTS[:12]), "data.nonmembers=known.txt", "method.fpr=0.2")
    assert [*result.metrics] == [f"{name}_no_reference" for name in ("auroc", "tpr", "flagged")]
    for columns in (
        rows_in(result.folder / "scores.csv")[0],
        fedlab.predict("run", "known.txt").details,
    ):
        assert {"aeca", "dc_pdd", "aeca_no_reference"} & {*columns} == {"aeca_no_reference"}
    shown = str(result.summary["tables"])
    assert shown.count("AECA") == shown.count("AECA (no reference)") == 3


@pytest.mark.parametrize("asked", [False, True])
def test_a_text_is_shown_only_if_asked_for(asked):
    Path("t.txt").write_text("\n".join([*TEXTS, "caf\xe9 cr\xe8me"]), "cp1252")
    folder = run(
        "aeca", "data.path=t.txt", "data.encoding=cp1252", f"report.samples={asked}"
    ).folder
    holding = {file.name for file in folder.rglob("*.*") if b"secret" in file.read_bytes()}
    assert holding == ({"report.html", "summary.json"} if asked else set())


def test_copies_narrow_no_interval_and_each_keeps_its_score():
    once = run("aeca", labelled(TEXTS)).summary["tables"]
    Path("run").rename("once")
    copied = run("aeca", labelled(TEXTS, copies=4))
    assert copied.summary["tables"] == once
    assert len(rows_in(copied.folder / "scores.csv")) == 4 * len(TEXTS)


def test_the_texts_that_set_a_threshold_are_not_scored_against_it():
    Path("known.txt").write_text("\n".join(TEXTS[::2]).upper())
    result = run("aeca", labelled(TEXTS), "data.nonmembers=known.txt", "method.fpr=0.2")
    assert {row[-1] for row in result.summary["tables"][1]["rows"]} == {"no cases"}


def test_no_copy_of_a_member_or_of_a_known_text_is_planted():
    rows = [{"text": text, "label": n < 4} for n, text in enumerate(TEXTS)]
    rows += [{"text": f"{text.title()}!", "label": False} for text in TEXTS]
    Path("known.txt").write_text("\n".join(TEXTS[4:8]))
    keys = (write_lines("t.jsonl", rows), "data.nonmembers=known.txt", "method.fpr=0.2")
    model = f"model.source={folder_of(language_model('llama'))}"
    recipe = Detection(compose_any(["method=aeca", "method.plant=true", model, *keys]))
    assert recipe.texts.texts == TEXTS[8:]
