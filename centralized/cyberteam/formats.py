"""Tells the files of a knowledge base apart by their content, and reads them."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from centralized.cyberteam import labelled
from centralized.cyberteam.facts import Entry, Example, Facts
from centralized.cyberteam.indicators import refanged
from centralized.cyberteam.labelled import items_of
from centralized.cyberteam.stix import CVE, cve_id, from_stix
from fedlab.readers import records
from fedlab.readers.files import read_text, require_path, visible_files
from fedlab.readers.tables.grids import Grid, plain, tidy
from fedlab.support.errors import InputError, describe

_ID = re.compile(r"[TMSGC]\d{4}(?:\.\d{3})?")
_BY_INITIAL = {"T": "technique", "M": "mitigation", "S": "software", "G": "actor", "C": "campaign"}
_IDS = ("techniques", "software", "actors", "cves")


def read_knowledge(path: Path, encoding: str | None = None) -> Facts:
    """Read a file or a folder. A folder's other files, such as a licence, are skipped."""
    require_path(path)
    if not path.is_dir():
        return _read_file(path, encoding)
    files = [file for file in visible_files(path) if file.suffix.lower() in records.SUFFIXES]
    if not files:
        raise InputError(f"{path} holds no JSON file and no table.")
    return sum((_read_file(file, encoding) for file in files), Facts())


def _read_file(path: Path, encoding: str | None) -> Facts:
    if path.suffix.lower() == ".json" and (content := _one_object(path, encoding)) is not None:
        try:
            found = _published(path, content)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {describe(error)}") from None
        if not (found.entries or found.revoked):
            raise InputError(f"{path} holds nothing of ATT&CK, nor a vulnerability or an actor.")
        return found
    grid = records.read_records(path, ["cveID", "name", *labelled.TEXTS], None, encoding)
    return replace(_table(grid), notes=tuple(grid.notes))


def _one_object(path: Path, encoding: str | None) -> dict[str, Any] | None:
    text = read_text(path, encoding).lstrip()
    try:
        content = json.loads(text) if text.startswith("{") else None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # JSON lines
            return None
        raise InputError(f"{path}, line {error.lineno} is not JSON: {error.msg}.") from None
    return content


def _published(path: Path, content: dict[str, Any]) -> Facts:
    if "objects" in content:
        return from_stix(content["objects"])
    if "vulnerabilities" in content:
        rows = enumerate(content["vulnerabilities"], 1)
        return Facts(
            tuple(
                _advisory({plain(k): v for k, v in row.items()}, f"{path}, vulnerability {number}")
                for number, row in rows
            )
        )
    if content.get("type") == "threat-actor":
        return Facts(tuple(map(_from_misp, content["values"])))
    if all(_ID.fullmatch(str(id)) for pair in content.items() for id in pair):
        return Facts(revoked=content)
    raise InputError(
        f"{path} is no STIX bundle, KEV catalogue, MISP cluster of actors or map of revoked ids."
    )


def _table(grid: Grid) -> Facts:
    if "cveid" in grid.columns:
        return Facts(tuple(_advisory(row, where) for where, row in _rows(grid)))
    if "name" in grid.columns:
        return Facts(tuple(_entry(row, where) for where, row in _rows(grid)))
    if vectors := labelled.vectors_in(grid):
        return Facts(vectors=tuple(vectors))
    if rows := labelled.techniques_in(grid):
        return Facts(sentences=tuple(Example(t, id) for t, ids in rows for id in ids))
    raise InputError(f"{grid.path} has texts, and no column label, techniques or cvss_vector.")


def _rows(grid: Grid) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, cells in zip(grid.rows, zip(*grid.columns.values())):
        yield f"{grid.path}, row {number}", dict(zip(grid.columns, cells))


def _advisory(row: Mapping[str, Any], where: str) -> Entry:
    def cell(name: str) -> str:
        return tidy(row.get(name) or "")

    if not CVE.fullmatch(id := cell("cveid")):
        raise InputError(f"{where}: {id[:40]!r} is no CVE's id.")
    ransomware = plain(cell("knownransomwarecampaignuse")) == "known"
    about = [cell("vendorproject"), cell("product") + ".", cell("shortdescription")]
    return Entry(
        "advisory",
        cve_id(id),
        cell("vulnerabilityname") or id,
        " ".join(about),
        action=cell("requiredaction") + " It is used by ransomware." * ransomware,
        links=tuple(url.rstrip(",.") for url in re.findall(r"https?://[^\s;]+", cell("notes"))),
    )


def _entry(row: Mapping[str, Any], where: str) -> Entry:
    """Convert a table's row to an entry. A row without an id is an actor's profile."""
    id, name = tidy(row.get("id", "")).upper(), tidy(row["name"])
    if not name or ("id" in row and not _ID.fullmatch(id)):
        raise InputError(f"{where} needs a name, and an id such as T1059.001, S0002 or G0007.")
    sponsor = tidy(row.get("suspected_sponsor", ""))
    fields = {
        "id": id or name,
        "name": name,
        "description": tidy(row.get("summary") or row.get("description", "")),
        "sponsor": "" if sponsor.lower() == "unknown" else sponsor,
        "country": tidy(row.get("country", "")),
        "victims": items_of(row.get("victim_countries", "")),
        "sectors": items_of(row.get("target_categories", "")),
        "indicators": [refanged(each) for each in items_of(row.get("indicators", ""))],
        **{key: items_of(row.get(key, "")) for key in ("aliases", "tactics")},
        **{key: [each.upper() for each in items_of(row.get(key, ""))] for key in _IDS},
    }
    return Entry.of(_BY_INITIAL[id[0]] if id else "actor", fields)


def _from_misp(actor: Any) -> Entry:
    meta = actor.get("meta", {})
    row = {
        "name": actor["value"],
        "description": actor.get("description", ""),
        "aliases": meta.get("synonyms", []),
        "country": meta.get("country", ""),
        "suspected_sponsor": meta.get("cfr-suspected-state-sponsor", ""),
        "victim_countries": meta.get("cfr-suspected-victims", []),
        "target_categories": meta.get("cfr-target-category", []),
    }
    return _entry(row, "An actor")
