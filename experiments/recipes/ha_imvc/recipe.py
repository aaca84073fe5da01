"""HA-IMVC beside its baselines and its ablations, over several draws of the missing views."""

import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import normalized_mutual_info_score

from centralized.ha_imvc import HAIMVC, clustering_accuracy
from centralized.ha_imvc.evaluation import Unit, thinned
from centralized.ha_imvc.views import Array, Mask, read_views
from experiments.recipes.ha_imvc import baselines, data, pictures
from fedlab import stored_json
from fedlab.config.schema import Count, NonNegative, Section, Whole
from fedlab.errors import InputError, listing
from fedlab.findings import Table
from fedlab.intervals import estimate
from fedlab.randomness import Stream
from fedlab.recipes.config import RecipeConfig
from fedlab.recipes.notes import logged_notes
from fedlab.recipes.recipe import Outcome, Recipe
from fedlab.recipes.work import Work
from fedlab.report import plots
from fedlab.runs.result import Predictions
from fedlab.spreadsheets import csv_text

_OURS, _VIEWS = "HA-IMVC", "views.json"
_ABLATIONS: dict[str, dict[str, Any]] = {
    "without the hypergraph term": {"lambda_graph": 0},
    "without sample weights": {"completeness_power": 0},
    "without view weights": {"adaptive_views": False},
    "first anchors only": {"max_iter": 0},
}


class Options(Section):
    clusters: Count | None = None  # by default as many as there are classes
    anchors: Count | None = None
    neighbors: Count = 5
    lambda_graph: NonNegative = 0.1
    lambda_ridge: NonNegative = 0.01
    completeness_power: NonNegative = 1.0
    iterations: Whole = 8
    baselines: bool = True
    repeats: Count = 5


class DataKeys(data.ViewKeys):
    missing: NonNegative | None = None  # by default 0.4 of the bundled digits, and none of yours
    missing_of: Unit = "cells"


