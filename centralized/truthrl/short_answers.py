"""The short answer in a reply."""

import re

from centralized.language.answers import marked, without_thinking
from centralized.language.spelling import normal

_LEAD = re.compile(r"\W*(?:the |my )?(?:final )?answer(?: is\b:?|\W*:)[\s*]*(?=\S)", re.IGNORECASE)
_TEX = re.compile(r"\\(?:text|textbf|mathrm|mbox)\{([^{}]*)\}")


def answering_part(reply: str) -> str:
    """Return what is boxed or in answer tags, or else all that follows a leading "Answer:"."""
    if found := marked(reply):
        return _TEX.sub(r"\1", found)
    text = without_thinking(reply).strip()
    lead = _LEAD.match(text)
    return text[lead.end() if lead else 0 :]


def short_answer(reply: str) -> str:
    """Return what is boxed or in answer tags, or else the first line."""
    part = answering_part(reply)
    return part if marked(reply) else part.partition("\n")[0].strip()


def voted_answer(reply: str) -> str:
    """Return the short answer in the spelling in which a vote counts it."""
    return normal(short_answer(reply))
