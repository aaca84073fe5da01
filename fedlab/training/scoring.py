"""What a client reports about a model on its held-out samples: sums, for the server to pool."""

import torch
from torch import Tensor

from fedlab.config.schema import Config
from fedlab.payload import Tensors
from fedlab.stacking.model import Model
from fedlab.training.attacks import Attack, white_box
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.losses import cross_entropy


def score(cohort: Cohort, model: Model, config: Config) -> Tensors:
    attack = Attack.for_scoring(config)
    scalars = {"num-examples": cohort.sizes("test")}
    for split in [name for name in cohort.data.splits if name != "train"]:
        device = cohort.data.splits[split].x.device
        sums = torch.zeros(3, len(cohort), dtype=torch.float64, device=device)
        for batch in cohort.batches(split):
            active = batch.view_of(model)
            logits = active(batch.x)
            correct = logits.argmax(-1) == batch.y
            values = [cross_entropy(logits, batch.y), correct]
            if attack and config.eval.attack:
                values.append(
                    correct & withstands(active, batch, attack, config.eval.attack.restarts)
                )
            for total, value in zip(sums, values):
                total[: len(batch)] += torch.where(batch.mask, value.double(), 0).sum(1)
        scalars[f"{split}/samples"] = cohort.sizes(split)
        for name, total in zip(["loss", "correct", *(["robust"] if attack else [])], sums.cpu()):
            scalars[f"{split}/{name}"] = total
    return scalars


def withstands(model: Model, batch: Batch, attack: Attack, restarts: int) -> Tensor:
    """Whether each sample is classified right at every point that the attack visits."""
    standing = torch.ones_like(batch.mask)

    def see(logits: Tensor) -> None:
        standing.logical_and_(logits.argmax(-1) == batch.y)

    for restart in range(restarts):
        rng = batch.rng.child("attack", restart)
        see(model(attack.perturb(batch.x, white_box(model, batch.y, see), rng)))
    return standing
