"""Whether a reply commits to an accepted answer, alone or in an English sentence.

Holding the answer is not enough: "It is not Paris", "Paris or Rome" and "Paris Hilton" all do.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from centralized.language.abstentions import declines
from centralized.language.sentences import (
    ANSWER,
    COPULAS,
    DOUBTS,
    NEGATIONS,
    PLAIN,
    PREPOSITIONS,
    Clause,
    Reading,
    is_number,
    own_turn,
    words_of,
)
from centralized.language.spelling import MONTHS, currencies, normal
from centralized.language.units import are_units, unit_in

_VERBS = words_of(
    "wrote written sang sung won made built led took became held plays played sings says reads "
    "shows holds owns lies sits stands contains means equals runs began came found gave got"
)
_BEFORE_OF = words_of("made consists consist composed total age city town state country name")
_NEAR = words_of("close closest next prior up similar adjacent related compared opposed used")
_RETRACTIONS = words_of("or no nope actually wait correction sorry alternatively just")
_ROLES = words_of(
    "author writer novelist poet singer actor actress director painter composer artist scientist"
)
_NATION = re.compile(r"american|british|english|french|german|italian|spanish|indian|canadian")
_COLOURS = words_of("red orange yellow green blue purple pink brown black white grey gray")
_ANOTHER_GUESS = re.compile(
    r"(?:\S+ ){0,3}(?:maybe|perhaps|possibly|answer is|(?:could|may|might) (?:also )?be)\b"
)
_RANK = re.compile(
    r"second|third|other|previous|old|(?:larg|small|high|low|long|short|old|young)est"
)
_OPPOSITES = {"yes": "no", "no": "yes"}


def equals_one(question: str, text: str, answers: Sequence[str]) -> bool:
    """Return whether the whole text is one of the answers, but for its spelling."""
    return bool(given := normal(text)) and given in map(normal, _forms(question, text, answers))


def states_one(question: str, reply: str, answers: Sequence[str], *, loose: bool = False) -> bool:
    """Return whether the reply's first claim is one of the answers, and it offers no other.

    With `loose`, any words may describe the answer, as in "a dark blue chair" for blue.
    """
    reply = own_turn(reply)
    aliases = _forms(question, reply, answers)
    if loose:
        aliases += [f"{alias}s" for alias in aliases if re.fullmatch(r"[^\W\d]{4,}", alias)]
    if polar := {*map(normal, aliases)} & {*_OPPOSITES}:
        return any(_says(word, question, reply) for word in polar) or states_one(
            question, reply, [a for a in answers if normal(a) not in polar], loose=loose
        )
    reading = Reading(question, reply, aliases)
    clauses = reading.clauses
    first = next((n for n, own in enumerate(reading.sentences) if _mentions(own)), None)
    if first is None or any(declines(clause) for clause in clauses[: _place(clauses) + 2]):
        return False
    if re.match(r"[^.!\n]*\w \w[^.!\n]*\?", reply) or is_withdrawn(question, reply, answers):
        return False
    place, own = _place(clauses), reading.sentences[first]
    clause, later = clauses[place], own[_place(own) + 1 :]
    if reading.has(NEGATIONS | DOUBTS, clause[: _end(reading, clause, loose)]):
        return False
    head, tail = clause[: clause.index(ANSWER)], clause[clause.index(ANSWER) + 1 :]
    is_bare = not (head or tail)  # then what a comma adds is most likely another guess
    if not all(_is_opening(reading, each, is_bare) for each in clauses[:place]):
        return False
    asked = f" {' '.join(reading.asked)} "
    named = (form for form in map(normal, aliases) if form in normal(reply))
    if any(f" {form} " in asked for form in named) and not _is_choice(reading, head, tail):
        return False
    if re.search(r"\b(?:at (?:least|most)|up to|used to be|far from)$", " ".join(head)):
        return False
    numeric = any(is_number(word) for alias in aliases for word in normal(alias).split())
    if numeric and any(map(is_number, filter(reading.is_rival, _without_dates(head, tail)))):
        return False
    if not all(_is_remark(reading, each, numeric, is_bare) for each in later):
        return False
    if loose:
        # A colour beside a colour, or a sign's word beside another, is a list without commas.
        others = {word.lower() for word in re.findall(r"\b[A-Z]{3,}\b", reply)}
        others |= _COLOURS if {*map(normal, aliases)} & _COLOURS else set()
        is_listed = any(word in others and reading.is_new(word) for word in head[-1:] + tail[:1])
        return not is_listed and _stands_alone(reading, head, tail, numeric)
    # "The second largest is ..." answers another question.
    subject = head + tail[: tail.index("and") if "and" in tail else None]
    if any(reading.is_new(word) and _RANK.fullmatch(word) for word in subject):
        return False
    is_count = all(is_number(normal(a)) and not currencies(a) for a in aliases)
    return _introduces(reading, head, is_count) and _follows(reading, head, tail, is_count)


def is_withdrawn(question: str, reply: str, answers: Sequence[str]) -> bool:
    """Return whether what follows the answer denies it, or adds another guess."""
    reading = Reading(question, reply, answers)
    first = next((n for n, own in enumerate(reading.sentences) if _mentions(own)), None)
    for sentence in [] if first is None else reading.sentences[first + 1 : first + 3]:
        words = [word for clause in sentence for word in clause]
        new = [word for word in words if reading.is_new(word)]
        if ANSWER in words:
            if re.search(rf"\b(?:not|isnt|wasnt) {ANSWER}|{ANSWER} is (?:not|wr)", " ".join(words)):
                return True
        elif words[0] in _RETRACTIONS or _ANOTHER_GUESS.match(" ".join(words)):
            return True
        elif words[0] != "not" and len(words) <= 3 and new and all(map(reading.is_rival, new)):
            return True  # the next item of a list
    return False


def _forms(question: str, reply: str, answers: Sequence[str]) -> list[str]:
    """Return the answers in the reply's currency, also without what the question has said."""
    asked, paid, found = normal(question).split(), currencies(reply), []
    wants_percent = any(word.startswith("percent") for word in asked)
    for answer in answers:
        if paid and currencies(answer) and paid.isdisjoint(currencies(answer)):
            continue
        first, _, rest = normal(answer).partition(" ")
        found.append(answer)
        if first in ("in", "on") and re.match(rf"\d|{MONTHS}", rest):
            found.append(rest)
        elif is_number(first) and (rest in asked or (rest == "percent" and wants_percent)):
            found.append(first)
        elif is_number(first) and not rest and wants_percent:
            found.append(f"{first} percent")
    return found


