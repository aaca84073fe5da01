"""The final answer in a worked solution, in a form that can be compared."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

from centralized.language.units import are_units, unit_in
from fedlab.readers.records import text_of_cell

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
_UNIT = re.compile(
    r"(?:(?<=[\d}])|(?<=\\pi))\s*\\(?:text|mathrm|mbox)\{([^{}\d]*)\}(?:\^\{?\d\}?)?$"
)
_SPELLINGS = (
    (r"\\[dt]frac", r"\\frac"),
    (r"\\(frac|sqrt)\s*(\w)", r"\\\1{\2}"),
    (r"(\\frac\{[^{}]*\})\s*(\w)", r"\1{\2}"),
    (r"\{,\}|,\\!", ","),
    (r"(?<!\\)\\ |~", " "),
    ("[\N{MINUS SIGN}\N{EN DASH}]", "-"),
)
_DECORATION = re.compile(
    r"(?<!\\)\\[,!;()\[\]]|\\left|\\right|\^\{?\\circ\}?|\\?[$%]|[€£¥₹¢°]"
    r"|(?<![\w)])\*\*|\*\*(?![\w(])"  # bold, and no power
)
_VARIABLE = re.compile(r"\s*(?:\$|\\\()?\s*([A-Za-z])\s*=(?=[^=]*$)")
_SIGN = re.compile(r"\\\$|[%€£¥₹¢°]|\\circ|\$(?=[^$]*$)(?<![^\s*-]\$)")
_SCIENTIFIC = re.compile(r"\s*-?\d+(\.\d*)?e[+-]?\d{2,3}\s*", re.IGNORECASE)  # 2e+1 is maths
_MISSING = re.compile(r"\s*(nan|n/a|null|#[a-z/0]+[!?]?)\s*", re.IGNORECASE)  # as tables mark it
_CONCLUSION = re.compile(r"\banswer is:?\s*(\S.*)\s*\Z", re.IGNORECASE)
_LONGEST_NUMBER = 200  # characters
_BOX = re.compile(r"\\boxed\s*\{")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[()]|\\q?quad|\\text\{|\}|\b(?:or|and|maybe)\b)+")
# What stands around the last number of a text, and makes it a denial, a bound or one of several.
_BEFORE_NUMBER = re.compile(
    r"(?:(?:\bnot|n't|\bnever)(?: be| equal(?: to)?)?|\\neq?|[≠≤≥±√]|\\[lg]eq?|\\pm|[<>!]="
    r"|(?<![-=<>])[<>]|\b(?:minus|negative|root of)"
    r"|(?:^|:|\b(?:is|be))\s*(?:at (?:least|most)|(?:more|less|fewer|greater) than|over|under"
    r"|above|below|up to)|\d[\d.,]*(?: [a-z]+)?,? or(?: maybe| perhaps| possibly)?"
    r"|\bbetween \$?\d[\d.,]* and|(?:^|:|\b(?:is|be)) *\$?\d[\d.,]*(?: to|,| and))[ $*]*\Z",
    re.IGNORECASE,
)
_AFTER_NUMBER = re.compile(
    r"(?: [a-z]+)? or (?:more|less|fewer|greater|higher|lower|above|below)\b"
    r"| (?:squared|cubed|factorial|hundred|thousand|[a-z]+illion|pi|and a half)\b"
    r"| (?:is|would be) (?:wrong|incorrect|not (?:the answer|right|correct))"
    r"|\+(?=[\s.]*\Z)|[²³π]|(?: ?[xyz]{2,3}|[abciknrtxyz])(?=[\s.$]*\Z)"
)
_NAMED = re.compile(r"(?:^|[:$(,]|\b(?i:so|is|thus|hence))\s*([A-Za-z] ?= ?)\Z")
_NEARBY = 60  # characters


class Answer(str):
    """An answer in the spelling in which it is shown and counted, such as "5" for "x = 5 cm".

    It remembers what that spelling leaves out, which `equality.same_answer` needs.
    """

    written = ""  # as it was given
    latex = ""  # its value, with the letter case and the braces that algebra needs
    variable: str | None = None
    unit: str | None = None

    @property
    def in_full(self) -> str:
        """Return a plain text from which `canonical` gives this answer again."""
        is_plain = not (self.variable or self.unit) and self.latex == self
        return str(self) if is_plain or not self.written else self.written


def boxed(text: str) -> str | None:
    """Return the content of the last \\boxed{...} that is closed and not empty.

    Boxes with only "or", "and" or a comma between them are one answer that lists them all.
    """
    boxes, limit = list[str](), len(text)
    for opening in reversed(list(_BOX.finditer(text))):
        depth, end = 1, opening.end()
        while depth and end < limit:
            depth, end = depth + {"{": 1, "}": -1}.get(text[end], 0), end + 1
        content, gap = text[opening.end() : end - 1].strip(), text[end:limit]
        if boxes and not (_BETWEEN_BOXES.fullmatch(gap) and re.search(",|or|and", gap)):
            break
        if content and not depth:
            boxes.append(content)
        limit = opening.start()
    return ", ".join(dict.fromkeys(reversed(boxes))) or None


def without_thinking(text: str) -> str:
    """What follows a reasoning model's thoughts. While they are not closed, nothing does."""
    return text.rpartition("</think>")[2].partition("<think>")[0]


