"""A solution's answer and its anti-vote, in the spelling in which they are counted."""

import re
from collections.abc import Callable
from typing import Any

from centralized.language.answers import canonical, final_answer, marked, without_thinking

Extract = Callable[[str], str | None]
INSTRUCTION = "Reason step by step, and put the final answer in \\boxed{}."
ANTI_VOTE_REQUEST = (
    'Then write a line "Common mistake:" with the wrong final answer that others most often give.'
)
_MISTAKE = re.compile(r"(?:the )?(?:most )?common mistake[ *]*:[\s*]*(.*)", re.IGNORECASE)
_LABELLED = re.compile(r"(?:####(?= *[-$.]?\d)|^A:|(?i:\banswer)[ *]*:)[\s*]*(.+)", re.MULTILINE)


def extract_answer(solution: str) -> str | None:
    """What is boxed or in answer tags, or follows "Answer:", "A:" or ####, or the last number.

    A line that names the common mistake is passed over.
    """
    text = _MISTAKE.sub("", without_thinking(solution))
    return _stated(text) or final_answer(text)


def extract_mistake(solution: str) -> str | None:
    """The answer on the last line that says "Common mistake:"."""
    lines = _MISTAKE.findall(without_thinking(solution))
    return _of_a_line(lines[-1]) if lines else None


def bare_answer(line: str) -> str | None:
    """Of a line that is little more than the answer, which need not be a number."""
    return _stated(line) or _of_a_line(line)


def gold_answer(answer: Any) -> str:
    """Of a data set, which may give a whole solution."""
    text = str(answer)
    return _stated(text) or canonical(text.rpartition("####")[2])


def counted(answer: Any) -> str | None:
    """None, NaN and an empty text are no vote."""
    return None if answer is None or answer != answer else canonical(str(answer)) or None


def _stated(text: str) -> str | None:
    if found := marked(text):
        return counted(found)
    lines = _LABELLED.findall(text)
    return _of_a_line(lines[-1]) if lines else None


def _of_a_line(line: str) -> str | None:
    """A sentence stands for its last number."""
    if found := marked(line):
        return counted(found)
    is_sentence = re.search(r"(?<![\\{\w])[^\W\d]{2,} ", line) or "=" in line
    return (is_sentence and final_answer(line)) or counted(line.strip("* \r"))
