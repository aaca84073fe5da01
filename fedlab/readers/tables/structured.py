"""Tables whose files name their own columns: Parquet, JSON and JSON lines."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedlab.readers.tables import grids
from fedlab.readers.tables.grids import NotThisTableError, plain
from fedlab.support.errors import InputError, describe

Columns = list[tuple[str, Sequence[Any]]]  # a list, since a file may use a name twice


def read_parquet(path: Path) -> tuple[Columns, Sequence[int]]:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(path)
        grids.require_shape(path, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {describe(error)}") from None
    columns: Columns = [
        (plain(name), ["" if cell is None else cell for cell in column.to_pylist()])
        for name, column in zip(table.column_names, table.columns)
        if not name.startswith("__index_level_")  # pandas' row numbers
    ]
    return columns, range(1, table.num_rows + 1)


def read_json(path: Path, text: str) -> tuple[Columns, Sequence[int]]:
    """The text is a list of objects, an object on each line, or what pandas writes by default."""
    records = _records(path, text)
    for number, record in records.items():
        if not isinstance(record, dict):
            raise NotThisTableError(
                f"{path}, row {number} should be a JSON object with named fields."
            )
    names = {key: plain(key) for key in {key: 0 for each in records.values() for key in each}}
    grids.require_shape(path, len(records), len(names))
    rows = [{names[k]: v for k, v in each.items() if v is not None} for each in records.values()]
    columns: Columns = [
        (name, [row.get(name, "") for row in rows]) for name in dict.fromkeys(names.values())
    ]
    return columns, list(records)


def _records(path: Path, text: str) -> dict[int, Any]:
    records: dict[int, Any] = {}
    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        if text.strip() and error.msg != "Extra data":
            raise InputError(_not_json(path, error.lineno, error)) from None
        # Not splitlines, which would also cut at the separators that JSON allows inside a text.
        for number, line in enumerate(text.split("\n"), 1):
            try:
                records |= {number: json.loads(line)} if line.strip() else {}
            except json.JSONDecodeError as error:
                raise InputError(_not_json(path, number, error)) from None
        return records
    except RecursionError:
        raise InputError(f"{path} nests its JSON too deeply for a table.") from None
    if isinstance(whole, dict) and whole and all(isinstance(c, dict) for c in whole.values()):
        index = dict.fromkeys(row for cells in whole.values() for row in cells)
        grids.require_shape(path, len(index), len(whole))
        whole = [{name: cells.get(row) for name, cells in whole.items()} for row in index]
    return dict(enumerate(whole if isinstance(whole, list) else [whole], 1))


def _not_json(path: Path, line: int, error: json.JSONDecodeError) -> str:
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"{path}, line {line} is not JSON: {cause} at column {error.colno}."
