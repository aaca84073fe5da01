"""Tables whose inputs are free text, as a data set. A task turns the texts into tokens."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlab.data.keys import FileData
from fedlab.data.splitting.text_copies import find_text_copies, wording_of
from fedlab.data.tables import reading
from fedlab.data.tables.grouping import Grouping
from fedlab.data.tables.pooled import Pooled
from fedlab.data.tables.roles import Roles
from fedlab.readers.dataset import Dataset, Samples, Texts
from fedlab.readers.files import numbered
from fedlab.readers.records import text_of_cell
from fedlab.readers.tables import rows
from fedlab.readers.tables.grids import Grid, plain
from fedlab.readers.tables.problems import Problems
from fedlab.support.errors import InputError, listing

_PROSE_WORDS = 3


def load_texts(
    files: dict[str, Path], test_files: dict[str, Path], options: FileData, task: str
) -> tuple[Dataset, list[str]]:
    """The files are by client, as for `load_tables`."""
    roles, problems, notes = Roles.of(options), Problems(), list[str]()
    if task not in ("auto", *["classification", "regression"] * bool(roles.label)):
        raise InputError(f"data.task={task} does not go with texts. Leave it out.")
    train, test = (
        {
            n: _with_samples(grid, options, notes)
            for n, grid in read_texts(each, options, notes).items()
        }
        for each in (files, test_files)
    )
    grids = [*train.values(), *test.values()]
    table = Pooled(grids, options.decimal, [roles.label] if roles.label else [])
    reading.check_keys(table, options, roles, list(train.values()), problems, notes)
    owners = reading.owners_of(table, [*train, *test], roles, problems)
    grouping = Grouping(table, roles, numbered(owners)[1], problems, is_on=True)
    classes, y, values, times = [""], np.zeros(len(owners), np.int64), None, None
    with problems.caught():
        if roles.label:
            if task == "auto":
                _refuse_prose_labels(table, roles.label)
            check_codes = options.missing_codes != []
            classes, y, values = reading.read_labels(table, roles.label, task, 2, check_codes)
        times = reading.read_time(table, roles.time) if roles.time else None
    problems.raise_any()

    inputs = [text for grid in grids for text in inputs_in(grid, options)]
    answers = None
    if not roles.label:
        named = [options.completion] if options.completion else []
        answers = [text for grid in grids for text in _joined(grid, named, "data.completion")]
    samples = Samples(
        np.arange(len(y)), y, None, values, grouping.groups(), times, wording_of(inputs)
    )
    is_test = table.files >= len(train)
    dataset = reading.by_client(samples, owners, is_test, classes)
    places = [f"{grid.path}, row {row}" for grid in grids for row in grid.rows]
    return replace(
        dataset,
        columns=None if values is None else [],  # so that the label is standardised as a table's
        texts=Texts(inputs, answers, places),
        copies=find_text_copies(inputs, answers, near=options.group != "none"),
        grouped_by=grouping.name,
    ), notes


def _refuse_prose_labels(table: Pooled, label: str) -> None:
    """Classes are named in the report, so a text in the label's column would be shown there."""
    if table.kind(label) == "number":
        return
    words = table.words(label)
    counts = Counter(words)
    lone = [index for index, word in enumerate(words) if counts[word] == 1]
    if 2 * len(lone) <= len(words):
        lone = [index for index in lone if len(words[index].split()) >= _PROSE_WORDS]
    if lone:
        grid, row = [(grid, row) for grid in table.grids for row in grid.rows][lone[0]]
        raise InputError(
            f"{grid.path}, row {row}: the label {label} looks like a text, since no other row has "
            "it. Check that its cell has not slipped. To learn to write such texts, use "
            "data.prompt and data.completion. If it is a class, set data.task=classification."
        )


def read_texts(files: dict[str, Path], options: FileData, notes: list[str]) -> dict[str, Grid]:
    key, problems = "data.prompt" if options.prompt else "data.text", Problems()
    layout = reading.layout_of(options, plain((options.prompt or options.text)[0]), key)
    optional = plain(options.completion or (options.labels or [""])[0])
    grids = reading.read_each(
        files, replace(layout, prose=True, optional=optional), problems, notes
    )
    problems.raise_any()
    for grid in grids.values():
        notes += grid.notes
    return grids


def inputs_in(grid: Grid, options: FileData) -> list[str]:
    return _joined(
        grid, options.prompt or options.text, "data.prompt" if options.prompt else "data.text"
    )


def _joined(grid: Grid, names: list[str], key: str) -> list[str]:
    """Return each row's cells in these columns, on a line each."""
    columns = {plain(name): grid.require(plain(name), key) for name in names}
    for name, cells in columns.items():
        if () in cells:  # see `hashable`
            raise InputError(
                f"{grid.at(list(cells).index(()), name)} holds a list, and no text. If it is a "
                "conversation, put its question and its answer into a column each."
            )
    texts = [[text_of_cell(cell).strip() for cell in cells] for cells in columns.values()]
    return ["\n".join(filter(None, row)) for row in zip(*texts)] or [""] * len(grid.rows)


def _with_samples(grid: Grid, options: FileData, notes: list[str]) -> Grid:
    """Leave out the rows that lack their text, their answer or their label."""
    rows.refuse_short_rows(grid)
    needed = [inputs_in(grid, options)]
    if options.completion:
        needed.append(_joined(grid, [options.completion], "data.completion"))
    keep = [index for index, parts in enumerate(zip(*needed)) if all(parts)]
    if not keep:
        raise InputError(f"{grid.path} has no row with all of its texts.")
    if lost := listing(sorted(set(grid.rows) - {grid.rows[index] for index in keep})):
        notes.append(f"{grid.path.name}: these rows lack a text, and are left out: {lost}.")
    grid = replace(grid.only(keep), notes=[])
    if options.labels:
        grid.require(label := plain(options.labels[0]), "data.label")
        notes += (grid := rows.sample_rows(grid, label)).notes
    return grid
