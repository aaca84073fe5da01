"""From the `model` section to initialised architectures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fedlab.config.schema import Augment, Choice, Config
from fedlab.core import global_rng
from fedlab.core.memory import require_memory
from fedlab.core.payload import Tensors, under
from fedlab.core.randomness import Stream
from fedlab.core.tensor_files import read_checked
from fedlab.models.architecture import Architecture, examine
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError
from fedlab.support.images import channels_last

_TRIAL_SAMPLES = 3
_WEIGHT_COPIES = 4  # the template, the server's, a client's, and the client's gradient
_LAYER_BYTES = 10_000  # of the Python objects of one layer
_SIZE_KEYS = ("hidden", "channels", "kernel", "width", "layers")
Shape = tuple[int, ...]
INITIAL_WEIGHTS = "initial.safetensors"
_stored: ContextVar[Tensors | None] = ContextVar("stored", default=None)


class ModelChoice(Choice):
    """The keys of one choice of `model`, and how it is built from them."""

    task: ClassVar[str | None] = None  # the one it is made for; None if it serves the data's own
    is_external: ClassVar[bool] = False  # whether it depends on files that its keys only name
    is_positional: ClassVar[bool] = False  # whether `build` makes outputs for each pixel or token

    @property
    def label(self) -> str:
        return self.name

    @classmethod
    def usual_rate(cls, keys: dict[str, Any], rate: float) -> float:
        """Return the default of train.lr under these keys, given the one in the model's file."""
        return rate

    def image_side(self) -> int | None:
        """Return the size to which it resizes every image, if it does."""
        return None

    def parts(self) -> Sequence["ModelChoice"]:
        """Return the models that are dealt to the clients in turn."""
        return [self]

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        raise NotImplementedError

    def sizes(self, input_shape: Shape, outputs: int) -> tuple[int, int]:
        """Return lower bounds on the number of weights, and of activations for one sample."""
        return 0, 0

    @property
    def has_own_start(self) -> bool:
        """Whether its first weights come from elsewhere than the seed."""
        return False

    def started(self, module: nn.Module) -> nn.Module:
        """Return the module with those weights."""
        return module

    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        """Build the module, and try it on a few made-up `samples`."""
        if len(layout.inputs) > 1:
            raise InputError(
                f"model={self.name} takes one input, and an item has {len(layout.inputs)}. Choose "
                "one with data.inputs, or bring a model of your own."
            )
        if layout.is_causal and not self.is_positional:
            raise InputError(
                f"model={self.name} would read the token that it should predict. Use model=lstm, "
                "or a causal model of your own."
            )
        outputs = layout.outputs if self.is_positional else layout.width
        module = self.started(self.build(tuple(samples.shape[1:]), outputs).to(samples))
        found = examine(self.label, module, samples, layout.model_copy(update={"inputs": []}))
        if layout.kind != "classes" and layout.target.size == layout.width:
            # A user's loss then gets outputs of the shape of its targets.
            return replace(found, form=replace(found.form, shape=layout.target.shape))
        return found


@contextmanager
def starting_as(run_folder: Path) -> Iterator[None]:
    """Have models with a start of their own begin as they did in this run."""
    path = run_folder / INITIAL_WEIGHTS
    if (found := read_checked(path)) is None and path.exists():
        raise InputError(f"{path} is damaged. Delete it, and give the run's first weights again.")
    token = _stored.set(found[0] if found else None)
    try:
        yield
    finally:
        _stored.reset(token)


def stored_start() -> Tensors | None:
    return _stored.get()


def own_starts(config: Config, architectures: list[Architecture]) -> Tensors:
    """Return the content of the file that `starting_as` reads."""
    return {
        f"{index}/{name}": weight
        for index, (member, each) in enumerate(zip(members_of(config.model), architectures))
        if member.has_own_start
        for name, weight in (each.frozen | each.weights).items()
    }


def members_of(model: Choice) -> Sequence[ModelChoice]:
    assert isinstance(model, ModelChoice)
    return model.parts()


def build_architectures(
    config: Config,
    input_shape: Shape,
    classes: int,
    key: str = "",
    layout: SampleLayout | None = None,
) -> list[Architecture]:
    """`key` is what a refusal for lack of memory blames, in place of the model's own keys."""
    like = torch.empty(0, dtype=getattr(torch, config.dtype), device=config.device)
    samples = Stream.of(0).uniform((_TRIAL_SAMPLES, *input_shape), like)[0]
    layout, architectures = layout or SampleLayout.plain(classes), []
    scaling, stored = scaling_of(config.augment, input_shape, like), _stored.get()
    for index, member in enumerate(members_of(config.model)):
        _require_room(config, member, *member.sizes(input_shape, layout.width), key)
        seed = Stream.of(config.seed).child("weights", index).seed()
        token = _stored.set(stored and under(str(index), stored))
        try:
            with global_rng.seeded(seed), torch.enable_grad():
                found = member.architecture(config, samples, layout)
        finally:
            _stored.reset(token)
        architectures.append(_under_the_keys(config, replace(found, scaling=scaling)))
    return architectures


def _under_the_keys(config: Config, found: Architecture) -> Architecture:
    train = config.train
    if found.backbone and (
        train.update
        or config.augment.normalises
        or (found.takes_tokens and (config.augment.crop or config.augment.flip))
    ):
        raise InputError(
            "model=pretrained prepares its own inputs, and trains in fedlab's loop. Leave out "
            "train.update, augment.mean and augment.std, and for texts all of augment."
        )
    if train.update:
        return replace(found, runs_alone="it trains in your own loop")
    if found.has_more_outputs and (train.loss or any(":" in name for name in config.eval.metrics)):
        found = replace(found, runs_alone="your loss or metric gets all of its outputs")
    if found.has_more_outputs and not train.loss:
        note = (
            f"The model {found.label} returns several outputs, and only its prediction has a loss. "
            "A loss of your own gets them all."
        )
        return replace(found, notes=(*found.notes, note))
    return found


def scaling_of(keys: Augment, shape: Shape, like: Tensor) -> tuple[Tensor, Tensor] | None:
    if not keys.normalises:
        return None
    axis = len(shape) - 1 if channels_last(shape) else 0
    channels, view = shape[axis] if len(shape) > 2 else 1, (-1, *[1] * (len(shape) - 1 - axis))
    mean, std = keys.mean or [0.0], keys.std or [1.0]
    if {len(mean), len(std)} - {1, channels}:
        raise InputError(
            f"augment.mean and augment.std need one number, or one for each of {channels} channels."
        )
    return like.new_tensor(mean).view(view), like.new_tensor(std).view(view)


def _require_room(config: Config, model: Choice, weights: int, activations: int, key: str) -> None:
    # On a GPU, only the model as it is built lies in the machine's own memory.
    numbers = _WEIGHT_COPIES * weights + min(config.train.batch_size or 1, 16) * activations
    numbers = numbers if config.device == "cpu" else weights
    needed = numbers * (4 if config.dtype == "float32" else 8)
    needed += _LAYER_BYTES * getattr(model, "layers", 0)
    own = ", ".join(f"model.{k}={getattr(model, k)}" for k in _SIZE_KEYS if hasattr(model, k))
    require_memory(needed, f"A model of {weights:,} weights ({key or own or model.name})")
