"""A row with other columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from centralized.training.checkpoints import digest
from fedlab.models.chat import Row


class Changed(Mapping[str, Any]):
    """The columns `kept` of a row, and `new` ones. The row is read only when it is needed, since
    its image may be made on demand.
    """

    def __init__(self, row: Row, kept: Sequence[str], **new: Any) -> None:
        self._row, self._new = row, new
        self._names = [name for name in row if name in kept] + [*new]

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._new[name] if name in self._new else self._row[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def tobytes(self) -> bytes:
        """By which a resume knows its data."""
        return digest([self._row, self._new]).encode()
