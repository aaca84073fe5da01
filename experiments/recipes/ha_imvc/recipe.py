"""HA-IMVC beside its baselines and its ablations, over several draws of the missing views."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import normalized_mutual_info_score

from centralized.arguments import defaults_of
from centralized.ha_imvc import HAIMVC, clustering_accuracy, make_missing
from centralized.ha_imvc.evaluation import Unit, thinned
from centralized.ha_imvc.fillers import FillerRows, find_fillers, with_zeros, without_fillers
from centralized.ha_imvc.views import Array, Mask, read_views
from experiments.recipes.ha_imvc import baselines, data, pictures
from experiments.recipes.ha_imvc.multiview import ViewKeys
from experiments.recipes.searching import Point, widening_search
from fedlab.composing.recipes import RecipeConfig
from fedlab.config.schema import Count, NonNegative, Section, Whole
from fedlab.core.findings import Table
from fedlab.core.intervals import estimate
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.notes import logged_notes
from fedlab.jobs.recipes.recipe import Outcome, Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.report import plots
from fedlab.runs.result import Predictions
from fedlab.support import stored_json
from fedlab.support.errors import InputError, listing
from fedlab.support.spreadsheets import csv_text

_OURS, _VIEWS = "HA-IMVC", "views.json"
_ABLATIONS: dict[str, dict[str, Any]] = {
    "without the hypergraph term": {"lambda_graph": 0},
    "without sample weights": {"completeness_power": 0},
    "without view weights": {"adaptive_views": False},
    "first anchors only": {"max_iter": 0},
}
_LIBRARY = defaults_of(HAIMVC)


class Options(Section):
    clusters: Count | None = None  # by default as many as there are classes
    anchors: Count | None = _LIBRARY.n_anchors
    neighbors: Count = _LIBRARY.n_neighbors
    lambda_graph: NonNegative = _LIBRARY.lambda_graph
    lambda_ridge: NonNegative = _LIBRARY.lambda_ridge
    completeness_power: NonNegative = _LIBRARY.completeness_power
    iterations: Whole = _LIBRARY.max_iter
    baselines: bool = True
    repeats: Count = 5


class DataKeys(ViewKeys):
    missing: NonNegative | None = None  # by default 0.4 of the bundled digits, and none of yours
    missing_of: Unit = defaults_of(make_missing).of
    filler_rows: FillerRows = None


class MultiViewClustering(Recipe):
    writes = ("clusters.csv", _VIEWS)

    class Keys(RecipeConfig):
        method: Options
        data: DataKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options, keys = config.method, config.data
        self.data = found = data.load(keys, self.notes, config.protocol)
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
        self.filler_rows: FillerRows = keys.filler_rows if config.protocol > 1 else "observed"
        self.fillers = [x[:0] for x in self.arrays]
        if self.filler_rows != "observed":
            seen = self._without_fillers(seen)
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
            filler_rows="observed",  # the masks already leave them out
        )
        self.model._count_anchors(len(seen))
        try:
            (views := read_views(self.arrays, self.masks[0])).require_linked()
            views.scaling()
        except InputError as error:
            raise self._with_names(error) from None

    def run(self, work: Work) -> Outcome:
        found, names = self.data, list(self.data.views)
        jobs = {
            (arm, repeat): partial(job, self.arrays, mask, seed)
            for repeat, (mask, seed) in enumerate(zip(self.masks, self.seeds))
            for arm, job in self._arms().items()
        }
        results = work.parts("Clustering the views", jobs)
        if (baselines.SPECTRAL, 0) in results and self.config.protocol > 1:
            self._widen_spectral(work, results)
        model = HAIMVC._from_content(results[_OURS, 0]["model"])
        model.filler_rows, model.fillers_ = self.filler_rows, self.fillers
        model.save(work.folder / "model.safetensors")
        work.write(
            "clusters.csv", csv_text([("sample", "cluster"), *zip(found.samples, model.labels_)])
        )
        columns = {name: found.columns.get(name, []) for name in names}
        work.write(
            _VIEWS, stored_json.text({"views": columns} | ({"ids": found.ids} if found.ids else {}))
        )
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
        columns, ids = stored_json.read(folder / _VIEWS, lambda views, ids=None: (views, ids))
        keys = config.data.model_copy(update={"path": str(file), "views": list(columns)})
        with logged_notes() as notes:
            new = data.load(keys, notes, config.protocol, columns, ids)
            if absent := listing(name for name in columns if name not in new.views):
                notes.append(f"{file.name} lacks these views, which count as missing: {absent}.")
        blanks = (np.full((len(new.samples), len(mean)), np.nan) for mean in model.means_)
        views = [new.views.get(name, blank) for name, blank in zip(columns, blanks)]
        return Predictions(new.samples, model.predict(views))

    def _without_fillers(self, seen: Mask) -> Mask:
        try:
            views = read_views(self.arrays, seen)
        except InputError as error:
            raise self._with_names(error) from None
        fillers, names = find_fillers(views), list(self.data.views)
        views = without_fillers(views, fillers, self.filler_rows, "data.filler_rows", names)
        self.fillers = with_zeros(views, fillers)
        for name, count in zip(names, (seen & ~views.mask).sum(0)):
            if count:
                self.notes.append(f"{name} has {count} filler rows, which count as missing.")
        return views.mask

    def _with_names(self, error: InputError) -> InputError:
        return InputError(f"{error} From 0, the views are {listing(self.data.views, 30)}.")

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
                arms[name] = partial(_rival, rival, list(self.data.views), self.model.n_clusters)
        return arms

    def _widen_spectral(self, work: Work, results: dict[tuple[str, int], Any]) -> None:
        """Try more neighbour counts for spectral clustering while the best is at an end."""
        labels = self.data.labels
        assert labels is not None
        found = [results[baselines.SPECTRAL, n]["clusters"] for n in range(len(self.seeds))]

        def loss(graph: str, count: int) -> float:
            if (setting := baselines.spectral_setting(count, graph)) not in found[0]:
                rival = partial(baselines.shared_views, counts=[count])
                job = partial(_rival, rival, [], self.model.n_clusters, self.arrays)
                draws = enumerate(zip(self.masks, self.seeds))
                jobs = {(count, n): partial(job, *draw) for n, draw in draws}
                for own, more in zip(found, work.parts("Other neighbours", jobs).values()):
                    own.update(more["clusters"])
            return -float(np.mean([clustering_accuracy(labels, own[setting]) for own in found]))

        def losses(graph: str, points: list[Point]) -> list[float]:
            return [loss(graph, count) for (count,) in points]

        for graph in baselines.GRAPHS:
            widening_search(partial(losses, graph), baselines.NEIGHBOURS)

    def _scores(self, results: dict[tuple[str, int], Any]) -> dict[str, tuple[str, Array]]:
        """Return each arm's best setting, with its accuracy and NMI in each repeat."""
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
    model = clone(template).set_params(random_state=seed).fit(arrays, mask=mask)
    return {"clusters": {"": model.labels_}, "model": model._content() if keep else None}


def _rival(
    rival: Any, names: list[str], clusters: int, arrays: list[Array], mask: Mask, seed: int
) -> dict[str, Any]:
    views = read_views(arrays, mask)
    views.standardise(*views.scaling())
    return {"clusters": rival(views, names, clusters, seed)}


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
