"""A shared linear representation by two-phase gradient descent (Ding, Du and Fang, ICML 2026).

Phase I descends L = sum_t |X_t B w_t - y_t|^2 / 2N. Phase II adds |D|^2 / 8, for the imbalance
D = B^T B - W W^T. Both factors move from their old values:

    B <- B - eta (sum_t g_t w_t^T + B D / 2)

The step eta and the start's scale follow sigma, the top singular value of [X_t^T y_t / N]_t.

That step assumes white inputs. For the user's own tasks, the server therefore descends in the
coordinates x P that make them white, and the model holds P B, which takes the raw inputs.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from centralized.multitask.model import has_raw_tasks
from centralized.multitask.whitening import covariance, unwhitened, whitened, whitening
from fedlab import methods
from fedlab.config.schema import Whole
from fedlab.core.randomness import Stream
from fedlab.methods import (
    Broadcast,
    Clients,
    Metrics,
    Positive,
    Replies,
    Setup,
    Strategy,
    Tensors,
    require_layout,
)
from fedlab.support.errors import RunError

__all__ = ["Multitask"]

_REPRESENTATION = "representation.weight"  # B^T, as [rank, inputs]


class Multitask(Strategy):
    needs_everyone = True

    class Options(methods.Options):
        step: Positive = 0.3  # eta = step / sigma
        start_scale: Positive = 0.01  # B starts at this times sqrt(sigma), and W at a third
        phase_one: Whole = 100  # iterations before the imbalance is penalised

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        template = setup.architectures[0].weights[_REPRESENTATION]
        self.model = {_REPRESENTATION: torch.zeros_like(template)}
        self.state = {
            "iteration": torch.tensor(-1),  # how many are done; -1 before the opening round
            "sigma": setup.like.new_zeros(()),
            "heads": setup.like.new_zeros(len(setup.clients), len(template)),
        }
        self._whitens = has_raw_tasks(setup.config)
        if self._whitens:
            self.state["basis"] = torch.zeros_like(template)
            self.state["whitening"] = covariance(self.state["basis"])  # zeros, of its shape

    @property
    def _basis(self) -> Tensor:
        """B^T in the coordinates of the descent."""
        return self.state["basis"] if self._whitens else self.model[_REPRESENTATION]

    def imbalance(self) -> Tensor:
        return self._basis @ self._basis.T - self.state["heads"].T @ self.state["heads"]

    def broadcast(self, clients: Clients) -> Broadcast:
        iteration, sigma = self.state["iteration"], self.state["sigma"]
        if iteration < 0:
            return Broadcast()
        shared = {"representation": self.model[_REPRESENTATION], "step": self.options.step / sigma}
        if iteration == 0:
            shared["head_scale"] = self.options.start_scale * sigma.sqrt() / 3
        if iteration >= self.options.phase_one:
            shared["imbalance"] = self.imbalance()
        return Broadcast(shared)

    def screen(self, replies: Replies) -> None:
        layout = {"gradient": self.model[_REPRESENTATION][0], "head": self.state["heads"][0]}
        if self._whitens and self.state["iteration"] < 0:
            layout["covariance"] = self.state["whitening"].double()
        require_layout(replies.arrays, layout)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        state = self.state
        basis, heads = self._open(replies) if state["iteration"] < 0 else self._step(replies)
        if self._whitens:
            state["basis"], basis = basis, unwhitened(basis, state["whitening"])
        self.model = {_REPRESENTATION: basis}
        state["heads"], state["iteration"] = heads, state["iteration"] + 1
        return {"imbalance": float(self.imbalance().norm())}

    def _open(self, replies: Iterable[Replies]) -> tuple[Tensor, Tensor]:
        """Set the whitening and sigma, and return the start of both factors."""
        state, like = self.state, self._basis
        heads, gradients = torch.empty_like(state["heads"]), []
        total = like.new_zeros((), dtype=torch.float64)
        for stack in replies:
            heads[stack.clients] = stack.arrays["head"]
            gradients.append(stack.arrays["gradient"])
            total = total + stack.arrays["covariance"].sum(0) if self._whitens else total
        if self._whitens:
            sizes = self.setup.sizes["train"]
            mean = total.cpu().numpy() / np.count_nonzero(sizes)
            state["whitening"] = torch.from_numpy(whitening(mean, int(sizes.sum()))).to(like)
        state["sigma"] = torch.linalg.matrix_norm(self._white(torch.cat(gradients)), 2)
        if not state["sigma"]:
            raise RunError("No task's labels vary with its inputs, so there is nothing to fit.")
        scale = self.options.start_scale * state["sigma"].sqrt()
        rng = Stream.of(self.setup.config.seed).child("representation")
        return scale * rng.normal(like.shape, like)[0] / math.sqrt(like.shape[1]), heads * scale / 3

    def _step(self, replies: Iterable[Replies]) -> tuple[Tensor, Tensor]:
        state, basis = self.state, self._basis
        heads, slope = torch.empty_like(state["heads"]), torch.zeros_like(basis)
        for stack in replies:  # a sum over the tasks, and no mean
            heads[stack.clients] = stack.arrays["head"]
            slope.addmm_(state["heads"][stack.clients].T, stack.arrays["gradient"])
        slope = self._white(slope)
        if state["iteration"] >= self.options.phase_one:
            slope += self.imbalance() @ basis / 2
        return basis - self.options.step / state["sigma"] * slope, heads

    def _white(self, gradients: Tensor) -> Tensor:
        return whitened(gradients, self.state["whitening"]) if self._whitens else gradients

    def comparable(self) -> Tensors:
        return {
            "coefficients": self.state["heads"] @ self.model[_REPRESENTATION]
        }  # B alone is arbitrary

    def curves(self) -> dict[str, list[str]]:
        return {"Imbalance of the two factors": ["imbalance"]}
