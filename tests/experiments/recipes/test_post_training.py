"""The recipes of TruthRL and of diverse failure, as small as they go."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import fedlab
from experiments.recipes.post_training.figures import shown, units
from experiments.recipes.post_training.words import word_policy
from experiments.recipes.truthrl import baselines
from fedlab import InputError
from fedlab.composing.recipes import compose_any, recipe_for
from fedlab.core import saving
from fedlab.core.intervals import half_width
from tests.helpers import contents

pytestmark = pytest.mark.usefixtures("no_drawing")
SMALL = ("method.steps=1", "method.prompts=2", "method.repeats=1", "workers=1")


@pytest.fixture(autouse=True)
def short_planting(monkeypatch):
    for method in ("truthrl", "diverse_failure"):
        monkeypatch.setattr(f"experiments.recipes.{method}.planted._STEPS", 20)


def rows_in(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def on_a_file(method, *keys):
    word_policy(["unknown", *"01"], 8, 0, context=128).save("tiny")
    records = [{"question": f"=1+{n} <blink>", "answer": n % 2} for n in [*range(10), 3]]
    files = (f"data.path={write_lines('data.jsonl', records)}", "model.source=tiny")
    return (f"method={method}", *files, *SMALL, "method.max_tokens=4", *keys)


def test_a_ratio_over_questions_has_the_bootstraps_interval():
    rng = np.random.default_rng(0)
    top = rng.binomial(bottom := rng.integers(0, 9, 400), rng.random(400))
    drawn, own = rng.integers(400, size=(2000, 400)), units([top], [bottom])
    assert own.mean() == pytest.approx(top.sum() / bottom.sum())
    spread = (top[drawn].sum(1) / bottom[drawn].sum(1)).std()
    assert half_width(own) == pytest.approx(1.96 * spread, rel=0.05)
    assert units([[1, 2], [0, 1]], [[2, 2], [1, 3]]).tolist() == [0.75, 0.25]


def test_truthrl_reports_what_its_answers_say_for_every_baseline():
    keys = ("method.samples=2", "method.probe=4", "method.probe_least=1", "method.cost=2")
    result = fedlab.run("method=truthrl", *SMALL, *keys, "out=run")
    rows = [row for row in rows_in("run/answers.csv") if row["decoding"] == "sampled"]
    labels = np.array([row["label"] for row in rows if row["arm"] == "truthrl"])
    right, wrong = np.mean(labels == "correct"), np.mean(labels == "wrong")
    assert len(labels) == 80
    assert result.metrics["truthfulness"] == pytest.approx(right - 2 * wrong)
    assert result.metrics["hallucination"] == pytest.approx(wrong)
    assert len(result.summary["tables"][0]["rows"]) == 11
    assert len(list(Path("run/models").glob("*/model/model.safetensors"))) == 8


def test_the_baselines_of_truthrl_by_hand():
    right, wrong, silent = ("P", "correct", True), ("R", "wrong", True), ("idk", "abstain", True)
    probe = [[right, right, wrong, silent], [wrong, silent, silent, ("cut", "wrong", False)]]
    rows = [{"prompt": n, "answers": ["Paris"]} for n in range(2)]
    found = {
        arm: [list(row.values())[1:] for row in baselines.examples(arm, rows, probe, 2, "Pass")]
        for arm in ("sft", "r_tuning", "rejection", "dpo")
    }
    assert found == {
        "sft": [["Paris"], ["Paris"]],
        "r_tuning": [["Paris"], ["Pass"]],
        "rejection": [["P"], ["idk"]],
        "dpo": [["Paris", "Pass"], ["Pass", "R"]],
    }
    assert (limit := baselines.best_threshold(probe, 1)) == 0.375
    assert [baselines.thresholded(own, limit) for own in probe] == ["correct", "abstain"]


def test_truthrl_on_a_file_resumes_to_the_same_and_predicts(monkeypatch):
    keys, save = on_a_file("truthrl", "method.warm_start=1", "data.hints=0.5"), saving.save

    def interrupted(path, kind, content):
        if "part" in kind and Path("resumed/models/binary-seed0").exists():
            raise KeyboardInterrupt
        save(path, kind, content)

    straight = fedlab.run(*keys, "out=straight")
    assert "blink" not in Path("straight/report.html").read_text() + str(straight.summary)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(saving, "save", interrupted)
        fedlab.run(*keys, "report.samples=true", "out=resumed")
    assert fedlab.resume("resumed").metrics == straight.metrics
    assert contents("resumed", "model.safetensors") == contents("straight", "model.safetensors")
    assert {row["question"][0] for row in rows_in("resumed/answers.csv")} == {"'"}
    assert "<blink>" not in Path("resumed/report.html").read_text()
    assert "&lt;blink&gt;" in Path("resumed/report.html").read_text()
    assert len(fedlab.predict("resumed", write_lines("new.jsonl", [{"question": "1"}])).values) == 1


def test_diverse_failure_reports_what_its_answers_say_for_every_baseline():
    keys = ("method.samples=4", "method.votes=3", "out=run")
    result, hits = fedlab.run("method=diverse_failure", *SMALL, *keys), {}
    for row in rows_in("run/answers.csv"):
        hits.setdefault(row["arm"], []).extend(
            [row["answer"] == row["its answer"]] * int(row["count"])
        )
    assert [len(own) for own in hits.values()] == [160] * 8
    assert result.metrics["pass_at_1"] == pytest.approx(np.mean(hits["diverse"]))
    assert result.metrics["pass_at_1_gain"] == pytest.approx(
        np.mean(hits["diverse"]) - np.mean(hits["grpo"])
    )
    assert len(result.summary["tables"]) == 4


def test_diverse_failure_on_a_file_trains_on_no_test_question_and_predicts():
    test = write_lines("test.jsonl", [{"question": "=1+3 <blink>", "answer": 1}])
    keys = (f"data.test_file={test}", "method.anti_votes=true", "method.mode=vote", "method.lora=1")
    result = fedlab.run(*on_a_file("diverse_failure", *keys), "out=run")
    assert (
        "2 rows of data.path are in data.test_file, and not trained on." in result.summary["notes"]
    )
    assert Path("run/models/anti_votes-seed0/adapter").is_dir()
    found = fedlab.predict("run", test)
    assert (found.values[0] == "") == (found.details["votes"][0] == 0)


@pytest.mark.parametrize(
    ("method", "key", "message"),
    [
        ("truthrl", "method.max_tokens=500", "with an answer of 500 tokens"),
        ("truthrl", "judge.server=http://127.0.0.1/v1", "should name the model"),
        ("truthrl", "method.group_size=1", "group_size"),
        ("truthrl", "method.vllm=true", "method.vllm needs a GPU"),
        ("truthrl", "data.label=gold", "no column gold"),
        ("diverse_failure", "method.group_size=2", "at least 3"),
        ("diverse_failure", "method.votes=99", "at least method.votes"),
        ("diverse_failure", "data.samples_file=data.jsonl", "not both"),
    ],
)
def test_bad_input_is_refused_before_any_work(method, key, message):
    keys = dict(each.split("=", 1) for each in on_a_file(method, key, "out=run"))
    with pytest.raises(InputError, match=message):
        fedlab.run(*map("=".join, keys.items()))
    assert not Path("run").exists()


SAMPLES = {"Two?": ["So\nA: 2", "1 + 1 = 2.0", "3"], "Five?": ["4", "\\boxed{5}", "6"]}
GOLD = {"Two?": "1 + 1\n#### 2", "Five?": 5}
SHAPES = {
    "a list": lambda texts: [{"samples": texts}],
    "a row for each": lambda texts: [{"completion": text} for text in texts],
    "numbered": lambda texts: [{f"Sample {n}": text for n, text in enumerate(texts)}],
    "by model": lambda texts: [{f"m{n}": {"solution": text} for n, text in enumerate(texts)}],
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_vote_on_existing_samples(shape):
    records = [
        {"question": question, "ground_truth": GOLD[question]} | own
        for question, texts in SAMPLES.items()
        for own in shape(texts)
    ]
    file = write_lines("samples.jsonl", records)
    result = fedlab.run("method=diverse_failure", f"data.samples_file={file}", "out=run")
    expected = {"majority": (1 + 1 / 3) / 2, "pass_at_1": 1 / 2, "pass_at_k": 1, "collision": 0}
    assert result.metrics == pytest.approx(expected)
    votes = [(row["vote"], row["votes"], row["tied"]) for row in rows_in("run/votes.csv")]
    assert votes == [("2", "2", ""), ("4", "1", "5 | 6")]


def test_a_vote_on_bare_answers_without_the_right_ones():
    Path("s.csv").write_text("Question;x;y;z\nWhere?;Paris;paris.;Rome\nWhich?;(B);;C\n")
    keys = ("method=diverse_failure", "data.samples_file=s.csv", "out=run")
    with pytest.raises(InputError, match=r"data\.columns"):
        fedlab.run(*keys)
    result = fedlab.run(*keys, "data.columns=[x,y,z]")
    assert result.metrics == pytest.approx({"agreement": 1 / 2, "tied": 1 / 2, "unparsed": 1 / 6})
    assert [row["vote"] for row in rows_in("run/votes.csv")] == ["paris", "b"]


def test_one_long_sample_does_not_change_how_the_others_are_read():
    refusal = "I am sorry, I cannot work this one out from the text."
    records = [{"question": "Which?", "answer": "B", "samples": ["B", "B", "C", refusal]}]
    result = fedlab.run(
        "method=diverse_failure", f"data.samples_file={write_lines('s.jsonl', records)}"
    )
    assert (result.metrics["majority"], result.metrics["pass_at_1"]) == (1, 0.5)


def test_equal_values_get_no_interval_of_width_zero():
    assert shown(np.ones(3)) == "1.000"
    assert shown(np.array([0.0, 1, 2])) == "1.000 ± 2.484"  # t(2) = 4.303, over the root of 3


def votes_on(records, *keys):
    file = write_lines("s.jsonl", records)
    return fedlab.run("method=diverse_failure", f"data.samples_file={file}", *keys).metrics


def test_the_right_answer_is_never_one_of_the_samples():
    records = [{"question": f"q{n}", "output": 7, "output_1": 8, "output_2": 9} for n in range(3)]
    found = votes_on(records, "data.label=output")
    assert {v for name, v in found.items() if name.startswith(("pass", "maj"))} == {0}
    with pytest.raises(fedlab.InputError, match=r"data\.label too"):
        votes_on(records, "data.label=output", "data.columns=[output,output_1]")


@pytest.mark.parametrize(
    ("answer", "sample"),
    [
        ("B", "The answer is B."),
        ("Paris", "The answer is Paris."),
        ("B", "There are 2 red and 3 blue balls, which makes 5.\nSo the answer is (B)."),
        (1200, r"She works for two weeks, so in total she earns $\$1{,}200$."),
        (10000, r"Both towns together have as many as $10,\!000$ people."),
        (1000000, r"Both cities together have as many as $1\,000\,000$ people."),
    ],
)
def test_a_column_of_solutions_is_read_as_people_end_them(answer, sample):
    records = [{"question": f"q{n // 2}", "answer": answer, "solution": sample} for n in range(4)]
    found = votes_on(records)
    assert {v for name, v in found.items() if name.startswith(("pass", "maj"))} == {1}


def recipe_on(*keys):
    config = compose_any(on_a_file("diverse_failure", *keys))
    return recipe_for("diverse_failure")(config)


def test_a_test_question_is_not_trained_on_in_another_form_nor_tested_twice():
    asked = [[{"role": "user", "content": f"=1+{n}  <BLINK>?"}] for n in (2, 3, 2)]
    file = write_lines("test.jsonl", [{"prompt": each, "answer": 0} for each in asked])
    recipe = recipe_on(f"data.test_file={file}")
    assert [each.question[3] for each in recipe.train] == list("01456789")
    assert len(recipe.test) == 2
    assert "1 test rows repeat another's question" in " ".join(recipe.notes)


def test_repeated_rows_are_one_test_question():
    rows = [{"question": f"q{n % 10}", "answer": 1} for n in range(50)]
    recipe = recipe_on(f"data.path={write_lines('many.jsonl', rows)}")
    assert (len(recipe.train), len(recipe.test)) == (40, 2)
