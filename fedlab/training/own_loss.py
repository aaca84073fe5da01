"""`train.loss`: a loss that the user wrote for one batch, applied to a stack of clients."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap

from fedlab.core import global_rng
from fedlab.core.randomness import Stream
from fedlab.models.probes import foreign_weights
from fedlab.readers.layout import SampleLayout
from fedlab.stacking.model import Model, Outputs
from fedlab.support.errors import InputError, describe
from fedlab.training.cohort import Batch
from fedlab.training.collating import given_targets
from fedlab.training.tracing import Trace, require_outputs_first

_DISTANCES = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}


class OwnLoss:
    """It sees each client's real samples alone, so it may weigh them or compare them in any way."""

    def __init__(self, function: Callable[..., Any], layout: SampleLayout, like: Tensor) -> None:
        require_outputs_first("train.loss", function)
        self._function = (
            deepcopy(function).to(like) if isinstance(function, nn.Module) else function
        )
        self._layout, self._dtype = layout, like.dtype
        # These hold until `examine` finds a model with which they do not.
        self._stacks, self._draws, self.is_the_tasks_own = True, False, True

    def __call__(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.returned is not None
        if outputs.whole is None:
            return self._of_stack(outputs.returned, batch, self._stacks)
        targets = given_targets(self._layout, batch.y, self._dtype)
        return self._of_one(outputs.whole, targets[0], batch.rng)[None]

    def _of_stack(self, returned: Tensor, batch: Batch, stacks: bool) -> Tensor:
        targets, losses, first = given_targets(self._layout, batch.y, self._dtype), [], 0
        for count, alike in groupby(batch.counts.tolist()):
            last = first + len(list(alike))
            outputs, wanted = returned[first:last, :count], targets[first:last, :count]
            if not count:
                losses.append(returned.new_zeros(last - first))
            elif stacks and last - first > 1:
                losses.append(vmap(self._checked)(outputs.clone(), wanted.clone()))
            else:
                streams = (batch.rng[client : client + 1] for client in range(first, last))
                losses.append(torch.stack(list(map(self._of_one, outputs, wanted, streams))))
            first = last
        return losses[0] if len(losses) == 1 else torch.cat(losses)

    def _of_one(self, outputs: Any, targets: Tensor, rng: Stream) -> Tensor:
        with global_rng.seeded(rng.child("loss").seed()) if self._draws else nullcontext():
            # Copies, because the loss may change its arguments.
            return self._checked(
                outputs.clone() if isinstance(outputs, Tensor) else outputs, targets.clone()
            )

    def _checked(self, outputs: Any, targets: Tensor) -> Tensor:
        value = self._function(outputs, targets)
        if not isinstance(value, Tensor) or value.numel() != 1:
            got = (
                f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise InputError(
                f"it should return a tensor with the batch's mean, and returned {got}."
            )
        return value.reshape(()).to(self._dtype)

    @torch.enable_grad()
    def examine(self, model: Model, batch: Batch, place: str, usual: Any) -> None:
        """Try the loss on one client's batch, and find out how it may be run.

        `usual` is the function of torch that equals the task's own loss, if there is one.
        """
        leaves = {name: value.requires_grad_() for name, value in model.parameters.items()}
        outputs = model.outputs(batch.x)
        assert outputs.returned is not None
        given = outputs.returned[0].clone() if outputs.whole is None else outputs.whole
        targets = given_targets(self._layout, batch.y, self._dtype)[0].clone()
        try:
            with global_rng.seeded(0), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                before = global_rng.snapshot()
                with Trace(given, targets) as calls:
                    value = self._function(given, targets)
                self._draws |= global_rng.snapshot() != before
                self.is_the_tasks_own &= calls.are_just(usual, value)
                value = self(outputs, batch)
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"it raised {describe(error)}"
            shapes = (
                f"outputs {tuple(outputs.returned.shape[1:])} and targets {tuple(targets.shape)}"
            )
            raise InputError(f"train.loss, on {place}, with {shapes}: {cause}") from error
        architecture = model.network.architecture
        if (
            architecture.form.is_lone
            and not any(architecture.probabilities)
            and calls.names & _DISTANCES
        ):
            raise InputError(
                "train.loss takes the model's one output for a number, and a classification takes "
                "it for a logit. Set data.task=regression, or end the model in a sigmoid."
            )
        if not value.requires_grad:
            raise InputError(f"train.loss, on {place}: its result has no gradient in the model.")
        if foreign_weights(value, leaves.values()):
            raise InputError(
                "train.loss uses weights of its own or of your original module, which no client "
                "trains. Make them part of the model and return what the loss needs, or use "
                "train.weight_decay or a training loop of your own."
            )
        self._stacks &= (
            outputs.whole is None and not self._draws and self._agrees(outputs.returned, batch)
        )

    def _agrees(self, returned: Tensor, batch: Batch) -> bool:
        """Return whether vmap gives the values and gradients of a loop over two clients."""
        outputs = torch.cat([returned, returned.flip(1)]).detach().requires_grad_()
        twice, found = replace(batch, y=torch.cat([batch.y] * 2), counts=batch.counts.repeat(2)), []
        try:
            for stacks in (False, True):
                losses = self._of_stack(outputs, twice, stacks)
                slopes = torch.autograd.grad(losses.sum(), outputs)[0]
                found.append(torch.cat([losses.detach(), slopes.flatten()]))
        except Exception:  # as when it branches on a value
            return False
        return torch.allclose(found[0], found[1], rtol=1e-4, atol=1e-7)
