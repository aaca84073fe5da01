"""CFL across sites. Each is an environment, and their moments add up to the pooled data's."""

from collections.abc import Iterable

import numpy as np
import torch

from centralized.cfl import CFLMonitor
from centralized.cfl.charts import forecast
from centralized.cfl.moments import Moments, require_enough
from centralized.cfl.options import MonitorOptions
from fedlab.methods import (
    Broadcast,
    Clients,
    Findings,
    InputError,
    Inspect,
    Metrics,
    Replies,
    Setup,
    Strategy,
    Table,
    Tensors,
    require_layout,
)
from fedlab.support.errors import listing

__all__ = ["FederatedCFL"]


class FederatedCFL(Strategy):
    needs_everyone = True
    Options = MonitorOptions

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.profile is not None
        features, (length, variables) = setup.profile.features, self.averaged.input_shape
        if constant := [each.name for each in features if each.moments.is_constant]:
            raise InputError(f"These columns are constant: {listing(constant)}. Set data.ignore.")
        windows, width = int(setup.sizes["train"].sum()), length * variables
        require_enough(windows, width - variables, windows)
        self._variables, like = setup.profile.inputs, setup.like.double()
        self.model = {name: torch.zeros_like(w) for name, w in self.averaged.weights.items()}
        self.state = {
            "counts": like.new_zeros(len(setup.clients)),
            "means": like.new_zeros(len(setup.clients), width),
            "scatter": like.new_zeros(width, width),
        }

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast()

    def screen(self, replies: Replies) -> None:
        layout = {"mean": self.state["means"][0], "scatter": self.state["scatter"]}
        require_layout(replies.arrays, layout)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        state = {name: torch.zeros_like(value) for name, value in self.state.items()}
        scatters: dict[int, torch.Tensor] = {}
        for stack in replies:
            state["counts"][stack.clients] = stack.examples.to(state["counts"])
            state["means"][stack.clients] = stack.arrays["mean"]
            scatters |= dict(zip(stack.clients.tolist(), stack.arrays["scatter"]))
        for client in sorted(scatters):  # in one order: the eigenproblem amplifies rounding
            state["scatter"] += scatters[client]
        self.state = state

        moments, variables = self._moments(), len(self._variables)
        learner = self._monitor().learner_
        weights = {
            "scale": moments.spread()[:variables],
            "features.weight": learner.components_,
            "features.bias": -learner.components_ @ learner.mean_,
            "forecast.weight": forecast(moments, learner.components_).T,
            "forecast.bias": moments.mean[:variables],
        }
        self.model = {n: torch.from_numpy(weights[n].copy()).to(w) for n, w in self.model.items()}
        return {}

    def comparable(self) -> Tensors:
        """The forecast as one map: a feature's sign is arbitrary."""
        model, forecast = self.model, self.model["forecast.weight"]
        return {
            "weight": forecast @ model["features.weight"],
            "bias": forecast @ model["features.bias"] + model["forecast.bias"],
        }

    def findings(self, inspect: Inspect) -> Findings:
        monitor, moments, variables = self._monitor(), self._moments(), len(self._variables)
        learner = monitor.learner_
        shifts = (moments.means[:, variables:] - learner.mean_) @ learner.components_.T
        spreads = np.sqrt(moments.counts @ np.square(shifts) / moments.counts.sum())
        rows = [
            [str(number), f"{value:.4f}", f"{spread:.4f}"]
            for number, (value, spread) in enumerate(zip(learner.eigenvalues_, spreads), 1)
        ]
        return Findings(
            "Features",
            "The loss is the squared error, in standard units, of forecasting each site's last "
            "rows. monitor.safetensors is a CFLMonitor, which each site calibrates for itself.",
            [Table("By eigenvalue", ["Feature", "Eigenvalue", "Spread of the sites' means"], rows)],
            {"monitor.safetensors": monitor._to_bytes()},
        )

    def _moments(self) -> Moments:
        return Moments(**{name: value.numpy(force=True) for name, value in self.state.items()})

    def _monitor(self) -> CFLMonitor:
        monitor = self.options.monitor(self.setup.config.model, self.setup.config.protocol)
        return monitor._fit_moments(self._moments(), self._variables)
