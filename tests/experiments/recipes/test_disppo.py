"""DisPPO's recipe, on a small planted task and on files."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import fedlab
from centralized.disppo import Critic, DisPPOConfig, DisPPOTrainer
from centralized.disppo.problems import Problem
from centralized.training import Policy
from experiments.recipes.disppo import planted
from experiments.recipes.disppo.groups import train_in_groups
from experiments.recipes.post_training.words import word_policy
from tests.helpers import rows_of

pytestmark = pytest.mark.usefixtures("no_drawing")
SMALL = (
    "method=disppo",
    "method.steps=2",
    "method.critic_warmup=1",
    "method.prompts=2",
    "workers=1",
)


def answers(result, arm, decoding="sampled"):
    with (result.folder / "answers.csv").open(newline="") as file:
        return [r for r in csv.DictReader(file) if (r["arm"], r["decoding"]) == (arm, decoding)]


def test_the_planted_run_reports_what_its_answers_show(monkeypatch):
    easy = [Problem(digit, digit, {"answer": digit}, digit) for digit in "1234"]
    for name, value in (("reversals", lambda _: (easy, easy)), ("_LESSONS", 8), ("_LAW_STEPS", 2)):
        monkeypatch.setattr(planted, name, value)
    result = fedlab.run(*SMALL, "method.repeats=1", "method.samples=6", "out=run")
    for arm in ("disppo", "ppo", "grpo", "dapo", "start"):
        rows = answers(result, arm)
        assert len(rows) == 4 * 6
        assert all(row["reply"] == row["question"] for row in rows if row["correct"] == "1")
        share = np.mean([int(row["correct"]) for row in rows])
        assert result.metrics[f"{arm}_pass_at_1".removeprefix("disppo_")] == pytest.approx(share)
    solved = {row["question"] for row in answers(result, "disppo") if row["correct"] == "1"}
    assert 0 < result.metrics["pass_at_6"] == len(solved) / 4
    for arm, outputs in (("run/models/disppo-seed0", 32), ("run/models/ppo-seed0", 1)):
        critic = Critic.load(f"{arm}/critic.safetensors", f"{arm}/model")
        assert critic.return_quantiles("1", "1").shape == (2, outputs)
    assert result.summary["tables"][1]["rows"][1][2] == "0.500"  # any number between the peaks


def test_no_planted_test_problem_is_trained_on():
    train, test = ({each.question for each in side} for side in planted.reversals(0))
    assert len(train | test) == len(train) + len(test) == 10_000


def test_groups_get_the_prompts_and_the_updates_of_ppo():
    own = {"steps": 3, "critic_warmup": 0, "prompts": 2, "group_size": 2, "max_tokens": 2}
    config, seen = DisPPOConfig(**own, epochs=2, minibatches=2), []
    rows = [{"prompt": word} for word in "abcde"]

    def reward(prompts, **_):
        seen.append(prompts)
        return [len(seen)] * len(prompts)

    DisPPOTrainer(word_policy("abcde", 8, 0), None, reward, rows, config).train("ppo")
    trained = train_in_groups("dapo", word_policy("abcde", 8, 0), rows, reward, "dapo", config, {})
    assert seen[:3] == seen[3:]
    assert [(row["round"], row["reward"]) for row in trained.history] == [(1, 4), (2, 5), (3, 6)]
    assert len(rows_of("dapo")) == 3 * 4


def test_sql_from_a_file_with_a_warm_start_and_predictions():
    with closing(sqlite3.connect("t.db")) as connection:
        connection.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    records = [{"question": f"q{n}", "sql": "SELECT 1"} for n in range(6)]
    records.append({"question": "=none", "sql": "SELECT a FROM t WHERE 0"})
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    word_policy(["SELECT", "1"], 16, 0).save("tiny")
    keys = ["data.path=rows.jsonl", "data.db=t.db", "model.source=tiny", "method.max_tokens=4"]
    keys += ["method.warm_start=12", "method.warm_learning_rate=0.03"]
    result = fedlab.run(*SMALL, *keys, "data.test=0.4", "out=run")
    assert "1 of the queries" in result.summary["notes"][0]
    assert [(r["reply"], r["correct"]) for r in answers(result, "start", "greedy")] == [
        ("SELECT 1", "1")
    ] * 2
    assert "SELECT" not in Path("run/report.html").read_text() + str(result.summary)
    found = fedlab.predict("run", "rows.jsonl")
    assert found.values.tolist() == ["SELECT 1"] * 7
    policy = Policy("run/models/disppo-seed0/model")
    critic = Critic.load("run/models/disppo-seed0/critic.safetensors", policy)
    asked = "The tables are:\nt(a)\n\nq0\n\nAnswer with one SQLite query."
    value = critic.return_quantiles(asked, "SELECT 1")[-1].mean().item()
    assert found.details["expected_reward"][0] == value != 0


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("method.steps=10", "should exceed method.critic_warmup"),
        ("method.group_size=1", "should exceed 1"),
        ("method.minibatches=3", "should divide"),
    ],
)
def test_a_comparison_that_cannot_be_fair_is_refused(key, message):
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.run("method=disppo", key, "out=run")
    assert not Path("run").exists()
