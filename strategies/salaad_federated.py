"""SALAAD in a federation. Clients train as in FedAvg, and the server does all the rest.

    X <- (mean of the clients' X + pull (L + S - U)) / (1 + pull),  and then one sweep of ADMM

The first step is the proximal step of SALAAD's penalty, so L, S and U never travel.
"""

from collections.abc import Iterable
from typing import Annotated

import torch
from torch import nn

from centralized.salaad import SparseLowRankLinear, model_bytes, shrink, surgery
from centralized.salaad.admm import Decomposition
from centralized.salaad.budget import Kappa
from centralized.salaad.exporting import TOLERANCE, exported
from centralized.salaad.storage import to_bytes
from fedlab import methods
from fedlab.config.schema import BelowOne, OneOrMore, Share
from fedlab.core.metrics import bare_name
from fedlab.methods import (
    Findings,
    InputError,
    Inspect,
    Metrics,
    NonNegative,
    Replies,
    Setup,
    Table,
    Tensors,
    sums_ahead,
)
from fedlab.support import units
from fedlab.support.errors import listing
from strategies.fedavg import FedAvg

__all__ = ["FederatedSALAAD"]

FILE, _PARTS = "salaad.safetensors", ("low_rank", "sparse", "dual")
_USUAL_BUDGETS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)


class FederatedSALAAD(FedAvg):
    class Options(methods.Options):
        pull: NonNegative = 0.3
        target_rank: BelowOne = 0.15
        target_density: BelowOne = 0.05
        modules: Annotated[tuple[str, ...], OneOrMore] | None = None
        kappa: Kappa | None = 0
        budgets: Annotated[tuple[Share, ...], OneOrMore] = ()

    def __init__(self, setup: Setup) -> None:
        if setup.architectures[0].backbone:
            raise InputError("For a pretrained model, use method=salaad.")
        self._layers: list[str] = []
        super().__init__(setup)
        layers = surgery.choose_layers(self.averaged.module, self.options.modules)
        self._layers = list(dict.fromkeys(_firsts(layers).values()))
        if frozen := listing(n for n in self._layers if f"{n}.weight" not in self.model):
            raise InputError(f"These layers are frozen: {frozen}. See method.modules.")
        self.start_from(self.model)

    def start_from(self, weights: Tensors) -> None:
        self.model = weights
        rank = self.options.target_rank
        self._keep({n: Decomposition.start(weights[f"{n}.weight"], rank) for n in self._layers})

    @sums_ahead
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        model, options, parts = self.average(replies, self.model), self.options, self._parts()
        for name, part in parts.items():
            x = model[key := f"{name}.weight"]
            model[key] = x - part.pull(x) * (options.pull / (1 + options.pull))
            part.sweep(model[key], (options.target_rank, options.target_density))
        self.model = model
        self._keep(parts)
        return {"residual": max(p.residual(model[f"{n}.weight"]) for n, p in parts.items())}

    def curves(self) -> dict[str, list[str]]:
        return {"Distance of L + S from the trained matrix": ["residual"]}

    def findings(self, inspect: Inspect) -> Findings:
        (dense := self.averaged.copy_module()).load_state_dict(self.saved_model())
        layers = surgery.choose_layers(dense, self.options.modules)
        whole, far = exported(dense, layers, self._parts(), TOLERANCE)
        notes = [
            f"L + S was far from the matrix of the layer {listing(far, 3)}, and is refitted at a "
            "rank above the target. Train for more rounds, or raise method.pull."
        ] * bool(far)
        models, rows, metrics = {"whole": whole}, [], dict[str, float]()
        cutting = (b for b in _USUAL_BUDGETS if b * model_bytes(dense) < model_bytes(whole))
        for budget in sorted(set(self.options.budgets or cutting), reverse=True):
            try:
                models[f"{budget:g}"] = shrink(whole, budget, self.options.kappa)
            except InputError as error:
                if self.options.budgets:
                    notes.append(f"There is no model for the budget {budget:g}. {error}")
        score = self.setup.task.client_metric
        for name, model in models.items():
            found = self.score(self._as_dense(model))
            metrics |= {f"{n}_at_{name}": v for n, v in found.items() if bare_name(n) == score}
            size, shown = model_bytes(model), units.number(found[score]) if score in found else ""
            rows.append([name, units.size(size), f"{size / model_bytes(dense):.3f}", shown])
        columns = ["Budget", "Size", "Share of the dense model", score.title()]
        return Findings(
            "A model for each budget",
            f"{FILE} is the whole of L + S, which centralized.salaad.shrink cuts to any size.",
            [Table("Each is scored on all clients' test samples", columns, rows)],
            {FILE: to_bytes(whole)},
            metrics,
            notes,
        )

    def _as_dense(self, model: nn.Module) -> Tensors:
        original, found = self.averaged.module, dict(self.model)
        for name in self._layers:
            layer = model.get_submodule(name)
            assert isinstance(layer, SparseLowRankLinear | nn.Linear)
            matrix = surgery.matrix_of(original.get_submodule(name), layer.weight.detach())
            found[f"{name}.weight"] = matrix.contiguous()
        return found

    def _parts(self) -> dict[str, Decomposition]:
        stored = ({p: self.state[f"{p}/{name}"] for p in _PARTS} for name in self._layers)
        return {
            name: Decomposition(
                own["low_rank"], own["sparse"], own["dual"], int(self.state[f"rank/{name}"])
            )
            for name, own in zip(self._layers, stored)
        }

    def _keep(self, parts: dict[str, Decomposition]) -> None:
        self.state = {f"{p}/{n}": getattr(each, p) for n, each in parts.items() for p in _PARTS}
        self.state |= {f"rank/{name}": torch.tensor(each.rank) for name, each in parts.items()}


def _firsts(layers: dict[str, nn.Module]) -> dict[str, str]:
    return surgery.first_users(
        {name: layer.get_parameter("weight") for name, layer in layers.items()}
    )
