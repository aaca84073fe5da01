"""FedALA's client (Zhang et al., 2023): FedAvg that starts from u + W (w - u) in its top tensors.

u is the client's last model. The private W begins as ones, and descends the loss of that mixture
within 0 and 1. It does so not at all in a client's first round, until it settles in the second, and
for one pass in later ones.
"""

import torch

from fedlab import methods
from fedlab.methods import (
    Architecture,
    Broadcast,
    Client,
    Cohort,
    Count,
    NonNegative,
    Positive,
    Share,
    Tensors,
    Update,
    backpropagate,
    per_client,
    prefixed,
    under,
)

__all__ = ["FedAlaClient"]

_LAST_PASSES, _MOST_PASSES = 10, 100


class FedAlaClient(Client):
    scores_global_model = True

    class Options(methods.Options):
        tensors: Count = 2
        ala_lr: NonNegative = 1.0
        share: Share = 0.8  # of the round's batches, in a pass
        threshold: Positive = 0.1  # for the deviation of the last passes' losses

    def initial_state(self, architecture: Architecture) -> Tensors:
        top = dict(list(architecture.parameters.items())[-self.options.tensors :])
        ones = {name: torch.ones_like(weight) for name, weight in top.items()}
        return prefixed("u", top) | prefixed("W", ones) | {"rounds": torch.tensor(0)}

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        weights, mix = self._aggregated(cohort, received, state)
        scalars = self.fit(cohort, cohort.model(weights))
        kept = prefixed("u", {name: weights[name] for name in mix}) | prefixed("W", mix)
        return Update(scalars, weights, state=kept | {"rounds": state["rounds"] + 1})

    def adapted(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Tensors:
        return self._aggregated(cohort, received, state)[0]

    def _aggregated(
        self, cohort: Cohort, received: Broadcast, state: Tensors
    ) -> tuple[Tensors, Tensors]:
        """Return the mixture, and the new W."""
        model, keys, rounds = cohort.copies(received.shared), self.options, state["rounds"]
        u, mix = under("u", state), {n: value.clone() for n, value in under("W", state).items()}
        gaps = {name: received.shared[name] - u[name] for name in u}

        def remix() -> None:
            for name, gap in gaps.items():
                model.weights[name].copy_(received.shared[name] - (1 - mix[name]) * gap)

        budget, learning = (keys.share * self.local_steps(cohort)).ceil(), rounds > 0
        passes: list[torch.Tensor] = []
        while learning.any() and len(passes) < _MOST_PASSES:
            passes.append(torch.zeros_like(budget))
            for step, batch in enumerate(self.batches(cohort, 1)):
                remix()
                counts = (learning & (step < budget))[: len(batch)]
                losses, g = backpropagate(self.loss).only(u).dense(batch.view_of(model), batch)
                passes[-1][: len(batch)] += losses * counts / budget[: len(batch)]
                for name in g:
                    slope = g[name] * gaps[name][: len(batch)] * per_client(counts, g[name])
                    mix[name][: len(batch)].sub_(keys.ala_lr * slope).clamp_(0, 1)
            deviation = torch.stack(passes[-_LAST_PASSES:]).std(0, correction=0)
            learning &= (rounds == 1) & (
                (deviation >= keys.threshold) | (len(passes) < _LAST_PASSES)
            )
        remix()
        return model.weights, mix