def marked(text: str) -> str | None:
    """What is boxed, or else in the last answer tags, after any thoughts."""
    text = without_thinking(text)
    before, closed, _ = text.rpartition("</answer>")
    _, opened, tagged = before.rpartition("<answer>")
    return boxed(text) or (tagged.strip() if opened and closed else None) or None


def final_answer(text: str) -> Answer | None:
    """Return what is boxed after any thoughts, or else the last number that names no step.

    The number keeps the words that qualify it, so "5 or more" and "not 5" are not 5.
    """
    text = text.rpartition("</think>")[2]
    if found := boxed(text):
        return canonical(found)
    text = re.sub(r"(-?)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r" \1\2/\3", text)
    text = re.sub(r"(?<=\d)\N{EN DASH}(?=\d)", " or ", text)  # a range
    text = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", _LATEX_THOUSANDS.sub(",", text))
    text = re.sub(r"\bStep \d+|(?<=[A-Za-z}])\^\{?\d\}?", "", text)
    if not (numbers := list(_QUANTITY.finditer(text))):
        return None
    (start, end), number = numbers[-1].span(), numbers[-1][0]
    before, after = text[max(0, start - _NEARBY) : start], text[end : end + _NEARBY]
    opening, closing = _BEFORE_NUMBER.search(before), _AFTER_NUMBER.match(after)
    if opening or closing:
        lead = re.sub(r"^(?::|is\b|be\b)", "", opening[0]) if opening else ""
        return canonical(lead + number + (closing[0] if closing else ""))
    name, word = _NAMED.search(before), re.match(r" ?\\?([%°¢]|(?!in )[A-Za-z]+)", after)
    is_priced = before.endswith(("€", "£", "¥", "₹", "$")) and not after.startswith("$")
    unit = unit_in(before[-1] if is_priced else word[1] if word else "")
    return canonical((name[1] if name else "") + number + (rf"\text{{ {unit}}}" if unit else ""))


def stated_answer(answer: Any) -> Answer:
    """Return a data set's answer: what follows ####, is boxed, or follows "the answer is", or else
    all of it. It is empty if there is none.
    """
    if isinstance(answer, Answer):
        return answer
    if answer is None or _MISSING.fullmatch(text := spelled(answer)):
        return Answer()
    if "####" in text:
        return canonical(text.rpartition("####")[2])
    conclusion = _CONCLUSION.search(text)
    return canonical(boxed(text) or (conclusion[1] if conclusion else text))


def spelled(answer: Any) -> str:
    """Return a cell as a text, in which a number has no exponent and no needless zero."""
    text = text_of_cell(answer)
    is_rewritten = _SCIENTIFIC.fullmatch(text)
    return f"{Decimal(text).normalize():f}" if is_rewritten else text


def canonical(answer: str) -> Answer:
    """Give equal numbers one spelling, without their units. Other answers only lose spacing."""
    if isinstance(answer, Answer):
        return answer
    text, named = answer, _VARIABLE.match(answer)
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    text = _VARIABLE.sub("", text, 1) if named else text
    sign = _SIGN.search(text)
    units = [sign[0].replace(r"\circ", "°")] if sign else []
    text = _DECORATION.sub("", text).strip().removesuffix(".")
    if (wrapped := _UNIT.search(text)) and are_units(wrapped[1], is_text=True):
        text, units = text[: wrapped.start()], [*units, wrapped[1]]
    latex = " ".join(_WRAPPER.sub(r" \1", text).split())
    text = _FRACTION.sub(r" \1/\2", latex).replace("- ", "-")
    text = re.sub(r"^\(([A-Za-z])\)$", r"\1", " ".join(text.split()))  # a choice
    if short := _SHORT_UNIT.search(text):
        text, units = text[: short.start()], [*units, short[0]]
    if (mixed := _MIXED.match(text)) and int(mixed[3]) < int(mixed[4]):
        parts = int(mixed[2]) * int(mixed[4]) + int(mixed[3])
        text = f"{mixed[1]}{parts}/{mixed[4]}{text[mixed.end() :]}"
    number, _, words = text.partition(" ")
    if len(number) <= _LONGEST_NUMBER and _NUMBER.fullmatch(number) and are_units(words):
        top, _, bottom = number.replace(",", "").partition("/")
        found = Answer(latex := str(Fraction(top) / int(bottom or 1)))
        units.append(words)
    else:
        found = Answer(re.sub(r"(?<!\d) | (?!\d)", "", text).casefold())
    found.written, found.latex, found.unit = answer, latex, unit_in(" ".join(units))
    found.variable = named[1] if named else None
    return found
