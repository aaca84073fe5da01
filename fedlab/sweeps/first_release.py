"""Decides which runs of release 0.1.0 a sweep can still use."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedlab.composing.recipes import RecipeConfig, compose_any
from fedlab.config.overrides import flatten
from fedlab.config.schema import Config
from fedlab.jobs.federated.origin import require_same_model
from fedlab.jobs.federated.private import erase_secrets_below
from fedlab.method.lookup import method_of
from fedlab.rounds.federation import Federation
from fedlab.runs.checkpoints import Checkpoints
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import count_rows, read_rows
from fedlab.runs.provenance import changed_libraries, provenance_of
from fedlab.runs.settings import result_settings
from fedlab.runs.sources import checksums
from fedlab.support.errors import InputError, listing
from fedlab.sweeps.planning import Planned
from fedlab.sweeps.reused import Reused, read_reused, write_reused

log = logging.getLogger(__name__)
_HANDLED_OTHERWISE = ("failed_clients", "unscored_clients", "skipped_rounds", "unattacked_samples")
# Keys that are resolved later, or whose new default changes nothing in a run where no client fails.
_NOT_YET_KNOWN = ("clients", "partition.name", "attack.clip")
_NO_MATTER = ("protocol", "round.quorum")


class _Outdated(Exception):
    """The message says why."""


def with_old_runs(parent: Path, runs: list[Planned]) -> list[Planned]:
    """Return `runs`, each with the folder of an old run if that can stand in for it."""
    if not (old := _old_runs(parent)):
        return runs
    erase_secrets_below(parent)
    found: dict[Path, tuple[Path, Reused]] = {}
    for run in (run for run in runs if not (run.folder / "config.yaml").exists()):
        for folder, config in old[run.config.method.name, run.config.seed]:
            try:
                if reused := _examine(folder, config, run):
                    found[run.folder] = folder.path, reused
                    break
            except _Outdated as reason:
                log.info("%s is run anew: %s.", folder.path.name, reason)
    # The runs of one seed are compared with each other, so they must share their split.
    with_new_runs = {run.config.seed for run in runs if run.folder not in found}
    for run in (run for run in runs if run.folder in found and run.config.seed in with_new_runs):
        if not found[run.folder][1].same_split:
            name = found.pop(run.folder)[0].name
            log.info("%s is run anew: other runs of its seed have today's split.", name)
    planned = {run.folder.name for run in runs}
    others = {name: r for name, r in read_reused(parent).items() if r.planned not in planned}
    write_reused(parent, others | {path.name: reused for path, reused in found.values()})
    return [replace(r, folder=found[r.folder][0]) if r.folder in found else r for r in runs]


def _old_runs(parent: Path) -> dict[tuple[str, int], list[tuple[RunFolder, dict[str, Any]]]]:
    """Return them by method and seed."""
    found = defaultdict(list)
    for folder in (RunFolder(p.parent) for p in sorted(parent.glob("*_seed=*/config.yaml"))):
        if (config := folder.read_config())["protocol"] == 1:
            found[config["method"]["name"], config["seed"]].append((folder, config))
    return found


def _examine(folder: RunFolder, saved: dict[str, Any], run: Planned) -> Reused | None:
    """Return None if the old run is of another setting."""
    summary, sources = folder.read_summary(), checksums(run.config)
    if summary.get("sources") != sources:
        return None
    paths = dict(flatten(run.config.as_dict()))
    try:  # this gives today's defaults to the keys that the old run lacks
        config = compose_any(
            [], dict(flatten(saved)) | {k: paths[k] for k in sources if k in paths}
        )
    except InputError:
        return None
    then = result_settings(config.as_dict(), sources)
    given = {k: v for k, v in run.settings.items() if v not in (None, "auto")}
    if _differing(given, then, (*_NO_MATTER, *_NOT_YET_KNOWN)):
        return None
    if changed := changed_libraries(summary, run.config):
        raise _Outdated(changed)
    if isinstance(run.config, RecipeConfig):
        raise _Outdated("the single-node methods read, judge or tune otherwise today")
    if run.config.engine == "deploy":
        raise _Outdated("the nodes' data cannot be checked from here")
    federation = Federation.assemble(run.config)
    now = result_settings(federation.setup.config.as_dict(), sources)
    if _differing(now, then, _NO_MATTER):
        return None
    _require_same_scoring(folder, run.config, federation)
    checkpoint = Checkpoints(folder.path).latest()
    _require_same_model(summary, checkpoint.origin if checkpoint else {}, federation)
    same_split = bool(checkpoint and checkpoint.origin["data"] == federation.data.fingerprint())
    provenance = provenance_of(run.config, federation.setup, {})
    test_set = federation.data.test_set if same_split else ""
    return Reused(run.folder.name, now, provenance, same_split, test_set)


def _differing(now: dict[str, Any], then: dict[str, Any], skipped: tuple[str, ...]) -> bool:
    return any(then.get(key) != value for key, value in now.items() if key not in skipped)


def _require_same_scoring(folder: RunFolder, config: Config, federation: Federation) -> None:
    if federation.data.regrouped:
        raise _Outdated("today's split keeps groups or copies together, or drops an identifier")
    rows = read_rows(folder.path, count_rows(folder.path))
    if met := [name for name in _HANDLED_OTHERWISE if any(name in row for row in rows)]:
        raise _Outdated(f"it had {listing(met)}, which are handled otherwise today")
    setup = federation.setup
    if any(any(each.probabilities) or each.gradient_hooks for each in setup.architectures):
        raise _Outdated(
            "a model that ends in probabilities or has hooks is trained otherwise today"
        )
    if (method := method_of(config.method)).for_run(setup) is not method:
        raise _Outdated("the method has another form on tables today")
    if any(each.frozen for each in setup.architectures):
        raise _Outdated("frozen weights are no longer sent")
    if reason := setup.task.changed_since_first_release():
        raise _Outdated(reason)


def _require_same_model(
    summary: dict[str, Any], origin: dict[str, Any], federation: Federation
) -> None:
    setup = federation.setup
    if not any(key.startswith("model.") for key in summary["sources"]):
        return  # the keys say all about a built-in model
    if [each["weights"] for each in summary["architectures"]] != [
        a.size for a in setup.architectures
    ]:
        raise _Outdated("the model has other shapes")
    try:
        require_same_model(origin.get("models", setup.signature), setup)
    except InputError:
        raise _Outdated("the model computes something else") from None
