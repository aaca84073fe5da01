"""Which rows of a comparison can be subtracted from each other, seed by seed."""

from typing import Any

from fedlab.config import catalog
from fedlab.core.metrics import HIGHER_IS_BETTER, bare_name
from fedlab.support.errors import InputError, listing
from fedlab.sweeps.grouping import Group, identity

Named = tuple[str, Group]
_PLAIN = {"aggregator.name": "mean", "privacy.name": "none", "compression.name": "none"}


def pairs(group: Group, base: Group, metric: str) -> list[int]:
    """Return the seeds on which both have a score that was taken in the same way."""
    if group is base or group.failed or base.failed:  # the seeds that survive are the easy ones
        return []
    return _seeds_scored_alike(group, base, metric)


def baselines(
    groups: list[Group], names: list[str], metric: str, wanted: str | None, notes: list[str]
) -> list[Named | None]:
    """Return each row's baseline: of those that it compares with, the one that is most like it."""
    rows = list(zip(names, groups))
    fitting = _with_words(rows, wanted) if wanted else _defaults(rows, metric)
    if not fitting:
        raise InputError(f"--baseline {wanted} matches no row. The rows are: {listing(names)}.")
    nearest = [_nearest(group, fitting, metric, bool(wanted)) for group in groups]
    if tied := [name for name, found in zip(names, nearest) if len(found) > 1]:
        notes.append(
            f"Several baselines are equally like these rows, and the first is taken, not the best: "
            f"{listing(tied)}. Choose with --select or --baseline."
        )
    if alone := [name for name, found in zip(names, nearest) if not found]:
        notes.append(
            "These rows have no paired difference, since no baseline was scored in the same way "
            "(global or personal models, kind of round, seeds, test samples and attack): "
            f"{listing(alone)}."
        )
    if len(rows) > 1 and (failing := [name for name, group in rows if group.failed]):
        notes.append(
            "These rows failed on some seeds. Their means are of the other seeds alone, so no "
            f"difference is taken with them: {listing(failing)}."
        )
    return [found[0] if found else None for found in nearest]


def higher_is_better(groups: list[Group], metric: str) -> bool | None:
    declared = groups[0].first.summary.get("higher_is_better", {})
    return HIGHER_IS_BETTER.get(name := bare_name(metric), declared.get(name))


def best(groups: list[Group], metric: str) -> list[bool]:
    """Return whether each row has the best mean of two or more that were scored in the same way."""
    higher = higher_is_better(groups, metric)
    entrants = [g for g in groups if g.has(metric) and not g.failed and higher is not None]
    means = {id(g): g.scores(metric).mean() * (1 if higher else -1) for g in entrants}

    def leads(group: Group) -> bool:
        alike = (g for g in entrants if g.samples == group.samples and pairs(group, g, metric))
        rivals = [means[id(each)] for each in alike]
        return bool(rivals and means[id(group)] >= max(rivals))

    return [id(group) in means and leads(group) for group in groups]


def _with_words(rows: list[Named], words: str) -> list[Named]:
    return [row for row in rows if set(words.split()) <= set(row[0].split())]


def _defaults(rows: list[Named], metric: str) -> list[Named]:
    """The usual baselines, and the plainest row of each kind that has none of them."""
    named = (
        name for name in catalog.names("method") if "baseline_for" in catalog.entry("method", name)
    )
    usual = (_with_words(rows, name) for name in named)
    fitting = [row for found in usual if len(found) < len(rows) for row in found]
    for row in sorted(rows, key=lambda r: -sum(r[1].settings.get(k) == _PLAIN[k] for k in _PLAIN)):
        if not _nearest(row[1], fitting, metric, False):
            fitting.append(row)
    return fitting


def _nearest(group: Group, rows: list[Named], metric: str, across_partitions: bool) -> list[Named]:
    rows = [
        (name, other)
        for name, other in rows
        if (across_partitions or other.samples == group.samples)
        and _seeds_scored_alike(group, other, metric)
    ]
    distances = [(other.samples != group.samples, group.distance(other)) for _, other in rows]
    least = min(distances, default=None)
    return [row for row, distance in zip(rows, distances) if distance == least]


def _seeds_scored_alike(group: Group, other: Group, metric: str) -> list[int]:
    return [
        seed
        for seed in group.runs
        if seed in other.runs
        and _way(group, seed, metric) == _way(other, seed, metric)
        and group.held_out[seed].has_samples_of(other.held_out[seed])
    ]


def _way(group: Group, seed: int, metric: str) -> str:
    """Return all that a score depends on, besides the model and the test samples."""
    summary, settings = group.runs[seed].summary, group.settings
    way: list[Any] = [summary["personalised"], summary.get("classes")]
    way.append(summary.get("buffer"))  # an asynchronous round holds only that many replies
    if catalog.is_single_node(settings["method.name"]):  # each has its own measures
        way.append(settings["method.name"])
    by_client = summary["personalised"] or any(word in metric for word in ("client", "worst"))
    if (
        by_client
        or metric.startswith(("val_", "train_", "partial_"))
        or not group.held_out[seed].digest
    ):
        way.append(group.samples)
    if "robust" in metric:
        way += [summary["attack"], settings.get("eval.attack.restarts"), settings["attack.clip"]]
    return identity(way)
