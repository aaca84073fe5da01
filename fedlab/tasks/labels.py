"""What the tasks share whose outputs are the logits of classes or of labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.scoring.measure import Measure
from fedlab.scoring.measuring import LABEL_SHARES
from fedlab.scoring.overlap import Overlap
from fedlab.scoring.ranking import Ranking
from fedlab.tasks.task import Sums, Task
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.losses import label_losses


class LabelTask(Task):
    @property
    def are_rivals(self) -> bool:
        return self.layout.kind == "classes"

    def marking_unknown(self, labels: Tensor) -> Tensor:
        """Return separate labels with -1 for each that is not known."""
        return labels.masked_fill(labels == self.layout.ignored, -1)

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The mean over all counted positions of a batch, with weights as torch applies them."""
        logits, y, counted = self.arranged(logits, batch.y)
        shares, weights = (counted & batch.mask[..., None]).to(logits), batch.class_weights
        if weights is not None and self.are_rivals:
            shares = shares * weights.gather(1, y.flatten(1)).view_as(y)
        shares = shares if self.are_rivals else shares * (y >= 0).sum(-1)
        positives = None if weights is None or self.are_rivals else weights[:, None, None]
        total = shares.sum((1, 2))
        return (label_losses(logits, y, positives) * shares).sum((1, 2)) / total.where(total > 0, 1)

    def class_weights(self, cohort: Cohort) -> Tensor:
        """Return [clients, outputs]. Balanced weights follow each client's own training labels."""
        chosen, like = self.config.train.class_weights, cohort.data.splits["train"].like
        if chosen != "balanced":
            return like.new_tensor(chosen).expand(len(cohort), -1)
        counts, total = self._label_counts(cohort)
        weights = total / self.layout.outputs if self.are_rivals else (total - counts).clamp(min=1)
        return (weights / counts.clamp(min=1)).to(like)

    def _label_counts(self, cohort: Cohort) -> tuple[Tensor, Tensor]:
        """Return how often each client's training samples have each label, and out of how many."""
        memo = cohort.data.splits["train"].memo
        for client in (client for client in cohort.clients.tolist() if client not in memo):
            memo[client] = self._count(cohort, client)
        counts = torch.stack([memo[client] for client in cohort.clients.tolist()])
        return counts[:, 0], counts[:, 1]

    def _count(self, cohort: Cohort, client: int) -> Tensor:
        width = self.layout.outputs
        counts = cohort.data.splits["train"].like.new_zeros(2, width, dtype=torch.float64)
        # As in round 0, so that random transforms give the same counts after a resume.
        for batch in replace(cohort, clients=np.array([client]), round=0).batches("train"):
            blank = batch.x.new_zeros(1).expand(*batch.x.shape[:2], self.layout.width)
            _, y, counted = self.arranged(blank, batch.y)
            y = y[counted]
            counts[0] += y.bincount(minlength=width) if self.are_rivals else (y > 0).sum(0)
            counts[1] += len(y) if self.are_rivals else (y >= 0).sum(0)
        return counts

    def baseline_sums(self, cohort: Cohort, *, personal: bool) -> Sums:
        arrays = Tensors()
        if personal and any(measure.needs_label_shares for measure in self.measures):
            counts, total = self._label_counts(cohort)
            arrays[LABEL_SHARES] = counts / total.clamp(min=1)
        return {}, arrays

    def offered(self, scores: list[str]) -> list[Measure]:
        measures: list[Measure] = []
        if ranked := [name for name in scores if name in ("auroc", "auprc")]:
            measures.append(Ranking(self.output_names, self.are_rivals, ranked))
        if "macro_f1" in scores:
            measures.append(Overlap(self.output_names, self.are_rivals, ["macro_f1"]))
        return measures