def _says(word: str, question: str, reply: str) -> bool:
    """Yes or no must be a clause of its own, so that "no idea" and "no doubt" are not no."""
    clauses = Reading(question, reply).clauses
    if not clauses or any(declines(each) or {*each} & {"maybe", "perhaps"} for each in clauses):
        return False
    said = [
        re.sub(r"^(?:\w+ )?answer is |^i think |^it is (?=\w+$)", "", " ".join(each))
        for each in clauses
    ]
    if any(re.fullmatch(rf"(?:\w+ )?{_OPPOSITES[word]}|or .*", each) for each in said):
        return False
    if word == "no" and re.match(r"there (?:is|are) no\b", said[0]):
        return bool({*clauses[0][3:]} & {*normal(question).split()} - PLAIN)
    return bool(re.fullmatch(rf"{word}(?: (?:it|there|they|he|she) .*)?", said[0]))


def _mentions(clauses: list[Clause]) -> bool:
    return any(ANSWER in clause for clause in clauses)


def _place(clauses: list[Clause]) -> int:
    return next(n for n, clause in enumerate(clauses) if ANSWER in clause)


def _end(reading: Reading, clause: Clause, loose: bool) -> int:
    """The rest denies nothing, as in "blue with no arms" and "Jupiter is larger than Saturn"."""
    if clause[0] == ANSWER and "than" in clause and "or" in reading.asked:
        return clause.index("than")
    rest = clause[clause.index(ANSWER) :]
    ends = [n for n, word in enumerate(rest) if loose and word in ("with", "without")]
    return len(clause) - len(rest) + min(ends, default=len(rest))


def _is_opening(reading: Reading, clause: Clause, is_bare: bool) -> bool:
    """Before the answer there may be a courtesy, a setting, or the denial of another answer."""
    if reading.has(DOUBTS, clause):
        return False
    if {"not", "isnt"} & {*clause[:3]}:
        return clause[-1] not in NEGATIONS
    is_setting = clause[0] in ("according", "based") or (
        clause[0] in ("in", "at", "as", "from") and not is_bare
    )
    is_option = "or" in reading.asked and len(clause) < 3 and not {*clause} <= PLAIN
    return is_setting or not (is_option or any(map(reading.is_new, clause)))


def _is_choice(reading: Reading, head: Clause, tail: Clause) -> bool:
    """An answer that the question itself names counts only as what the reply says it is."""
    if any(reading.is_new(word) and word != "than" for word in head + tail) or "or" in head + tail:
        return False
    if not head:
        return not tail or ("or" in reading.asked and tail[0] in COPULAS | _VERBS)
    is_predicate = bool({*head[-2:]} & COPULAS) and head[-1] in PLAIN and not tail
    return is_predicate and (head[-1] in COPULAS or "or" in reading.asked)


def _without_dates(head: Clause, tail: Clause) -> Clause:
    """A day does not rival its year, nor a year a count, as in "won 13 in 2020"."""
    before = re.sub(rf"(?:{MONTHS}) \d\d?$", "", " ".join(head))
    after = re.sub(r"(?<!^to )\b(?:in|as of) \d{4}\b", "", " ".join(tail))
    return f"{before} {after}".split()