class MultiViewClustering(Recipe):
    writes = ("clusters.csv", _VIEWS)

    class Keys(RecipeConfig):
        method: Options
        data: DataKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options, keys = config.method, config.data
        self.data = found = data.load(keys, self.notes)
        if found.labels is None and not options.clusters:
            raise InputError(
                "Say how many clusters to find with method.clusters, or set data.label."
            )
        if found.labels is None:
            self.note_unused("without data.label nothing is scored", "method.repeats")
        self.arrays = list(found.views.values())
        seen = np.column_stack([~np.isnan(x).all(1) for x in self.arrays])
        if not seen.any(1).all():
            blank = (name for name, own in zip(found.samples, seen) if not own.any())
            raise InputError(f"These samples have no view at all: {listing(blank)}.")
        rate = 0.4 * (keys.path is None) if keys.missing is None else keys.missing
        repeats = range(1 if found.labels is None else options.repeats)
        self.seeds = [Stream.of(config.seed).child(repeat).seed() % 2**32 for repeat in repeats]
        self.masks = [
            thinned(seen, rate, keys.missing_of, np.random.RandomState(s)) for s in self.seeds
        ]
        self.model = HAIMVC(
            options.clusters or len(np.unique(found.labels)),  # type: ignore[arg-type]
            n_anchors=options.anchors,
            n_neighbors=options.neighbors,
            lambda_graph=options.lambda_graph,
            lambda_ridge=options.lambda_ridge,
            completeness_power=options.completeness_power,
            max_iter=options.iterations,
        )
        self.model._count_anchors(len(seen))
        try:
            (views := read_views(self.arrays, self.masks[0])).require_linked()
            views.scaling()
        except InputError as error:
            raise InputError(f"{error} From 0, the views are {listing(found.views, 30)}.") from None
        for view, zeros in views.zero_rows().items():
            self.notes.append(
                f"{list(found.views)[view]} has {zeros} rows of zeros, which count as observed. "
                "Write NaN if they are missing."
            )

    def run(self, work: Work) -> Outcome:
        found, names = self.data, list(self.data.views)
        jobs = {
            (arm, repeat): partial(job, self.arrays, mask, seed)
            for repeat, (mask, seed) in enumerate(zip(self.masks, self.seeds))
            for arm, job in self._arms().items()
        }
        results = work.parts("Clustering", jobs)
        model = HAIMVC._from_content(results[_OURS, 0]["model"])
        model.save(work.folder / "model.safetensors")
        work.write(
            "clusters.csv", csv_text([("sample", "cluster"), *zip(found.samples, model.labels_)])
        )
        columns = {name: found.columns.get(name, []) for name in names}
        work.write(_VIEWS, stored_json.text({"views": columns}))
        for value in model.objective_:
            work.record({"objective": value})

        weights = np.array(
            [results[_OURS, r]["model"]["fitted"]["view_weights_"] for r in range(len(self.seeds))]
        )
        shares = np.mean(self.masks, (0, 1))
        rows = [
            [name, str(x.shape[1]), f"{share:.0%}", estimate(own, ".3f")]
            for name, x, share, own in zip(names, self.arrays, shares, weights.T)
        ]
        sizes = np.bincount(model.labels_, minlength=model.n_clusters)
        tables = [
            Table(
                "Clusters", ["Cluster", "Samples"], [[str(k), str(n)] for k, n in enumerate(sizes)]
            ),
            Table("Views", ["View", "Columns", "Observed", "Weight"], rows),
        ]
        charts = {
            "The hypergraph": pictures.hypergraph(model),
            "View weights": plots.bars(names, list(weights.T), "weight"),
        }
        text = (
            f"{len(found.samples):,} samples of {found.about}, in {len(names)} views. "
            f"{1 - shares.mean():.0%} of the (sample, view) cells are missing, in "
            f"{1 - np.all(self.masks, 2).mean():.0%} of the samples."
        )
        if found.labels is None:
            return Outcome(text, {"smallest_cluster": int(sizes.min())}, tables, charts)
        scores = self._scores(results)
        accuracies = [100 * own[:, 0] for _, own in scores.values()]
        charts = {"Accuracy": plots.bars(list(scores), accuracies, "accuracy, %")} | charts
        text += (
            f" Means and 95% intervals are over {len(self.seeds)} paired draws of the gaps and the "
            "start; the saved model is the first. The labels choose each baseline's setting, in "
            "its favour, and nothing of HA-IMVC's."
        )
        metrics = dict(zip(("accuracy", "nmi"), scores[_OURS][1].mean(0)))
        return Outcome(text, metrics, [_score_table(scores), *tables], charts)

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        model = HAIMVC.load(folder / "model.safetensors")
        columns = stored_json.read(folder / _VIEWS, lambda views: views)
        keys = config.data.model_copy(update={"path": str(file), "views": list(columns)})
        with logged_notes() as notes:
            new = data.load(keys, notes, columns)
            if absent := listing(name for name in columns if name not in new.views):
                notes.append(f"{file.name} lacks these views, which count as missing: {absent}.")
        blanks = (np.full((len(new.samples), len(mean)), np.nan) for mean in model.means_)
        views = [new.views.get(name, blank) for name, blank in zip(columns, blanks)]
        return Predictions(new.samples, model.predict(views))

    def _arms(self) -> dict[str, Any]:
        arms: dict[str, Any] = {_OURS: partial(_ours, self.model, True)}
        if self.data.labels is None or not self.config.method.baselines:
            return arms
        for name, changes in _ABLATIONS.items():
            arms[name] = partial(_ours, clone(self.model).set_params(**changes), False)
        for name, rival in baselines.BASELINES.items():
            if rival is baselines.shared_views and len(self.masks[0]) > baselines.MOST_FOR_SPECTRAL:
                self.notes.append(f"{name} is left out: it compares all pairs of samples.")
            else:
                arms[name] = partial(_rival, name, list(self.data.views), self.model.n_clusters)
        return arms

    def _scores(self, results: dict[tuple[str, int], Any]) -> dict[str, tuple[str, Array]]:
        """Each arm's best setting, with its accuracy and NMI in each repeat."""
        found: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
        assert self.data.labels is not None
        for (arm, _), result in results.items():
            for setting, labels in result["clusters"].items():
                measures = (clustering_accuracy, normalized_mutual_info_score)
                found[arm][setting].append([each(self.data.labels, labels) for each in measures])
        return {
            arm: max(((s, np.array(v)) for s, v in own.items()), key=lambda e: e[1][:, 0].mean())
            for arm, own in found.items()
        }


def _ours(
    template: HAIMVC, keep: bool, arrays: list[Array], mask: Mask, seed: int
) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* rows of zeros")  # the run has a note of them
        model = clone(template).set_params(random_state=seed).fit(arrays, mask=mask)
    return {"clusters": {"": model.labels_}, "model": model._content() if keep else None}


def _rival(
    name: str, names: list[str], clusters: int, arrays: list[Array], mask: Mask, seed: int
) -> dict[str, Any]:
    views = read_views(arrays, mask)
    views.standardise(*views.scaling())
    return {"clusters": baselines.BASELINES[name](views, names, clusters, seed)}


def _score_table(scores: dict[str, tuple[str, Array]]) -> Table:
    ours = scores[_OURS][1][:, 0]
    rows = [
        [
            *(arm, setting, estimate(own[:, 0], scale=100), estimate(own[:, 1], scale=100)),
            estimate(own[:, 0] - ours, "+.1f", 100) * (arm != _OURS),
        ]
        for arm, (setting, own) in scores.items()
    ]
    return Table(
        "Scores, %", ["Method", "Setting", "Accuracy", "NMI", f"Accuracy minus {_OURS}"], rows
    )
