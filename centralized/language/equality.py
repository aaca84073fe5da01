"""Whether two answers to a problem of maths are the same answer."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction

from centralized.language.algebra import Form, form_of
from centralized.language.answers import Answer, canonical

_RATIONAL = re.compile(r"-?\d{1,400}(?:/[1-9]\d{0,400})?")
_ARITHMETIC = re.compile(
    r"-?[\d.,()\s]+(?:(?:[-+*\N{MULTIPLICATION SIGN}]|\\times|\\cdot)[\d.,()\s]+)+"
)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALED = re.compile(rf"(-?\d{{1,9}}(?:\.\d{{1,9}})?) ?({'|'.join(_SCALES)})")


def same_answer(given: str | None, right: str) -> bool:
    """Return whether the two have one value, and name no different variables or units.

    So "3" and "x = 3" are the same, but "x = 3" and "y = 3" are not. A sum or a product of plain
    numbers is not the number that it gives, since it may only repeat the question.
    """
    if not given:
        return False
    one, other = canonical(given), canonical(right)
    if one.unit and other.unit and one.unit != other.unit:
        return False
    if _agree(one.variable, other.variable) and (one.latex == other.latex):
        return True
    if _RATIONAL.fullmatch(other.latex) and _ARITHMETIC.fullmatch(one.latex):
        return False
    first, second = _form(one), _form(other)
    if not (first and second):
        return _agree(one.variable, other.variable) and _unbraced(one) == _unbraced(other)
    if first.equation and first.equation == second.equation:
        return True
    return _agree(first.variable, second.variable) and (
        first.value == second.value
        or _is_share(one, first, other, second)
        or _is_share(other, second, one, first)
    )


def unified(answers: Iterable[str | None], right: str | None = None) -> list[str | None]:
    """Return the answers as plain texts that are equal just where the answers are the same.

    The right ones become `right`. Each other takes the spelling of the first that equals it.
    """
    firsts = {} if right is None else {str(right): canonical(right)}
    spellings: dict[str, str] = {}

    def spelling(answer: Answer) -> str:
        if answer.in_full not in spellings:
            found = next((t for t, first in firsts.items() if same_answer(answer, first)), None)
            if found is None:
                found = str(answer)
                if found in firsts:  # the two differ in what this spelling leaves out
                    found = f"{found} ({answer.written.strip()})"
                firsts[found] = answer
            spellings[answer.in_full] = found
        return spellings[answer.in_full]

    return [spelling(canonical(answer)) if answer else None for answer in answers]


def key_of(answer: str) -> str:
    """Return a text that answers of one value share, in any process."""
    form = _form(own := canonical(answer))
    return form.value if form else _unbraced(own)


def _form(answer: Answer) -> Form | None:
    """Plain numbers, which most answers are, need no algebra."""
    if _RATIONAL.fullmatch(answer.latex):
        return Form(answer.variable, answer.latex)
    if scaled := _SCALED.fullmatch(answer):
        return Form(answer.variable, str(Fraction(scaled[1]) * _SCALES[scaled[2]]))
    return form_of(f"{answer.variable}={answer.latex}" if answer.variable else answer.latex)


def _is_share(percentage: Answer, its_form: Form, plain: Answer, plain_form: Form) -> bool:
    """25% is also 0.25."""
    if percentage.unit == "percent" and not plain.unit:
        with suppress(ValueError):
            return Fraction(its_form.value) == 100 * Fraction(plain_form.value)
    return False


def _agree(first: str | None, second: str | None) -> bool:
    return not (first and second) or first == second


def _unbraced(answer: str) -> str:
    return re.sub(r"([\^_])\{(\w+)\}", r"\1\2", answer).removesuffix(".")
