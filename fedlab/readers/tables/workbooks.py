"""The sheets of an Excel or OpenDocument workbook, with errors such as #DIV/0! as their text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.readers.tables import grids
from fedlab.readers.tables.grids import plain
from fedlab.readers.tables.sheets import Sheet
from fedlab.support.errors import InputError, describe, listing

Shown = Iterator[tuple[int, int, str]]  # a row, a column, and the text of that cell

# Calamine reads an error as an empty cell, so it is given those cells as cells of text.
_ERRORS = {
    rb'(<(?:\w+:)?c\s[^<>]*\bt=")e"': rb'\1str"',
    rb'office:value-type="\w+"[^<>]*?calcext:value-type="error"': rb'office:value-type="string"',
}
_PERCENTAGES = {rb'(office:value-type=")percentage"\s+office:value="[^"]*"': rb'\1string"'}


def read_sheets(path: Path, wanted: str | None, percent_signs: bool) -> dict[str, Sheet]:
    """With `percent_signs`, a cell that shows 25% is that text, and not the number 0.25."""
    from python_calamine import CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(_opened(path, percent_signs)) as book:
            names = [name for name in book.sheet_names if plain(wanted or name) == plain(name)]
            if not names:
                raise InputError(f"{path} has no sheet {wanted}, but {listing(book.sheet_names)}.")
            sheets = {name: _sheet(path, book.get_sheet_by_name(name)) for name in names}
        for name, sheet in sheets.items():
            for row, column, text in _shown(path, name, percent_signs):
                sheet.cells[row, column] = text
    except InputError:
        raise
    except Exception as error:  # the libraries' errors have no common base
        raise InputError(f"Cannot read the workbook {path}: {describe(error)}") from None
    return sheets


def _opened(path: Path, percent_signs: bool) -> io.BytesIO:
    if not zipfile.is_zipfile(path):
        return io.BytesIO(path.read_bytes())
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(copy := io.BytesIO(), "w") as rewritten:
        unpacked = sum(entry.file_size for entry in book.infolist())
        grids.require_size(path, unpacked, 5 * grids.MOST_BYTES, "bytes when unpacked")
        for name in book.namelist():
            content = book.read(name)
            for pattern, text in (_ERRORS | _PERCENTAGES if percent_signs else _ERRORS).items():
                content = re.sub(pattern, text, content) if name.endswith(".xml") else content
            rewritten.writestr(name, content)
    copy.seek(0)
    return copy


def _sheet(path: Path, sheet: Any) -> Sheet:
    rows, columns = (last + 1 for last in sheet.end or (-1, -1))
    grids.require_shape(path, rows, columns)
    cells = np.array(sheet.to_python(skip_empty_area=False), object).reshape(rows, columns)
    return Sheet(cells, np.full(rows, columns))


def _shown(path: Path, name: str, percent_signs: bool) -> Shown:
    if not zipfile.is_zipfile(path):
        yield from _shown_in_xls(path, name, percent_signs)
    elif percent_signs and path.suffix.lower() != ".ods":
        import openpyxl

        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # of its styles
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
            for cell in (cell for row in getattr(sheet, "rows", ()) for cell in row):
                if text := _percentage(cell.value, cell.number_format):
                    yield cell.row - 1, cell.column - 1, text


def _shown_in_xls(path: Path, name: str, percent_signs: bool) -> Shown:
    import xlrd

    book = xlrd.open_workbook(path, formatting_info=True, logfile=io.StringIO())
    for row, cells in enumerate(book.sheet_by_name(name)):
        for column, cell in enumerate(cells):
            style = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
            if cell.ctype == xlrd.XL_CELL_ERROR:
                yield row, column, xlrd.error_text_from_code[cell.value]
            elif percent_signs and (text := _percentage(cell.value, style)):
                yield row, column, text


def _percentage(value: Any, style: str | None) -> str | None:
    """A % sign in quotes or after a backslash is shown as it is, and scales nothing."""
    scales = "%" in re.sub(r'"[^"]*"|\\.', "", style or "")
    return f"{100 * value:.12g}%" if scales and isinstance(value, int | float) else None
