"""report.html: one page that needs no network and runs no script."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedlab.config.files import config_text
from fedlab.core.findings import Findings
from fedlab.core.metrics import Metrics, bare_name
from fedlab.core.pictures import Picture
from fedlab.data.federated import FederatedData
from fedlab.pieces.chosen import pieces_of
from fedlab.report import drawing, plots, timing
from fedlab.report.samples import sample_png
from fedlab.report.scores import explanations, headline, score_lines
from fedlab.report.templates import data_uri, render
from fedlab.rounds.federation import Federation
from fedlab.support import atomic
from fedlab.training.attacks import Attack

_MOST_CLIENT_ROWS = 100
# They would crowd a chart.
_NOT_DRAWN = re.compile(
    r"/|(val|seen)_(baseline|balanced|client)|baseline_(balanced|client)|_(se|low|high)$|auroc_error"
)
_TITLES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "macro_f1": "Macro F1",
    "iou": "IoU",
    "r2": "R²",
    "rouge_1": "ROUGE-1",
    "rouge_l": "ROUGE-L",
    "c_index": "C-index",
}


def write_report(
    folder: Path,
    summary: dict[str, Any],
    rows: list[Metrics],
    federation: Federation,
    findings: Findings | None,
    pictures: dict[str, Picture],
) -> None:
    config = federation.setup.config
    value_range = federation.census.value_range() if findings else (0.0, 1.0)
    notes, scores, private = summary["notes"], score_lines(summary), federation.privacy
    if private:  # the page gets passed around, so it says nothing about any one client or round
        shown = [
            summary["verdict"],
            *(n for each in pieces_of(config) for n in each.notes(federation.setup)),
        ]
        notes = [note for note in notes if note in shown]
        scores = [
            line for line in scores if federation.setup.is_score(line[0]) or line[0] == "epsilon"
        ]
    page = render(
        "report.html.jinja",
        picture=lambda sample: data_uri("image/png", sample_png(sample, *value_range)),
        may_show_samples=federation.setup.may_show_samples,
        private=bool(private),
        has_noisy_scores=config.has_noisy_scores,
        summary=summary,
        notes=notes,
        scores=scores,
        explanations=explanations(summary),
        config=config,
        config_text=config_text(config),
        attack=Attack.for_scoring(config),
        charts=_charts(summary, rows, federation, pictures),
        findings=findings,
        client_metrics=_client_metrics(summary, federation.setup.sizes),
        most_client_rows=_MOST_CLIENT_ROWS,
    )
    atomic.write(folder / "report.html", page)


def _client_metrics(summary: dict[str, Any], splits: Iterable[str]) -> list[str]:
    """Return the scores that clients have, with the headline and its value alone first."""
    names = [
        name for name in summary["clients"][0] if name not in ("name", "architecture", *splits)
    ]
    own = [name for name in names if not name.startswith("alone_")]
    first = headline(own) or own[0]
    return [
        first,
        *[f"alone_{first}"] * (f"alone_{first}" in names),
        *(n for n in own if n != first),
    ]


def _charts(
    summary: dict[str, Any],
    rows: list[Metrics],
    federation: Federation,
    pictures: dict[str, Picture],
) -> dict[str, str]:
    data, label = federation.census, " (personalised)" if summary["personalised"] else ""
    curves = _curves(rows, federation, label).items()
    charts = {title: plots.curves(rows, names, summary["best_round"]) for title, names in curves}
    if federation.privacy:
        return charts
    charts |= {title: drawing.drawn(picture) for title, picture in pictures.items()}
    metric, *others = _client_metrics(summary, data.sizes)
    scores, alone = ([c.get(n) for c in summary["clients"]] for n in (metric, f"alone_{metric}"))
    if any(score is not None for score in scores):
        title = f"{_title(metric)} by client{label}"
        if f"alone_{metric}" in others:
            charts[title] = drawing.beside_alone(
                scores, alone, data.clients, metric, summary["method"]
            )
        else:
            charts[title] = plots.by_client(scores, data.clients, metric)
    if data.classes and isinstance(data, FederatedData):  # nodes keep their class counts
        counts = data.splits["train"].class_counts(len(data.classes))
        charts["Partition"] = plots.partition(counts, data.classes, data.clients)
    else:
        sizes = data.sizes["train"].tolist()
        charts["Partition"] = plots.by_client(sizes, data.clients, "training samples")
    if rows:
        charts["Training traffic"] = plots.traffic(rows)
    if rows and (timeline := federation.scheduler.timeline):
        charts["Participation"] = timing.participation(timeline.counts, data.clients)
        if "simulated_seconds" in rows[-1]:
            charts["Timeline"] = timing.timeline(
                timeline.shown(federation.scheduler.open_tasks()), data.clients
            )
            if score := headline(rows[-1]):
                charts[f"{_title(score)} in simulated time"] = timing.progress(rows, score)
    return charts


def _curves(rows: list[Metrics], federation: Federation, label: str) -> dict[str, list[str]]:
    """Return each chart's title, and the metrics that it draws by round."""
    setup, names = federation.setup, list(dict.fromkeys(name for row in rows for name in row))
    if federation.privacy:
        names = [name for name in names if setup.is_score(name) or name == "epsilon"]
    is_regression = any(name.endswith("rmse") for name in names)  # train_loss may be in other units
    curves: dict[str, list[str]] = defaultdict(list)
    for name in (name for name in names if not _NOT_DRAWN.search(name)):
        score = re.sub(r"^(baseline_)?(client_|noisy_)?", "", bare_name(name))
        if not setup.is_score(name) and not name.endswith(("accuracy", "loss", "epsilon")):
            continue
        if score in ("rmse", "mae"):
            curves[f"Error{label}"].append(name)
        elif score.endswith("accuracy"):
            curves[f"Accuracy{label}"].append(name)
        elif name == "train_loss" and (is_regression or setup.config.train.loss):
            curves["Training loss"].append(name)
        elif score.endswith("loss") and score != "own_loss":
            curves["Loss"] += [name] * (not is_regression)
        elif score == "epsilon":
            curves["Privacy spent"].append(name)
        else:
            curves[_title(score) + label].append(name)
    own = federation.strategy.curves().items()
    curves |= {title: [name for name in wanted if name in names] for title, wanted in own}
    return {title: drawn for title, drawn in curves.items() if drawn}


def _title(score: str) -> str:
    return _TITLES.get(score) or score.replace("_", " ").capitalize()
