"""The tables and charts of AECA."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from centralized.aeca import evaluate, recommend
from centralized.aeca.evaluation import LEAST_TO_RECOMMEND
from centralized.aeca.statistics import NO_REFERENCE
from experiments.recipes.aeca.texts import Texts
from experiments.recipes.samples import may_show_samples
from fedlab.core import ranking
from fedlab.core.findings import Table
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.report import plots

_TITLES = {
    "aeca": "AECA",
    "loss": "Loss",
    "zlib": "zlib",
    "min_k": "Min-K%",
    "min_k++": "Min-K%++",
    "dc_pdd": "DC-PDD",
    "fluctuation": "std(S) alone",
    "steadiness": "-std(L) alone",
}


def labelled(
    config: Any, texts: Texts, scores: dict[str, Any], before: dict[str, Any] | None
) -> Outcome:
    options, seed, counted = config.method, config.seed, texts.counted()
    members = texts[counted].members
    assert members is not None
    rule = {}
    if options.date:
        silent = [float(str(options.date) not in text) for text in texts[counted].texts]
        rule = {f"Does not mention {options.date}": np.array(silent)}
    titled = _titled(scores, counted) | rule
    found, ours = evaluate(titled, members, options.fpr, seed), next(iter(titled))
    columns = [
        "Detector",
        "AUROC",
        f"Minus that of {ours}",
        f"Found at {100 * options.fpr:g}% false positives",
    ]
    rows = [
        [name, f"{e.auroc:.3f}", f"{e.minus_first:+.3f}" * (name != ours), f"{e.tpr:.3f}"]
        for name, e in found.items()
    ]
    metrics = {"auroc": found[ours].auroc.value, "tpr": found[ours].tpr.value}
    origin = "by the file's labels"
    if before:
        earlier = evaluate(_titled(before, counted) | rule, members, options.fpr, seed)
        columns.append("AUROC before fine-tuning")
        rows = [[*row, f"{e.auroc:.3f}"] for row, e in zip(rows, earlier.values())]
        metrics["auroc_before"] = earlier[ours].auroc.value
        origin = f"a random half, on which it is fine-tuned for {options.epochs} epochs"
    text = (
        f"{config.model.source} on {len(members):,} texts, with {members.sum():,} "
        f"members: {origin}. No setting is tuned on them. Intervals are 95%, by a paired "
        "bootstrap."
    )
    if min(members.sum(), (~members).sum()) >= LEAST_TO_RECOMMEND:
        best = recommend({n: own[counted] for n, own in scores.items()}, members, options.fpr, seed)
        held, metrics["auroc_recommended"] = best.held_out, best.held_out.auroc.value
        lead = f", which is {held.minus_first:+.3f} against {ours}" * (_title(best.method) != ours)
        text += (
            f" For texts like these, use {_title(best.method)}, the column {best.method} of "
            "scores.csv. It is the best of the six detectors on half of the texts. On the other "
            f"half its AUROC is {held.auroc:.3f}{lead}."
        )
    groups = {"members": titled[ours][members], "non-members": titled[ours][~members]}
    charts = {"ROC": _roc(titled, members), f"Scores of {ours}": _histogram(groups)}
    return Outcome(text, metrics, [Table("Detection", columns, rows)], charts)


def unlabelled(config: Any, texts: Texts, scores: dict[str, Any]) -> Outcome:
    ours, own = next(iter(_titled(scores, counted := texts.counted()).items()))
    texts, is_shown = texts[counted], may_show_samples(config)
    rows = [
        [str(texts.names[i]), f"{own[i]:.3f}", *([texts.texts[i][:80]] if is_shown else [])]
        for i in np.argsort(-own)[:10]
    ]
    text = (
        f"{config.model.source} on {len(own):,} texts; scores.csv has them all. A score "
        "is evidence about a collection, and no proof that one text was trained on."
    )
    tables = [Table("The highest scores", ["Row", ours, *(["Text"] if is_shown else [])], rows)]
    charts = {f"Scores of {ours}": _histogram({"texts": own})}
    return Outcome(text, {"mean_score": own.mean()}, tables, charts)


def flagged(
    config: Any, texts: Texts, thresholds: dict[str, float], scores: dict[str, Any]
) -> Table:
    counted = texts.counted(without_known=True)
    groups = {"texts": counted}
    if (members := texts[counted].members) is not None:
        groups = {"members": counted[members], "non-members": counted[~members]}
    rows = [
        [_title(name), f"{limit:.4g}"]
        + [
            f"{np.mean(scores[name][g] > limit):.3f}" if len(g) else "no cases"
            for g in groups.values()
        ]
        for name, limit in thresholds.items()
    ]
    title = f"Flagged, by thresholds for {100 * config.method.fpr:g}% false positives"
    return Table(title, ["Detector", "Threshold", *(f"Of the {name}" for name in groups)], rows)


def _title(name: str) -> str:
    title = _TITLES[name.removesuffix(NO_REFERENCE)]
    return f"{title} (no reference)" if name.endswith(NO_REFERENCE) else title


def _titled(scores: dict[str, Any], rows: Any) -> dict[str, Any]:
    return {_title(name): own[rows] for name, own in scores.items()}


@plots.as_svg
def _roc(scores: dict[str, Any], members: Any) -> Axes:
    axes = plots.new_axes("false positives", "true positives", whole_numbers=False)
    for name, own in scores.items():
        if "alone" not in name:
            axes.plot(
                *ranking.roc(own, members), label=name, lw=2 if name.startswith("AECA") else 1
            )
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.legend(fontsize=8, loc="lower right")
    return axes


@plots.as_svg
def _histogram(groups: dict[str, Any]) -> Axes:
    axes = plots.new_axes("score", "texts", whole_numbers=False)
    bins = np.histogram_bin_edges(np.concatenate(list(groups.values())), 30).tolist()
    for name, own in groups.items():
        axes.hist(own, bins, alpha=0.55, label=name)
    axes.legend(fontsize=8)
    return axes
