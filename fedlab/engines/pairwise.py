"""A sum whose rounding is the same whoever adds which of its terms, and in whatever order."""

from functools import reduce

from fedlab.core.payload import Tensors


def plus(first: Tensors, second: Tensors) -> Tensors:
    """An empty mapping is zero."""
    if not (first and second):
        return first or second
    return {name: value + second[name] for name, value in first.items()}


class PairwiseSum:
    """The terms are the leaves of a binary tree, and two siblings are added once both are known.

    So a run of n consecutive terms leaves at most 2 log2(n) partial sums.
    """

    def __init__(self) -> None:
        self.parts: dict[tuple[int, int], Tensors] = {}  # by their first term and their length

    def add(self, part: Tensors, first: int, length: int = 1) -> None:
        while (sibling := self.parts.pop((first ^ length, length), None)) is not None:
            part, first, length = plus(part, sibling), first & ~length, 2 * length
        self.parts[first, length] = part

    def total(self) -> Tensors:
        return reduce(plus, (self.parts[place] for place in sorted(self.parts)), {})
