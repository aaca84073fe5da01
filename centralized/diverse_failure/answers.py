"""A solution's answer and its anti-vote, in the spelling in which they are counted."""

import re
from collections.abc import Callable
from typing import Any

from centralized.language.answers import (
    boxed,
    canonical,
    final_answer,
    marked,
    stated_answer,
    without_thinking,
)
from fedlab.errors import InputError

Extract = Callable[[str], str | None]
INSTRUCTION = "Reason step by step, and put the final answer in \\boxed{}."
ANTI_VOTE_REQUEST = (
    'Then write a line "Common mistake:" with the wrong final answer that others most often give.'
)
_GAP = r"(?:[\s*]|\\\[|\$\$)*"  # between a label and what it names, which may be displayed maths
_MISTAKE = re.compile(
    rf"(?:\b(?:a|the) )?(?:most )?common mistake(?:[ *]*:{_GAP}(.*)"
    rf"| (?:is|would be)\b:?{_GAP}((?:\$|\\\()?(?:\\boxed\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}"
    r"|-?\d(?:[\d,./]*\d)?)))",
    re.IGNORECASE,
)
_LABELLED = re.compile(rf"(?:####(?= *[-$.]?\d)|^A:|(?i:\banswer)[ *]*:)({_GAP})(.+)", re.MULTILINE)
_SENTENCE = re.compile(r"(?<![\\{\w])(?:[a-z]{2,}|About|Approximately) |[=:] ")
# In "18 dollars for 9 eggs" the first number is meant, and in "9 and 9 make 18" the last.
_OPENING = re.compile(r"[*$]*(-?\d[\d,./]*)[*$%]*[,;]?(?: -)? [a-z]{2,}")
_CHOICE = re.compile(r"(?i:\banswer is):?[\s*$(]*([A-Z])[\s*$).]*\Z")
_CONCLUDES = re.compile(r"=|\b(?:is|are|so|makes?|gives?|leaves?|equals?)\b")


def extract_answer(solution: str) -> str | None:
    """What is boxed or in answer tags, or follows "Answer:", "A:" or ####, or a closing choice
    of a letter, or the last number.

    A line that names the common mistake is passed over.
    """
    text = _MISTAKE.sub("", without_thinking(solution))
    return _stated(text) or final_answer(text)


def extract_mistake(solution: str) -> str | None:
    """The answer on the last line that says "Common mistake:"."""
    lines = _MISTAKE.findall(without_thinking(solution))
    return bare_answer("".join(lines[-1])) if lines else None


def bare_answer(line: str) -> str | None:
    """Of a line that is little more than the answer, which need not be a number."""
    return _stated(line) or _of_a_line(line)


def gold_answer(answer: Any) -> str:
    """Of a data set, which may give a whole solution."""
    return _stated(str(answer)) or stated_answer(answer)


def counted(answer: Any) -> str | None:
    """None, NaN and an empty text are no vote."""
    return None if answer is None or answer != answer else canonical(str(answer)) or None


def require_extract(extract: Any) -> None:
    if not callable(extract):
        raise InputError("extract should be a function from a solution to its answer.")


def _stated(text: str) -> str | None:
    if found := marked(text):
        return counted(found) if boxed(text) else _of_a_line(found)
    for label in reversed(list(_LABELLED.finditer(text))):
        goes_on = "\n" in label[1] and re.search(r"\d", text[label.end() :])
        if not (goes_on and _SENTENCE.search(label[2])):  # or it heads the working
            return _of_a_line(label[2])
    return counted(choice[1]) if (choice := _CHOICE.search(text)) else None


def _of_a_line(line: str) -> str | None:
    """A sentence stands for a number in it, and a remark in brackets for nothing."""
    line = re.sub(r"(?<=\S) \((?=[^()]*[A-Za-z]{2})[^()]*\)[.*\s]*$", "", line.strip())
    if not (_SENTENCE.search(line) or "=" in line):
        return counted(line.strip("* "))
    if (opening := _OPENING.match(line)) and not _CONCLUDES.search(line):
        return counted(opening[1].rstrip(",."))
    return final_answer(line) or counted(stated_answer(line.strip("* ")))
