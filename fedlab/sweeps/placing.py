"""Gives each planned run the folder of an earlier run that is still right, or else a new one."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedlab.config.schema import Config
from fedlab.models.build import build_architectures, members_of
from fedlab.readers.layout import SampleLayout
from fedlab.runs.folder import RunFolder
from fedlab.runs.provenance import changed_libraries, layout_of
from fedlab.sweeps.first_release import with_old_runs
from fedlab.sweeps.grouping import identity
from fedlab.sweeps.planning import Planned

log = logging.getLogger(__name__)


def place(parent: Path, runs: list[Planned]) -> list[Planned]:
    layouts: dict[str, str] = {}
    return with_old_runs(parent, [_placed(run, layouts) for run in runs])


def _placed(run: Planned, layouts: dict[str, str]) -> Planned:
    """An outdated run keeps its folder, and the next gets the ending _v2, _v3 and so on."""
    folder, reason = run.folder, ""
    for version in itertools.count(2):
        summary = RunFolder(folder).read_summary()
        if not (change := summary and _change_since(summary, run, layouts)):
            break
        folder, reason = run.folder.with_name(f"{run.folder.name}_v{version}"), change
    if reason and not folder.exists():
        log.info("%s is run anew: %s.", run.folder.name, reason)
    return replace(run, folder=folder)


def _change_since(summary: dict[str, Any], run: Planned, layouts: dict[str, str]) -> str:
    if changed := changed_libraries(summary, run.config):
        return changed
    config, then = run.config, summary.get("provenance", {})
    if not isinstance(config, Config) or "layout" not in then:
        return ""
    if not any(each.is_external for each in members_of(config.model)):
        return ""  # the keys say all about a built-in model
    shape, classes = tuple(then["input_shape"]), len(summary["classes"])
    samples = then.get("samples") and SampleLayout.model_validate(then["samples"])
    if (
        key := identity([config.model.as_dict(), shape, classes, then.get("samples")])
    ) not in layouts:
        layouts[key] = layout_of(build_architectures(config, shape, classes, "", samples))
    return "" if layouts[key] == then["layout"] else "the model has other layers or shapes"
