"""Measures shots against steering, with the concept's vector and a random one, and fits both."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from scipy.special import expit

from centralized.arguments import defaults_of
from centralized.belief_dynamics import (
    BeliefGrid,
    Item,
    SteeringVector,
    Task,
    contrast_pairs,
    grid,
    steer,
    tables,
)
from centralized.belief_dynamics.fit import fit_from
from centralized.belief_dynamics.steering import blocks_of, steering_vectors
from centralized.belief_dynamics.surfaces import BELIEFS, LEAST_ALPHA
from experiments.recipes.belief_dynamics import data, report
from experiments.recipes.pretrained import ModelKeys, PretrainedKeys, PretrainedRecipe
from experiments.recipes.samples import ReportKeys, may_show_samples
from experiments.recipes.searching import Axis, Point, widening_search
from fedlab.config.schema import Count, OneOrMore, Section, Whole
from fedlab.core.findings import Table
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.support.errors import InputError
from fedlab.support.spreadsheets import csv_text

_OURS, _RANDOM, _DEPTHS = "The concept's vector", "A random one, as long", (0.3, 0.4, 0.5, 0.6, 0.7)
_LIBRARY = defaults_of(grid.measure)


class Options(Section):
    shots: tuple[Whole, ...] = _LIBRARY.shots
    magnitudes: tuple[float, ...] = (-1, -0.5, 0, 0.5, 1)
    contexts: Annotated[Count, Field(ge=2)] = _LIBRARY.contexts
    queries: Count = _LIBRARY.queries
    pairs: Count = 64
    validation: Count = 32
    layers: Annotated[tuple[Whole, ...], OneOrMore] = ()
    target: Literal["auto", "matching", "other"] = "auto"
    batch_size: Count = _LIBRARY.batch_size
    baselines: bool = True


class Beliefs(PretrainedRecipe):
    writes = ("fit.json", "grid.csv", "grid.safetensors")

    class Keys(PretrainedKeys):
        method: Options
        data: data.DataKeys
        model: ModelKeys
        report: ReportKeys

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
            data.read_items(config.data, self.notes, config.protocol),
            self.stream.child("pools").generator(),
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
        for flipped in (False, True) if options.target == "auto" else (options.target == "other",):
            for context in self._contexts(flipped):
                context.require_room(self.model)

    def run(self, work: Work) -> Outcome:
        if self.config.data.table:
            return self._outcome(
                work, {"The table's": self.rows}, f"{len(self.rows)} rows of a table."
            )
        options = self.config.method
        vector, effects, unsteered = self._choose_layer(work)
        # Without an example the model should favour the other pole, or nothing can flip.
        flipped = unsteered > 0.5 if options.target == "auto" else options.target == "other"
        vector = replace(vector, direction=-vector.direction) if flipped else vector
        vector.save(work.folder / "model.safetensors")
        work.tell(
            f"steering after layer {vector.layer} moves the probability on validation items by "
            f"{effects[vector.layer]:+.3f}"
        )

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
        grids[_OURS] = self._without_free_answers(grids[_OURS])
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

    def _choose_layer(self, work: Work) -> tuple[SteeringVector, dict[int, float], float]:
        """Return the vector that steers most on the validation items, each layer's effect there,
        and the probability of their matching answers without steering.
        """
        validation, first = grid.Context([], self.pools[1]), self.layers[0]
        vectors: dict[int, SteeringVector] = {}

        def probabilities(trials: list[tuple[int, int]]) -> list[float]:
            jobs = {(n, m): (vectors[n], m, validation, [0]) for n, m in trials}
            found = self.each(work, "Layers", self._log_probs, jobs)
            return [expit(found[trial] @ [1, -1]).mean() for trial in trials]

        def losses_of(points: list[Point]) -> Any:
            layers = [layer for (layer,) in points]
            name = tuple(layers) if vectors else "all"
            directions = self.each(work, "Vectors", self._directions, {name: layers})[name]
            vectors.update({n: SteeringVector(each, n) for n, each in zip(layers, directions)})
            both = probabilities([(layer, m) for layer in layers for m in (-1, 1)])
            return np.subtract(both[::2], both[1::2])

        axis = Axis(self.layers)
        if len(self.layers) > 1 and self.config.protocol > 1:
            depth = len(blocks_of(self.model))
            axis = Axis(self.layers, range(first), range(self.layers[-1] + 1, depth))
        search = widening_search(losses_of, axis)
        effects = {layer: -loss for (layer,), loss in sorted(search.losses.items())}
        return vectors[search.best[0]], effects, probabilities([(first, 0)])[0]

    def _directions(self, layers: list[int]) -> list[torch.Tensor]:
        pairs, size = contrast_pairs(self.model, self.pools[0]), self.config.method.batch_size
        return [each.direction for each in steering_vectors(self.model, pairs, layers, size)]

    def _without_free_answers(self, found: BeliefGrid) -> BeliefGrid:
        """Replace the user's answers by numbers, unless all items share two, as Yes and No."""
        kinds = {item.matching.strip() for pool in self.pools for item in pool}
        if len(kinds) <= 2 or may_show_samples(self.config):
            return found
        numbers = np.unique(found.answers, return_inverse=True)[1]
        return replace(found, answers=np.array([f"answer {n + 1}" for n in numbers], object))

    def _log_probs(self, job: tuple[SteeringVector, float, grid.Context, list[int]]) -> Any:
        vector, magnitude, context, shots = job
        with steer(self.model, vector, magnitude):
            return context.log_probs(self.model, shots, self.config.method.batch_size)

    def _outcome(self, work: Work, measured: dict[str, Any], text: str) -> Outcome:
        least_alpha = 0 if self.config.protocol == 1 else LEAST_ALPHA
        fits = {name: fit_from(each, least_alpha) for name, each in measured.items()}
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
            report.tables(fits, rows, least_alpha),
            charts,
        )


def _by_answer(found: BeliefGrid, notes: list[str]) -> list[Table]:
    """Tabulate the effects by answer. A vector that only says Yes moves the two oppositely."""
    p = expit(found.log_odds).reshape(*found.log_odds.shape[:2], -1)
    effects = ((p[:, -1] - p[:, 0]).mean(0), (p[-1] - p[0]).mean(0))
    kinds = np.unique(found.answers)
    rows = [[kind, *(f"{e[found.answers == kind].mean():+.3f}" for e in effects)] for kind in kinds]
    if len(kinds) == 2 and np.prod([effects[0][found.answers == k].mean() for k in kinds]) < 0:
        notes.append("Steering favours one answer whatever the question, and not only the concept.")
    columns = ["Matching answer", "Most steering minus least", "Most shots minus fewest"]
    return [Table("Change of probability, by answer", columns, rows)] if len(kinds) == 2 else []
