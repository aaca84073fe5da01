"""The two ways in which a run goes wrong, and help with wording them."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input, found before work starts. The message gives the cause and the fix."""


class RunError(RuntimeError):
    """A run that started and could not finish. Its last checkpoint is intact."""


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence that names the option nearest to `word`, or nothing if none is near."""
    nearest = get_close_matches(word.lower(), list(options), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The items with commas between them, cut short if there are many."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def describe(error: BaseException) -> str:
    """An exception's type and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
