"""Measures shots against steering, with the concept's vector and a random one, and fits both."""

import warnings
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from scipy.special import expit

from centralized.belief_dynamics import (
    BeliefGrid,
    Item,
    SteeringVector,
    Task,
    contrast_pairs,
    fit_beliefs,
    grid,
    steer,
    tables,
)
from centralized.belief_dynamics.steering import blocks_of, steering_vectors
from centralized.belief_dynamics.surfaces import BELIEFS
from experiments.recipes.belief_dynamics import data, report
from experiments.recipes.pretrained import ModelKeys, PretrainedKeys, PretrainedRecipe
from fedlab.config.schema import Count, OneOrMore, Section, Whole
from fedlab.errors import InputError
from fedlab.findings import Table
from fedlab.randomness import Stream
from fedlab.recipes.recipe import Outcome
from fedlab.recipes.work import Work
from fedlab.spreadsheets import csv_text

_OURS, _RANDOM, _DEPTHS = "The concept's vector", "A random one, as long", (0.3, 0.4, 0.5, 0.6, 0.7)


class Options(Section):
    shots: tuple[Whole, ...] = (0, 1, 2, 4, 8, 16)
    magnitudes: tuple[float, ...] = (-1, -0.5, 0, 0.5, 1)
    contexts: Annotated[Count, Field(ge=2)] = 8
    queries: Count = 4
    pairs: Count = 64
    validation: Count = 32
    layers: Annotated[tuple[Whole, ...], OneOrMore] = ()
    target: Literal["auto", "matching", "other"] = "auto"
    batch_size: Count = 8
    baselines: bool = True


