"""The one reader of tables, from a file of any format to a `Grid`."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.readers.dataset import Indices
from fedlab.readers.files import decode, is_visible
from fedlab.readers.tables import delimited, grids, headers, structured, workbooks
from fedlab.readers.tables.grids import Grid, NoColumnError, NotThisTableError, plain
from fedlab.readers.tables.headers import Header
from fedlab.readers.tables.identifiers import names_a_person
from fedlab.readers.tables.problems import Problems
from fedlab.readers.tables.sheets import Row, Sheet, width_of
from fedlab.readers.tables.structured import Columns
from fedlab.support.errors import InputError, describe, listing

TEXT, WORKBOOKS = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm", ".xls", ".ods")
JSON, PARQUET = (".jsonl", ".ndjson", ".json"), ".parquet"
UNSURE = (".txt", ".dat", ".data", "")  # files that may be tables, or other documents


def _open_zip(path: Path) -> Any:
    archive = zipfile.ZipFile(path)
    files = [name for name in archive.namelist() if is_visible(Path(name)) and name[-1] != "/"]
    if len(files) != 1:
        raise InputError(f"{path} should hold one table, and has {len(files)} files. Unpack it.")
    return archive.open(files[0])


_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}
COMPRESSED = tuple(_OPENERS)


@dataclass(frozen=True)
class Layout:
    """What is known of a table before it is read."""

    anchors: Sequence[str] = ()  # the header has one of these names; if none, its shape tells
    key: str = ""  # what messages call the anchor
    sheet: str | None = None
    encoding: str | None = None
    columns: Sequence[str] = ()  # the names for a file that has no header
    optional: str = ""  # one of `columns` that the file may lack
    header: bool | None = None  # without anchors: whether the first row is one
    ignore: Collection[str] = ()  # these names may stand twice
    keep_gaps: bool = False  # whether a row of nothing but delimiters is a row
    prose: bool = False  # whether cells are free text, to be kept as they are shown
    only: Collection[str] | None = None  # if set, all other columns are dropped as they are read
    has_group: bool = False  # whether it is settled which rows are one person's


def unpacked(path: Path) -> Path:
    """Return the file's name without the ending of its compression."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def format_of(path: Path) -> str:
    return unpacked(path).suffix.lower()


def read_table(path: Path, layout: Layout, problems: Problems | None = None) -> Grid:
    """Given `problems`, it adds those there that do not keep it from reading the rest."""
    found = problems or Problems()
    notes, delimiter, kind, short = list[str](), None, format_of(path), list[int]()
    if kind in (*WORKBOOKS, PARQUET) and unpacked(path) != path:
        raise InputError(f"{path} is compressed twice. Unpack it.")
    if kind == PARQUET:
        columns, rows = structured.read_parquet(path)
    elif kind in JSON:
        columns, rows = structured.read_json(path, _text(path, layout.encoding))
    else:
        if kind in WORKBOOKS:
            sheet, header = _worksheet(path, layout)
        else:
            sheet, header, delimiter = _delimited(path, layout)
        if header.is_guessed_absent:
            notes.append(
                f"{path.name}: the first row holds numbers, and is read as data. If it is a "
                "header, set data.header=true."
            )
        keep_gaps = layout.keep_gaps and delimiter != " "
        columns, rows = _below(path, sheet, header, keep_gaps, found)
        short = _cut_short(sheet, width_of(header.names), np.array(rows, np.int64) - 1)
    if layout.only is not None:
        columns = _allowed(path, columns, layout.only, layout.has_group)
    grid = Grid(
        path, _named(path, columns, layout.ignore, notes, found), rows, delimiter, notes, (), short
    )
    if not problems:
        found.raise_any()
    if layout.anchors and not grid.columns.keys() & set(layout.anchors):
        raise NoColumnError(path, layout.anchors, layout.key, list(grid.columns))
    if not grid.rows:
        raise InputError(f"{path} has no rows below its header.")
    return grid


def _text(path: Path, encoding: str | None) -> str:
    opener = _OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))
    try:
        grids.require_size(path, path.stat().st_size, grids.MOST_BYTES, "bytes")
        with opener(path) as file:
            content = bytearray()
            while len(content) <= grids.MOST_BYTES and (block := file.read(1 << 20)):
                content += block
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as e:
        raise InputError(f"Cannot read {path}: {describe(e)}") from None
    grids.require_size(path, len(content), grids.MOST_BYTES, "bytes when unpacked")
    text = decode(bytes(content), path, encoding).rstrip("\x1a\n")
    grids.require_size(path, text.count("\n"), grids.MOST_ROWS, "rows")
    return text


def _delimited(path: Path, layout: Layout) -> tuple[Sheet, Header, str]:
    text = _text(path, layout.encoding)
    grids.require_size(path, max(map(text.count, ",;\t|")), grids.MOST_CELLS, "cells")
    has_spaces = not layout.anchors or format_of(path) not in TEXT
    starts = {
        delimiter: delimited.parse_start(path, text, delimiter)
        for delimiter in delimited.DELIMITERS
        if delimiter != " " or has_spaces
    }
    found = _headers(path, starts, layout)
    tops = {delimiter: starts[delimiter].top() for delimiter in found}
    if layout.anchors:  # the widest header, with spaces last, and commas in a .csv if it is a tie
        usual = "," if format_of(path) == ".csv" else "\t"
        chosen = max(found, key=lambda d: (d != " ", len(found[d].names), d == usual))
    else:
        chosen = next((d for d in found if _cuts_rows(tops[d])), next(iter(found)))
    header = found[chosen]
    titles = header.start - header.is_in_file
    sheet = delimited.parse(path, text, chosen, starts[chosen], titles, layout.prose)
    return sheet, header, chosen


