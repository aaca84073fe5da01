"""Poses the task of a table of texts, and turns them into the run's model's tokens."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.config.schema import Config
from fedlab.data.keys import FileData
from fedlab.data.new_samples import NewSamples, clients_in
from fedlab.data.own_files import by_client, find_files
from fedlab.data.tables.pooled import Pooled
from fedlab.data.tables.texts import inputs_in, read_texts
from fedlab.models.pretrained.keys import PretrainedKeys
from fedlab.models.pretrained.tokenizing import Tokenizer, Tokens
from fedlab.readers.dataset import Dataset, Samples
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError


def tokenizer_of(config: Config) -> Tokenizer:
    assert isinstance(config.model, PretrainedKeys)
    return Tokenizer(config.model)


def tokenized(config: Config, dataset: Dataset) -> Dataset:
    assert dataset.texts is not None
    assert isinstance(config.model, PretrainedKeys)
    (inputs, answers, places), tokenizer = dataset.texts, tokenizer_of(config)
    layout, notes = None, []
    if answers is None:
        x, cut = tokenizer.for_classifier(inputs)
    else:
        task = "instructions" if getattr(config.data, "prompt", None) else "language_modelling"
        layout = SampleLayout(task=task, kind="numbers", is_causal=True)
        if task == "instructions":
            given, counted = tokenizer.prompts(inputs), tokenizer.answers(answers)
            _require_room(tokenizer, given, places, "none of its answer would be left")
            if long := sum(len(each) > config.model.new_tokens for each in counted):
                notes.append(
                    f"{long:,} of {len(inputs):,} answers have more than model.new_tokens="
                    f"{config.model.new_tokens} tokens, so no generated answer can match them."
                )
        else:
            texts = tokenizer.openings(inputs)
            given, counted = (
                [t[:1] for t in texts],
                [[*t[1:], tokenizer.endings[-1]] for t in texts],
            )
        x = tokenizer.rows(given, counted)
        cut = sum(len(one) + len(other) > tokenizer.length for one, other in zip(given, counted))
    notes += _truncation_note(cut, len(inputs), tokenizer)

    def with_tokens(samples: Samples) -> Samples:
        return replace(samples, x=x[samples.x])

    train, test = with_tokens(dataset.train), dataset.test and with_tokens(dataset.test)
    return replace(dataset, train=train, test=test, layout=layout, texts=None, notes=notes)


def new_texts(source: Path | Any, config: Config) -> NewSamples:
    """Read the texts to predict for, from a table or from a list."""
    options, notes, clients = config.data, list[str](), None
    assert isinstance(options, FileData)
    if isinstance(source, Path):
        kind, files = find_files(source, True)
        if kind != "table":
            raise InputError(f"This run learnt from a table of texts, and {source} is not one.")
        named = by_client(files) if source.is_dir() else {"": source}
        grids = list(read_texts(named, options, notes).values())
        texts = [text for grid in grids for text in inputs_in(grid, options)]
        rows: Any = [f"{g.path.name}:{n}" if source.is_dir() else n for g in grids for n in g.rows]
        clients = clients_in(Pooled(grids, "auto", ()), source, config)
    elif _is_a_series(source) and len(source) and all(isinstance(t, str) for t in source):
        texts, rows = [text.strip() for text in source], list(range(len(source)))
    else:
        raise InputError(
            "This run learnt from texts, so name a file of them, or give a list of at least one."
        )
    places = [f"{source}, row {row}" if isinstance(source, Path) else f"Text {row}" for row in rows]
    if "" in texts:
        raise InputError(f"{places[texts.index('')]} has no text.")
    x: NDArray[Any]
    tokenizer = tokenizer_of(config)
    if options.labels:
        x, cut = tokenizer.for_classifier(texts)
        notes += _truncation_note(cut, len(texts), tokenizer)
    else:
        given = tokenizer.prompts(texts) if options.prompt else tokenizer.openings(texts)
        _require_room(tokenizer, given, places, "there is no room to go on")
        x = tokenizer.rows(given, [[]] * len(given))
    return NewSamples(x.astype(np.float32), rows, clients, notes)


def _is_a_series(source: Any) -> bool:
    return isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 1


def _require_room(
    tokenizer: Tokenizer, given: Sequence[Tokens], places: Sequence[str], outcome: str
) -> None:
    if long := [row for row, tokens in enumerate(given) if len(tokens) >= tokenizer.length]:
        more = f" So it is for {len(long) - 1:,} more rows." * (len(long) > 1)
        raise InputError(
            f"{places[long[0]]}: the input has {len(given[long[0]]):,} tokens, so under "
            f"model.length={tokenizer.length} {outcome}.{more} The longest has "
            f"{max(map(len, given)):,}. Raise model.length, or shorten those rows."
        )


def _truncation_note(cut: int, texts: int, tokenizer: Tokenizer) -> list[str]:
    note = f"{cut:,} of {texts:,} texts were cut to model.length={tokenizer.length} tokens."
    return [note] * bool(cut)
