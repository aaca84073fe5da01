"""The short answer in a reply, in a form that can be compared with a list of aliases."""

import re
import unicodedata

from centralized.language.answers import marked, without_thinking

_LEAD = re.compile(r"\W*(?:the |my )?(?:final )?answer(?: is\b:?|\W*:)[\s*]*(?=\S)", re.IGNORECASE)
_TEX = re.compile(r"\\(?:text|textbf|mathrm|mbox)\{([^{}]*)\}")
# A number keeps its sign and its point, and C++ and C# keep what tells them from C.
_WORD = re.compile(
    r"(?:(?<![\w)-])[-<>](?=\.?\d))?(?:(?<![\w.)])\.(?=\d))?(?:\w|(?<=\d)[.,](?=\d))+[+#]*"
)


def short_answer(reply: str) -> str:
    """What is boxed or in answer tags, or else the first line."""
    if found := marked(reply):
        return _TEX.sub(r"\1", found)
    text = without_thinking(reply).strip()
    lead = _LEAD.match(text)
    return text[lead.end() if lead else 0 :].partition("\n")[0].strip()


def normal(answer: str) -> str:
    """Without case, Latin accents, punctuation and articles, unless nothing else is left."""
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
