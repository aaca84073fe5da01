"""How often a client's training sample outscores one of its held-out samples: an AUROC.

Pairs are taken within clients, so that a client's difficulty cannot pass for membership. The
variance is DeLong's, with the influences of a patient's rows summed first (Obuchowski, 1997).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from fedlab.core.intervals import Estimate

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Separation:
    """An AUROC, and each unit's influence on it. A unit is a sample, or a group of them."""

    auroc: float
    members: Values
    others: Values

    @classmethod
    def of(cls, members: Values, others: Values, groups: Sequence[NDArray[Any]]) -> Self:
        """`groups` has a label for each of the members, and one for each of the others."""
        beaten, beating = _share_below(members, others), 1 - _share_below(others, members)
        auroc = float(beaten.mean())
        influences: Any = (
            np.bincount(np.unique(own, return_inverse=True)[1], (shares - auroc) / len(shares))
            for shares, own in zip((beaten, beating), groups)
        )
        return cls(auroc, *influences)

    @classmethod
    def pooled(cls, parts: Sequence[Self], sizes: Sequence[int]) -> Self:
        """Return the mean of clients who have so many held-out samples."""
        weights = np.array(sizes) / sum(sizes)
        auroc = float(weights @ [each.auroc for each in parts])
        # A lone unit has no influence within its client, so its distance from the mean stands in.
        others = (p.others if len(p.others) > 1 else np.array([p.auroc - auroc]) for p in parts)
        return cls(
            auroc,
            np.concatenate([w * _unbiased(p.members) for w, p in zip(weights, parts)]),
            np.concatenate([w * _unbiased(own) for w, own in zip(weights, others)]),
        )

    @property
    def units(self) -> int:
        return min(len(self.members), len(self.others))

    def estimate(self, level: float = 0.95) -> Estimate:
        """Wilson's interval at the effective size, which has a width even at 0 and 1."""
        p, variance = self.auroc, self._variance
        z2 = stats.t.ppf((1 + level) / 2, max(1, self.units - 1)) ** 2
        size = p * (1 - p) / variance if variance > 1e-20 else self.units
        centre, reach = p + z2 / (2 * size), np.sqrt(z2 * (p * (1 - p) + z2 / (4 * size)) / size)
        low, high = np.clip((centre + np.array([-reach, reach])) / (1 + z2 / size), 0, 1)
        return Estimate(p, float(low), float(high))

    def exceeds(self, other: Self, level: float = 0.95) -> bool:
        """Whether it is clearly above the AUROC of other scores on the same samples."""
        gap = Separation(0, self.members - other.members, self.others - other.others)
        reach = stats.t.ppf((1 + level) / 2, max(1, self.units - 1)) * np.sqrt(gap._variance)
        return bool(self.auroc - other.auroc > reach)

    @property
    def _variance(self) -> float:
        return float(sum(np.square(_unbiased(own)).sum() for own in (self.members, self.others)))


def _share_below(scores: Values, rivals: Values) -> Values:
    """Return the share of the rivals below each score. A tie counts a half."""
    ordered = np.sort(rivals)
    places = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return places / (2 * len(rivals))


def _unbiased(influences: Values) -> Values:
    return influences * np.sqrt(len(influences) / max(1, len(influences) - 1))
