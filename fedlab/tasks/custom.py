"""Targets that only the user's own loss and metrics understand."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedlab.data.federated import FederatedData
from fedlab.readers.layout import SampleLayout
from fedlab.stacking.model import Model
from fedlab.support.errors import InputError
from fedlab.tasks.posing import Targets
from fedlab.tasks.task import Detect, Task
from fedlab.training.cohort import Cohort

_FEW = 5


class CustomTask(Task):
    client_metric = "own_loss"

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        """Fractions from 0 to 1 may be soft labels, whose logits an error would say nothing of."""
        facts = targets.facts
        are_shares = not facts.is_whole and facts.low.value >= 0 and facts.high.value <= 1
        return targets.has_own_loss and are_shares

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        return targets.posed(kind="any", outputs=targets.size)

    def each_loss(self, cohort: Cohort, model: Model) -> Iterator[Tensor]:
        loss, batches = self.own_loss, cohort.batches("test", 1)
        if not loss:
            raise InputError("Scoring single samples needs a train.loss.")
        return (loss(model.outputs(batch.x), batch).double() for batch in batches)

    def detectors(self, data: FederatedData) -> Detect:
        by_loss = super().detectors(data)

        def detect(cohort: Cohort, model: Model) -> dict[str, NDArray[np.float64]]:
            found = by_loss(cohort, model)
            if len(found["loss"]) > _FEW and not np.ptp(found["loss"]):
                raise InputError("An audit needs a train.loss that tells single samples apart.")
            return found

        return detect

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], None]:
        return (outputs[:, 0] if outputs.shape[1] == 1 else outputs).numpy(), None
