"""What the owner of a real node lets leave it. No key of a run can change that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedlab.support.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Disclosure:
    """The defaults hold nothing back, as in a simulation."""

    min_rows: int = 1  # behind anything that describes the data
    share_expert: bool = True


class Refusal(InputError):
    """A node's error whose message says nothing about its rows, and so may leave the node."""


def reportable(counts: Tensor, min_rows: int) -> Tensor:
    """Return which of the `counts` [..., classes] may be told beside their total.

    The total would give a single withheld count away. So the smallest counts are withheld until
    they make up `min_rows` together, which is known as complementary suppression.
    """
    ordered, order = counts.sort(stable=True)
    smaller = ordered.cumsum(-1) - ordered
    withheld = (ordered > 0) & ((ordered < min_rows) | ((smaller > 0) & (smaller < min_rows)))
    return ~withheld.gather(-1, order.argsort(-1))


def as_range(counts: Tensor, totals: Tensor, min_rows: int) -> tuple[Tensor, Tensor]:
    """Return the lowest and the highest value of the range that stands for each count.

    The values from 0 to its total are cut into equal ranges of at least `min_rows` values. A total
    that is too small for two of those is halved, so that its range only names the majority.
    """
    values = totals + 1
    parts = (values // min_rows).clamp(min=2).where(totals >= min_rows, 1)
    part = (2 * counts + 1) * parts // (2 * values)
    low, beyond = ((2 * values * each + parts - 1) // (2 * parts) for each in (part, part + 1))
    return low, beyond - 1
