"""One number for each sample, scored by its errors in the target's own units."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fedlab.core.metrics import Metrics
from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.readers.layout import SampleLayout
from fedlab.scoring.errors import Fit
from fedlab.scoring.measure import Measure
from fedlab.stacking.model import Model
from fedlab.tasks.posing import Targets
from fedlab.tasks.task import Sums, Task, held_out_splits, sum_terms, targets_of
from fedlab.tasks.totals import Totals
from fedlab.training.cohort import Batch, Cohort


class Regression(Task):
    # The sums of the targets give R^2, and the error of always answering with their mean.
    summed: ClassVar[tuple[str, ...]] = ("loss", "deviations", "targets", "squares")
    compiled_loss = "squared_error"
    summed_scores = ("rmse", "loss", "mae", "r2")

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        may_be_survival = targets.shape == (2,) and not targets.facts.is_binary
        return may_be_survival or not targets.facts.is_whole

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        task = "multi_regression" if targets.size > 1 else "regression"
        return targets.posed(kind="numbers", outputs=targets.size, task=task)

    def torch_loss(self, architecture: Architecture) -> Callable[..., Tensor]:
        return F.mse_loss

    def pictured(self, may_show_samples: bool) -> list[Measure]:
        return [Fit(["model"], self.standard_units)]

    @property
    def _unit(self) -> float:
        return self.profile.target_spread if self.profile else 1.0

    def weight_of(self, batch: Batch) -> Tensor:
        return batch.counts

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs[..., 0] - y).square()

    def terms(self, predicted: Tensor, targets: Tensor) -> list[Tensor]:
        """Return each sample's term of what is `summed`."""
        y = self._unit * targets.double()
        errors = self._unit * predicted.double() - y
        return [errors.square(), errors.abs(), y, y.square()]

    def sums(self, cohort: Cohort, model: Model) -> Sums:
        def terms(batch: Batch) -> list[Tensor]:
            return self.terms(batch.view_of(model)(batch.x)[..., 0], batch.y)

        scalars = Tensors()
        for split in held_out_splits(cohort):
            scalars |= sum_terms(cohort, split, self.summed, terms)
        return scalars, {}

    def baseline_sums(self, cohort: Cohort, *, personal: bool) -> Sums:
        """Sum the squared errors of each client's training mean, and the targets of its sign."""
        if not personal:
            return {}, {}

        def by_client(owners: Tensor, values: Tensor) -> Tensor:
            return torch.zeros(len(cohort)).double().index_add_(0, owners, values.double())

        owners, y = (each.cpu() for each in targets_of(cohort, "train"))
        means, sums = by_client(owners, y) / cohort.sizes().clamp(min=1), {}
        for split in held_out_splits(cohort):
            owners, y = (each.cpu() for each in targets_of(cohort, split))
            errors = self._unit * (y - means[owners])
            sums[f"{split}/baseline_loss"] = by_client(owners, errors.square())
            sums[f"{split}/baseline_correct"] = by_client(owners, (y > 0) == (means[owners] > 0))
        return sums, {}

    def baseline_in_words(self, *, personal: bool) -> str:
        whose = "each client's own" if personal else "the"
        return f"always answering with {whose} mean"

    def scores(self, totals: Totals, split: str) -> Metrics:
        if "deviations" not in (means := totals.means(split)):  # a method sends sums of its own
            return super().scores(totals, split)
        errors, variance = means["loss"], means["squares"] - means["targets"] ** 2
        scores = {
            "loss": errors,
            "rmse": max(errors, 0) ** 0.5,
            "baseline_rmse": max(means.get("baseline_loss", variance), 0) ** 0.5,
            "mae": means["deviations"],
        }
        if variance > 1e-12 * means["squares"]:
            scores["r2"] = 1 - errors / variance
        return scores

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], None]:
        target, values = self.profile and self.profile.target, outputs[:, 0].numpy()
        return values * target.spread + target.mean if target else values, None
