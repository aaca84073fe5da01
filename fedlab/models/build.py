"""From the `model` section to initialised architectures."""

from pathlib import Path

import torch
from torch import nn

from fedlab.config import schema
from fedlab.errors import InputError, describe
from fedlab.models import builtin, global_rng
from fedlab.models.architecture import Architecture, examine
from fedlab.randomness import Stream
from fedlab.user_code import load_function

_TRIAL_SAMPLES = 3


def build_architectures(
    config: schema.Config, input_shape: tuple[int, ...], classes: int
) -> list[Architecture]:
    members = (
        config.model.members if isinstance(config.model, schema.MixedModel) else [config.model]
    )
    like = torch.empty(0, dtype=getattr(torch, config.dtype), device=config.device)
    samples = Stream.of(0).uniform((_TRIAL_SAMPLES, *input_shape), like)[0]
    architectures = []
    for index, member in enumerate(members):
        seed = Stream.of(config.seed).child("weights", index).seed()
        with global_rng.seeded(seed), torch.enable_grad():
            label, module = _build(member, input_shape, classes)
            architectures.append(examine(label, module.to(like), samples, classes))
    return architectures


def _build(
    options: schema.Choice, input_shape: tuple[int, ...], classes: int
) -> tuple[str, nn.Module]:
    match options:
        case schema.MlpModel():
            module = builtin.mlp(input_shape, classes, options.hidden, options.dropout)
            return f"mlp {options.hidden}", module
        case schema.CnnModel():
            module = builtin.cnn(input_shape, classes, options)
            return f"cnn {options.channels} {options.hidden}", module
        case schema.CustomModel():
            return Path(options.factory).name, _build_custom(options.factory, input_shape, classes)
    return "linear", builtin.mlp(input_shape, classes, [])


def _build_custom(factory: str, input_shape: tuple[int, ...], classes: int) -> nn.Module:
    build = load_function("model.factory", factory)
    call = f"{Path(factory).name}({input_shape}, {classes})"
    try:
        module = build(input_shape, classes)
    except Exception as error:
        raise InputError(f"model.factory: {call} raised {describe(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"model.factory: {call} returned {type(module).__name__}, no nn.Module.")
    return module
