"""report.html: one page that needs no network and runs no script."""

from typing import Any

from fedlab.config.files import config_text
from fedlab.data.federated import FederatedData
from fedlab.federation import Federation
from fedlab.findings import Findings
from fedlab.metrics import Metrics
from fedlab.report import plots
from fedlab.report.samples import sample_png
from fedlab.report.templates import data_uri, render
from fedlab.training.attacks import Attack

_MOST_CLIENT_ROWS = 100


def render_report(
    summary: dict[str, Any], rows: list[Metrics], federation: Federation, findings: Findings | None
) -> str:
    config = federation.setup.config
    value_range = federation.census.value_range() if findings else (0.0, 1.0)
    return render(
        "report.html.jinja",
        picture=lambda sample: data_uri("image/png", sample_png(sample, *value_range)),
        summary=summary,
        config=config,
        config_text=config_text(config),
        attack=Attack.for_scoring(config),
        charts=_charts(summary, rows, federation),
        findings=findings,
        client_metric=federation.strategy.client_metric,
        most_client_rows=_MOST_CLIENT_ROWS,
    )


def _charts(summary: dict[str, Any], rows: list[Metrics], federation: Federation) -> dict[str, str]:
    data, metric = federation.census, federation.strategy.client_metric
    names = list(dict.fromkeys(name for row in rows for name in row))
    label = " (personalised)" if summary["personalised"] else ""
    endings: dict[str, str | tuple[str, ...]] = {f"Accuracy{label}": "accuracy", "Loss": "loss"}
    if "rmse" in names:  # train_loss may be in standard units
        endings = {f"Error{label}": ("rmse", "mae"), "Training loss": "train_loss"}
    endings["Privacy spent"] = "epsilon"
    curves = {
        title: [name for name in names if name.endswith(ending) and "/" not in name]
        for title, ending in endings.items()
    }
    charts = {}
    for title, wanted in (curves | federation.strategy.curves()).items():
        if chosen := [name for name in wanted if name in names]:
            charts[title] = plots.curves(rows, chosen)
    if rows:
        charts["Training traffic"] = plots.traffic(rows)
    if data.classes and isinstance(data, FederatedData):  # nodes keep their class counts
        counts = data.splits["train"].class_counts(len(data.classes))
        charts["Partition"] = plots.partition(counts, data.classes, data.clients)
    else:
        sizes = data.sizes["train"].tolist()
        charts["Partition"] = plots.by_client(sizes, data.clients, "training samples")
    scores = [client[metric] for client in summary["clients"]]
    if any(score is not None for score in scores):
        charts[f"{metric.capitalize()} by client{label}"] = plots.by_client(
            scores, data.clients, metric
        )
    return charts
