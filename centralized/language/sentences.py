"""An English reply as sentences, clauses and words, read against the question that it answers."""

import re
from collections.abc import Iterable
from itertools import pairwise

from centralized.language.spelling import normal

Clause = list[str]
ANSWER, COMMA, STOP = "_answer", "_comma", "_stop"
_LONGEST = 2000  # characters of a reply that are read


def words_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


COPULAS = words_of("is are was were be been am its thats theyre hes shes theres")
PREPOSITIONS = words_of(
    "in on at by as to from for of with during into inside within across throughout since"
)
NEGATIONS = words_of(
    "not no never neither nor none nothing nobody nowhere cannot cant isnt arent wasnt werent dont "
    "doesnt didnt hasnt havent hadnt wont wouldnt couldnt shouldnt aint without non"
)
# With one of these, a sentence guesses, lists, compares or disowns an answer.
DOUBTS = words_of(
    "or either maybe perhaps possibly might could whether if unless except besides than instead "
    "rather versus vs wrong incorrect false mistake mistaken mistakenly wrongly myth doubt "
    "doubtful unlikely unsure uncertain unclear hardly former formerly previously almost nearly "
    "opposite unlike excluding alternatively once until lacks missing absent inspired influenced"
)
# These add no claim of their own.
PLAIN = (
    COPULAS
    | PREPOSITIONS
    | words_of(
        "a an the it this that these those he she they him her them his their there i me my im id "
        "we you your has have had do does did will would can which who whom what when where why "
        "how answer final correct right question name named called known think believe say sure "
        "certain certainly definitely probably likely most course well ok okay yes so here simply "
        "exactly indeed currently located based according source context text passage says "
        "states given provided knowledge know far see image images picture scene shown"
    )
)
_ABBREVIATION = r"(?<!\b\w)(?<!\b(?:St|Mr|Ms|Dr|Jr|Sr|Mt|vs))(?!(?<=\bNo)\. \d)(?<!\bMrs)"
_BREAKS = (
    (rf"(?:{_ABBREVIATION}\.|(?<=\d)\.|[!?])[\"'\u201d*)]*\s+(?=[^\sa-z])|\n", f" {STOP} "),
    (
        r"(?<=[a-z] \d),(?= \d{4})|(?<=[a-z] \d\d),(?= \d{4})|(?<=\d[a-z]{2}),(?= \d{4})",
        "",
    ),  # a date
    (r"[,;](?!\d{3})|(?<!\d)[,;]|\s[-\u2013]+\s|\u2014|[()]|\.{3}|\u2026", f" {COMMA} "),
    (r"(?i)\b(?=(?:but|however|although|though|while|whereas)\b)", f" {COMMA} "),
    (r"(?<!\d):|:(?!\d)", " is "),
    (r"(?<=[^\W\d])\s*/\s*(?=[^\W\d]{2})|\|", " or "),
)


class Reading:
    """The reply's `sentences`, in which each mention of an accepted answer is the word `ANSWER`."""

    def __init__(self, question: str, reply: str, aliases: Iterable[str] = ()) -> None:
        reply = own_turn(reply)
        self.asked = normal(question).split()
        self._stems, self._pairs = set(map(_stem, self.asked)), set(pairwise(self.asked))
        self._names = {
            word for name in re.findall(r"\b[^\W\d_a-z]\w*", reply) for word in normal(name).split()
        }
        self.definite = set(re.findall(r"\bthe (\w+)", reply.casefold()))  # `normal` drops "the"
        # Aliases are broken up in the same way, since they may hold commas and colons.
        text, gap = _marked(reply), rf"(?: (?:{COMMA}|{STOP}))* "
        forms = {form for alias in aliases for form in (normal(alias), _unbroken(alias))}
        for form in sorted(filter(None, forms), key=lambda form: (-len(form), form)):
            pattern = gap.join(map(re.escape, form.split()))
            text = re.sub(rf"(?<!\S){pattern}(?!\S)", ANSWER, text)
        text = re.sub(rf"{ANSWER}(?: (?:{COMMA}|and|or|{ANSWER}))* {ANSWER}", ANSWER, text)
        sentences = (
            [clause.split() for clause in sentence.split(COMMA) if clause.strip()]
            for sentence in text.split(STOP)
        )
        self.sentences = list(filter(None, sentences))
        self.clauses = [clause for sentence in self.sentences for clause in sentence]

    def is_new(self, word: str) -> bool:
        """Return whether the word says something that the question does not."""
        return word != ANSWER and word not in PLAIN and _stem(word) not in self._stems

    def is_rival(self, word: str) -> bool:
        """Return whether the word is a new name or number, and so may be another answer."""
        return self.is_new(word) and (word in self._names or is_number(word))

    def has(self, kind: frozenset[str], clause: Clause) -> bool:
        """Return whether the clause has a word of that kind, other than in quoting the question."""
        padded = ["", *clause, ""]
        return any(
            word in kind
            and (ANSWER in (before, after) or not {(before, word), (word, after)} & self._pairs)
            for before, word, after in zip(padded, clause, padded[2:])
        )


def own_turn(reply: str) -> str:
    """Return the reply without the further questions that a base model goes on to ask itself."""
    return re.split(r"\n\s*(?:Q|Question):", reply[:_LONGEST])[0]


def is_number(word: str) -> bool:
    return bool(re.match(r"[-<>.]?\d", word))


def _marked(text: str) -> str:
    for pattern, mark in _BREAKS:
        text = re.sub(pattern, mark, text)
    return normal(text)


def _unbroken(alias: str) -> str:
    return " ".join(word for word in _marked(alias).split() if word not in (COMMA, STOP))


def _stem(word: str) -> str:
    word = {"biggest": "largest", "tallest": "highest"}.get(word, word)
    return word if is_number(word) else re.sub(r"(?<=...)(?:e?s|ed|ing|e)$", "", word)
