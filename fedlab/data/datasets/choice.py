"""The keys of `data=custom`, and the way from its Datasets to samples that can be split."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.config.schema import Config
from fedlab.core import global_rng
from fedlab.data.datasets import items, sources
from fedlab.data.datasets.reader import ItemReader
from fedlab.data.datasets.windows import overlap_of
from fedlab.data.file_data import as_one_client
from fedlab.data.keys import TaskKeys
from fedlab.readers import hashing
from fedlab.readers.dataset import Dataset, OwnData, Samples
from fedlab.readers.files import in_order
from fedlab.readers.layout import SampleLayout
from fedlab.readers.npz import is_a_group
from fedlab.readers.scanning import scanned
from fedlab.readers.targets import TargetFacts
from fedlab.support.errors import InputError, describe, listing
from fedlab.support.user_code import load_function

_WINDOWS = 8  # consecutive items in which an overlap is sought
_UNSEEDED = (
    "The Dataset draws from a random generator of its own, which fedlab cannot seed. So this run "
    "will not repeat exactly. Draw from the global generators of torch, NumPy or Python instead."
)
_UNCOMPARED = (
    "fedlab could not read the training items without their random transform, so it may miss test "
    "samples that are among them. It can if the transform is an attribute that may be None."
)
_TRANSFORMED = (
    "The Dataset draws random numbers, and the held-out samples come from it too. So they are "
    "scored with its random transforms. To score without them, give a test set of its own."
)


class CustomData(TaskKeys):
    needs_path = False

    factory: str
    inputs: list[str]
    client: str | None
    group: str | None

    def require_stated(self, where: str) -> None:
        self.require_task(where)

    def load(
        self, config: Config, own: OwnData | None, real_targets: bool
    ) -> tuple[Dataset, None, list[str]]:
        train, test = sources.train_and_test(self._built(config, own.path if own else self.path))
        if strangers := [name for name in test if name and name not in train]:
            raise InputError(f"These clients have a test set alone: {listing(strangers)}.")
        named = {"The data": train, "The test set": test}
        readers = [ItemReader(each, what) for what, each in named.items() if each]
        notes = list[str]()
        layout, group = self._layout(readers[0], notes)
        for reader in readers:
            reader.expect(layout, [name for name in (group, self.client) if name], config.dtype)
        parts = self._samples(readers, config.dtype, notes)
        clients, parts = self._with_clients(readers, parts)
        classes, parts = _with_classes(readers, parts)
        if group:
            groups = (hashing.of_texts(map(str.casefold, each.noted[group])) for each in readers)
            parts = [replace(part, group=own) for part, own in zip(parts, groups)]
        dataset = Dataset(
            *(parts[0], parts[1] if test else None, classes, clients),
            grouped_by=group or "group",
            layout=layout,
        )
        if not test or self.validation:
            dataset = _with_windows(dataset, readers[0], notes)
            notes += [_TRANSFORMED] * (readers[0].draws and not test)
        notes += [_UNSEEDED] * (not all(reader.is_repeatable for reader in readers))
        if real_targets:
            dataset = _with_one_number(dataset)
        return as_one_client(dataset, own) if own else dataset, None, notes

    def _built(self, config: Config, path: str | Path | None) -> Any:
        build, name = load_function("data.factory", self.factory), Path(self.factory).name
        arguments = [] if path is None else [str(path)]
        try:
            inspect.signature(build).bind(*arguments)
        except TypeError:
            wanted = "takes a path, so set data.path" if path is None else "should take a path"
            raise InputError(f"data.factory: {name} {wanted}.") from None
        try:
            with global_rng.seeded(config.partition_seed):
                return build(*arguments)
        except Exception as error:
            raise InputError(f"data.factory: {name} raised {describe(error)}") from error

    def _layout(self, reader: ItemReader, notes: list[str]) -> tuple[SampleLayout, str | None]:
        """Also return the field that names each item's group."""
        with global_rng.seeded(0), reader.blaming(0):
            first = reader.item(0)
            fields = [str(name) for name in first] if isinstance(first, Mapping) else []
            taken = (*self.labels, *self.inputs, self.client)
            likely = (
                n
                for n in fields
                if is_a_group(n) and n not in taken and not items.as_array(first[n]).ndim
            )
            group = None if self.group == "none" else self.group or next(likely, None)
            for key, name in (
                ("group", group),
                ("client", self.client),
                ("label", self.label and self.labels[0]),
            ):
                if name and name not in fields:
                    raise InputError(f"it should be a dict with the field {name} (data.{key}).")
            layout = items.layout_of(first, self.inputs, self.labels, [group, self.client])
        if fields:
            inputs = listing(each.name for each in layout.inputs)
            target = f", and the target is {listing(layout.names)}" * bool(layout.names)
            if len(fields) > 2 and not self.inputs:
                notes.append(
                    f"The inputs are {inputs}{target}. data.inputs and data.label change that."
                )
        lacks_a_target = layout.nesting == "bare" or (fields and not layout.names)
        if lacks_a_target and self.task not in ("next_token", "custom"):
            raise InputError(
                "The items have no target. Return (input, target), or name the target's field "
                "with data.label. For a language model, set data.task=next_token."
            )
        return layout.model_copy(update={"ignored": self.ignored}), group

    def _samples(self, readers: list[ItemReader], dtype: str, notes: list[str]) -> list[Samples]:
        whole = [_in_memory(reader, self.ignored, dtype) for reader in readers]
        if all(whole):
            return [samples for samples in whole if samples]

        def scan(reader: ItemReader) -> Samples:
            numbers = np.arange(reader.starts[-1])
            reader.noted.clear()
            return scanned(Samples(numbers, 0 * numbers, reader=reader, item=numbers), self.ignored)

        parts = list(map(scan, readers))
        train, test = readers[0], readers[1] if len(readers) > 1 else None
        if train.is_repeatable and not train.draws:
            return parts
        # A random transform would hide that two samples are copies.
        plain, known, seed = train.untransformed(test), parts[-1].content, None
        is_shown = test and plain and plain.seed_that_shows(known, 1) is not None
        if test and train.is_repeatable and not is_shown:
            seed = train.seed_that_shows(known)
        if seed:
            train.survey_seed = seed
            parts[0] = scan(train)
        elif seed is None and plain:
            shown = scan(plain)
            parts[0] = replace(parts[0], x=shown.x, content=shown.content)
        elif seed is None:
            parts[0] = replace(parts[0], content=None)
            notes += [_UNCOMPARED] * bool(test)
        return parts

    def _with_clients(
        self, readers: list[ItemReader], parts: list[Samples]
    ) -> tuple[list[str] | None, list[Samples]]:
        clients = [name for name, _ in readers[0].sources if name]
        if self.client:
            if clients:
                raise InputError("There is a Dataset for each client, so leave out data.client.")
            clients = in_order({name for each in readers for name in each.noted[self.client]})
        places, owned = {name: place for place, name in enumerate(clients)}, []
        for reader, part in zip(readers, parts):
            if self.client:
                owners = np.array([places[name] for name in reader.noted[self.client]])
                part = replace(part, client=owners)
            elif reader.sources[0][0]:
                owners = np.repeat(
                    [places[name] for name, _ in reader.sources], np.diff(reader.starts)
                )
                part = replace(part, client=owners)
            owned.append(part)
        return clients or None, owned


