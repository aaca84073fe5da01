"""report.html: one page that needs no network and runs no script."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedlab import units
from fedlab.config.files import config_text
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData
from fedlab.findings import Findings
from fedlab.metrics import Metrics
from fedlab.report import plots
from fedlab.report.samples import sample_png
from fedlab.training.attacks import Attack

_MOST_CLIENT_ROWS = 100


def render_report(
    summary: dict[str, Any],
    rows: list[Metrics],
    config: Config,
    data: FederatedData,
    findings: Findings | None,
) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    value_range = data.value_range() if findings else (0.0, 1.0)
    environment.filters |= {
        "size": units.size,
        "number": units.number,
        "svg": lambda text: _data_uri("image/svg+xml", text.encode()),
        "picture": lambda sample: _data_uri("image/png", sample_png(sample, *value_range)),
    }
    return environment.get_template("report.html.jinja").render(
        summary=summary,
        config=config,
        config_text=config_text(config),
        attack=Attack.for_scoring(config),
        charts=_charts(summary, rows, data),
        findings=findings,
        most_client_rows=_MOST_CLIENT_ROWS,
    )


def _charts(summary: dict[str, Any], rows: list[Metrics], data: FederatedData) -> dict[str, str]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    label = " (personalised)" if summary["personalised"] else ""
    charts = {}
    for title, ending in ((f"Accuracy{label}", "accuracy"), ("Loss", "loss")):
        if chosen := [name for name in names if name.endswith(ending)]:
            charts[title] = plots.curves(rows, chosen)
    if rows:
        charts["Training traffic"] = plots.traffic(rows)
    counts = data.splits["train"].class_counts(len(data.classes))
    charts["Partition"] = plots.partition(counts, data.classes, data.clients)
    accuracies = [client["accuracy"] for client in summary["clients"]]
    if any(accuracy is not None for accuracy in accuracies):
        charts[f"Accuracy by client{label}"] = plots.client_scores(accuracies, data.clients)
    return charts


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