def _cuts_rows(top: list[Row]) -> bool:
    widths = [len(cells) for _, cells in top]
    return 2 * sum(width > 1 for width in widths) > len(top) or widths[-1] == widths[-2:][0] > 1


def _worksheet(path: Path, layout: Layout) -> tuple[Sheet, Header]:
    grids.require_size(path, path.stat().st_size, grids.MOST_BYTES, "bytes")
    sheets = workbooks.read_sheets(path, layout.sheet, layout.prose)
    (name, header), *others = (found := _headers(path, sheets, layout)).items()
    if others:
        raise InputError(f"{path} has the sheets {listing(found)}. Choose one with data.sheet.")
    return sheets[name], header


def _headers(path: Path, sheets: dict[str, Sheet], layout: Layout) -> dict[str, Header]:
    """Return the header of each sheet that has one. A CSV file is a sheet for each delimiter."""
    tops = {name: top for name, sheet in sheets.items() if (top := sheet.top())}
    if not tops:
        raise NotThisTableError(f"{path} has no columns. It is empty.")
    if not (layout.anchors or layout.columns):
        return {name: headers.by_shape(top, layout.header) for name, top in tops.items()}
    anchors = layout.anchors or [plain(name) for name in layout.columns]
    named = {name: h for name, top in tops.items() if (h := headers.with_column(top, anchors))}
    if found := {n: h for n, h in named.items() if not headers.is_a_sample(sheets[n], h, anchors)}:
        return found
    top = max(tops.values(), key=headers.usual_width)
    width = headers.usual_width(top)
    if layout.columns:
        for names in (layout.columns, [n for n in layout.columns if plain(n) != layout.optional]):
            if found := {n: h for n in tops if (h := headers.with_names(tops[n], names))}:
                return found
        raise NotThisTableError(
            f"{path} has {width} columns, and data.columns names {len(layout.columns)}."
        )
    first = next(cells for _, cells in top if width_of(cells) >= width)
    if named or (width > 1 and headers.holds_values(first)):
        raise NotThisTableError(
            f"The header of {path} is missing: its first row holds values. Add a row that names "
            f"the {width} columns"
            + (", or name them as in 'data.columns=[age,sex,outcome]'." if layout.key else ".")
        )
    raise NoColumnError(path, anchors, layout.key, [n for cell in first if (n := plain(cell))])


def _below(
    path: Path, sheet: Sheet, header: Header, keep_gaps: bool, problems: Problems
) -> tuple[Columns, list[int]]:
    names, width = header.names, width_of(header.names)
    rows = np.arange(header.start, len(sheet.cells))
    rows = rows[sheet.filled(rows) | (keep_gaps & (sheet.widths[rows] > 1))]
    if len(long := rows[sheet.filled(rows, width)]):
        rows = np.setdiff1d(rows, long)
        problems.add(
            f"{path}, row {listing(long + 1)} has a cell beyond the last of the {width} named "
            "columns. Name its column, or put quotes around a cell that holds the delimiter."
        )
    if header.is_in_file:  # files that were pasted together repeat it
        firsts = [cell for cell in set(sheet.cells[rows, 0]) if plain(cell) == names[0]]
        alike = rows[[cell in firsts for cell in sheet.cells[rows, 0]]]
        again = [at for at in alike if list(map(plain, sheet.cells[at, :width])) == names[:width]]
        rows = rows[~np.isin(rows, again)]
    cells = sheet.cells[rows, :width].T.tolist()
    return list(zip(names, cells)), (rows + 1).tolist()


def _cut_short(sheet: Sheet, width: int, rows: Indices) -> list[int]:
    """Some programs leave out a row's last cells if they are empty. Such a file has several short
    rows, and no other row that ends in an empty cell.
    """
    widths = sheet.widths[rows]
    short = rows[(widths > 1) & (widths < width)]
    is_habit = len(short) >= 3 and sheet.filled(rows[widths >= width], width - 1).all()
    return [] if is_habit else (short + 1).tolist()


def _allowed(path: Path, columns: Columns, only: Collection[str], has_group: bool) -> Columns:
    for name, cells in columns:
        is_person = name not in only and not has_group and names_a_person(name)
        filled = [str(cell) for cell in cells if str(cell).strip()] if is_person else []
        if len(set(filled)) < len(filled):
            raise InputError(
                f"{path}: the rows of each {name} must stay together, and policy.yaml hides that "
                f"column. Add 'group: {name}' to it, which lets no run use the column."
            )
    return [(name, cells) for name, cells in columns if name in only]


def _named(
    path: Path, columns: Columns, ignore: Collection[str], notes: list[str], problems: Problems
) -> dict[str, Sequence[Any]]:
    named: dict[str, Sequence[Any]] = {}
    for position, (name, cells) in enumerate(columns, 1):
        if name in named and name not in ignore:
            problems.add(f"{path}: column {position} is a second one named {name}. Rename it.")
        if name and not re.fullmatch(r"unnamed: \d+", name):  # as pandas calls its old index
            named.setdefault(name, cells)
        elif any(str(cell).strip() for cell in cells):
            notes.append(f"{path.name}: column {position} has no name, and is left out.")
    return named
