"""A task's client: it holds the head w, and takes the gradient on its own data.

Round 1:  send X^T y / N, from which the server sets the scale, and the head's random start.
Then:     g = X^T (X B w - y) / N;   w <- w - eta (B^T g - D w / 2);   send g and the new w.
"""

import math

import torch

from fedlab.client import Client, Update
from fedlab.config.schema import Train
from fedlab.models.architecture import Architecture
from fedlab.payload import Broadcast, Tensors
from fedlab.setup import Setup
from fedlab.training.cohort import Cohort
from fedlab.training.scoring import VALUE_SUMS, value_terms

__all__ = ["MultitaskClient"]

_SUMS = (*VALUE_SUMS, "correct", "signs")


class MultitaskClient(Client):
    kind = "values"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.batch_size = None

    def idle_keys(self) -> dict[str, str]:
        keys = (f"train.{name}" for name in Train.model_fields)
        return super().idle_keys() | dict.fromkeys(keys, "the step is method.step, on full batches")

    def initial_state(self, architecture: Architecture) -> Tensors:
        return {"head.weight": torch.zeros_like(architecture.weights["head.weight"])}

    def personal_weights(self, state: Tensors) -> Tensors:
        return state

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        sent, head = received.shared, state["head.weight"][:, 0]
        size = math.prod(cohort.data.input_shape)
        gradient, loss = head.new_zeros(len(cohort), size), head.new_zeros(len(cohort))
        head = head * sent.get("head_scale", 1.0)
        coefficients = head @ sent["representation"] if sent else torch.zeros_like(gradient)
        for batch in cohort.batches("train", size=None):
            x, these = batch.x.flatten(2), slice(len(batch))
            residuals = ((coefficients[these, None] @ x.mT)[:, 0] - batch.y) * batch.mask
            gradient[these] = (residuals[:, None] @ x)[:, 0] / batch.counts.clamp(min=1)[:, None]
            loss[these] = batch.mean(residuals.square())

        if not sent:
            head = cohort.rng.child("head").normal(head.shape[1:], head) / math.sqrt(size)
        else:
            slope = gradient @ sent["representation"].T
            if "imbalance" in sent:
                slope = slope - head @ sent["imbalance"] / 2
            head = head - sent["step"] * slope
        return Update(
            {"num-examples": cohort.sizes(), "loss": loss.double()},
            {"gradient": gradient, "head": head},
            state={"head.weight": head[:, None]},
        )

    def evaluate(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """The errors, and the accuracy of the sign for as long as every target is +1 or -1."""
        model, scalars = (
            self.predictor(cohort, received, state),
            {"num-examples": cohort.sizes("test")},
        )
        for split in cohort.data.splits.keys() - {"train"}:
            sums = self.setup.like.new_zeros(len(_SUMS), len(cohort), dtype=torch.float64)
            for batch in cohort.batches(split):
                predicted = batch.view_of(model)(batch.x)[..., 0]
                y = batch.y
                values = *value_terms(predicted, y), predicted * y > 0, y.abs() == 1
                sums[:, : len(batch)] += (torch.stack(values) * batch.mask).sum(-1)
            scalars[f"{split}/samples"] = cohort.sizes(split)
            scalars |= {f"{split}/{name}": total for name, total in zip(_SUMS, sums)}
        return Update(scalars)
