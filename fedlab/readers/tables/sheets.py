"""The cells of a CSV file or a worksheet, before it is known which row is the header."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.dataset import Indices

HEADER_WITHIN = 50  # rows that are not empty
Row = tuple[int, list[Any]]  # its position in the sheet, and its cells


@dataclass(frozen=True)
class Sheet:
    cells: NDArray[np.object_]  # [rows, columns], with the empty rows, and padded with ""
    widths: Indices  # the cells that each row has in the file

    def top(self) -> list[Row]:
        """Return the first rows that hold something."""
        rows = ((at, self.cells[at, :width].tolist()) for at, width in enumerate(self.widths))
        return list(islice((row for row in rows if width_of(row[1])), HEADER_WITHIN))

    def filled(self, rows: Indices, first_column: int = 0) -> NDArray[np.bool_]:
        """Mark those of `rows` that hold something in `first_column` or after it."""
        found = np.zeros(len(rows), bool)
        for column in self.cells.T[first_column:]:
            unknown = np.flatnonzero(~found)
            found[unknown] = [bool(str(cell).strip()) for cell in column[rows[unknown]]]
        return found


def width_of(cells: list[Any]) -> int:
    """Count the cells up to the last one that holds something."""
    return max((place for place, cell in enumerate(cells, 1) if str(cell).strip()), default=0)
