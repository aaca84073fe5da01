"""What a run leaves for its user: the summary, the models, the method's files and the report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedlab.config import catalog
from fedlab.core.findings import Findings
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Tensors
from fedlab.core.tensor_files import pieces
from fedlab.method.asynchronous import AsynchronousStrategy
from fedlab.pieces.faults import faulty_clients
from fedlab.rounds.federation import Federation
from fedlab.rounds.verdict import judge
from fedlab.runs import handed_out
from fedlab.runs.inputs import INPUTS, Inputs
from fedlab.runs.result import versions
from fedlab.support import atomic, stored_json
from fedlab.support.errors import listing
from fedlab.support.versions import RUN_FORMAT
from fedlab.tasks.pooling import explanations
from fedlab.training.attacks import Attack

_BOOKKEEPING = (
    "round",
    "seconds",
    "bytes_up",
    "bytes_down",
    "eval_bytes_down",
    "late_clients",
    "staleness",
)
_TOTALLED_WARNINGS = {
    "failed_clients": "{} replies were refused or missing; run.log names the clients.",
    "unscored_clients": (
        "{} evaluations failed, were late or had no privacy left: scores without them are "
        "partial_*."
    ),
    "skipped_rounds": "{} rounds had too few replies to average, and changed nothing.",
    "late_clients": "Tasks that were cut off, as by round.deadline or by going offline: {}.",
    "skipped_samples": "{} batches of one sample were skipped: the model needs batch statistics.",
}


@dataclass
class Progress:
    """What a run has found so far."""

    rows: list[Metrics]
    client_scores: list[float | None] = field(default_factory=list)  # in the reported round
    best_round: int | None = None  # which is reported in place of the last
    stopped_early: bool = False
    alone: dict[str, dict[int, float]] = field(default_factory=dict)  # by score and client
    sources: dict[str, str] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)


def summarise(
    federation: Federation, progress: Progress, status: str, error: str | None
) -> dict[str, Any]:
    setup, rows = federation.setup, progress.rows
    scores = progress.client_scores
    by_client = federation.scores_by_client(scores)
    by_client |= {f"alone_{name}": own for name, own in progress.alone.items()}
    if timeline := federation.scheduler.timeline:
        lost, used = timeline.counts.T.tolist()
        by_client |= {"updates": dict(enumerate(used)), "lost_tasks": dict(enumerate(lost))}
    reported, totals = rows[: progress.best_round], federation.server.evaluated
    sizes = {split: counts.tolist() for split, counts in setup.sizes.items()}
    clients = [
        {
            "name": name,
            "architecture": client % len(setup.architectures),
            **{split: counts[client] for split, counts in sizes.items()},
            **{name: own.get(client) for name, own in by_client.items()},
        }
        for client, name in enumerate(setup.clients)
    ]
    notes, attack = list(federation.notes), Attack.for_scoring(setup.config)
    personalised, last = federation.personalised, reported[-1] if rows else {}
    unscored = [client for client, score in enumerate(scores) if score is None]
    scored = int(setup.sizes["test"].sum() - setup.sizes["test"][unscored].sum())
    verdict = judge(reported, max(scored, 1), setup, federation.census, personalised=personalised)
    if blind := last.get("unattacked_samples"):
        counted = "robust in this run of 0.1.0" if setup.config.protocol == 1 else "not robust"
        notes.append(
            f"The attack had no gradient with which to move {blind} test samples, as happens when "
            f"a model rounds its input. They count as {counted}."
        )
    is_pooled = catalog.pools(setup.config.method.name)
    pooling = [
        "All training samples are pooled, and are counted as the first client's."
    ] * is_pooled
    has_baseline = any(setup.is_score(name) and "baseline_" in name for name in last)
    is_own = personalised and setup.config.has_personal_baselines
    counts = {name: sum(row.get(name, 0) for row in rows) for name in _TOTALLED_WARNINGS}
    notes += [_TOTALLED_WARNINGS[name].format(count) for name, count in counts.items() if count]
    notes += _participation_notes(federation) if rows else []
    return {
        "method": setup.config.method.name,
        "status": status,
        "error": error,
        "rounds": len(rows),
        "best_round": progress.best_round,
        "stopped_early": progress.stopped_early,
        "personalised": personalised,
        "metrics": {name: value for name, value in last.items() if name not in _BOOKKEEPING}
        | _over_the_run(rows),
        "buffer": federation.strategy.buffer
        if isinstance(federation.strategy, AsynchronousStrategy)
        else None,
        "attackers_unheard": _are_attackers_unheard(federation),
        "baseline": setup.task.baseline_in_words(personal=is_own) if has_baseline else None,
        "explanations": pooling + (explanations(setup.task, totals) if totals else []),
        "learnt": verdict.learnt,
        "verdict": verdict.note,
        "epsilon_covers": _covered_files(federation) if "epsilon" in last else None,
        **{key: sum(row[key] for row in rows) for key in ("bytes_up", "bytes_down", "seconds")},
        "attack": attack and f"PGD-{attack.steps}, {attack.norm} radius {attack.eps:g}",
        "notes": [*notes, verdict.note] if verdict.note else notes,
        "task": setup.task.name,
        "classes": setup.classes,
        "sources": progress.sources,
        "test_set": getattr(federation.census, "test_set", ""),
        "data_checksum": getattr(federation.census, "checksum", ""),
        "architectures": [
            {"name": architecture.label, "weights": architecture.size, "path": path}
            | ({"source": b.source, "digest": b.digest} if (b := architecture.backbone) else {})
            for architecture, path in zip(setup.architectures, federation.engine.paths)
        ],
        "versions": versions(),
        "provenance": progress.provenance,
        "higher_is_better": setup.directions | federation.strategy.higher_is_better,
        "clients": clients,
    }


def _over_the_run(rows: list[Metrics]) -> Metrics:
    ages = [row["staleness"] for row in rows if "staleness" in row]
    found = {"mean_staleness": sum(ages) / len(ages)} if ages else {}
    return found | {
        name: row[name] for row in rows[-1:] for name in row.keys() & {"simulated_seconds"}
    }


def _participation_notes(federation: Federation) -> list[str]:
    if not (timeline := federation.scheduler.timeline):
        return []
    setup, able, notes = federation.setup, federation.scheduler.able, []
    if len(absent := able[timeline.counts[able, 1] == 0]):
        names = listing(setup.clients[client] for client in absent)
        notes.append(f"No update was used from {len(absent)} of the {len(able)} clients: {names}.")
    if _are_attackers_unheard(federation):
        notes.append("No faulty client's update was used, so this run says nothing of robustness.")
    return notes


def _are_attackers_unheard(federation: Federation) -> bool:
    setup, timeline = federation.setup, federation.scheduler.timeline
    if not (timeline and setup.config.faults.clients):
        return False
    return not timeline.counts[faulty_clients(setup), 1].any()


def _covered_files(federation: Federation) -> list[str]:
    """Return the files that rest on the clients' data through its noisy uses alone."""
    config = federation.setup.config
    if config.protocol == 1 and not config.data_is_public:  # its classes came from the data
        return []
    files = ["model.safetensors"] * bool(federation.strategy.model)
    files += ["personal/"] * (config.protects_records and federation.personalised)
    return [*files, INPUTS] if files else []


