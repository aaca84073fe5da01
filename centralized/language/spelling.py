"""A short answer in words, in a form that can be compared with a list of aliases."""

import re
import unicodedata
from functools import lru_cache

from centralized.language.units import unit_in

# A number keeps its sign and its point, and C++ and C# keep what tells them from C.
_WORD = re.compile(
    r"(?:(?<![\w)-])[-<>](?=\.?\d))?(?:(?<![\w.)])\.(?=\d))?(?:\w|(?<=\d)[.,](?=\d))+[+#]*"
)
MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_NUMERALS = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty",
)
_CURRENCY_WORDS = r"dollars?|euros?|pounds?|yen|rupees?|cents?|usd|eur|gbp"
# Marks that change an answer become words, before punctuation is dropped.
_MARKS = (
    (r"\\?%|\bper cent\b", " percent "),
    (r"(?<=[\w)])[-\N{MINUS SIGN}\N{EN DASH}](?![\w-]|\S*\w)", " minus "),  # AA-, Cl-
    (r"(?<![\w*])([A-Z]{1,3})\*(?![\w*])", r"\1 star "),
    (r"(?<=\d)([⁰¹²³⁴-⁹])|(?<=\d)\^(?=[\d{-])", r" power \1"),
    (r"[¼-¾⅐-⅞]", lambda mark: " " + unicodedata.normalize("NFKD", mark[0]).replace("\u2044", "/")),
    (r"(?<![\d/])(\d{1,3})/(\d+)(?![\d/])", r"\1 fraction \2"),
    (r"(?<=\d):(?=\d)", " colon "),
    (r"(?<![\w)])\N{EN DASH}(?=\d)", "-"),
    (r"<=|≤", " lessequal "),
    (r">=|≥", " greaterequal "),
    (r"[±≠√∞‰÷]", lambda mark: f" u{ord(mark[0])} "),
)
_FORMS = (
    (r"(?<=\d) (?:degrees? )?(?:(c)elsius|(f)ahrenheit)\b", r" \1\2"),
    (rf"(?<=\d)( \w+illion| thousand)? (?:{_CURRENCY_WORDS})\b", r"\1"),
    (rf"\b(\d\d?)(?:st|nd|rd|th)? (?:of )?({MONTHS})\b", r"\2 \1"),
    (rf"\b({MONTHS}) (\d\d?)(?:st|nd|rd|th)\b", r"\1 \2"),
)


def bare(answer: str) -> str:
    """Drop case, Latin accents, punctuation and articles, unless nothing else is left."""
    text = unicodedata.normalize("NFKD", answer).casefold().replace("\N{MINUS SIGN}", "-")
    text = unicodedata.normalize("NFC", re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", text))
    text = text.replace("\N{MUSIC SHARP SIGN}", "#").replace("\N{MUSIC FLAT SIGN}", "b")
    text = re.sub(r"(?<=[-<>])[$£€](?=\d)|(?<=[<>]) (?=\d)|(?<=\d)\.0+(?!\.?\d)", "", text)
    text = re.sub(r"(?<=\b[a-z])\. (?=[a-z]\b)", "", text)  # initials
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))|['\u2019*]|(?<=[a-z])\.(?=[a-z]\b)", "", text)
    # \w lacks the vowel signs of scripts such as Devanagari.
    text = "".join(f"m{ord(c)}" if unicodedata.category(c)[0] == "M" else c for c in text)
    words = _WORD.findall(text.replace("&", " and "))
    kept = [w for n, w in enumerate(words) if w != "the" and (n or w not in ("a", "an"))]
    return " ".join(kept or words) or answer.strip()


@lru_cache(2**12)
def normal(answer: str) -> str:
    """Return `bare`, but with the marks that tell 5% from 5 and AA- from AA.

    Small numbers are in digits, and a date has its month first. See `currencies` for the rest.
    """
    text = answer
    for pattern, word in _MARKS:
        text = re.sub(pattern, word, text)
    words = bare(text).split(" ")
    text = " ".join(str(_NUMERALS.index(word)) if word in _NUMERALS else word for word in words)
    for pattern, form in _FORMS:
        text = re.sub(pattern, form, text)
    return text


def currencies(text: str) -> set[str]:
    """Return those that the text names beside a number. A pair of $ is LaTeX, and names none."""
    text = re.sub(r"(?<!\\)\$([^$]*[^$\s\\])\$(?!\d)", r"\1", text.casefold())
    signs = [sign for sign in text if unicodedata.category(sign) == "Sc"]
    words = re.findall(rf"(?:\d|illion|{'|'.join(_NUMERALS)})\s?({_CURRENCY_WORDS})\b", text)
    codes = re.findall(r"\b(usd|eur|gbp)\s?\d", text)
    return {unit_in(each) or each for each in (*signs, *words, *codes)}
