import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fedlab
from experiments.recipes.defacto import planted
from experiments.recipes.defacto.recipe import Grounding
from experiments.recipes.defacto.scenes import CELLS, COLOURS, QUESTIONS, TEXTURES, Scenes
from fedlab import InputError
from fedlab.composing.recipes import compose_any

pytestmark = pytest.mark.usefixtures("no_drawing")
SMALL = ("method=defacto", "method.steps=1", "method.prompts=3", "workers=1", "out=run")


def answers(arm, variant):
    rows = csv.DictReader(Path("run/answers.csv").read_text().splitlines())
    return [row for row in rows if (row["arm"], row["variant"]) == (arm, variant)]


def on_a_file(images=3):
    planted.new_policy(0).save("tiny")
    examples = Scenes.draw(images, np.random.default_rng(0)).examples()
    with Path("q.jsonl").open("w") as file:
        for number, each in enumerate(examples):
            Image.fromarray(each.photo.source).save(f"{number}.png")
            for question, cell in zip(QUESTIONS[:2], CELLS):
                row = {"question": question, "answer": "red", "evidence": cell}
                print(json.dumps(row | {"image": f"{number}.png"}), file=file)
    shown = ("method.frame=16", "method.instruction=''", "method.max_tokens=7")
    return (*SMALL, *shown, "data.path=q.jsonl", "model.source=tiny")


def test_a_scene_shows_its_answer_in_the_cell_of_its_evidence():
    for each in Scenes.draw(20, np.random.default_rng(0)).examples():
        x1, y1, x2, y2 = map(int, each.evidence[0])
        texture = TEXTURES[each.question.split()[-1][:-1]]
        lit = each.photo.source[y1:y2, x1:x2] > 127
        assert (lit == texture[..., None] * COLOURS[each.answers[0]]).all()


def test_no_layout_of_the_test_is_trained_on():
    train, test = (Scenes.draw(2000, np.random.default_rng(0), held_out=h) for h in (False, True))
    layouts = [set(map(tuple, np.c_[own.textures, own.colours])) for own in (train, test)]
    assert not layouts[0] & layouts[1]


def test_the_planted_run_reports_what_its_answers_say():
    keys = ("method.warm_start=25", "method.scenes=8", "method.repeats=1")
    result = fedlab.run(*SMALL, *keys)
    for name, variant in (("abstention", "counterfactual"), ("false_abstention", "random")):
        silent = ["<answer>unknown<" in row["response"] for row in answers("defacto", variant)]
        assert len(silent) == 8
        assert result.metrics[name] == pytest.approx(np.mean(silent))
    assert len(result.summary["tables"][0]["rows"]) == 8


def test_a_file_is_split_by_image_and_its_run_predicts():
    fedlab.run(*on_a_file(), "method.warm_start=1", "method.lora=1")
    rows = [json.loads(line) for line in Path("run/evidence.jsonl").read_text().splitlines()]
    train, test = ({r["image"] for r in rows if r["split"] == side} for side in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (2, 1, 3)
    assert [row["image"] for row in answers("defacto", "positive")] == [*test] * 2
    assert len(fedlab.predict("run", "q.jsonl").values) == 6


def sides_in(file):
    rows = [json.loads(line) for line in Path(file).read_text().splitlines()]
    return [(Path(row["image"]).name, row["question"], row["split"]) for row in rows]


def recipe_for(*keys):
    return Grounding(compose_any([*map("=".join, dict(k.split("=", 1) for k in keys).items())]))


def test_a_rerun_keeps_the_split_and_no_page_shows_a_question_unasked():
    keys = (*on_a_file(6), "method.warm_start=0", "method.lora=1")
    fedlab.run(*keys)
    page = Path("run/report.html").read_text() + Path("run/summary.json").read_text()
    assert "What colour" not in page
    assert not {"question", "answers"} & {*answers("defacto", "positive")[0]}
    sides = sides_in("run/evidence.jsonl")
    named = [sides[int(row["evidence_line"]) - 1] for row in answers("defacto", "positive")]
    assert named == [each for each in sides if each[2] == "test"]
    Path("run").rename("first")
    again = ("data.path=first/evidence.jsonl", "seed=5", "data.test=0.5", "report.samples=true")
    fedlab.run(*(key for key in keys if not key.startswith("data.path")), *again)
    assert sides_in("run/evidence.jsonl") == sides
    assert "What colour" in Path("run/report.html").read_text()


def test_an_image_and_its_enlarged_copy_stay_on_one_side():
    keys, rows = on_a_file(4), Path("q.jsonl").read_text()
    for number in range(4):
        smooth = Image.open(f"{number}.png").resize((64, 64))
        smooth.save(f"{number}.png")
        smooth.resize((128, 128)).save(f"{number}.jpg", quality=90)
    Path("q.jsonl").write_text(rows + rows.replace(".png", ".jpg"))
    for seed in range(3):
        recipe = recipe_for(*keys, "data.test=0.5", f"seed={seed}")
        train, test = ({e.photo.source.stem for e in own} for own in (recipe.train, recipe.test))
        assert (len(train), len(test), len(train | test)) == (2, 2, 4)


def test_a_test_without_room_for_masks_scores_no_abstention():
    keys, rows = on_a_file(), [*map(json.loads, Path("q.jsonl").read_text().splitlines())]
    rows[:2] = [row | {"evidence": [2, 2, 14, 14], "split": "test"} for row in rows[:2]]
    Path("q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = fedlab.run(*keys, "method.warm_start=0", "method.lora=1", "report.samples=true")
    assert result.summary["tables"][0]["rows"][0][3:5] == ["no cases"] * 2
    assert len(answers("defacto", "positive")) == 2


def test_one_image_is_too_few():
    with pytest.raises(InputError, match="on two images"):
        fedlab.run(*on_a_file(1))
    assert not Path("run").exists()
