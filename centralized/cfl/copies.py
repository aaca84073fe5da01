"""The test windows of a series, which are its last ones."""

import numpy as np
from numpy.typing import NDArray

from fedlab.data.splitting.copies import find_copies
from fedlab.readers import hashing
from fedlab.support.errors import InputError


def without_copies(
    windows: NDArray[np.float64], train: int, site: str, notes: list[str]
) -> NDArray[np.float64]:
    """Return the windows after the first `train`, less those that a log has pasted again."""
    if train == len(windows):
        return windows[train:]
    is_new = find_copies(windows, np.zeros(len(windows)), hashing.of_rows(windows))[train:] >= train
    if not is_new.any():
        raise InputError(f"The last rows of {site} repeat earlier ones. Delete the repeats.")
    if not is_new.all():
        notes.append(
            f"{(~is_new).sum()} test rows of {site} repeat earlier ones, and are left out."
        )
    return windows[train:][is_new]
