"""The tables and charts of AECA."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from centralized.aeca import evaluate
from experiments.recipes.aeca.texts import Texts
from fedlab import ranking
from fedlab.findings import Table
from fedlab.recipes.recipe import Outcome
from fedlab.report import plots

_TITLES = ("AECA", "Loss", "zlib", "Min-K%", "Min-K%++", "DC-PDD", "std(S) alone", "-std(L) alone")


def labelled(
    config: Any, texts: Texts, scores: dict[str, Any], before: dict[str, Any] | None
) -> Outcome:
    options, members, seed = config.method, texts.members, config.seed
    assert members is not None
    rule = {}
    if options.date:
        silent = [float(str(options.date) not in text) for text in texts.texts]
        rule = {f"Does not mention {options.date}": np.array(silent)}
    titled = dict(zip(_TITLES, scores.values())) | rule
    found = evaluate(titled, members, options.fpr, seed)
    columns = [
        "Detector",
        "AUROC",
        "Minus AECA's",
        f"Found at {100 * options.fpr:g}% false positives",
    ]
    rows = [
        [name, f"{e.auroc:.3f}", f"{e.minus_first:+.3f}" * (name != "AECA"), f"{e.tpr:.3f}"]
        for name, e in found.items()
    ]
    metrics = {"auroc": found["AECA"].auroc.value, "tpr": found["AECA"].tpr.value}
    origin = "by the file's labels"
    if before:
        earlier = evaluate(dict(zip(_TITLES, before.values())) | rule, members, options.fpr, seed)
        columns.append("AUROC before fine-tuning")
        rows = [[*row, f"{e.auroc:.3f}"] for row, e in zip(rows, earlier.values())]
        metrics["auroc_before"] = earlier["AECA"].auroc.value
        origin = f"a random half, on which it is fine-tuned for {options.epochs} epochs"
    text = (
        f"{config.model.source} on {len(members):,} texts, with {members.sum():,} "
        f"members: {origin}. No setting is tuned on them. Intervals are 95%, by a paired "
        "bootstrap."
    )
    groups = {"members": scores["aeca"][members], "non-members": scores["aeca"][~members]}
    charts = {"ROC": _roc(titled, members), "AECA's scores": _histogram(groups)}
    return Outcome(text, metrics, [Table("Detection", columns, rows)], charts)


def unlabelled(config: Any, texts: Texts, scores: dict[str, Any]) -> Outcome:
    own = scores["aeca"]
    rows = [
        [str(texts.names[i]), f"{own[i]:.3f}", texts.texts[i][:80]] for i in np.argsort(-own)[:10]
    ]
    text = (
        f"{config.model.source} on {len(own):,} texts; scores.csv has them all. A score "
        "is evidence about a collection, and no proof that one text was trained on."
    )
    tables = [Table("The highest scores", ["Row", "AECA", "Text"], rows)]
    return Outcome(
        text, {"mean_score": own.mean()}, tables, {"AECA's scores": _histogram({"texts": own})}
    )


def flagged(
    config: Any, texts: Texts, thresholds: dict[str, float], scores: dict[str, Any]
) -> Table:
    members = texts.members
    groups: Any = (
        {"texts": slice(None)} if members is None else {"members": members, "non-members": ~members}
    )
    rows = [
        [
            title,
            f"{limit:.4g}",
            *(f"{np.mean(scores[name][g] > limit):.3f}" for g in groups.values()),
        ]
        for title, (name, limit) in zip(_TITLES, thresholds.items())
    ]
    title = f"Flagged, by thresholds for {100 * config.method.fpr:g}% false positives"
    return Table(title, ["Detector", "Threshold", *(f"Of the {name}" for name in groups)], rows)


@plots.as_svg
def _roc(scores: dict[str, Any], members: Any) -> Axes:
    axes = plots.new_axes("false positives", "true positives", whole_numbers=False)
    for name, own in scores.items():
        if not name.endswith("alone"):
            axes.plot(*ranking.roc(own, members), label=name, lw=2 if name == "AECA" else 1)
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
