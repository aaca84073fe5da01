"""The final answer in a worked solution, in a form that can be compared."""

import re
from fractions import Fraction

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
# A dash after a digit or a bracket is a subtraction.
_NUMBER = re.compile(rf"(?:(?<![\w)])-\$?)?(?<![\w.])(?:{_DIGITS})(?:/[1-9]\d*)?")
_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}")
_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_DECORATION = re.compile(r"\\[,!;]|\\left|\\right|\^\{?\\circ\}?|\\?[$%]|[€£°]")
_SCALES = ("hundred", "thousand", "million", "billion", "trillion")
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


def final_answer(text: str) -> str | None:
    """What is boxed, or else the last number that does not name a step."""
    if found := boxed(text):
        return canonical(found)
    numbers = _NUMBER.findall(re.sub(r"\bStep \d+", "", text.replace("\N{MINUS SIGN}", "-")))
    return canonical(numbers[-1]) if numbers else None


def stated_answer(text: str) -> str:
    """Of a data set: what follows ####, or what is boxed, or else all of it."""
    return canonical(text.rpartition("####")[2] if "####" in text else boxed(text) or text)


def canonical(answer: str) -> str:
    """Equal numbers get one spelling, without their units. Other answers only lose spacing."""
    text = answer.replace("{,}", ",").replace("\N{MINUS SIGN}", "-").replace("\\ ", " ")
    text = _FRACTION.sub(r" \1/\2", _WRAPPER.sub(r" \1", text)).replace("- ", "-")
    text = " ".join(_DECORATION.sub("", text).split()).removesuffix(".")
    number, *words = text.split() or [""]
    are_units = all(w.isalpha() and len(w) > 1 and w.lower() not in _SCALES for w in words)
    if are_units and len(number) <= _LONGEST_NUMBER and _NUMBER.fullmatch(number):
        top, _, bottom = number.replace(",", "").partition("/")
        return str(Fraction(top) / int(bottom or 1))
    return re.sub(r"(?<!\d) | (?!\d)", "", text).casefold()
