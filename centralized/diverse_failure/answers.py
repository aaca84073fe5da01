"""A solution's answer and its anti-vote, in the spelling in which they are counted."""

import re
from collections.abc import Callable
from typing import Any

from centralized.language.answers import (
    Answer,
    boxed,
    canonical,
    final_answer,
    marked,
    stated_answer,
    without_thinking,
)
from centralized.language.units import are_units
from fedlab.support.errors import InputError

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
_OPENING = re.compile(r"[*$]*(-?\d[\d,./]*)[*$%]*[,;]?(?: -)? ([a-z]{2,})")
_LINKS = ("as", "if", "it", "he", "we", "no", "not")  # "18, not 26" goes on after its answer
_CHOICE = re.compile(r"(?i:\banswer is):?[\s*$(]*([A-Z])[\s*$).]*\Z")
_ASSIGNMENT = re.compile(r"[*$ ]*[A-Za-z] ?= ?[^=\s]+[*$. ]*")
_CONCLUDES = re.compile(r"=|\b(?:is|are|so|makes?|gives?|leaves?|equals?)\b")


def extract_answer(solution: str) -> str | None:
    """Return a solution's final answer, ignoring any line that names the common mistake.

    It is the first of these that exists: what is boxed or in answer tags; what follows "Answer:",
    "A:" or ####; a closing choice of a letter; the last number.
    """
    text = _MISTAKE.sub("", without_thinking(solution))
    return _stated(text) or final_answer(text)


def extract_mistake(solution: str) -> str | None:
    """Return the answer on the last line that says "Common mistake:"."""
    lines = _MISTAKE.findall(without_thinking(solution))
    return bare_answer("".join(lines[-1])) if lines else None


def bare_answer(line: str) -> str | None:
    """Return the answer in a line that holds little else. It need not be a number."""
    return _stated(line) or _of_a_line(line)


def gold_answer(answer: Any) -> str:
    """Return the correct answer from a data set's cell, which may hold a whole solution."""
    if isinstance(answer, Answer):
        return answer
    return _stated(str(answer)) or stated_answer(answer)


def counted(answer: Any) -> str | None:
    """Return an answer's canonical spelling, or None if it is None, NaN or empty."""
    if answer is None or answer != answer:
        return None
    return canonical(answer if isinstance(answer, str) else str(answer)) or None


def require_extract(extract: Any) -> None:
    if not callable(extract):
        raise InputError("extract should be a function from a solution to its answer.")


def _stated(text: str) -> str | None:
    if found := marked(text):
        return counted(found) if boxed(text) else _of_a_line(found)
    for label in reversed(list(_LABELLED.finditer(text))):
        continues = "\n" in label[1] and re.search(r"\d", text[label.end() :])
        if not (continues and _SENTENCE.search(label[2])):  # or it heads the working
            return _of_a_line(label[2])
    return counted(choice[1]) if (choice := _CHOICE.search(text)) else None


def _of_a_line(line: str) -> str | None:
    """Read one line's answer. A sentence gives a number in it, and a closing remark is dropped."""
    line = re.sub(r"(?<=\S) \((?=[^()]*[A-Za-z]{2})[^()]*\)[.*\s]*$", "", line.strip())
    if not (_SENTENCE.search(line) or "=" in line) or _ASSIGNMENT.fullmatch(line):
        return counted(line.strip("* "))
    if (opening := _OPENING.match(line)) and not _CONCLUDES.search(line):
        if not are_units(opening[2]) and opening[2] not in _LINKS:  # as in "5 or more"
            return counted(line.strip("* "))
        return counted(opening[1].rstrip(",."))
    return final_answer(line) or counted(stated_answer(line.strip("* ")))
