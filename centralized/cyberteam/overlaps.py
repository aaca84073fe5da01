"""An index of things by their place in a text, so that no lookup reads them all."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Generic, TypeVar

from centralized.cyberteam.findings import Finding, Mention, Span

Item = TypeVar("Item")


class Overlaps(Generic[Item]):
    def __init__(self, items: Iterable[tuple[Span, Item]]) -> None:
        self._items = sorted(items, key=lambda each: each[0])
        self._starts = [span.start for span, _ in self._items]
        self._reached = list(accumulate((span.end for span, _ in self._items), max))

    def at(self, span: Span) -> list[Item]:
        """Return the items that overlap `span`, in the order of the text."""
        first, last = bisect_right(self._reached, span.start), bisect_left(self._starts, span.end)
        return [item for own, item in self._items[first:last] if own.meets(span)]


def of_spans(spans: Iterable[Span]) -> Overlaps[Span]:
    return Overlaps((span, span) for span in spans)


def of_mentions(mentions: Iterable[Mention]) -> Overlaps[Mention]:
    return Overlaps((each.span, each) for each in mentions)


def of_findings(findings: Iterable[Finding]) -> Overlaps[Finding]:
    return Overlaps((span, each) for each in findings for span in each.spans)
