"""Whether a run repeats rows of other runs, in which case it can neither check nor test them."""

from collections.abc import Iterable

import numpy as np

from centralized.cfl.moments import Array

PASSAGE = 10  # consecutive rows: a single row of coarse readings recurs by chance
_MOST_REPEATED = 0.05  # of a run's passages


def passages(runs: Iterable[Array], length: int = PASSAGE) -> set[int]:
    """Return a hash of every `length` consecutive rows, which a copy in float32 shares."""
    with np.errstate(over="ignore"):
        rounded = [run.astype(np.float32) + 0 for run in runs]  # adding 0 turns -0.0 into 0.0
    return {
        hash(run[start : start + length].tobytes())
        for run in rounded
        for start in range(len(run) - length + 1)
    }


def repeats(own: set[int], known: set[int]) -> bool:
    """Return whether more of a run's passages are known than chance explains."""
    return len(own & known) > _MOST_REPEATED * len(own)