def _is_remark(reading: Reading, clause: Clause, numeric: bool, is_bare: bool) -> bool:
    """A later clause of the answer's sentence may describe it, but may not add to a list."""
    if ANSWER in clause:
        return not reading.has(NEGATIONS | DOUBTS, clause)
    if clause[0] == "not" or clause[:2] in (["and", "not"], ["but", "not"], ["rather", "than"]):
        return any(map(reading.is_new, clause[1:])) or "or" in reading.asked
    new = [word for word in clause if reading.is_new(word)]
    if reading.has(DOUBTS, clause) or clause[0] in _RETRACTIONS or "actually" in clause:
        return False
    if not new:  # but "Paris, Lyon" names both options of its question
        return "or" not in reading.asked or all(word in PLAIN for word in clause)
    is_on_topic = any(word not in PLAIN and not reading.is_new(word) for word in clause)
    if is_bare and not is_on_topic and clause[0] not in ("which", "who", "whose"):
        return False
    if clause[0] in ("which", "who", "whose", "where", "when", "a", "an") or (
        clause[0] in PREPOSITIONS - {"to"} and not (numeric and len(clause) < 3)
    ):
        return not {*clause[:3]} & NEGATIONS
    if (
        clause[0] in new and {*clause[1:2]} & COPULAS and is_on_topic
    ):  # "Paris, lyon is the capital"
        return False
    is_listed = len(clause) < 3 or any(map(reading.is_rival, clause[:2] + clause[-1:]))
    return not is_listed and not (numeric and any(map(is_number, new))) and clause[0] != "but"


def _stands_alone(reading: Reading, head: Clause, tail: Clause, numeric: bool) -> bool:
    """Return whether no "and" joins the answer to another, and no clause before it answers."""
    if head[-1:] == ["and"] or (
        numeric and tail and not are_units(tail[0]) and tail[0] not in PLAIN
    ):
        return False
    if "and" in head and {*head[: head.index("and")]} & COPULAS:
        return not any(map(reading.is_new, head[: head.index("and")]))
    if tail[:1] == ["and"]:
        return len(tail) > 2 and tail[1] in (COPULAS | _VERBS | {"has", "it", "there"})
    return tail[:1] != ["percent"]


def _introduces(reading: Reading, head: Clause, is_count: bool) -> bool:
    """Return whether the words before the answer lead up to it, and name no other."""
    head = re.sub(rf"(?:^| )(?:{MONTHS})(?: \d\d?)?$|^but\b", "", " ".join(head)).split()
    while head and head[-1] in ("a", "an"):
        head.pop()
    if not head:
        return True
    if reading.has(words_of("and"), head):
        return False
    for before, word in zip(["", *head], head):
        is_modifier = before in ("of", "in") or (before and reading.is_rival(before))
        is_subject = not before and (is_count or (_is_blind(reading) and head[-1] not in COPULAS))
        if reading.is_rival(word) and not (is_modifier or is_subject or _NATION.fullmatch(word)):
            return False
    last, earlier = head[-1], head[-2] if len(head) > 1 else ""
    if last == "of":
        return earlier in _BEFORE_OF or (earlier not in PLAIN and not reading.is_new(earlier))
    if last in PREPOSITIONS:
        return (earlier not in _NEAR and last != "since") or last in reading.asked
    return not reading.is_new(last) or _is_verb(last) or last in _ROLES


def _is_blind(reading: Reading) -> bool:
    """Without a question's words, nothing tells the reply's subject from a rival."""
    return len(reading.asked) < 2


def _follows(reading: Reading, head: Clause, tail: Clause, is_count: bool) -> bool:
    """Return whether the words after the answer leave it as it is, and name no other."""
    if not tail:
        return True
    first = tail[0]
    if reading.has(words_of("and"), [ANSWER, first]) or first in ("to", "of", "percent"):
        return first == "of" and not any(map(reading.is_new, tail))
    is_unit = is_count and are_units(first) and not unit_in(first) and first not in MONTHS
    is_predicate = first in COPULAS or _is_verb(first)
    if reading.is_new(first) and not (is_unit or is_predicate):
        return False
    for before, word in pairwise(tail):
        is_modifier = before in PREPOSITIONS or reading.is_rival(before) or is_number(word)
        if reading.is_rival(word) and not (is_modifier or (_is_blind(reading) and is_predicate)):
            return False
    if is_predicate and not head and any(map(reading.is_new, tail[1:])) and not _is_blind(reading):
        # "Paris is lovely" answers nothing.
        return any(word not in PLAIN and not reading.is_new(word) for word in tail)
    return "and" not in tail or not any(map(reading.is_rival, tail[tail.index("and") :]))


def _is_verb(word: str) -> bool:
    return word in _VERBS or (len(word) > 4 and word.endswith("ed"))
