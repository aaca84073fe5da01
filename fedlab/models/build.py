"""From the `model` section to initialised architectures."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from fedlab.config import schema
from fedlab.errors import InputError, describe
from fedlab.models import builtin, global_rng
from fedlab.models.architecture import Architecture, examine
from fedlab.models.experts.ngram import NgramExpert
from fedlab.models.experts.pretrained import PretrainedExpert
from fedlab.models.experts.transformer import TransformerExpert
from fedlab.randomness import Stream
from fedlab.user_code import load_function

_TRIAL_SAMPLES = 3


def build_architectures(
    config: schema.Config, input_shape: tuple[int, ...], classes: int
) -> list[Architecture]:
    like = torch.empty(0, dtype=getattr(torch, config.dtype), device=config.device)
    samples, outputs = (
        Stream.of(0).uniform((_TRIAL_SAMPLES, *input_shape), like)[0],
        max(classes, 1),
    )
    if "text" in config.model.kinds:  # an expert gives each token's log-probability
        samples, outputs = (2 * samples).long(), input_shape[0]
    architectures = []
    for index, member in enumerate(members_of(config.model)):
        seed = Stream.of(config.seed).child("weights", index).seed()
        with global_rng.seeded(seed), torch.enable_grad():
            label, module = build_module(member, input_shape, max(classes, 1))
            architectures.append(examine(label, module.to(like), samples, outputs))
    return architectures


def members_of(model: schema.Choice) -> Sequence[schema.Choice]:
    if isinstance(model, schema.PretrainedModel):
        return [model.model_copy(update={"source": source}) for source in model.sources]
    return model.members if isinstance(model, schema.MixedModel) else [model]


def build_module(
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
        case schema.SharedLinearModel():
            return f"shared linear, rank {options.rank}", builtin.shared_linear(
                input_shape, options.rank
            )
        case schema.ForecastModel():
            length, variables = input_shape
            return "forecast", builtin.Forecast(length, variables, options.components)
        case schema.NgramModel():
            return f"{options.order}-gram", NgramExpert(options)
        case schema.TransformerModel():
            label = f"transformer {options.layers}x{options.width}"
            return label, TransformerExpert(options, input_shape[0])
        case schema.PretrainedModel():
            return Path(options.source).name, PretrainedExpert(options.source, input_shape[0])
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
