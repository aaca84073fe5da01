"""DP-SGD inside a client (Abadi et al., 2016), for a stack of clients.

    each step takes each of the n units with the chance q, on its own
    g = (sum of their gradients, each clipped to C, + N(0, z^2 C^2 I)) / (q n)

A step with no unit still adds its noise, and counts.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fedlab.core.accounting import Steps
from fedlab.core.payload import Clients, on_device
from fedlab.core.randomness import Stream
from fedlab.core.secret_stream import SecretStream
from fedlab.data.federated import Shards
from fedlab.stacking.model import Model
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.support.errors import RunError
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import Gradient, Gradients
from fedlab.training.objective import Objective
from fedlab.training.unit_clipping import UnitBatch, clipped_sum

_SEALED = "Under privacy=records, a method may read its training samples by self.fit alone"


class _Sealed(Shards):
    is_in_memory: ClassVar[bool] = False

    def gather(self, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        raise RunError(_SEALED)


def sealed(cohort: Cohort, training: Any = None, *, with_val: bool = False) -> Cohort:
    """Return the cohort with the sizes of its training split, and none of the samples."""
    splits = {
        name: _Sealed(own.like.view(0, *own.shape), own.y.new_empty(0), own.sizes)
        if name == "train" or (with_val and name == "val")
        else own
        for name, own in cohort.data.splits.items()
    }
    return replace(cohort, data=replace(cohort.data, splits=splits), private_training=training)


@dataclass
class PrivateTraining:
    """One round's steps, which can be taken once. `plans` and `secrets` are by client."""

    cohort: Cohort
    plans: Sequence[Steps]
    secrets: Sequence[bytes]
    bound: float
    is_spent: bool = False

    def __post_init__(self) -> None:
        self._noises = [SecretStream(secret, "noise") for secret in self.secrets]
        self._units = [self._units_of(client) for client in self.cohort.clients.tolist()]
        expected = np.array([p.rate * len(own[1]) for p, own in zip(self.plans, self._units)])
        like = self.cohort.data.splits["train"].like
        self._scales = like.new_tensor(1 / np.where(expected > 0, expected, 1))
        self._deviations = self._scales * like.new_tensor(
            [p.noise * self.bound for p in self.plans]
        )

    def _units_of(self, client: int) -> tuple[Clients, Clients]:
        """Return the client's rows with each unit's together, and the units' lengths."""
        shards, groups = self.cohort.data.splits["train"], self.cohort.data.groups.get("train")
        first, size = int(shards.starts[client]), int(shards.sizes[client])
        if not groups:
            return first + np.arange(size), np.ones(size, np.int64)
        own = np.array(groups[first : first + size], np.int64)
        return first + own.argsort(kind="stable"), np.unique(own, return_counts=True)[1]

    def batches(self) -> Iterator[Batch]:
        if self.is_spent:
            raise RunError(f"{_SEALED}, and once in a round")
        self.is_spent, shards = True, self.cohort.data.splits["train"]
        drawn = [self._draw(place) for place in range(len(self.cohort))]
        # Secret too: one more unit moves the others, and with them their dropout masks.
        rng = Stream(np.concatenate([SecretStream(s, "batches").words(1) for s in self.secrets]))
        for step in range(max(plan.number for plan in self.plans)):
            stop_if_cancelled()
            own = [
                table[:, ends[step] : ends[step + 1]]
                for table, ends in drawn
                if step + 1 < len(ends)
            ]
            counts = np.array([each.shape[1] for each in own])
            real = np.arange(max(1, counts.max())) < counts[:, None]
            rows, units, lengths = np.full((3, *real.shape), -1)
            rows[:] = shards.starts[self.cohort.clients[: len(own)], None]
            rows[real], units[real], lengths[real] = np.concatenate(own, 1)
            x, y = shards.gather(rows, counts.clip(1), noise := rng[: len(own)].child(step))
            shares = on_device(real / lengths.clip(1), x.device).to(shards.like)
            yield UnitBatch(
                *(x, y, shares, on_device(counts, x.device), noise),
                *(None, counts, self.cohort.round, units),
            )

    def _draw(self, place: int) -> tuple[Clients, Clients]:
        """Return the rows, their units and those units' lengths, and where each step begins."""
        (rows, lengths), plan = self._units[place], self.plans[place]
        stream = SecretStream(self.secrets[place], "samples")
        steps, units = np.divmod(
            stream.chosen(plan.number * len(lengths), plan.rate), len(lengths) or 1
        )
        sizes = lengths[units]
        ends = np.append(0, sizes.cumsum())
        places = np.arange(ends[-1]) + np.repeat(
            (lengths.cumsum() - lengths)[units] - ends[:-1], sizes
        )
        table = np.stack([rows[places], units.repeat(sizes), sizes.repeat(sizes)])
        return table, ends[np.searchsorted(steps, np.arange(plan.number + 1))]

    def gradient(
        self, objective: Objective, model: Model, batch: Batch
    ) -> tuple[Tensor, Gradients]:
        """The losses are zeros, since the true ones have no noise."""
        assert isinstance(batch, UnitBatch)
        count, weights = len(batch), model.parameters
        gradients = clipped_sum(objective, model, batch, self.bound, self._scales[:count])
        sizes = [weight[0].numel() for weight in weights.values()]
        noise = gaussians(self._noises[:count], sum(sizes), self._deviations[:count])
        for (name, weight), part in zip(weights.items(), noise.split(sizes, 1)):
            gradients.setdefault(name, Gradient()).tensors.append(part.view(weight.shape))
        for transform in objective.transforms:
            gradients = transform(gradients, model)
        return self._scales.new_zeros(count), gradients


def gaussians(streams: Sequence[SecretStream], size: int, deviations: Tensor) -> Tensor:
    """Return [streams, size] by Box and Muller's method, which reaches 6.6 deviations."""
    words = np.empty((len(streams), 2, (size + 1) // 2), "<i4")
    for stream, own in zip(streams, words):
        stream.fill(own)
    pairs = torch.from_numpy(words).to(deviations)
    # The magnitude, since a float is most exact near 0, where the tail comes from.
    radii = pairs[:, 0].abs().add_(0.5).mul_(2.0**-31).log_().clamp_(max=0)
    radii.mul_(-2 * deviations.square()[:, None]).sqrt_()
    angles = pairs[:, 1].mul_(math.pi / 2**31)
    torch.cos(angles, out=pairs[:, 0])
    angles.sin_()
    return pairs.mul_(radii[:, None]).flatten(1)[:, :size]
