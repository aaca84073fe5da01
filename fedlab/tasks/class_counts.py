"""Counts by class, pooled over clients, and the scores that follow from them."""

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.core.screening import Refused, require_layout

_CLASS_ARRAYS = {"test/classes", "test/hits", "val/classes", "val/hits", "commonest"}


class ClassCounts:
    """The pooled counts of one held-out split.

    A real node gives a range in place of a small count, so a pooled count may be a range too.
    """

    def __init__(self, split: str, classes: int) -> None:
        self._split = split
        self._samples = 0
        # The lowest and highest number of samples that answering with each class gets right.
        self._constant = np.zeros((2, classes), np.int64)
        # The same if each client answers with its own commonest class, for personalised models.
        self._own: NDArray[np.int64] | None = None
        self._own_loss = 0.0
        # Where a count is exact: the samples, the model's right answers, and those of `_own`.
        self._known, self._hits, self._own_hits = np.zeros((3, classes), np.int64)

    def add(self, replies: Replies) -> None:
        arrays, split = replies.arrays, self._split
        if f"{split}/classes" not in arrays or f"{split}/samples" not in replies.scalars:
            return
        ranges = arrays[f"{split}/classes"].cpu().numpy()  # [clients, 2, classes]
        known = np.where(ranges[:, 0] == ranges[:, 1], ranges[:, 0], 0)
        self._samples += int(replies.scalars[f"{split}/samples"].sum())
        self._constant += ranges.sum(0)
        if f"{split}/hits" in arrays:
            self._known += known.sum(0)
            self._hits += arrays[f"{split}/hits"].cpu().numpy().sum(0)
        if "commonest" in arrays:
            clients, answers = np.arange(len(ranges)), arrays["commonest"].cpu().numpy()
            own = ranges[clients, :, answers].sum(0)
            self._own = own if self._own is None else self._own + own
            self._own_loss += _entropy_sum(known)
            np.add.at(self._own_hits, answers, known[clients, answers])

    def scores(self, samples: int) -> dict[str, float]:
        """Return the scores to stand beside an accuracy that was taken on `samples` samples."""
        if self._samples != samples:
            return {}
        low, high = (self._constant.max(1) if self._own is None else self._own) / samples
        scores = {"baseline_accuracy": low}
        if low != high:
            scores = {"baseline_accuracy_low": low, "baseline_accuracy_high": min(high, 1.0)}
        if self._known.sum() == samples:
            loss = _entropy_sum(self._known[None]) if self._own is None else self._own_loss
            scores["baseline_loss"] = loss / samples
            scores |= self._balanced("")
        elif self._known.all():
            scores |= self._balanced("partial_")
        return {name: float(value) for name, value in scores.items()}

    def _balanced(self, prefix: str) -> dict[str, float]:
        """Return the mean recall of the classes that occur, with its baseline and its error."""
        present = self._known > 0
        counts, hits = self._known[present], self._hits[present]
        own_recalls = self._own_hits[present] / counts
        # Agresti and Caffo's added hit and miss, so that a recall of 1 in 1 is not taken as sure.
        shrunk = (hits + 1) / (counts + 2)
        error = np.sqrt((shrunk * (1 - shrunk) / counts).sum()) / len(counts)
        return {
            f"{prefix}balanced_accuracy": (hits / counts).mean(),
            f"{prefix}balanced_accuracy_se": error,
            f"{prefix}baseline_balanced_accuracy": (
                1 / len(counts) if self._own is None else own_recalls.mean()
            ),
        }


def _entropy_sum(counts: NDArray[np.int64]) -> float:
    """Return the summed cross-entropy if each row's samples are predicted by its class shares."""
    totals = counts.sum(1, keepdims=True)
    return float((counts * np.log(totals.clip(1) / counts.clip(1))).sum())


def require_possible_class_counts(replies: Replies, classes: int) -> None:
    """Raise unless an evaluation's counts by class have the right layout and fit its samples."""
    shapes = {"classes": (2, classes), "hits": (classes,), "commonest": ()}
    counts: dict[str, Clients] = {}
    for name in _CLASS_ARRAYS.intersection(replies.arrays):
        template = torch.empty(shapes[name.rpartition("/")[2]], dtype=torch.int64)
        require_layout({name: replies.arrays[name]}, {name: template})
        counts[name] = replies.arrays[name].cpu().numpy()
        if counts[name].min() < 0 or (name == "commonest" and counts[name].max() >= classes):
            raise Refused(f"{name} is out of range")
    for split in ("test", "val"):
        if f"{split}/classes" in counts and f"{split}/samples" in replies.scalars:
            low, high = counts[f"{split}/classes"].swapaxes(0, 1)
            samples = replies.scalars[f"{split}/samples"].numpy()
            each_fits = (counts.get(f"{split}/hits", 0) <= low) & (low <= high)
            total_fits = (low.sum(1, float) <= samples) & (samples <= high.sum(1, float))
            if not (each_fits.all() and total_fits.all()):
                raise Refused(f"the counts by class do not fit {split}/samples")


def hide_small_counts(arrays: Tensors, minimum: int) -> Tensors:
    """Return one client's evaluation arrays with a range in place of each count below `minimum`.

    If the hidden classes together are still below it, the largest class gets a range too, since
    the total would give them away. With a minimum of 5, [48, 2] becomes [46 to 49, 0 to 4].
    """
    arrays = dict(arrays)
    for split in [name.removesuffix("/classes") for name in arrays if name.endswith("/classes")]:
        counts = arrays[f"{split}/classes"][0, 0]
        small = counts < minimum
        if not (rare := int(counts[small].sum())):
            continue
        low, high = counts.masked_fill(small, 0), counts.masked_fill(small, minimum - 1)
        if rare < minimum and not small.all():
            largest = counts.argmax()
            together = counts[largest] + rare
            low[largest], high[largest] = together - minimum + 1, together - 1
        arrays[f"{split}/classes"] = torch.stack([low, high])[None]
        if f"{split}/hits" in arrays:
            arrays[f"{split}/hits"] = arrays[f"{split}/hits"] * (low == high)
    return arrays
