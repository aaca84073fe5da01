"""Decides which of a table's columns is the group, and which identifiers are no inputs."""

import numpy as np

from fedlab.data.splitting.holding import rows_by
from fedlab.data.splitting.near_copies import find_near_copies
from fedlab.data.tables.pooled import Pooled
from fedlab.data.tables.roles import Roles
from fedlab.readers import evidence, hashing
from fedlab.readers.dataset import Hashes, Indices
from fedlab.readers.tables import identifiers
from fedlab.readers.tables.columns import Values
from fedlab.readers.tables.problems import Problems
from fedlab.support.errors import listing

_MOST_UNGROUPED = 0.3  # more rows without a name suggest merged cells
_MOST_COMPARED = 50  # inputs, by which rows are seen to resemble each other


class Grouping:
    """Looks at the columns' names at once, and at their values as those are read."""

    def __init__(
        self, table: Pooled, roles: Roles, clients: Indices, problems: Problems, is_on: bool
    ) -> None:
        self._table, self._roles, self._problems, self._is_on = table, roles, problems, is_on
        self._asked_for = {*roles.keep, *roles.categorical}
        self._parts = rows_by(table.files * (clients.max() + 1) + clients)
        self._others = [n for n in table.names if n not in (roles.label, roles.client, roles.time)]
        self.barred: list[str] = []
        self.column = None if roles.group == "none" else roles.group
        self._identifiers, self._is_settled = list[str](), roles.group is not None
        self._beginnings: list[str] = []  # of the column's values, if those are the groups
        self._known: tuple[str | None, Hashes | None] = None, None
        self._counters: dict[str, Values] = {}
        if is_on:
            self._look_at_names(clients)
        if self.column:
            self._require_names(self.column)

    def bars(self, name: str) -> bool:
        """Say whether the column is an identifier by its name, and so no input."""
        is_barred = name in self._identifiers and name not in self._asked_for
        self.barred += [name] * is_barred
        return is_barred

    def bars_values(self, name: str, values: Values) -> bool:
        """Say whether the column numbers the rows, in each file or within each client."""
        if self._is_on and values.dtype != object and name not in self._asked_for:
            ways = (rows_by(self._table.files), self._parts)
            if any(identifiers.numbers_the_rows(name, values, parts) for parts in ways):
                self._identifiers.append(name)
                self._counters[name] = values
        return self.bars(name)

    def look_at_labels(self, x: Values, inputs: dict[str, Values], labels: Values) -> None:
        """Find the groups that no name reveals. `x` holds the `inputs` as numbers."""
        if not self._is_on:
            return
        self._ask_about_counters(x, labels)
        if self._is_settled:
            return
        rows = np.unique(hashing.of_rows(x), return_index=True)[1]  # copies stay together anyway
        self._look_at_unused(x, labels, rows)
        if self.column:
            self._require_names(self.column)
        suspects = self._suspects(x, inputs, labels, rows)
        if suspects and not self._group_repeats():  # near copies will stay together as well
            rows = rows[np.unique(find_near_copies(x[rows], 1, True))]
            suspects = self._suspects(x, inputs, labels, rows)
        self._ask_about(suspects)
        for name, values in (
            zip(inputs, x.T) if labels.dtype.kind != "f" and len(inputs) > 1 else ()
        ):
            is_sorted = evidence.follows_sorted_labels(values, labels, self._table.files)
            if is_sorted and name not in self._asked_for and self.column is None:
                sign = f"only rises or falls in a table that is sorted by {self._roles.label}"
                self._problems.add(identifiers.question(name, sign))

    def groups(self) -> Hashes | None:
        if self.column is None:
            return None
        return hashing.of_texts(self._beginnings or self._table.words(self.column))

    @property
    def name(self) -> str:
        """What messages call a group."""
        return "beginning of " * bool(self._beginnings) + (self.column or "group")

    def _look_at_unused(self, x: Values, labels: Values, rows: Indices) -> None:
        """A column that is no input becomes the group without a question."""
        for name in (n for n in self._others if n in (*self._roles.ignore, *self.barred)):
            if (values := self._table.numbers_if_any(name)) is None:
                words = self._table.words(name)
                is_name = not self._table.has_dates(name) and not self._group_repeats()
                if is_name and (found := evidence.shared_beginnings(words, labels)):
                    self.column, self._beginnings, self._known = name, found, (None, None)
                    return
                values = np.where((codes := self._table.codes(name)) < 0, np.nan, codes)
            if name != self.column and self._gives_away(values, x, labels, rows):
                self.column = name
                return

    def _suspects(
        self, x: Values, inputs: dict[str, Values], labels: Values, rows: Indices
    ) -> list[str]:
        return [
            name
            for place, name in enumerate(inputs)
            if name not in self._asked_for and self._gives_away(x[:, place], x, labels, rows, place)
        ]

    def _gives_away(
        self, values: Values, x: Values, labels: Values, rows: Indices, place: int | None = None
    ) -> bool:
        """Within the groups that are known already, a value may well go with one label."""
        if (groups := self._known_groups()) is not None:
            pairs = hashing.of_numbers(values[rows]) + groups[rows]
            rows = rows[np.unique(pairs, return_index=True)[1]]
        if len(np.unique(values[rows])) > 0.8 * len(rows):
            return False
        others = [each for each in range(min(x.shape[1], _MOST_COMPARED)) if each != place]
        return evidence.gives_the_label_away(
            values[rows], labels[rows], x[rows[:, None], np.array(others, int)]
        )

    def _known_groups(self) -> Hashes | None:
        if self._known[0] != self.column:
            self._known = self.column, self.groups()
        return self._known[1]

    def _group_repeats(self) -> bool:
        groups = self._known_groups()
        return groups is not None and evidence.repeat(groups)

    def _ask_about(self, names: list[str]) -> None:
        label = self._roles.label
        if len(names) == 1:
            sign = f"has many values, and the rows of each share their {label}"
            self._problems.add(identifiers.question(names[0], sign))
        elif names:
            self._problems.add(
                f"Rows that agree in the column {listing(names)} share their {label}, as if they "
                "were copies or one patient's visits. To make such rows stay together, name a "
                f"column that says whom a row is about, as in 'data.group={names[0]}'. If the rows "
                "are independent, set data.group=none."
            )

    def _ask_about_counters(self, x: Values, labels: Values) -> None:
        """A column that rises from row to row may also be a clock, or a dose in a sorted table."""
        for name, values in self._counters.items():
            if identifiers.is_a_clock(name):
                if not self._roles.time and self.column is None and evidence.drift(x, labels):
                    self._problems.add(
                        f"The column {name} is a clock, and each row resembles the next, so a "
                        f"random split would test on what was trained on. Set 'data.time={name}' "
                        f"to test on the latest rows, or 'data.ignore=[{name}]' to split at random."
                    )
            elif (
                labels.dtype.kind == "f"
                and not identifiers.is_named_as_one(name)
                and labels.std()
                and abs(np.corrcoef(values, labels)[0, 1]) > 0.5
            ):
                self._problems.add(
                    f"The column {name} rises or falls from row to row, and {self._roles.label} "
                    f"follows it. If it is a measurement, set 'data.keep=[{name}]'. If it only "
                    f"numbers the rows, set 'data.ignore=[{name}]'."
                )

    def notes(self) -> list[str]:
        if not self.barred:
            return []
        return [
            f"These columns identify or count the rows, and are no inputs: {listing(self.barred)}. "
            "To use one, name it in data.keep."
        ]

    def _look_at_names(self, clients: Indices) -> None:
        table, roles = self._table, self._roles
        codes = {
            name: table.codes(name)
            for name in self._others
            if identifiers.is_named_as_one(name) and not self._has_fractions(name)
        }
        settled = {*self._asked_for, *roles.ignore}
        wordy = [n for n in codes if not any(map(str.isdigit, "".join(set(table.words(n)))))]
        found = identifiers.by_name(
            codes, self._restarts, clients, settled, roles.ignore, roles.keep, wordy
        )
        self._identifiers = found.names
        if not self._is_settled:
            self.column = found.group
            for question in found.questions.values():
                self._problems.add(question)
            self._is_settled = bool(found.questions)

    def _require_names(self, column: str) -> None:
        codes = self._table.codes(column)
        is_implied = self._roles.group is None
        lacking = [grid.path for grid in self._table.grids if column not in grid.columns]
        if is_implied and lacking and (self._beginnings or _repeats(codes)):
            self._problems.add(
                f"{listing(lacking, 3)} lacks the column {column}, so the same {column} could be "
                "both trained and tested on. Add it, or set data.group=none if that cannot happen."
            )
        if is_implied and (column in self._roles.ignore or (codes < 0).mean() < _MOST_UNGROUPED):
            return
        for grid, rows in zip(self._table.grids, rows_by(self._table.files)):
            if column in grid.columns and (missing := codes[rows] < 0).any():
                self._problems.add(
                    f"{grid.at(int(missing.argmax()), column)} is missing, so the row's group is "
                    "unknown. Fill it in, or delete the row."
                )

    def _has_fractions(self, name: str) -> bool:
        values = self._table.numbers_if_any(name)
        return values is not None and bool((np.nan_to_num(values) % 1).any())

    def _restarts(self, name: str) -> bool:
        """Say whether each file or client numbers its own rows, from the start."""
        values = self._table.numbers_if_any(name)
        return values is not None and all(
            not _repeats(values[rows]) and values[rows].max() <= 2 * len(rows) + 1
            for rows in self._parts
        )


def _repeats(values: Values) -> bool:
    return len(np.unique(present := values[values >= 0])) < len(present)