def write_outputs(folder: Path, federation: Federation, server_round: int) -> Findings | None:
    """Write the models and the method's own files, and return its findings for the report."""
    findings = federation.findings(server_round)
    about = {"format": RUN_FORMAT, "round": server_round, "classes": federation.setup.classes}

    def write(name: str, content: str | bytes | Tensors, client: int | None = None) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        own = pieces(content, about | {"client": client}) if isinstance(content, dict) else content
        atomic.write(folder / name, own, durable=client is None)  # a checkpoint has personal models

    def export(name: str, weights: Tensors, client: int | None = None) -> None:
        for file, content in backbone.files(weights).items() if backbone else ():
            write(f"{name}/{file}", content, client)

    backbone = federation.setup.architectures[0].backbone
    write(INPUTS, stored_json.text(Inputs.of(federation.setup, federation.census).as_dict()))
    if federation.strategy.model:
        write("model.safetensors", model := federation.strategy.saved_model())
        handed_out.remember(model, folder)
        if backbone and not federation.personalised:
            export(backbone.folder, model)
    for client, state_dict in federation.personal_models(server_round):
        write(f"personal/client-{client}.safetensors", state_dict, client)
        export(f"personal/client-{client}", state_dict, client)
    for name, content in findings.files.items() if findings else ():
        write(name, content)
    federation.keep_personal_models(server_round)
    return findings
