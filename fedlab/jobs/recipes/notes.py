"""A library's warnings, as notes for the log and the report."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def noting_warnings(notes: list[str], prefix: str = "") -> Iterator[None]:
    """Each once. Other kinds, such as deprecations, are not about the user's input."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    own = (f"{prefix}{each.message}" for each in caught or () if each.category is UserWarning)
    notes += dict.fromkeys(own)


@contextmanager
def logged_notes() -> Iterator[list[str]]:
    """Where there is no report, as in `predict`."""
    notes: list[str] = []
    with noting_warnings(notes):
        yield notes
    for note in notes:
        log.warning("%s", note)
