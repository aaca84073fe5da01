"""Cox's model of the time until an event, which some samples have not had yet."""

import re
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.data.federated import FederatedData
from fedlab.readers.layout import SampleLayout
from fedlab.scoring.concordance import Concordance, WithinClients
from fedlab.scoring.measure import Measure
from fedlab.support.errors import InputError
from fedlab.tasks.posing import Targets
from fedlab.tasks.task import Detect, Task
from fedlab.training.cohort import Batch
from fedlab.training.losses import cox_losses

_MAY_MEAN_NO_EVENT = r"(?i)cens|alive|living|surviv|free"


class Survival(Task):
    """The model returns a log-risk. A target is a time and an event, in either order."""

    usual_scores = ("c_index", "client_c_index", "loss")

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        is_pair = targets.shape == (2,) and sum(targets.facts.binary_columns) == 1
        return is_pair and targets.facts.low.value >= 0

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        wanted = (
            "pairs, as in the item (x, (time, event)), of a time from 0 on and an event of 0 or 1"
        )
        targets.require(cls.recognises(targets), "survival", wanted)
        column, value = targets.facts.binary_columns.index(True), targets.keys.event
        name = targets.layout.names[column] if len(targets.layout.names) == 2 else ""
        if value is None and re.search(_MAY_MEAN_NO_EVENT, name):
            raise InputError(
                f"In {name}, 1 may mean that there was no event. Say which value marks the event, "
                "with data.event=0 or data.event=1."
            )
        return targets.posed(
            kind="numbers", event=column, event_value=1 if value is None else value
        )

    def arranged(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        times, events = y[..., 1 - self.layout.event], y[..., self.layout.event]
        return super().arranged(
            logits, torch.stack([times, (events == self.layout.event_value).to(y)], -1)
        )

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The negative partial likelihood within the batch, for each of its events."""
        times, events = self.arranged(logits, batch.y)[1][:, :, 0].unbind(-1)
        events = events * batch.mask
        losses = cox_losses(logits[..., 0], times, batch.mask)
        return (losses * events).sum(-1) / events.sum(-1).clamp(min=1)

    def offered(self, scores: list[str]) -> list[Measure]:
        return [Concordance(), WithinClients()]

    def baseline_in_words(self, *, personal: bool) -> str:
        return "giving every sample the same risk"

    def detectors(self, data: FederatedData) -> Detect:
        raise InputError(
            "A survival loss compares patients, so none has a loss of their own to audit."
        )

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], None]:
        return outputs[:, 0].numpy(), None