def _in_memory(reader: ItemReader, ignored: int, dtype: str) -> Samples | None:
    """Return the samples of plain TensorDatasets. Their faults are left for a scan to name."""
    layout, xs, ys = reader.layout, [], []
    for start, (_, dataset) in zip(reader.starts, reader.sources):
        if not len(dataset):
            continue
        if not (tensors := sources.tensors_of(dataset)):
            return None
        reader.read(np.array([start]), 0)  # holds its shapes and types to the first Dataset's
        arrays = [items.as_array(each) for each in tensors]
        own = [arrays[int(field.name)].reshape(len(dataset), -1) for field in layout.inputs]
        xs.append(own[0] if len(own) == 1 else np.concatenate(own, 1))
        ys.append(arrays[-1])
    x, y = np.concatenate(xs).reshape(-1, *reader.shape), np.concatenate(ys)
    if not np.isfinite([x.min(), x.max(), y.min(), y.max()]).all():
        return None
    if dtype == "float32":
        items.require_exact(x, layout)
    facts = TargetFacts.of(y, x, ignored, reader.place)
    return Samples(x, np.zeros(len(x), np.int64), values=y, facts=facts)


def _with_classes(
    readers: list[ItemReader], parts: list[Samples]
) -> tuple[list[str], list[Samples]]:
    """Return the classes' names, if the labels are text or the Datasets know them."""
    layout = readers[0].layout
    if layout.target.dtype == "text":
        classes = in_order({name for reader in readers for name in reader.noted[""]})
        places = {name: place for place, name in enumerate(classes)}
        labels = (np.array([places[name] for name in reader.noted[""]]) for reader in readers)
        return classes, [replace(part, values=own) for part, own in zip(parts, labels)]
    label = layout.names[0] if layout.names else ""
    found = (sources.class_names(each, label) for r in readers for _, each in r.sources)
    named = list(dict.fromkeys(tuple(names) for names in found if names))
    if len(named) > 1:
        raise InputError(
            f"One Dataset has the classes {listing(named[0])}, and another {listing(named[1])}. So "
            "a label would mean different things. Give all of them one list of classes."
        )
    return list(named[0]) if named else [], parts


def _with_windows(dataset: Dataset, reader: ItemReader, notes: list[str]) -> Dataset:
    longest, field = int(np.diff(reader.starts).argmax()), reader.layout.inputs[0]
    x = reader.read(np.arange(*reader.starts[longest : longest + 2])[:_WINDOWS], 0)[0]
    first = x.reshape(len(x), -1)[:, : field.size].reshape(len(x), *field.shape)
    if dataset.train.group is not None or not (overlap := overlap_of(first)):
        return dataset
    notes.append(
        "Consecutive items overlap, as sliding windows do. So the last ones are held out, less "
        "those that share a part with a training item."
    )
    time = np.arange(len(dataset.train.y), dtype=np.float64)
    return replace(dataset, train=replace(dataset.train, time=time), overlap=overlap)


def _with_one_number(dataset: Dataset) -> Dataset:
    assert dataset.layout is not None
    if dataset.layout.target.size > 1 or dataset.layout.target.dtype == "text":
        raise InputError("This method predicts one number for each sample.")

    def flat(part: Samples) -> Samples:
        return replace(part, values=np.ravel(np.asarray(part.values)))

    test = dataset.test and flat(dataset.test)
    return replace(dataset, train=flat(dataset.train), test=test, classes=[""], layout=None)
