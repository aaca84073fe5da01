"""IFCA's server (Ghosh et al., 2020): each model becomes the mean of those who chose it.

The models start as the run's one plus noise that sums to zero. One of them often takes every
client. So a model that is no client's latest choice starts again, near the most chosen one.
"""

from collections.abc import Iterable

import torch

from fedlab import methods
from fedlab.methods import (
    Broadcast,
    Clients,
    Count,
    Findings,
    Inspect,
    Metrics,
    Replies,
    Setup,
    Strategy,
    Stream,
    Tensors,
    prefixed,
    require_layout,
    under,
)

__all__ = ["Ifca"]


class Ifca(Strategy):
    class Options(methods.Options):
        clusters: Count = 2
        restart: bool = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state["choices"] = torch.full([len(setup.clients)], -1, device=setup.like.device)
        rng, count = Stream.of(setup.config.seed).child("clusters"), self.options.clusters
        for cluster, model in enumerate(self._around(setup.shared_weights(), count, 1, rng)):
            self.state |= prefixed(f"models/{cluster}", model)

    def _around(self, weights: Tensors, count: int, spread: float, rng: Stream) -> list[Tensors]:
        models = [dict(weights) for _ in range(count)]
        for name, w in ((name, weights[name]) for name in self.averaged.trainable):
            noise = spread * rng.child(name).normal([count, *w.shape], w)[0]
            for model, own in zip(models, noise - noise.mean(0)):
                model[name] = w + own * w.std(correction=0).clamp(min=1e-3)
        return models

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(under("models", self.state))

    def for_evaluation(self, clients: Clients) -> Broadcast:
        return self.broadcast(clients)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.averaged.weights)
        if not set(replies.scalars["cluster"].tolist()) <= set(range(self.options.clusters)):
            raise ValueError("there is no such cluster")

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        stacks, choices = [s.only(s.examples > 0) for s in replies], self.state["choices"]
        names = [f"models/{cluster}" for cluster in range(self.options.clusters)]
        for cluster, name in enumerate(names):
            if members := [
                s.only(s.scalars["cluster"] == cluster)
                for s in stacks
                if cluster in s.scalars["cluster"]
            ]:
                self.state |= prefixed(name, self.average(members, under(name, self.state)))
                for stack in members:
                    choices[stack.clients] = cluster
        sizes = choices[choices >= 0].bincount(minlength=len(names)).tolist()
        unused = [name for name, size in zip(names, sizes) if not size and self.options.restart]
        most = under(names[sizes.index(max(sizes))], self.state)
        for name, model in zip(unused, self._around(most, len(unused) + 1, 0.1, self.rng)):
            self.state |= prefixed(name, model)
        return {"clusters_used": len(sizes) - sizes.count(0)}

    def findings(self, inspect: Inspect) -> Findings:
        text = "clusters.safetensors holds each cluster's model, and each client's latest choice."
        return Findings("Clusters", text, files={"clusters.safetensors": self.state})
