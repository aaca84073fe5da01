"""Labelled tables, in one file or in a file for each client, as a data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlab.data.keys import FileData
from fedlab.data.preprocessing import Profile, unit_notes
from fedlab.data.public_schema import PublicSchema
from fedlab.data.tables.grouping import Grouping
from fedlab.data.tables.pooled import Pooled
from fedlab.data.tables.roles import Roles
from fedlab.readers.dataset import Column, Dataset, Indices, Samples
from fedlab.readers.files import numbered
from fedlab.readers.labels import YES_AND_NO, refuse_many_numbers
from fedlab.readers.layout import Field, SampleLayout
from fedlab.readers.tables import codes, columns, identifiers, rows
from fedlab.readers.tables.columns import Values
from fedlab.readers.tables.grids import Grid, NoColumnError, NotThisTableError, plain
from fedlab.readers.tables.numbers import ERRORS
from fedlab.readers.tables.problems import Problems
from fedlab.readers.tables.table import JSON, UNSURE, WORKBOOKS, Layout, format_of, read_table
from fedlab.readers.tables.times import read_times
from fedlab.support.errors import InputError, listing, suggest

_MOST_COMPARED = 100  # clients whose units are compared
_INPUT_ADVICE = ", list it in data.missing_codes, or name the column in data.categorical"


def layout_of(options: FileData, anchor: str, key: str) -> Layout:
    ignored = [plain(name) for name in options.ignore]
    layout = Layout([anchor], key, options.sheet, options.encoding, options.columns, ignore=ignored)
    return replace(layout, only=options.readable, has_group=options.group is not None)


def load_tables(
    files: dict[str, Path],
    test_files: dict[str, Path],
    options: FileData,
    task: str,
    public: PublicSchema | None,
    protocol: int,
) -> tuple[Dataset, list[str]]:
    """The files are by client. A single file may have the name "" and a column of clients."""
    roles, problems, notes = Roles.of(options), Problems(), list[str]()
    train, test = (
        _read_files(each, options, roles, protocol, problems, notes) for each in (files, test_files)
    )
    grids = [*train.values(), *test.values()]
    named = [name for name in grids[0].columns if name not in roles.no_inputs]
    labels = [roles.label, *roles.further_labels]
    table = Pooled(grids, options.decimal, [*(public.columns if public else named), *labels])
    check_keys(table, options, roles, list(train.values()), problems, notes)
    is_test = table.files >= len(train)

    owners = owners_of(table, [*train, *test], roles, problems, protocol)
    grouping = Grouping(table, roles, numbered(owners)[1], problems, is_on=protocol > 1)
    if public:
        named = public.inputs(roles.label, roles.no_inputs)
    else:
        named = [n for n in table.names if n not in roles.no_inputs and not grouping.bars(n)]
    inputs = _read_inputs(table, named, roles, public, protocol, problems)
    inputs = {n: v for n, v in inputs.items() if public or not grouping.bars_values(n, v)}

    classes, y, values, times = [""], np.zeros(len(owners), np.int64), None, None
    is_raw, targets = len(labels) > 1 or task not in ("auto", "classification", "regression"), {}
    with problems.caught():
        if is_raw:  # for a task to interpret
            targets = {name: _target(table, name) for name in labels}
            values = np.stack(list(targets.values()), 1)
        else:
            check_codes = options.missing_codes != []
            classes, y, values = read_labels(table, roles.label, task, protocol, check_codes)
            targets = {} if values is None else {roles.label: values}
        if inputs:
            grouping.look_at_labels(encode(inputs)[0], inputs, targets.get(roles.label, y))
    with problems.caught():
        if roles.time in table.names:
            times = read_time(table, roles.time)
    if protocol > 1 and options.missing_codes != []:
        measured = inputs | targets
        for name in (n for n, v in measured.items() if v.dtype != object and n not in roles.keep):
            with problems.caught(name if name in inputs else None):
                codes.refuse_codes(table.place, name, measured[name])
    problems.raise_any(options.ignore)
    notes += grouping.notes()
    if not inputs:
        raise InputError(" ".join([f"{table.place} has no column left to learn from.", *notes]))

    x, described = encode(inputs)
    samples = Samples(x, y, None, values, grouping.groups(), times)
    if protocol > 1 and ((owners != "")[~is_test].all() or not options.path):
        others = (name for name in table.names if name != roles.client)
        content = table.hashes([n for n in others if not identifiers.is_named_as_one(n)])
        samples = replace(samples, content=content)
    dataset = by_client(samples, owners, is_test, classes)
    if dataset.clients:
        notes += _unit_notes(dataset.clients, owners, x, described)
    return replace(
        dataset,
        columns=described,
        grouped_by=grouping.name,
        had_identifiers=bool(grouping.barred),
        layout=SampleLayout(target=Field(shape=(len(labels),)), names=labels) if is_raw else None,
    ), notes


def owners_of(
    table: Pooled, files: list[str], roles: Roles, problems: Problems, protocol: int = 2
) -> Values:
    """Return the name of each row's client, or "" if neither its file nor a column names one."""
    owners = np.array(files, object)[table.files]
    with problems.caught():
        if roles.client:
            named = [grid for grid in table.grids if roles.client in grid.columns]
            are_named = np.array([roles.client in g.columns for g in table.grids])[table.files]
            owners[:] = ""
            owners[are_named] = Pooled(named, "auto", ()).names_in(roles.client, protocol > 1)
    return owners


