"""A shared linear representation by two-phase gradient descent (Ding, Du and Fang, ICML 2026).

Phase I descends L = sum_t |X_t B w_t - y_t|^2 / 2N. Phase II adds |D|^2 / 8, for the imbalance
D = B^T B - W W^T. Both factors move from their old values:

    B <- B - eta (sum_t g_t w_t^T + B D / 2)

The step eta and the start's scale follow sigma, the top singular value of [X_t^T y_t / N]_t.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from fedlab.config.schema import Positive, Section, Whole
from fedlab.errors import RunError
from fedlab.exchange import Tally
from fedlab.metrics import Metrics, client_means, evaluation_metrics
from fedlab.payload import Broadcast, Clients, Replies, Tensors
from fedlab.randomness import Stream
from fedlab.screening import require_layout
from fedlab.setup import Setup
from fedlab.strategy import Strategy

__all__ = ["Multitask"]

_REPRESENTATION = "representation.weight"  # B^T, as [rank, inputs]


class Multitask(Strategy):
    needs_everyone = True

    class Options(Section):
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

    def imbalance(self) -> Tensor:
        representation, heads = self.model[_REPRESENTATION], self.state["heads"]
        return representation @ representation.T - heads.T @ heads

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
        require_layout(replies.arrays, layout)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        state, representation = self.state, self.model[_REPRESENTATION]
        opening = state["iteration"] < 0
        heads, slope, moments = (
            torch.empty_like(state["heads"]),
            torch.zeros_like(representation),
            [],
        )
        for stack in replies:
            heads[stack.clients] = stack.arrays["head"]
            slope.addmm_(
                state["heads"][stack.clients].T, stack.arrays["gradient"]
            )  # a sum, no mean
            moments += [stack.arrays["gradient"]] if opening else []

        if opening:
            state["sigma"] = torch.linalg.matrix_norm(torch.cat(moments), 2)
            if not state["sigma"]:
                raise RunError("X^T y is zero for every task, so there is nothing to fit.")
            scale = self.options.start_scale * state["sigma"].sqrt()
            noise = (
                Stream.of(self.setup.config.seed)
                .child("representation")
                .normal(slope.shape, slope)[0]
            )
            representation, heads = scale * noise / math.sqrt(slope.shape[1]), heads * scale / 3
        else:
            if state["iteration"] >= self.options.phase_one:
                slope += self.imbalance() @ representation / 2
            representation = representation - self.options.step / state["sigma"] * slope
        self.model = {_REPRESENTATION: representation}
        state["heads"], state["iteration"] = heads, state["iteration"] + 1
        return {"imbalance": float(self.imbalance().norm())}

    def assess(self, tally: Tally) -> tuple[Metrics, list[float | None]]:
        metrics = evaluation_metrics(tally)
        if not torch.equal(tally.scalar("test/signs"), tally.scalar("test/samples")):
            metrics = {name: value for name, value in metrics.items() if "accuracy" not in name}
        return metrics, client_means(tally, "test/loss", len(self.setup.clients))

    def comparable(self) -> Tensors:
        return {
            "coefficients": self.state["heads"] @ self.model[_REPRESENTATION]
        }  # B alone is arbitrary

    def curves(self) -> dict[str, list[str]]:
        return {"Imbalance of the two factors": ["imbalance"]}
