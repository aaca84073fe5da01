"""Scores under privacy=records that protect the held-out samples too: the Gaussian mechanism.

Each held-out unit gives a vector of length at most 1, and a client sends their sum with noise.
For classes, the vector has a 1 at the unit's class and outcome, right or wrong. For other tasks it
is the unit's loss, cut off at a bound and divided by that. A patient's vector is its rows' mean.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.core.metrics import Metrics
from fedlab.core.payload import Tensors
from fedlab.core.secret_stream import SecretStream
from fedlab.setup import Setup
from fedlab.stacking.model import Model
from fedlab.tasks.task import held_out_splits
from fedlab.tasks.totals import Totals
from fedlab.training.cohort import Cohort
from fedlab.training.private_fit import gaussians

SPENT = "privacy-spent"  # a scalar in place of the scores, from a node that can pay for no more
_CLEAR = 4  # deviations of the noise that a class's count must exceed, to give a recall


def noisy_sums(setup: Setup, cohort: Cohort, model: Model, secrets: list[bytes]) -> Tensors:
    """Return the scalars of an evaluation's reply. `secrets` are by client."""
    keys: Any = setup.config.privacy
    noise, scalars = keys.noise_of_scores(setup.config), {"num-examples": cohort.sizes("test")}
    for split in held_out_splits(cohort):
        vectors = [_by_unit(setup, cohort, model, split, place) for place in range(len(cohort))]
        sums = torch.stack([each.sum(0) for each in vectors])
        streams = [SecretStream(secret, f"scores {split}") for secret in secrets]
        sums += gaussians(streams, sums.shape[1], sums.new_full([len(cohort)], noise))
        is_scored = cohort.sizes(split) > 0
        scalars |= {
            f"{split}/samples": cohort.sizes(split),
            f"{split}/units": torch.tensor(list(map(len, vectors))),
            f"{split}/noise_variance": is_scored.double() * noise**2,
            **{
                f"{split}/noisy/{cell}": own * is_scored for cell, own in zip(_cells(setup), sums.T)
            },
        }
    return scalars


def _by_unit(setup: Setup, cohort: Cohort, model: Model, split: str, place: int) -> Tensor:
    """Return the vectors [units, cells] of the client at this place in the stack."""
    shards, client = cohort.data.splits[split], cohort.clients[place]
    first, size = int(shards.starts[client]), int(shards.sizes[client])
    if not size:
        return torch.zeros(0, len(_cells(setup)), dtype=torch.float64)
    one = slice(place, place + 1)
    data = replace(cohort.data, splits=cohort.data.splits | {"test": shards})
    alone = replace(cohort, clients=cohort.clients[one], data=data)
    weights = {name: each[one] for name, each in model.weights.items()}
    rows = _by_row(setup, alone, replace(model, weights=weights, noise=model.noise[one])).cpu()
    if not (groups := cohort.data.groups.get(split)):
        return rows
    _, units, lengths = np.unique(groups[first : first + size], False, True, True)
    sums = rows.new_zeros(len(lengths), rows.shape[1]).index_add_(0, torch.tensor(units), rows)
    return sums / torch.tensor(lengths)[:, None]


def _by_row(setup: Setup, cohort: Cohort, model: Model) -> Tensor:
    """No weights can make a row's vector longer than 1, not even by an overflow."""
    if not _has_classes(setup):
        losses = torch.cat(list(setup.task.each_loss(cohort, model))).double()
        return (losses / _bound(setup)).nan_to_num(1).clamp(0, 1)[:, None]
    cells = (2 * b.y[0] + (model(b.x)[0].argmax(-1) == b.y[0]) for b in cohort.batches("test"))
    return F.one_hot(torch.cat(list(cells)), len(_cells(setup))).double()


def noisy_scores(setup: Setup, totals: Totals) -> Metrics:
    """Return the pooled scores. Each `_se` is the deviation that the noise alone gives a score."""
    metrics = Metrics()
    for split, prefix in (("test", ""), ("val", "val_")):
        if not (units := float(totals.numbers(f"{split}/units").sum())):
            continue
        sums = np.array([totals.numbers(f"{split}/noisy/{c}").sum() for c in _cells(setup)])
        deviation = math.sqrt(max(0, totals.numbers(f"{split}/noise_variance").sum()))
        if _has_classes(setup):
            scores = _of_classes(sums[::2], sums[1::2], units, deviation)
        else:
            profile = setup.task.profile  # a table's loss is reported in its label's own units
            share = _bound(setup) / units * (profile.target_spread**2 if profile else 1)
            scores = {"noisy_loss": np.clip(sums[0], 0, units) * share}
            scores["noisy_loss_se"] = deviation * share
        metrics |= {prefix + name: float(value) for name, value in scores.items()}
    return metrics


def _of_classes(wrong: Any, right: Any, units: float, deviation: float) -> dict[str, float]:
    # Right and wrong answers add up to the known number of units, so both count.
    scores = {
        "noisy_accuracy": np.clip(0.5 + (right - wrong).sum() / (2 * units), 0, 1),
        "noisy_accuracy_se": deviation * math.sqrt(2 * len(right)) / (2 * units),
    }
    if ((counts := right + wrong) > _CLEAR * math.sqrt(2) * deviation).all():
        errors = deviation * np.hypot(right, wrong) / counts**2  # of a ratio, to first order
        scores["noisy_balanced_accuracy"] = (right / counts).clip(0, 1).mean()
        scores["noisy_balanced_accuracy_se"] = np.linalg.norm(errors) / len(counts)
    return scores


def _has_classes(setup: Setup) -> bool:
    return setup.task.name == "classification"


def _cells(setup: Setup) -> list[str]:
    if not _has_classes(setup):
        return ["loss"]
    return [f"{kind}-{k}" for k in range(len(setup.classes)) for kind in ("wrong", "right")]


def _bound(setup: Setup) -> float:
    keys: Any = setup.config.privacy
    return float(keys.score_clip or setup.task.large_loss)
