"""The training runs, and the points of loss against bytes that each gives."""

import math
import warnings
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import nn

from centralized.arguments import defaults_of
from centralized.salaad import SALAAD, model_bytes, shrink, storage
from experiments.recipes.salaad import language
from experiments.recipes.salaad.language import ModelKeys, Text
from experiments.recipes.salaad.post_hoc import POST_HOC
from fedlab.config.schema import BelowOne, Count, Inside, NonNegative, OneOrMore, Positive, Section
from fedlab.support.errors import RunError

Point = dict[str, Any]  # setting, bytes, and the loss on each held-out split
_Several = Annotated[tuple[Positive, ...], Field(min_length=1), OneOrMore]
_KAPPAS, _REPORTS = (None, 0.0, 0.25, 0.5, 0.75, 1.0), 50
_UNTRIED_IN_PROTOCOL_1 = ("kappa 0.0", "0% low-rank")
_TOLERANCES = (math.inf, 0.4, 0.2, 0.1, 0.0)  # each refits more of the matrices
MOST_EXPORT_LOSS = 0.05  # nats above the loss of the trained weights
_LIBRARY = defaults_of(SALAAD)


class Options(Section):
    steps: Count = 2000
    batch_size: Count = 16
    learning_rates: _Several | None = None  # by default to suit a new model, or a pretrained one
    rho: _Several = (1e-4,)
    target_rank: BelowOne = _LIBRARY.target_rank
    target_density: BelowOne = _LIBRARY.target_density
    admm_every: Count = _LIBRARY.admm_every
    rank_gain: NonNegative = _LIBRARY.rank_gain
    density_gain: NonNegative = _LIBRARY.density_gain
    modules: list[str] = []  # noqa: RUF012 (pydantic copies it)
    budgets: Annotated[tuple[Inside, ...], Field(min_length=1), OneOrMore] = (0.15, 0.2, 0.25, 0.3)
    baselines: bool = True


@dataclass(frozen=True)
class Trainer:
    options: Options
    keys: ModelKeys
    text: Text
    seed: int
    device: str
    protocol: int = 2

    def new_model(self, width: int | None = None) -> nn.Module:
        keys = self.keys.model_copy(update={"width": width or self.keys.width})
        return language.build(
            keys, len(self.text.alphabet), self.text.length, self.seed, self.device
        )

    def wrapped(self, model: nn.Module, rate: float, rho: float) -> SALAAD:
        names = {"target_rank", "target_density", "admm_every", "rank_gain", "density_gain"}
        base = torch.optim.Adam(model.parameters(), rate)
        own = self.options.model_dump(include=names)
        return SALAAD(base, model, self.options.modules or None, rho=rho, **own)

    def salaad(self, rate: float, rho: float, budgets: list[int]) -> dict[str, Any]:
        optimizer = self.wrapped(model := self.new_model(), rate, rho)
        try:
            history = self._train(model, optimizer)
        except RunError:  # it diverged, as a widening search must allow
            return {"dense": {"validation": math.inf}}
        if not math.isfinite((dense := self._best([("", model)]))["validation"]):
            return {"dense": dense}
        whole, point = self._faithful_export(optimizer, dense["validation"])
        cuts = [
            self._best(
                (f"kappa {'default' if kappa is None else kappa}", shrink(whole, budget, kappa))
                for kappa in _KAPPAS
            )
            for budget in budgets
        ]
        return {
            "dense": dense,
            "whole": point,
            "cuts": cuts,
            "history": history,
            "report": optimizer.report(),
            "model": storage.content_of(whole),
        }

    def dense(
        self, rate: float, width: int | None = None, budgets: tuple[int, ...] = ()
    ) -> dict[str, Any]:
        model, modules = self.new_model(width), self.options.modules or None
        self._train(model, torch.optim.Adam(model.parameters(), rate))
        if not math.isfinite((point := self._best([(f"rate {rate:g}", model)]))["validation"]):
            return {"dense": point}
        cuts = {
            name: [self._best(cut(model, modules, b)) for b in budgets]
            for name, cut in POST_HOC.items()
        }
        return {"dense": point} | cuts

    def _faithful_export(self, optimizer: SALAAD, loss: float) -> tuple[nn.Module, Point]:
        """Refit L + S until its validation loss is near `loss`, that of the trained weights."""
        for tolerance in _TOLERANCES:
            with warnings.catch_warnings(action="ignore"):  # the recipe notes a refit
                whole = optimizer.export(tolerance=tolerance)
            point = self._best([("" if tolerance == math.inf else "refitted", whole)])
            if self.protocol == 1 or point["validation"] <= loss + MOST_EXPORT_LOSS:
                break
        return whole, point

    def _train(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> list[dict[str, float]]:
        steps, batches = self.options.steps, self.text.batches(self.options.batch_size, self.seed)
        model.train()
        losses = language.descend(
            optimizer, lambda: language.loss_of(model, next(batches)), steps, self.seed
        )
        history, recent = [], []
        for step, loss in enumerate(losses, 1):
            recent.append(loss)
            if isinstance(optimizer, SALAAD) and (
                step % math.ceil(steps / _REPORTS) == 0 or step == steps
            ):
                own = optimizer.report().values()
                means = {
                    k: sum(m[k] for m in own) / len(own)
                    for k in ("rank_share", "density", "residual")
                }
                history.append({"steps": step, "train_loss": sum(recent) / len(recent)} | means)
                recent = []
        return history

    def _best(self, candidates: Any) -> Point:
        """Pick the best candidate on the validation text, and score only that on the test text."""
        held_out, size = self.text.held_out, self.options.batch_size
        scored = (
            (language.score(model, held_out["validation"], size), setting, model)
            for setting, model in candidates
            if self.protocol > 1 or setting not in _UNTRIED_IN_PROTOCOL_1
        )
        validation, setting, model = min(scored, key=lambda each: each[0])
        validation = validation if math.isfinite(validation) else math.inf
        test = language.score(model, held_out["test"], size)
        return {
            "setting": setting,
            "bytes": model_bytes(model),
            "validation": validation,
            "test": test,
        }
