"""What a run leaves for its user: the summary, the models, the method's files and the report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedlab import atomic, stored_json
from fedlab.federation import Federation
from fedlab.findings import Findings
from fedlab.metrics import Metrics
from fedlab.payload import Tensors
from fedlab.runs.checkpoints import serialise
from fedlab.runs.folder import FORMAT, RunFolder
from fedlab.runs.inputs import INPUTS, Inputs
from fedlab.runs.result import versions
from fedlab.training.attacks import Attack

_BOOKKEEPING = ("round", "seconds", "bytes_up", "bytes_down", "eval_bytes_down")
_TOTALLED_WARNINGS = {
    "failed_clients": "{} replies were refused or missing; run.log names the clients.",
    "unscored_clients": "{} evaluations failed or were late: those scores lack their samples.",
    "skipped_rounds": "{} rounds had too few replies for the aggregator, and used none of them.",
    "skipped_samples": "{} batches of one sample were skipped: the model needs batch statistics.",
}


@dataclass
class Outcome:
    rows: list[Metrics]
    status: str = "running"  # then "completed", "interrupted" or "failed"
    client_scores: list[float | None] = field(default_factory=list)  # by client, in the last round
    error: str | None = None
    sources: dict[str, str] = field(default_factory=dict)


def summarise(federation: Federation, outcome: Outcome) -> dict[str, Any]:
    setup, rows = federation.setup, outcome.rows
    sizes = {split: counts.tolist() for split, counts in setup.sizes.items()}
    clients = [
        {
            "name": name,
            "architecture": client % len(setup.architectures),
            **{split: counts[client] for split, counts in sizes.items()},
            federation.strategy.client_metric: outcome.client_scores[client]
            if outcome.client_scores
            else None,
        }
        for client, name in enumerate(setup.clients)
    ]
    notes, attack = list(setup.notes), Attack.for_scoring(setup.config)
    if rows and (blind := rows[-1].get("unattacked_samples")):
        notes.append(
            f"robust_accuracy may be far too high: {blind} test samples count as robust although "
            "the attack found no gradient on them, as happens when a model rounds its input."
        )
    totals = {name: sum(row.get(name, 0) for row in rows) for name in _TOTALLED_WARNINGS}
    return {
        "method": setup.config.method.name,
        "status": outcome.status,
        "error": outcome.error,
        "rounds": len(rows),
        "personalised": federation.personalised,
        "metrics": {k: v for k, v in (rows[-1] if rows else {}).items() if k not in _BOOKKEEPING},
        **{key: sum(row[key] for row in rows) for key in ("bytes_up", "bytes_down", "seconds")},
        "attack": attack and f"PGD-{attack.steps}, {attack.norm} radius {attack.eps:g}",
        "notes": notes + [_TOTALLED_WARNINGS[k].format(n) for k, n in totals.items() if n],
        "classes": setup.classes,
        "sources": outcome.sources,
        "architectures": [
            {"name": architecture.label, "weights": architecture.size, "path": path}
            for architecture, path in zip(setup.architectures, federation.engine.paths)
        ],
        "versions": versions(),
        "clients": clients,
    }


def write_outputs(folder: RunFolder, federation: Federation, outcome: Outcome) -> dict[str, Any]:
    """After a failure the state may be half a round on, so only the record is written."""
    from fedlab.report.page import render_report

    findings: Findings | None = None
    if outcome.error is None and outcome.status != "running":
        findings = federation.findings(len(outcome.rows))
        _write_files(folder.path, federation, findings, len(outcome.rows))
        federation.keep_personal_models(len(outcome.rows))
    summary = summarise(federation, outcome)
    summary["metrics"] |= findings.metrics if findings else {}
    page = render_report(summary, outcome.rows, federation, findings)
    atomic.write(folder.path / "report.html", page)
    folder.write_summary(summary)  # last: its status says that the other files are whole
    return summary


def _write_files(
    folder: Path, federation: Federation, findings: Findings | None, server_round: int
) -> None:
    about = {"format": FORMAT, "round": server_round, "classes": federation.setup.classes}

    def write(name: str, content: str | bytes | Tensors, client: int | None = None) -> None:
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, dict):
            content = serialise(content, about | {"client": client})
        # A personal model is in the checkpoint too.
        atomic.write(folder / name, content, durable=client is None)

    write(INPUTS, stored_json.text(Inputs.of(federation.setup, federation.census).as_dict()))
    if federation.strategy.model:
        write("model.safetensors", federation.strategy.saved_model())
    for client, state_dict in federation.personal_models():
        write(f"personal/client-{client}.safetensors", state_dict, client)
    for name, content in findings.files.items() if findings else ():
        write(name, content)
