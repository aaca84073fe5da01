"""The reports, their labels if they have any, and the knowledge base."""

from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from centralized.cyberteam import TASKS, KnowledgeBase
from centralized.cyberteam.dataset import Record, record_of, records_in
from centralized.cyberteam.labelled import TEXTS
from centralized.cyberteam.modules.classifiers import LEAST_VECTORS
from fedlab.config.schema import Count, Section
from fedlab.data import records
from fedlab.data.files import encoding_note, read_text, require_path, visible_files
from fedlab.errors import InputError
from fedlab.recipes.config import OwnFile

_OF_A_FLAW = {*range(19, 26), 28}


class DataKeys(Section):
    path: OwnFile = None
    sheet: str | None = None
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


def read_inputs(path: Path, sheet: str | None, notes: list[str]) -> Inputs:
    """A plain file is one report, and so is each file of a folder, and each row of a table."""
    require_path(path)
    if path.is_file() and path.suffix.lower() in records.SUFFIXES:
        grid = records.read_records(path, TEXTS, sheet)
        notes += grid.notes
        if found := records_in(grid):
            return Inputs({}, found)
        texts = records.texts_in(grid, *TEXTS)
        return Inputs({f"Row {row}": text for row, text in zip(grid.rows, texts)}, [])
    files, guessed = visible_files(path) if path.is_dir() else [path], list[str]()
    if tables := [file for file in files if file.suffix.lower() in records.SUFFIXES]:
        raise InputError(f"A folder holds plain reports. Name {tables[0]} itself, or move it out.")
    root = path if path.is_dir() else path.parent
    reports = {file.relative_to(root).as_posix(): read_text(file, guessed) for file in files}
    notes += encoding_note(guessed)
    if (
        empty := [name for name, text in reports.items() if not text.strip()]
        or [path][len(files) :]
    ):
        raise InputError(f"{empty[0]} is empty.")
    return Inputs(reports, [])


def read_knowledge(keys: KnowledgeKeys, is_sample: bool, notes: list[str]) -> KnowledgeBase:
    """Invented actors and flaws are for the invented reports alone."""
    found = KnowledgeBase()
    for key, path in keys.model_dump().items():
        if path:
            own = KnowledgeBase.load(path)
            held = {"attack": own.of("technique"), "kev": own.of("advisory")}
            if not held.get(key, own.sentences or own.vectors):
                raise InputError(f"knowledge.{key}={path} holds something else: {own}.")
            found += own
    notes += found.notes
    if 0 < len(found.vectors) < LEAST_VECTORS:
        notes.append(f"Under {LEAST_VECTORS} labelled vectors are too few, so rules classify.")
    sample = KnowledgeBase.sample()
    if is_sample:
        return found + sample
    if keys.attack:
        return found
    kept = tuple(each for each in sample.entries if each.kind in ("technique", "mitigation"))
    notes.append(
        f"Without knowledge.attack only {len(sample.of('technique'))} of ATT&CK's techniques are "
        "known, and no software, actor or campaign."
    )
    return found + replace(sample, entries=kept)


def with_mitigations(found: list[Record], knowledge: KnowledgeBase) -> list[Record]:
    """Weak labels for task 26: what ATT&CK lists against an input's labelled techniques."""
    derived = []
    for each in found:
        ids = set(map(knowledge.current, each.gold)) if each.task == 18 else set()
        if gold := [
            id for id, own in knowledge.of("mitigation").items() if ids & {*own.techniques}
        ]:
            derived.append(replace(each, task=26, gold=gold))
    return found + derived
