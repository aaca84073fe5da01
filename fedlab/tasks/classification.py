"""One class for each sample, scored by accuracy."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fedlab.core.metrics import Metrics
from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.models.architecture import Architecture
from fedlab.readers.layout import SampleLayout
from fedlab.readers.targets import MOST_KEPT
from fedlab.scoring.calibration import Calibration
from fedlab.scoring.measure import Measure
from fedlab.scoring.overlap import Confusions
from fedlab.scoring.ranking import MOST_CURVES
from fedlab.stacking.model import Model
from fedlab.tasks.class_counts import ClassCounts, require_possible_class_counts
from fedlab.tasks.labels import LabelTask
from fedlab.tasks.posing import Targets
from fedlab.tasks.robustness import attack_outcomes
from fedlab.tasks.task import Sums, held_out_splits, sum_terms, targets_of
from fedlab.tasks.totals import Totals
from fedlab.training.attacks import Attack
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.losses import cross_entropy
from fedlab.training.poisoning import triggered

_MOST_CONFUSED = 100  # classes in a confusion matrix


class ClassTotals(Totals):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self._classes = classes
        self._counted: list[tuple[Clients, Tensor, Tensor]] = []
        self.counts = {split: ClassCounts(split, classes) for split in ("test", "val")}

    def screen(self, replies: Replies) -> None:
        require_possible_class_counts(replies, self._classes)

    def add(self, replies: Replies) -> None:
        super().add(replies)
        for counts in self.counts.values() if len(replies.clients) else ():
            counts.add(replies)
        if {"test/classes", "test/hits"} <= replies.arrays.keys():
            self._counted.append(
                (replies.clients, replies.arrays["test/classes"], replies.arrays["test/hits"])
            )

    def balanced_accuracies(self) -> dict[int, float]:
        """Return the mean recall of each client whose counts are exact."""
        found: dict[int, float] = {}
        for clients, ranges, hits in self._counted:
            low, high = ranges.cpu().double().unbind(1)
            recalls = (hits.cpu() / low).nanmean(1).where((low == high).all(1), torch.nan)
            found |= {c: v for c, v in zip(clients.tolist(), recalls.tolist()) if not math.isnan(v)}
        return found


class Classification(LabelTask):
    client_metric, client_sum = "accuracy", "correct"
    compiled_loss = "cross_entropy"
    summed_scores = ("accuracy", "balanced_accuracy", "client_accuracy", "loss")
    further_scores = ("auroc", "auprc", "macro_f1", "calibration_error")

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        is_label = targets.size == 1 and (targets.are_integers or targets.facts.is_binary)
        return is_label or (targets.facts.is_one_hot and len(targets.shape) == 1)

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        if targets.facts.is_one_hot and len(targets.shape) == 1 and targets.size <= MOST_KEPT:
            return targets.posed(kind="classes", outputs=targets.size, is_one_hot=True)
        targets.require(targets.size == 1, "classification", "the number of one class")
        return targets.as_classes("classification")

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        if batch.class_weights is None:
            return batch.mean(cross_entropy(logits, batch.y))
        return super().batch_loss(logits, batch)

    def weight_of(self, batch: Batch) -> Tensor:
        if batch.class_weights is None:
            return batch.counts
        return (batch.class_weights.gather(1, batch.y) * batch.mask).sum(1)

    def torch_loss(self, architecture: Architecture) -> Callable[..., Tensor] | None:
        return (
            None
            if any(architecture.probabilities) or architecture.form.is_lone
            else F.cross_entropy
        )

    def offered(self, scores: list[str]) -> list[Measure]:
        return super().offered(scores) + [Calibration()] * ("calibration_error" in scores)

    def pictured(self, may_show_samples: bool) -> list[Measure]:
        measures: list[Measure] = [Confusions(self.classes)] * (len(self.classes) <= _MOST_CONFUSED)
        return measures + self.offered(["auroc"] * (len(self.classes) <= MOST_CURVES))

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(outputs, y)

    def sums(self, cohort: Cohort, model: Model) -> Sums:
        attack = Attack.for_scoring(self.config)
        names = ["loss", "correct", *(["robust", "blind"] if attack else [])]
        names += ["triggered", "backdoored"] * (self.config.faults.kind == "backdoor")
        scalars, arrays = Tensors(), Tensors()
        for split in held_out_splits(cohort):
            hits = cohort.data.splits[split].y.new_zeros(len(cohort), len(self.classes))
            scalars |= sum_terms(
                cohort, split, names, partial(self._terms, cohort, model, attack, hits)
            )
            arrays[f"{split}/hits"] = hits
        return scalars, arrays

    def _terms(
        self, cohort: Cohort, model: Model, attack: Attack | None, hits: Tensor, batch: Batch
    ) -> list[Tensor]:
        """Also add the right answers in each class to `hits`."""
        active = batch.view_of(model)
        logits = active(batch.x)
        correct = (logits.argmax(-1) == batch.y) & batch.mask
        hits[: len(batch)].scatter_add_(1, batch.y, correct.long())
        terms = [cross_entropy(logits, batch.y), correct]
        if attack and (keys := self.config.eval.attack):
            robust, blind = attack_outcomes(active, batch, correct, attack, keys.restarts)
            terms += [robust | blind if self.config.protocol == 1 else robust, blind]
        if (faults := self.config.faults).kind == "backdoor":
            others, answers = batch.y != faults.target, active(triggered(batch.x, cohort.data))
            terms += [others, others & (answers.argmax(-1) == faults.target)]
        return terms

    def baseline_sums(self, cohort: Cohort, *, personal: bool) -> Sums:
        # As the lowest and the highest that each count can be: see `hide_small_counts`.
        arrays = {
            f"{split}/classes": self._counts(cohort, split)[:, None].repeat(1, 2, 1)
            for split in held_out_splits(cohort)
        }
        if personal:
            arrays["commonest"] = self._counts(cohort, "train").argmax(1)
        return {}, arrays | super().baseline_sums(cohort, personal=personal)[1]

    def _counts(self, cohort: Cohort, split: str) -> Tensor:
        (owners, y), classes = targets_of(cohort, split), len(self.classes)
        counts = y.new_zeros(len(cohort) * classes)
        return counts.index_add_(0, owners * classes + y, torch.ones_like(y)).view(-1, classes)

    def baseline_in_words(self, *, personal: bool) -> str:
        whose = "each client's own" if personal else "the"
        return f"always answering with {whose} commonest class"

    def totals(self) -> Totals:
        return ClassTotals(len(self.classes))

    def scores(self, totals: Totals, split: str) -> Metrics:
        assert isinstance(totals, ClassTotals)
        means, scores = totals.means(split), Metrics()
        if "correct" in means:
            beside = totals.counts[split].scores(int(totals.scalar(f"{split}/samples").sum()))
            scores = accuracies(totals, split, beside)
        if "robust" in means:
            scores["robust_accuracy"] = means["robust"]
        if means.get("triggered"):
            scores["backdoor_success"] = means["backdoored"] / means["triggered"]
        return scores | super().scores(totals, split)

    def scores_by_client(self, totals: Totals) -> dict[str, dict[int, float]]:
        assert isinstance(totals, ClassTotals)
        return {"balanced_accuracy": totals.balanced_accuracies()}

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], NDArray[np.float64]]:
        places = outputs.argmax(1).numpy()
        are_numbered = self.layout.inputs and self.layout.target.dtype != "text"  # in a Dataset
        return places if are_numbered else np.array(self.classes)[places], outputs.softmax(
            1
        ).numpy()


def accuracies(totals: Totals, split: str, beside: Mapping[str, float]) -> Metrics:
    """Return the accuracy over all samples, what stands `beside` it, and the mean over clients."""
    correct, samples = (totals.scalar(f"{split}/{name}") for name in ("correct", "samples"))
    by_client = float((correct / samples)[samples > 0].mean())
    if clients := totals.scalar(f"clients/{split}").sum():  # the one reply of a secure sum
        by_client = float(totals.scalar(f"accuracies/{split}").sum() / clients)
    return {
        "accuracy": float(correct.sum() / samples.sum()),
        **beside,
        "client_accuracy": by_client,
    }
