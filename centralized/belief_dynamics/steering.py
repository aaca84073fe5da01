"""A direction between two kinds of text, added to the output of one decoder block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from centralized.arguments import require
from centralized.language import LanguageModel
from centralized.language.progress import shown
from fedlab.config.schema import Count, Whole
from fedlab.core import saving
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError, RunError

_KIND = "steering vector"


@dataclass(frozen=True, eq=False)
class SteeringVector:
    direction: Tensor
    layer: int  # the block, from 0, to whose output it is added

    def save(self, path: saving.File) -> None:
        saving.save(path, _KIND, vars(self))

    @classmethod
    def load(cls, path: saving.File) -> "SteeringVector":
        return cls(**saving.load(path, _KIND))


def blocks_of(model: Any) -> nn.ModuleList:
    model = model.model if isinstance(model, LanguageModel) else model
    if not isinstance(model, nn.Module) or not hasattr(model, "config"):
        raise InputError(f"This takes a loaded Hugging Face model, not a {type(model).__name__}.")
    whole: Any = model
    config = whole.config.get_text_config()
    decoder = whole if config is whole.config else whole.get_decoder()  # not an image's encoder
    for module in decoder.modules():
        if isinstance(module, nn.ModuleList) and len(module) == config.num_hidden_layers:
            return module
    raise InputError(f"{type(model).__name__} is not supported: it has no list of decoder blocks.")


@contextmanager
def _hooked(model: Any, layer: int, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    require(Whole, layer=layer)
    if layer >= len(blocks := blocks_of(model)):
        raise InputError(f"There is no layer {layer}: the model's are 0 to {len(blocks) - 1}.")

    def hook(_: nn.Module, __: Any, output: Any) -> Any:
        return change(output) if isinstance(output, Tensor) else (change(output[0]), *output[1:])

    with blocks[layer].register_forward_hook(hook):
        yield


@contextmanager
def steer(model: Any, vector: SteeringVector, magnitude: float) -> Iterator[None]:
    """h + magnitude * direction, at every position. A cache from another magnitude is invalid."""
    require(float, magnitude=magnitude)

    def shift(states: Tensor) -> Tensor:
        if vector.direction.shape != states.shape[-1:]:
            raise InputError(
                f"The vector has the shape {tuple(vector.direction.shape)}, and the model's states "
                f"have {states.shape[-1]} numbers."
            )
        return states + (magnitude * vector.direction).to(states)

    with _hooked(model, vector.layer, shift):
        yield


def steering_vector(
    model: Any,
    pairs: Sequence[tuple[str, str]],
    layer: int,
    *,
    batch_size: int = 8,
    progress: bool = True,
) -> SteeringVector:
    """The mean state at the last token of each pair's first text, minus that of its second."""
    return steering_vectors(LanguageModel.of(model), pairs, [layer], batch_size, progress)[0]


def steering_vectors(
    model: LanguageModel,
    pairs: Sequence[tuple[str, str]],
    layers: Sequence[int],
    batch_size: int,
    progress: bool = False,
) -> list[SteeringVector]:
    require(Count, batch_size=batch_size)
    if not len(pairs) or any(
        isinstance(pair, str) or len(pair) != 2 or not all(pair) for pair in pairs
    ):
        raise InputError("This takes a list of pairs of texts: with the concept, and without.")
    rows = [model.encode(text) for pair in pairs for text in pair]
    require_room(model.model, max(map(len, rows)), "The longest text of the pairs")
    lasts: list[int] = []
    states: list[list[Tensor]] = [[] for _ in layers]

    def reader(found: list[Tensor]) -> Callable[[Tensor], Tensor]:
        def read(output: Tensor) -> Tensor:
            found.append(output[range(len(lasts)), lasts].cpu().double())
            return output

        return read

    with ExitStack() as hooks:
        for layer, found in zip(layers, states):
            hooks.enter_context(_hooked(model, layer, reader(found)))
        for start in shown(range(0, len(rows), batch_size), "Reading states", progress):
            lasts[:] = [len(row) - 1 for row in rows[start : start + batch_size]]
            model.logits(rows[start : start + batch_size], 1)
    if any(sum(map(len, found)) != len(rows) for found in states):
        raise InputError(
            f"{type(model.model).__name__} is not supported: a block does not run once."
        )
    directions = [(each[::2] - each[1::2]).mean(0).float() for each in map(torch.cat, states)]
    if not all(each.isfinite().all() for each in directions):
        raise RunError("The model's states are not finite. Try bfloat16 or float32.")
    return [SteeringVector(direction, int(layer)) for direction, layer in zip(directions, layers)]
