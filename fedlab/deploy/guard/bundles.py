"""What a run's app would have a node load. It is read as data, and none of it is run for that."""

import io
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from fedlab.config.files import read_config
from fedlab.config.overrides import flatten
from fedlab.core.disclosure import Refusal
from fedlab.deploy.guard.approvals import Approvals
from fedlab.deploy.guard.content import Content
from fedlab.nodes.app_folder import CONFIG, SCHEMA, USER_CODE, write_files
from fedlab.nodes.policy import POLICY, Policy
from fedlab.support.errors import InputError

_MOST_BYTES = 50 << 20
_READING = "reading.yaml"
_ABOUT_READING = """\
# How the run reads your data. Most keys are defaults: look at the label, at the columns in the
# schema, and at the shares data.test and data.validation. The operator learns how many rows you
# then have, and whether they fit. Be wary of a series of readings that differ only a little.
"""
_CODE_KEYS = ("factory", "loss", "update")
_LOADED = {"source": "a model", "dataset": "a data set", "path": "data", "test_file": "data"}
_OWN_OPTIMIZER = re.compile(r"\s*(torch\.optim\.)?\w+\s*(\(.*)?", re.DOTALL)


@dataclass(frozen=True)
class Bundle:
    settings: dict[str, Any]
    content: Content

    @classmethod
    def opened(cls, archive: bytes, folder: Path, site: Path) -> Self:
        """Write the config and the schema into `folder`, and no code."""
        files = _files_in(archive)
        if CONFIG not in files:
            raise Refusal("It runs fedlab alone, and this is another Flower app.")
        write_files(folder, {name: files[name] for name in files.keys() & {CONFIG, SCHEMA}})
        try:
            settings = read_config(folder / CONFIG)
        except InputError:
            raise Refusal("It cannot read the run's config.") from None
        code = {name: each for name, each in files.items() if name.startswith(f"{USER_CODE}/")}
        uses = sorted(filter(None, (_use(*each, code) for each in _leaves(settings, ""))))
        brought = code if uses else {}
        if _has_a_budget(site) and (reading := _reading(settings)):
            uses.append("the data is read in a new way, which a privacy budget does not cover")
            brought = brought | {_READING: reading} | {n: files[n] for n in files.keys() & {SCHEMA}}
        return cls(settings, Content(uses, brought))


def _has_a_budget(site: Path) -> bool:
    try:
        return Policy.read(site / POLICY).privacy is not None
    except InputError:  # the node then refuses the run
        return False


def _reading(settings: dict[str, Any]) -> bytes:
    """Return the keys that decide which rows a node uses, and whether they fit.

    The node tells both without noise, so a series of readings could search its data for free.
    """
    values = dict(flatten(settings))
    if values.get("privacy.name") in ("none", "dp"):  # which the policy refuses
        return b""
    groups: tuple[str, ...] = ("data.", "partition.", "dtype", "eval.unseen_clients")
    groups += ("model.",) * ("model.source" in values)  # its tokenizer reads the texts
    keys = {k: v for k, v in values.items() if k.startswith(groups) and v not in (None, [])}
    keys.pop("partition.seed", None)
    return (_ABOUT_READING + yaml.safe_dump(keys, allow_unicode=True)).encode()


def approve_ahead(sites: Iterable[Path], archive: bytes) -> None:
    """Do what each site's owner would once this app had asked, for sites that are all one's own."""
    for site in sites:
        with tempfile.TemporaryDirectory() as scratch:
            content = Bundle.opened(archive, Path(scratch), site).content
        approvals = Approvals(site)
        approvals.ask(content)
        approvals.decide(content.digest, True)


def _files_in(archive: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        if sum(each.file_size for each in opened.infolist()) > _MOST_BYTES:
            raise Refusal(f"The run's files take more than {_MOST_BYTES >> 20} MB.")
        names = [each.filename for each in opened.infolist() if not each.is_dir()]
        # Where a file system ignores case, two such names would be one file.
        is_twice = len({name.casefold() for name in names}) < len(names)
        parts = [part for name in names for part in name.split("/")]
        if is_twice or any(
            p in ("", ".", "..") or re.search(r"[\\:]", p) or not p.isprintable() for p in parts
        ):
            raise Refusal("The run has a file whose name is not safe.")
        return {name: opened.read(name) for name in names}


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            if "." in str(name):  # which a config would take for a key within a group
                raise Refusal("The run's config is not as fedlab writes it.")
            yield from _leaves(each, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each, key)
    elif value is not None:
        yield key, value


def _use(key: str, value: Any, code: dict[str, bytes]) -> str | None:
    name, text = key.rpartition(".")[2], str(value)
    if key.startswith("method.") and key != "method.factory":  # a method's own options
        return None
    if name in _CODE_KEYS or (key.startswith("eval.metrics") and ":" in text):
        if text.rpartition(":")[0] not in code:
            raise Refusal(f"{key} names a file that the run has not brought.")
        return f"{key} runs {text}"
    if name == "schema" and text != SCHEMA:
        raise Refusal(f"{key} names a file that the run has not brought.")
    if name == "optimizer" and not _OWN_OPTIMIZER.fullmatch(text):
        return f"{key} imports {text}"
    return f"{key} loads {_LOADED[name]}, {text}" if name in _LOADED else None