def by_client(samples: Samples, owners: Values, is_test: Values, classes: list[str]) -> Dataset:
    clients = None
    if (are_named := owners != "")[~is_test].all():
        clients, places = numbered(owners[are_named])
        owned = np.full(len(owners), -1)
        owned[are_named] = places
        samples = replace(samples, client=owned)
    if not is_test.any():
        return Dataset(samples, None, classes, clients)
    held = samples[is_test] if are_named[is_test].all() else replace(samples[is_test], client=None)
    return Dataset(samples[~is_test], held, classes, clients)


def encode(inputs: dict[str, Values]) -> tuple[Values, list[Column]]:
    """Return one float for each cell: its number, or its category's position."""
    x, described = np.empty((len(next(iter(inputs.values()))), len(inputs))), []
    for index, (name, values) in enumerate(inputs.items()):
        categories = None
        if values.dtype == object:
            categories, values = numbered(values)
        x[:, index] = values
        described.append(Column(name, categories))
    return x, described


def read_each(
    files: dict[str, Path], layout: Layout, problems: Problems, notes: list[str]
) -> dict[str, Grid]:
    """In a folder, a file such as README.txt that lacks the table's columns is passed over."""
    grids, unread, others = {}, False, dict[Path, str]()
    for name, path in files.items():
        try:
            grids[name] = columns.hashable(read_table(path, layout, problems))
        except InputError as error:
            if isinstance(error, NotThisTableError) and format_of(path) in (*UNSURE, *JSON):
                others[path] = str(error)
            else:
                unread = True
                problems.add(str(error))
    for cause in () if grids or unread else others.values():
        problems.add(cause)
    if unread or (files and not grids):
        problems.raise_any()
    notes += [f"{path.name} is unused: {cause}" for path, cause in others.items()]
    return grids


def _read_files(
    files: dict[str, Path],
    options: FileData,
    roles: Roles,
    protocol: int,
    problems: Problems,
    notes: list[str],
) -> dict[str, Grid]:
    if not roles.label:
        raise _no_label(next(iter(files.values())), options)
    grids = read_each(files, layout_of(options, roles.label, "data.label"), problems, notes)
    for name, grid in grids.items():
        errors = list(ERRORS) if protocol == 1 and format_of(grid.path) in WORKBOOKS else []
        grid = codes.without_codes(grid, options.missing_codes or errors)
        grids[name] = grid = rows.sample_rows(grid, roles.label)
        with problems.caught():
            rows.refuse_totals(grid, roles.label, roles.ignore)
        with problems.caught():
            if protocol > 1:
                rows.refuse_short_rows(grid)
        notes += grid.notes
    return grids


