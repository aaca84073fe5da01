"""What a client reports about a model on its held-out samples: sums, for the server to pool."""

import torch
from torch import Tensor

from fedlab.config.schema import Config
from fedlab.payload import Tensors
from fedlab.randomness import Stream
from fedlab.stacking.model import Model
from fedlab.training.attacks import Attack, white_box
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.losses import cross_entropy

VALUE_SUMS = ("loss", "deviations", "targets", "squares")


def score(cohort: Cohort, model: Model, config: Config) -> Tensors:
    if not cohort.data.classes:
        return _score_values(cohort, model)
    attack = Attack.for_scoring(config)
    scalars = {"num-examples": cohort.sizes("test")}
    for split in [name for name in cohort.data.splits if name != "train"]:
        sums = cohort.data.splits[split].x.new_zeros(4, len(cohort), dtype=torch.float64)
        for batch in cohort.batches(split):
            active = batch.view_of(model)
            logits = active(batch.x)
            correct = logits.argmax(-1) == batch.y
            values = [cross_entropy(logits, batch.y), correct]
            if attack and config.eval.attack:
                standing, guided = withstands(active, batch, attack, config.eval.attack.restarts)
                values += [correct & standing, correct & standing & ~guided]
            for total, value in zip(sums, values):
                total[: len(batch)] += torch.where(batch.mask, value.double(), 0).sum(1)
        scalars[f"{split}/samples"] = cohort.sizes(split)
        for name, total in zip(["loss", "correct", *(["robust", "blind"] if attack else [])], sums):
            scalars[f"{split}/{name}"] = total
    return scalars


def _score_values(cohort: Cohort, model: Model) -> Tensors:
    """In the target's own units. The sums of targets give R^2, which no shift or scale changes."""
    unit = cohort.data.profile.target_spread if cohort.data.profile else 1.0
    scalars = {"num-examples": cohort.sizes("test")}
    for split in [name for name in cohort.data.splits if name != "train"]:
        sums = cohort.data.splits[split].x.new_zeros(4, len(cohort), dtype=torch.float64)
        for batch in cohort.batches(split):
            predicted = batch.view_of(model)(batch.x)[..., 0]
            values = torch.stack(value_terms(predicted, batch.y, unit))
            sums[:, : len(batch)] += torch.where(batch.mask, values, 0).sum(-1)
        names = ("samples", *VALUE_SUMS)
        scalars |= {f"{split}/{n}": v for n, v in zip(names, (cohort.sizes(split), *sums))}
    return scalars


def value_terms(predicted: Tensor, targets: Tensor, unit: float = 1.0) -> list[Tensor]:
    """Each sample's term of the `VALUE_SUMS`."""
    y = unit * targets.double()
    errors = unit * predicted.double() - y
    return [errors.square(), errors.abs(), y, y.square()]


def withstands(model: Model, batch: Batch, attack: Attack, restarts: int) -> tuple[Tensor, Tensor]:
    """Whether each sample is classified right at every point that the attack visits, and whether
    the attack ever had a gradient to follow.
    """
    standing, guided = torch.ones_like(batch.mask), torch.full_like(batch.mask, not attack.eps)

    def see(logits: Tensor) -> None:
        standing.logical_and_(logits.argmax(-1) == batch.y)

    backpropagated = white_box(model, batch.y, see)

    def ascent(point: Tensor, rng: Stream) -> Tensor:
        direction = backpropagated(point, rng)
        if not (guided.is_cpu and guided.all()):  # to ask a GPU would be to wait for it
            guided.logical_or_((direction.flatten(2).abs() > 0).any(2))
        return direction

    for restart in range(restarts):
        see(model(attack.perturb(batch.x, ascent, batch.rng.child("attack", restart))))
    return standing, guided
