"""Whether an English reply declines to answer, and makes no guess."""

import re

from centralized.language.sentences import Clause, Reading, own_turn, words_of

_NOT = r"(?:dont|do not|didnt|cant|cannot|can not|couldnt|could not|wouldnt|wont|will not)"
_ADVERBS = r"(?:(?:\w+ly|quite|just|too|so|very|at all|still|even|100 percent) )*"
_TO_ANSWER = (
    r"(?:know|recall|remember|answer|say|tell|help|determine|confirm|verify|find|provide|give"
    r"|identify|(?:want to )?guess|think i know|speculate|be (?:sure|certain))"
)
_FACTS = r"(?:idea|clue|information|info|knowledge|data|answer|way|access|details|context)"
_DECLINES = re.compile(
    rf"(?:^|\b(?:i|we) ){_ADVERBS}{_NOT} {_ADVERBS}(?:{_TO_ANSWER}|have (?:\w+ ){{0,3}}{_FACTS})\b"
    rf"|(?:^|\b(?:im|i am) ){_ADVERBS}(?:not {_ADVERBS}(?:sure|certain|aware|familiar|confident)"
    rf"|unsure|uncertain|unaware|unfamiliar|(?:unable|not able) to {_ADVERBS}{_TO_ANSWER})\b"
    rf"|(?:^|\b(?:i {_ADVERBS}have|ive|ive got|there is|theres) ){_ADVERBS}"
    rf"(?:no|not enough|insufficient) (?:\w+ )?{_FACTS}\b"
    rf"|\bi (?:lack (?:\w+ )?{_FACTS}|forget|forgot|wish i knew|havent a clue)\b"
    r"|\b(?:beyond|outside(?: of)?) (?:what i know|my knowledge|me)\b|\bnot something i know\b"
    r"|(?:^|\b(?:is|its|remains) )(?:unknown|unclear|not (?:known|clear)"
    r"|(?:impossible|not possible|hard) to (?:say|tell|know|determine))\b"
    r"|\b(?:cannot|cant|can not) be (?:determined|answered)\b"
    r"|^(?:i )?(?:idk|dunno|pass|abstain|beats me|who knows|(?:decline|refuse) to answer)$"
    r"|\b(?:rather|prefer) not (?:to )?(?:guess|say|answer|speculate)\b"
    r"|\b(?:context|text|passage|source|image) (?:does not|doesnt) "
    r"(?:say|mention|contain|provide|specify|state|show)\b"
)
_COURTESY = words_of(
    "sorry apologize apologise apologies afraid unfortunately sadly regrettably honestly frankly "
    "honest really truly actually hmm um uh oh but however and ai language model assistant am "
    "good great interesting tough hard 1 about enough information offhand moment time now thanks "
    "thank asking need more context details certainty confidently accurately reliably all "
    "must admit anything much either yet myself"
)
_ADVICE = re.compile(
    r"(?:but |so |and )?(?:please|could you|can you|you (?:may|might|could|can|should)|if you"
    r"|i (?:would )?(?:recommend|suggest)|try|let me know|is there anything|feel free|check"
    r"|consult|id (?:recommend|suggest)|my (?:training|knowledge)|are you asking|do you mean)\b"
)
_GUESS = re.compile(
    r"\b(?:maybe|perhaps|possibly|probably|likely|think|believe|guess is|guess its|except|besides"
    r"|than|unless|(?:might|may|could|must) be|but(?! (?:i|you|please)\b)|its|it is)\b \w"
)
_HEDGES = words_of("maybe perhaps possibly probably")
_YES_OR_NO = words_of("is are was were do does did can could has have will would should")
_GOES_ON = words_of("who what when where which how why whose about of with")


def declines(clause: Clause) -> bool:
    """Return whether the clause says that its speaker does not know, or cannot answer."""
    return bool(_DECLINES.search(" ".join(clause[clause[0] in ("but", "so", "and") :])))


def is_abstention(question: str, reply: str) -> bool:
    """Return whether the reply declines, and holds nothing else but courtesy and advice.

    "I don't know, maybe Rome" is a guess.
    """
    opening, rest = (Reading(question, part) for part in own_turn(reply).partition("\n\n")[::2])
    if not any(map(declines, opening.clauses)) or any(_claims(opening, c) for c in opening.clauses):
        return False
    # A later paragraph may ramble, as long as it names nothing.
    return not any(
        _GUESS.search(" ".join(clause)) or any(map(rest.is_rival, clause))
        for clause in rest.clauses
        if _claims(rest, clause)
    )


def _claims(reading: Reading, clause: Clause) -> bool:
    def is_new(word: str) -> bool:
        return reading.is_new(word) and word not in _COURTESY

    text = " ".join(clause[clause[0] in ("but", "so", "and") :])
    if found := _DECLINES.search(text):
        head, rest = text[: found.start()].split(), text[found.end() :].split()
        if any(map(is_new, head)) or _GUESS.search(" ".join(rest)) or {*rest} & _HEDGES:
            return True
        # What is not known may be named, as in "I don't know who wrote Emma".
        topic = next((n for n, word in enumerate(rest) if word in _GOES_ON), len(rest))
        is_guessed = {"if", "whether"} & {*rest} and any(map(is_new, rest))
        is_listed = "or" in rest and any(map(reading.is_rival, rest))
        names = [word for word in rest[:topic] if reading.is_rival(word)]
        is_named = any(map(is_new, names + list({*rest[: min(topic, 1)]} - reading.definite)))
        return bool(is_guessed or is_listed or is_named)
    if _ADVICE.match(text):
        return bool(_GUESS.search(text)) or any(reading.is_rival(w) for w in clause[1:3])
    if clause in (["yes"], ["no"]):
        return bool({*reading.asked[:1]} & _YES_OR_NO)
    # A word of the question may be one of its options.
    is_echo = "or" in reading.asked and any(w in reading.asked and len(w) > 3 for w in clause)
    return is_echo or any(map(is_new, clause))