def _no_label(path: Path, options: FileData) -> InputError:
    layout = Layout(sheet=options.sheet, encoding=options.encoding, columns=options.columns)
    return InputError(
        f"{path} is a table, so data.label should name the column to predict. Its columns are "
        f"{listing(read_table(path, layout, Problems()).columns, 40)}."
    )


def check_keys(
    table: Pooled,
    options: FileData,
    roles: Roles,
    train: list[Grid],
    problems: Problems,
    notes: list[str],
) -> None:
    for key in ("ignore", "categorical", "keep"):
        for name in sorted(set(getattr(roles, key)) - set(table.names)):
            message = f"data.{key}: there is no column {name}.{suggest(name, table.names)}"
            # A node may lack what another node must leave out.
            (problems.add if options.path else notes.append)(message)
    with problems.caught():
        codes.check_codes(options.missing_codes or () if options.path else (), table.names)
    needed = [(grid, "client", roles.client) for grid in train]
    needed += [(grid, "label", name) for grid in table.grids for name in roles.further_labels]
    needed += [(grid, "group", roles.group) for grid in table.grids if roles.group != "none"]
    needed += [(grid, "time", roles.time) for grid in table.grids]
    if lacking := [
        (grid, key, name) for grid, key, name in needed if name and name not in grid.columns
    ]:
        for grid, key, name in lacking:
            problems.add(str(NoColumnError(grid.path, [name], f"data.{key}", list(grid.columns))))
        problems.raise_any()


def _read_inputs(
    table: Pooled,
    names: list[str],
    roles: Roles,
    public: PublicSchema | None,
    protocol: int,
    problems: Problems,
) -> dict[str, Values]:
    inputs = {}
    for name in names:
        with problems.caught(name):
            if lacking := [grid.path for grid in table.grids if name not in grid.columns]:
                raise InputError(
                    f"{listing(lacking, 3)} lacks the column {name}. Rename it, or leave it out "
                    f"with {'data.schema' if public else 'data.ignore'}."
                )
            declared = (
                bool(public.columns[name].categories) if public else name in roles.categorical
            )
            if declared or (not public and table.kind(name) == "category"):
                if protocol > 1:
                    table.refuse_errors(name)
                inputs[name] = table.categories(name, declared or name in roles.keep)
            else:
                inputs[name] = table.numbers(name, _INPUT_ADVICE)
    return inputs


def read_labels(
    table: Pooled, label: str, task: str, protocol: int, check_codes: bool
) -> tuple[list[str], Indices, Values | None]:
    if task == "regression" or (task == "auto" and table.kind(label) == "number"):
        values = table.numbers(label, ". If the labels are classes, set data.task=classification")
        if task == "regression" or (values != values.round()).any():
            return [""], np.zeros(len(values), np.int64), values
        refuse_many_numbers(label, len(np.unique(values)))
        if protocol > 1 and check_codes:
            codes.refuse_usual_codes(table.place, label, values)
        if np.abs(values).max() < 2**53:  # floats would merge longer codes
            return *numbered(values.astype(np.int64).astype(str).astype(object)), None
    if protocol > 1:
        table.refuse_errors(label)
    return *numbered(table.names_in(label, protocol > 1)), None


def _target(table: Pooled, name: str) -> Values:
    """Read one of several labels as numbers, with 1 and 0 for yes and no."""
    words = table.words(name)
    if "" in words:
        row = [row for grid in table.grids for row in grid.rows][words.index("")]
        raise InputError(f"{table.place}, row {row}: the label {name} is missing.")
    for yes, no in YES_AND_NO:
        if set(words) <= {yes, no}:
            return np.array([word == yes for word in words], float)
    return table.numbers(name)


def read_time(table: Pooled, column: str) -> Values:
    if (values := table.numbers_if_any(column)) is None or np.isnan(values).any():
        return read_times(table.grids, column)
    return values


def _unit_notes(
    clients: list[str], owners: Values, x: Values, described: list[Column]
) -> list[str]:
    if not 1 < len(clients) <= _MOST_COMPARED:
        return []
    return unit_notes({c: Profile.of(described, x[owners == c], None) for c in clients})
