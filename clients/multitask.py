"""A task's client: it holds the head w, and takes the gradient on its own data.

Round 1:  send X^T y / N, from which the server sets the scale, and the head's random start.
Then:     g = X^T (X B w - y) / N;   w <- w - eta (B^T g - D w / 2);   send g and the new w.

With an intercept, X and y are centred on the task's own means, which fits the intercept exactly at
every step. For the user's own tasks, round 1 also sends X^T X / N, by which the server whitens.
"""

import math

import torch
from torch import Tensor

from centralized.multitask.model import has_intercepts, has_raw_tasks
from centralized.multitask.whitening import covariance
from fedlab.config.schema import Train
from fedlab.methods import (
    Architecture,
    Batch,
    Broadcast,
    Client,
    Cohort,
    Setup,
    Tensors,
    Update,
)

__all__ = ["MultitaskClient"]


class MultitaskClient(Client):
    task = "task_regression"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.batch_size = None
        if has_raw_tasks(setup.config):  # a stack must have room for its covariances
            inputs = math.prod(setup.architectures[0].input_shape)
            self.weight_copies = max(1, inputs**2 // setup.architectures[0].size)

    def idle_keys(self) -> dict[str, str]:
        keys = (f"train.{name}" for name in Train.model_fields)
        return super().idle_keys() | dict.fromkeys(keys, "the step is method.step, on full batches")

    def is_private(self, name: str, architecture: Architecture) -> bool:
        return name != "representation.weight"

    def initial_state(self, architecture: Architecture) -> Tensors:
        return {
            name: torch.zeros_like(w) for name, w in super().initial_state(architecture).items()
        }

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        config, sent, head = self.setup.config, received.shared, state["head.weight"][:, 0]
        size = math.prod(cohort.data.input_shape)
        gradient, loss = head.new_zeros(len(cohort), size), head.new_zeros(len(cohort))
        head = head * sent.get("head_scale", 1.0)
        coefficients = head @ sent["representation"] if sent else torch.zeros_like(gradient)
        arrays = {"gradient": gradient}
        if has_raw_tasks(config) and not sent:
            arrays["covariance"] = covariance(gradient[:, None].double())  # zeros, of its shape
        for batch in cohort.batches("train", size=None):
            x, y, these = batch.x.flatten(2), batch.y, slice(len(batch))
            if has_intercepts(config):
                (x, centre), (y, level) = _centred(x, batch), _centred(y[..., None], batch)
                # As a mean, a lone sample would be saved with the model. Its head stays at zero.
                state["centre.mean"][these] = centre * (batch.counts > 1)[:, None]
                state["head.bias"][these], y = level, y[..., 0]
            residuals = ((coefficients[these, None] @ x.mT)[:, 0] - y) * batch.mask
            gradient[these] = (residuals[:, None] @ x)[:, 0] / batch.counts.clamp(min=1)[:, None]
            loss[these] = batch.mean(residuals.square())
            if "covariance" in arrays:
                arrays["covariance"][these] = covariance(
                    x.double() * batch.shares.sqrt()[..., None]
                )

        if not sent:
            head = cohort.rng.child("head").normal(head.shape[1:], head) / math.sqrt(size)
            if has_intercepts(config):  # one sample fits an intercept, and no slope
                head = head * (cohort.sizes() > 1).to(head)[:, None]
        else:
            slope = gradient @ sent["representation"].T
            if "imbalance" in sent:
                slope = slope - head @ sent["imbalance"] / 2
            head = head - sent["step"] * slope
        return Update(
            {"num-examples": cohort.sizes(), "loss": loss.double()},
            arrays | {"head": head},
            state=state | {"head.weight": head[:, None]},
        )


def _centred(values: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return values [clients, samples, width] less each client's mean, and that mean."""
    shifted = values - values[:, :1]  # so that a constant column becomes exactly zero
    mean = batch.shares[:, None] @ shifted
    return shifted - mean, (values[:, :1] + mean)[:, 0]
