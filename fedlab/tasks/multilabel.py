"""Several labels for each sample, each of which is there or not."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedlab.readers.layout import SampleLayout
from fedlab.scoring.likelihood import Likelihood
from fedlab.scoring.measure import Measure
from fedlab.tasks.labels import LabelTask
from fedlab.tasks.posing import Targets


class Multilabel(LabelTask):
    usual_scores = ("auroc", "auprc", "macro_f1", "loss")

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        is_row = len(targets.shape) == 1 and targets.size > 1
        return is_row and targets.facts.is_binary and not targets.facts.is_one_hot

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        targets.require(
            len(targets.shape) < 2 and targets.facts.is_binary,
            "multilabel",
            "a row of 0, 1 and data.ignore_label",
        )
        return targets.posed(kind="labels", outputs=targets.size)

    def arranged(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return super().arranged(logits, self.marking_unknown(y))

    def offered(self, scores: list[str]) -> list[Measure]:
        return [*super().offered(scores), Likelihood()]

    def baseline_in_words(self, *, personal: bool) -> str:
        whose = "its own client's" if personal else "the same"
        return f"giving every sample {whose} scores, and for macro_f1 always answering yes"

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], NDArray[np.float64]]:
        return (outputs > 0).long().numpy(), outputs.sigmoid().numpy()
