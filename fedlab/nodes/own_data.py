"""A node's own files, read once.

Every message gets a process of its own, so what was read is kept on the node's disk until a file
or a setting changes.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, get_type_hints

import torch
from pydantic import TypeAdapter

from fedlab.config.deciding import settings_checksum
from fedlab.config.schema import Config
from fedlab.core.disclosure import Refusal
from fedlab.core.tensor_files import read_checked, write_checked
from fedlab.data.federated import FederatedData, Shards
from fedlab.data.keys import FileData
from fedlab.data.own_files import find_files
from fedlab.data.tables.reading import layout_of
from fedlab.nodes.config import NodeConfig
from fedlab.nodes.redaction import TableError
from fedlab.readers.dataset import OwnData
from fedlab.readers.files import visible_files
from fedlab.readers.tables.grids import plain
from fedlab.readers.tables.problems import Problems
from fedlab.readers.tables.table import read_table
from fedlab.support import atomic
from fedlab.support.errors import InputError
from fedlab.support.versions import VERSION
from fedlab.tasks.lookup import load_data

_FIELDS: dict[str, TypeAdapter[Any]] = {
    name: TypeAdapter(kind)
    for name, kind in get_type_hints(FederatedData).items()
    if name != "splits"
}


def read_own_data(config: Config, node: NodeConfig) -> tuple[FederatedData, str]:
    """Return the node's data, and a digest of its files."""
    test_file = Path(node.test_file).expanduser() if node.test_file else None
    path = Path(node.data_path).expanduser()
    own = OwnData(
        *(path, node.partition_id, node.num_partitions, test_file, node.encoding),
        *(node.policy.columns, node.policy.group),
    )
    files = [file for each in (path, test_file) if each for file in _files_of(each)]
    if own.columns is not None and find_files(path, True)[0] != "table":
        raise Refusal("Its policy names columns, and its data is no table.")
    # An .npz is as quick to read as a copy would be, and a Dataset is code.
    if path.suffix.lower() == ".npz" or hasattr(config.data, "factory"):
        return load_data(config, own), _digest(files)
    cache, key = node.cache_folder / f"client-{own.client}.safetensors", _key(config, own, files)
    tensors, about = read_checked(cache) or ({}, {})
    if about.get("key") == key:
        return _restore(tensors, about, config.device), about["digest"]
    try:
        data, digest = load_data(config, own), _digest(files)
    except InputError as error:
        raise TableError(str(error), _header_of(config, own)) from None
    if not all(shards.is_in_memory for shards in data.splits.values()):
        return data, digest
    with suppress(OSError):  # a full disk only makes the node slower
        cache.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _store(cache, data, {"key": key, "digest": digest})
    return data, digest


def _files_of(path: Path) -> list[Path]:
    if not path.exists():
        raise Refusal(f"{path.name}: no such file or folder.")
    return visible_files(path) if path.is_dir() else [path]


def _header_of(config: Config, own: OwnData) -> list[str]:
    """Return nothing unless the row with the label's name is found, so that no name is a cell."""
    if isinstance(options := config.data, FileData) and options.label:
        options = options.on_node(own)
        layout = layout_of(options, plain(options.labels[0]), "data.label")
        with suppress(InputError):
            return list(read_table(find_files(own.path, True)[1][0], layout, Problems()).columns)
    return []


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _key(config: Config, own: OwnData, files: list[Path]) -> str:
    """Everything on which the reading depends. No edit can leave a file's ctime as it was."""
    stats = [(file, s.st_size, s.st_ctime_ns) for file, s in zip(files, map(Path.stat, files))]
    schema = getattr(config.data, "schema", None)
    public = _digest([Path(schema)]) if isinstance(schema, str) else None
    settings = (
        settings_checksum(config),
        config.protocol,
        getattr(config.data, "encoding", None),
        public,
    )
    return hashlib.sha256(repr((VERSION, settings, own, stats)).encode()).hexdigest()


def _store(cache: Path, data: FederatedData, about: dict[str, str]) -> None:
    tensors: dict[str, torch.Tensor] = {}
    for split, shards in data.splits.items():
        parts = {"x": shards.x, "y": shards.y, "sizes": torch.from_numpy(shards.sizes)}
        tensors |= {f"{split}/{name}": part.clone() for name, part in parts.items()}
    fields = {name: kind.dump_json(getattr(data, name)).decode() for name, kind in _FIELDS.items()}
    atomic.remove_leftovers(cache.parent)
    write_checked(cache, tensors, about | {"splits": list(data.splits), "fields": fields})


def _restore(tensors: dict[str, torch.Tensor], about: dict[str, Any], device: str) -> FederatedData:
    splits = {
        split: Shards(
            tensors[f"{split}/x"].to(device),
            tensors[f"{split}/y"].to(device),
            tensors[f"{split}/sizes"].numpy(),
        )
        for split in about["splits"]
    }
    fields = {name: kind.validate_json(about["fields"][name]) for name, kind in _FIELDS.items()}
    return FederatedData(splits, **fields)