class Beliefs(PretrainedRecipe):
    writes = ("fit.json", "grid.csv", "grid.safetensors")

    class Keys(PretrainedKeys):
        method: Options
        data: data.DataKeys
        model: ModelKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options, self.stream = config.method, Stream.of(config.seed)
        if config.data.table:
            own = (f"method.{name}" for name in Options.model_fields)
            self.note_unused("data.table is fitted as it is", "data.path", "model.source", *own)
            self.rows = data.read_table(config.data, self.notes)
            return
        self.shots, self.magnitudes = sorted(set(options.shots)), sorted(set(options.magnitudes))
        tables.require_size(
            len(self.shots), len(self.magnitudes), len(self.shots) * len(self.magnitudes)
        )
        items = grid.shuffled(
            data.read_items(config.data, self.notes), self.stream.child("pools").generator()
        )
        # Even sizes keep each pool's answers balanced.
        sizes = [
            n + n % 2
            for n in (options.pairs, options.validation, options.contexts * options.queries)
        ]
        if len(items) < (needed := sum(sizes) + self.shots[-1] + self.shots[-1] % 2):
            raise InputError(
                f"The pairs, the validation, the queries and the shots take {needed} items. With "
                f"their answers balanced there are {len(items)}."
            )
        bounds = np.cumsum([0, *sizes]).tolist()
        self.pools = [items[start:end] for start, end in zip(bounds, [*bounds[1:], None])]
        depth = len(blocks_of(self.model))
        self.layers = sorted(set(options.layers or (int(share * depth) for share in _DEPTHS)))
        if self.layers[-1] >= depth:
            raise InputError(f"method.layers: the model's are 0 to {depth - 1}.")
        for flipped in {"auto": (False, True), "matching": (False,), "other": (True,)}[
            options.target
        ]:
            for context in self._contexts(flipped):
                context.require_room(self.model)

    def run(self, work: Work) -> Outcome:
        if self.config.data.table:
            return self._outcome(
                work, {"The table's": self.rows}, f"{len(self.rows)} rows of a table."
            )
        options, validation = self.config.method, grid.Context([], self.pools[1])
        directions = self.parts(work, "Vectors", {"all": self._directions})["all"]
        vectors = {n: SteeringVector(each, n) for n, each in zip(self.layers, directions)}
        trials = {(n, m): (vectors[n], m, validation, [0]) for n in vectors for m in (-1, 1)}
        trials[self.layers[0], 0] = (vectors[self.layers[0]], 0, validation, [0])
        found = {
            k: expit(v @ [1, -1]).mean()
            for k, v in self.each(work, "Layers", self._log_probs, trials).items()
        }
        effects = {layer: found[layer, 1] - found[layer, -1] for layer in vectors}
        vector = vectors[max(effects, key=effects.__getitem__)]
        # Without an example the model should favour the other pole, or nothing can flip.
        flipped = (
            found[self.layers[0], 0] > 0.5
            if options.target == "auto"
            else options.target == "other"
        )
        vector = replace(vector, direction=-vector.direction) if flipped else vector
        vector.save(work.folder / "model.safetensors")

        arms, contexts = {_OURS: vector}, self._contexts(flipped)
        if options.baselines:
            noise = torch.tensor(
                self.stream.child("random").generator().standard_normal(len(vector.direction))
            )
            arms[_RANDOM] = replace(
                vector, direction=noise.float() * vector.direction.norm() / noise.norm()
            )
        cells = {
            (arm if m else _OURS, m, number): (own, m, context, self.shots)
            for arm, own in arms.items()
            for m in self.magnitudes
            for number, context in enumerate(contexts)
        }
        done = self.each(work, "The grid", self._log_probs, cells)
        grids = {
            arm: grid.assemble(
                self.shots,
                self.magnitudes,
                contexts,
                [
                    [done[arm if m else _OURS, m, n] for n in range(len(contexts))]
                    for m in self.magnitudes
                ],
            )
            for arm in arms
        }
        grids[_OURS].save(work.folder / "grid.safetensors")
        task = "" if self.config.data.path else " of a demonstration: repeating a word in capitals"
        text = (
            f"{self.model.name}, steered after layer {vector.layer} towards the "
            f"{'other' if flipped else 'matching'} answers{task}. Each cell has the same "
            f"{len(contexts)} contexts of {options.queries} queries. The two answers hold "
            f"{grids[_OURS].mass.mean():.0%} of the probability on average."
        )
        outcome = self._outcome(work, grids, text)
        rows = [[str(layer), f"{effect:+.3f}"] for layer, effect in effects.items()]
        outcome.tables.append(
            Table("On validation items", ["Layer", "P at m = 1, minus at -1"], rows)
        )
        outcome.tables.extend(_by_answer(grids[_OURS], self.notes))
        return outcome

    def _contexts(self, flipped: bool) -> list[grid.Context]:
        options = self.config.method
        queries, examples = (
            [Item(i.question, i.other, i.matching) if flipped else i for i in pool]
            for pool in self.pools[2:]
        )
        sizes = (self.shots[-1], options.contexts, options.queries)
        return grid.draw_contexts(
            Task(examples, queries), *sizes, self.stream.child("contexts").seed()
        )

    def _directions(self) -> list[torch.Tensor]:
        pairs, size = contrast_pairs(self.model, self.pools[0]), self.config.method.batch_size
        return [each.direction for each in steering_vectors(self.model, pairs, self.layers, size)]

    def _log_probs(self, job: tuple[SteeringVector, float, grid.Context, list[int]]) -> Any:
        vector, magnitude, context, shots = job
        with steer(self.model, vector, magnitude):
            return context.log_probs(self.model, shots, self.config.method.batch_size)

    def _outcome(self, work: Work, measured: dict[str, Any], text: str) -> Outcome:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fit is not identified")  # it becomes a note
            fits = {name: fit_beliefs(each) for name, each in measured.items()}
        fit, rows = next(iter(fits.values())), tables.rows_of(next(iter(measured.values())))
        found = fit.diagnostics()
        self.notes += [f"The fit is not identified. {reason}" for reason in found.unidentified]
        self.notes += found.cautions
        fit.save(work.folder / "fit.json")
        work.write("grid.csv", csv_text([tables.COLUMNS, *rows.tolist()]))
        metrics = {"rmse": found.rmse[BELIEFS], **{p: getattr(fit, p) for p in report.PARAMETERS}}
        metrics |= {"interaction_share": found.interaction_share, "identified": int(fit.identified)}
        charts = {
            "Phase diagram": report.phase_diagram(fit, rows),
            "Measured and fitted": report.curves(fit, rows),
        }
        return Outcome(
            f"{text} Intervals are 95%, by the jackknife.",
            metrics,
            report.tables(fits, rows),
            charts,
        )


def _by_answer(found: BeliefGrid, notes: list[str]) -> list[Table]:
    """A vector that only says Yes moves the two kinds of query in opposite directions."""
    p = expit(found.log_odds).reshape(*found.log_odds.shape[:2], -1)
    effects = ((p[:, -1] - p[:, 0]).mean(0), (p[-1] - p[0]).mean(0))
    kinds = np.unique(found.answers)
    rows = [[kind, *(f"{e[found.answers == kind].mean():+.3f}" for e in effects)] for kind in kinds]
    if len(kinds) == 2 and np.prod([effects[0][found.answers == k].mean() for k in kinds]) < 0:
        notes.append("Steering favours one answer whatever the question, and not only the concept.")
    columns = ["Matching answer", "Most steering minus least", "Most shots minus fewest"]
    return [Table("Change of probability, by answer", columns, rows)] if len(kinds) == 2 else []
