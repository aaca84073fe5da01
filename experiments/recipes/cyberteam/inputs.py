"""The reports, their labels if they have any, and the knowledge base."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from centralized.cyberteam import TASKS, KnowledgeBase
from centralized.cyberteam.dataset import Record, record_of, records_in
from centralized.cyberteam.labelled import TEXTS
from centralized.cyberteam.modules.classifiers import LEAST_VECTORS
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, Encoding, Section
from fedlab.readers import records
from fedlab.readers.files import read_text, require_path, visible_files
from fedlab.support.errors import InputError, listing

_OF_A_FLAW = {*range(19, 26), 28}
# The tasks whose answers are ATT&CK's software, groups, campaigns, techniques or mitigations.
_FROM_ATTACK = {1, 2, 8, 9, 18, 26, 27}


class DataKeys(Section):
    path: OwnFile = None
    sheet: str | None = None
    encoding: Encoding = None
    inputs: Count | None = None
    responses: OwnFile = None


class KnowledgeKeys(Section):
    attack: OwnFile = None
    kev: OwnFile = None
    examples: OwnFile = None


@dataclass(frozen=True)
class Inputs:
    reports: dict[str, str]  # by name
    records: list[Record]  # none without labels


def samples() -> Inputs:
    reports = yaml.safe_load(Path(__file__).with_name("sample_reports.yaml").read_bytes())
    found = []
    for each in reports:
        gold = dict.fromkeys(range(19, 26), each.get("vector")) | each["gold"]
        for task in TASKS if "vector" in each else sorted(TASKS.keys() - _OF_A_FLAW):
            fields = {"id": each["name"], "task": task, "input": each["text"]}
            found.append(record_of(fields | {"gold": gold.get(task)}, 0, each["name"]))
    return Inputs({each["name"]: each["text"] for each in reports}, found)


def read_inputs(
    path: Path, sheet: str | None, notes: list[str], encoding: str | None = None
) -> Inputs:
    """Read the reports: a plain file, each file of a folder, or each row of a table."""
    require_path(path)
    if path.is_file() and path.suffix.lower() in records.SUFFIXES:
        grid = records.read_records(path, TEXTS, sheet, encoding)
        notes += grid.notes
        if found := records_in(grid):
            return Inputs({}, found)
        texts = records.texts_in(grid, *TEXTS)
        return Inputs({f"Row {row}": text for row, text in zip(grid.rows, texts)}, [])
    files = visible_files(path) if path.is_dir() else [path]
    if tables := [file for file in files if file.suffix.lower() in records.SUFFIXES]:
        raise InputError(f"A folder holds plain reports. Name {tables[0]} itself, or move it out.")
    root = path if path.is_dir() else path.parent
    reports = {file.relative_to(root).as_posix(): read_text(file, encoding) for file in files}
    empty = [name for name, text in reports.items() if not text.strip()]
    if empty or not files:
        raise InputError(f"{empty[0] if empty else path} is empty.")
    return Inputs(reports, [])


def read_knowledge(config: Any, is_sample: bool, notes: list[str]) -> KnowledgeBase:
    """Load the knowledge base. The invented entries are added only for the sample reports."""
    found = KnowledgeBase()
    for key, path in config.knowledge.model_dump().items():
        if path:
            own = KnowledgeBase.load(path, encoding=config.data.encoding)
            held = {"attack": own.of("technique"), "kev": own.of("advisory")}
            if not held.get(key, own.sentences or own.vectors):
                raise InputError(f"knowledge.{key}={path} holds something else: {own}.")
            found += own
    notes += found.notes
    if 0 < len(found.vectors) < LEAST_VECTORS:
        notes.append(f"Under {LEAST_VECTORS} labelled vectors are too few, so rules classify.")
    sample = KnowledgeBase.sample()
    if is_sample:
        # ATT&CK has real software under some of the invented ids.
        invented = {each.id for each in sample.entries if each.id[1] == "9"}
        return (
            replace(found, entries=tuple(e for e in found.entries if e.id not in invented)) + sample
        )
    if config.knowledge.attack or config.protocol > 1:
        return found
    kept = tuple(each for each in sample.entries if each.kind in ("technique", "mitigation"))
    notes.append(
        f"Without knowledge.attack only {len(sample.of('technique'))} of ATT&CK's techniques are "
        "known, and no software, actor or campaign."
    )
    return found + replace(sample, entries=kept)


def require_attack(knowledge: KnowledgeBase, tasks: Iterable[int]) -> None:
    """Raise if a task would search an empty knowledge base, and so report that nothing is there."""
    if (lacking := sorted(_FROM_ATTACK & {*tasks})) and not knowledge.of("technique"):
        raise InputError(
            f"MITRE ATT&CK is needed for task{'s' * (len(lacking) > 1)} {listing(lacking, 7)}. "
            "Download enterprise-attack/enterprise-attack.json from "
            "https://github.com/mitre-attack/attack-stix-data, and pass it as "
            "knowledge.attack=enterprise-attack.json. Or choose other tasks, as "
            "'method.tasks=[7,25]' does for the indicators and the CVSS score."
        )


def with_mitigations(found: list[Record], knowledge: KnowledgeBase) -> list[Record]:
    """Add weak labels for task 26: ATT&CK's mitigations of an input's labelled techniques."""
    derived = []
    for each in found:
        ids = set(map(knowledge.current, each.gold)) if each.task == 18 else set()
        if gold := [
            id for id, own in knowledge.of("mitigation").items() if ids & {*own.techniques}
        ]:
            derived.append(replace(each, task=26, gold=gold))
    return found + derived
