"""The columns that a run's keys name."""

from dataclasses import dataclass
from typing import Any, Self

from fedlab.data.keys import FileData
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError


@dataclass(frozen=True)
class Roles:
    """Each name is spelled as `plain` does."""

    label: str
    further_labels: list[str]
    client: str | None
    group: str | None  # "none" if rows are not to be grouped
    time: str | None
    ignore: list[str]
    categorical: list[str]
    keep: list[str]

    @classmethod
    def of(cls, options: FileData) -> Self:
        named = {key: getattr(options, key) for key in ("label", "client", "group", "time")}
        named["label"], *further = options.labels or [""]
        one = {key: name and plain(name) for key, name in named.items()}
        for key, name in one.items():
            if name and (first := next(k for k in one if one[k] == name)) != key:
                raise InputError(f"The column {name} cannot be both data.{first} and data.{key}.")
        many = {k: list(map(plain, getattr(options, k))) for k in ("ignore", "categorical", "keep")}
        if both := set(many["ignore"]) & set(many["keep"]):
            raise InputError(f"The column {min(both)} is in both data.ignore and data.keep.")
        roles: dict[str, Any] = one | many | {"further_labels": list(map(plain, further))}
        return cls(**roles)

    @property
    def no_inputs(self) -> set[str | None]:
        unkept = {self.group, self.time} - set(self.keep)
        return {self.label, *self.further_labels, self.client, *self.ignore, *unkept}
