"""What the readers of questions share: totals, percentages and encodings."""

from pathlib import Path

import numpy as np
import pytest
from openpyxl import Workbook

from centralized.disppo import MathReward
from centralized.disppo import problems as disppo
from centralized.diverse_failure import problems as diverse
from centralized.language.equality import same_answer
from centralized.truthrl import AliasJudge
from centralized.truthrl.questions import read_questions
from experiments.recipes.bg_mcts import problems as searched
from experiments.recipes.keyvt import questions as scenes
from fedlab import InputError

RNG = np.random.default_rng(0)
READERS = {
    "truthrl": lambda path, **keys: [q.text for q in read_questions(path, **keys)],
    "diverse_failure": lambda path, **keys: [q for q, _ in diverse.read_problems(path, **keys)],
    "disppo": lambda path, **keys: [
        each.question for each in disppo.read_problems(path, MathReward(), **keys)
    ],
    "bg_mcts": lambda path, **keys: [
        p.question for p in searched.read_problems(searched.DataKeys(path=path, **keys), RNG, [])
    ],
    "keyvt": lambda path, **keys: [
        text for _, text, _ in scenes._rows(scenes.DataKeys(questions_file=path, **keys), [])
    ],
}
EVERY_READER = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@EVERY_READER
def test_a_last_row_of_totals_is_no_question(read):
    rows = "question,answer\nOne?,1\nTwo?,2\nFour?,4\n"
    Path("q.csv").write_text(f"{rows}Total,7\n")
    with pytest.raises(InputError, match=r"(?i)total"):
        read("q.csv")
    Path("q.csv").write_text(f"{rows}Total of 3 and 4?,7\n")
    assert len(read("q.csv")) == 4


@EVERY_READER
def test_a_code_page_is_named_by_the_key_encoding(read):
    Path("q.csv").write_text("question,answer\nЁж?,1\n", encoding="cp1251")
    assert read("q.csv", encoding="cp1251") == ["Ёж?"]
    with pytest.raises(InputError, match=r"data\.encoding"):
        read("q.csv")


def test_a_workbooks_percentage_is_what_its_cell_shows():
    book = Workbook()
    for row in (["question", "answer"], ["How much?", 0.25]):
        book.active.append(row)
    book.active["B2"].number_format = "0%"
    book.save("q.xlsx")
    (asked,), replies = read_questions("q.xlsx"), ("25%", "It is 25 percent.", "0.25%")
    labels = [AliasJudge()(asked.text, reply, asked.answers) for reply in replies]
    assert labels == ["correct", "correct", "wrong"]
    (problem,) = disppo.read_problems("q.xlsx", MathReward())
    assert MathReward()([], replies, answer=[problem.columns["answer"]] * 3) == [1, 1, 0]
    assert same_answer("25%", diverse.read_problems("q.xlsx")[0].answer)
