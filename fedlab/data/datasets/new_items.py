"""A Dataset or an array to predict for, read as the run's own items were."""

from functools import partial
from typing import Any

import numpy as np
import torch

from fedlab.config.schema import Config
from fedlab.core import global_rng
from fedlab.data.arrays import inputs_of
from fedlab.data.datasets import items, sources
from fedlab.data.datasets.reader import ItemReader
from fedlab.data.lazy import LazyShards
from fedlab.data.new_samples import NewSamples, require_shape
from fedlab.readers.layout import Field, SampleLayout
from fedlab.support.errors import InputError


def new_items(
    given: Any, config: Config, shape: tuple[int, ...], layout: SampleLayout
) -> NewSamples:
    reader = ItemReader(sources.sources_in(given, "The data"), "The data", labelled=False)
    if not layout.inputs:  # the run read files
        with global_rng.seeded(0), reader.blaming(0):
            first = reader.item(0)
            own = items.as_array(first[0] if isinstance(first, tuple | list) else first).shape
        layout = layout.model_copy(update={"inputs": [Field(name="0", shape=own)]})
    reader.expect(layout, [], config.dtype)
    numbers = np.arange(count := int(reader.starts[-1]))
    reader.survey(numbers[:1])
    if reader.draws:
        raise InputError(
            "The Dataset draws random numbers, so its predictions would be those of changed "
            "samples. Switch its random transforms off."
        )
    blank = torch.zeros(count, dtype=getattr(torch, config.dtype), device=config.device)
    as_inputs = partial(inputs_of, config.dtype, 1.0, getattr(config.data, "pool", 1))
    store = LazyShards(blank, blank, np.array([count]), reader, numbers, blank, as_inputs, None)
    require_shape("the data", store.shape, shape)
    sizes = zip((name for name, _ in reader.sources), np.diff(reader.starts))
    pairs = [(name, row) for name, size in sizes for row in range(size)]
    if not reader.sources[0][0]:
        return NewSamples(store, numbers.tolist())
    return NewSamples(store, [f"{name}:{row}" for name, row in pairs], [name for name, _ in pairs])
