"""The final answer in a worked solution, in a form that can be compared."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
# A dash after a digit or a bracket is a subtraction.
_NUMBER = re.compile(rf"(?:(?<![\w)])-\$?)?(?<![\w.])(?:{_DIGITS})(?:/[1-9]\d*)?")
_MIXED = re.compile(r"(-?)(\d{1,9}) (\d{1,9})/([1-9]\d{0,8})(?!\d)")
# The digits of a root, a power or a mixed number are no answer by themselves.
_QUANTITY = re.compile(
    r"(?:(?<![\w)])-)?(?<![\w.])(?:\d*\\sqrt\{\d+\}|\d+\\pi\b|\d+\^(?:\{-?\d+\}|\d+)"
    rf"|\d+ [1-9]/[2-9](?![\d/]))|{_NUMBER.pattern}"
)
# One letter may be a variable, so it counts only after a space.
_SHORT_UNIT = re.compile(
    r"(?<=\d)(?: ?(?:[cmk]m|[mk]g|m[lL]|ft|in)| [mgshL])(?:\^\{?[23]\}?|[²³])?(?:/[a-z]+)?$"
)
_LATEX_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,) ?(?=\d{3}(?!\d))")
_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}")
_FRACTION = re.compile(r"\\frac\{(-?\d+)\}\{(\d+)\}")
_UNIT = re.compile(r"(?<=[\d}])\s*\\(?:text|mathrm|mbox)\{([^{}\d]*)\}(?:\^\{?\d\}?)?$")
_SPELLINGS = (
    (r"\\[dt]frac", r"\\frac"),
    (r"\\(frac|sqrt)\s*(\w)", r"\\\1{\2}"),
    (r"(\\frac\{[^{}]*\})\s*(\w)", r"\1{\2}"),
    (r"^\s*[A-Za-z]\s*=(?=[^=]*$)", ""),
    (r"\{,\}|,\\!", ","),
    (r"\\ |~", " "),
    ("[\N{MINUS SIGN}\N{EN DASH}]", "-"),
)
_DECORATION = re.compile(
    r"\\[,!;()\[\]]|\\left|\\right|\^\{?\\circ\}?|\\?[$%]|[€£°]"
    r"|(?<![\w)])\*\*|\*\*(?![\w(])"  # bold, and no power
)
_NO_UNIT = re.compile(r"hundred|thousand|illion|\b(?:[ap]\.?m|i|e|pi)\b", re.IGNORECASE)
_SCIENTIFIC = re.compile(r"\s*-?\d+(\.\d*)?e[+-]?\d{2,3}\s*", re.IGNORECASE)  # 2e+1 is maths
_MISSING = re.compile(r"\s*(nan|n/a|null|#[a-z/0]+[!?]?)\s*", re.IGNORECASE)  # as tables mark it
_CONCLUSION = re.compile(r"\banswer is:?\s*(\S.*)\s*\Z", re.IGNORECASE)
_LONGEST_NUMBER = 200  # characters


def boxed(text: str) -> str | None:
    """The content of the last \\boxed{...} that is closed and not empty."""
    for opening in reversed(list(re.finditer(r"\\boxed\s*\{", text))):
        depth = 1
        for place in range(opening.end(), len(text)):
            depth += {"{": 1, "}": -1}.get(text[place], 0)
            if not depth:
                if content := text[opening.end() : place].strip():
                    return content
                break
    return None


def without_thinking(text: str) -> str:
    """What follows a reasoning model's thoughts. While they are not closed, nothing does."""
    return text.rpartition("</think>")[2].partition("<think>")[0]


def marked(text: str) -> str | None:
    """What is boxed, or else in the last answer tags, after any thoughts."""
    text = without_thinking(text)
    before, closed, _ = text.rpartition("</answer>")
    _, opened, tagged = before.rpartition("<answer>")
    return boxed(text) or (tagged.strip() if opened and closed else None) or None


def final_answer(text: str) -> str | None:
    """After any thoughts: what is boxed, or else the last number that does not name a step."""
    text = text.rpartition("</think>")[2]
    if found := boxed(text):
        return canonical(found)
    text = re.sub(r"(-?)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r" \1\2/\3", text)
    text = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", _LATEX_THOUSANDS.sub(",", text))
    numbers = _QUANTITY.findall(re.sub(r"\bStep \d+|(?<=[A-Za-z}])\^\{?\d\}?", "", text))
    return canonical(numbers[-1]) if numbers else None


def stated_answer(answer: Any) -> str:
    """Of a data set: what follows ####, is boxed, or follows "the answer is", or else all of it.
    Empty if there is none.
    """
    if answer is None or _MISSING.fullmatch(text := spelled(answer)):
        return ""
    if "####" in text:
        return canonical(text.rpartition("####")[2])
    conclusion = _CONCLUSION.search(text)
    return canonical(boxed(text) or (conclusion[1] if conclusion else text))


def spelled(answer: Any) -> str:
    """A number loses its exponent, and a float its needless zero."""
    is_rewritten = isinstance(answer, float) or _SCIENTIFIC.fullmatch(str(answer))
    return f"{Decimal(str(answer)).normalize():f}" if is_rewritten else str(answer)


def canonical(answer: str) -> str:
    """Equal numbers get one spelling, without their units. Other answers only lose spacing."""
    text = answer
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    text = _DECORATION.sub("", text).strip().removesuffix(".")
    text = _UNIT.sub(lambda unit: unit[0] * bool(_NO_UNIT.search(unit[1])), text)
    text = _FRACTION.sub(r" \1/\2", _WRAPPER.sub(r" \1", text)).replace("- ", "-")
    text = re.sub(r"^\(([A-Za-z])\)$", r"\1", " ".join(text.split()))  # a choice
    text = _SHORT_UNIT.sub("", text)
    if (mixed := _MIXED.match(text)) and int(mixed[3]) < int(mixed[4]):
        parts = int(mixed[2]) * int(mixed[4]) + int(mixed[3])
        text = f"{mixed[1]}{parts}/{mixed[4]}{text[mixed.end() :]}"
    number, *words = text.split() or [""]
    are_units = all(w.isalpha() and len(w) > 1 and not _NO_UNIT.search(w) for w in words)
    if are_units and len(number) <= _LONGEST_NUMBER and _NUMBER.fullmatch(number):
        top, _, bottom = number.replace(",", "").partition("/")
        return str(Fraction(top) / int(bottom or 1))
    return re.sub(r"(?<!\d) | (?!\d)", "", text).casefold()
