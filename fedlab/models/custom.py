"""What a user's own module needs beyond the checks of every model."""

import inspect
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedlab.config.schema import Config
from fedlab.core.randomness import Stream
from fedlab.models import probes
from fedlab.models.architecture import Architecture, examine
from fedlab.models.build import members_of
from fedlab.models.hooks import GradientHooks
from fedlab.models.weights import GeneralModel
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError, describe, listing
from fedlab.support.user_code import GIVEN, is_given, load_function

_SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention)


class CustomModel(GeneralModel):
    is_external = True

    factory: str
    output: int | str | None = None  # the prediction, among several outputs

    @property
    def label(self) -> str:
        return Path(self.factory).name.removeprefix(GIVEN)

    @property
    def has_own_start(self) -> bool:
        return super().has_own_start or is_given(self.factory)

    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        build, arguments = load_function("model.factory", self.factory), (input_shape, outputs)
        if isinstance(build, nn.Module):
            return _copy_of(self.label, build)
        # A class's own arguments are seldom these two, even if it has two.
        needed = (p for p in inspect.signature(build).parameters.values() if p.default is p.empty)
        is_bare = inspect.isclass(build) and not any(p.kind < p.VAR_POSITIONAL for p in needed)
        given = () if is_bare or not inspect.signature(build).parameters else arguments
        call = f"model.factory: {self.label}({', '.join(map(str, given))})"
        try:
            module = build(*given)
        except Exception as error:
            raise InputError(f"{call} raised {describe(error)}") from error
        if not isinstance(module, nn.Module):
            raise InputError(f"{call} returned {type(module).__name__}, no nn.Module.")
        return _copy_of(self.label, module) if is_given(self.factory) else module

    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        several = [field.shape for field in layout.inputs] if len(layout.inputs) > 1 else None
        module = self.build(several or tuple(samples.shape[1:]), layout.outputs)
        notes = _conversion_notes(self.label, module, samples.dtype)
        module = self.started(module.to(samples))
        return replace(
            examine_custom(self.label, module, samples, layout, config, self.output), notes=notes
        )


def _copy_of(label: str, module: nn.Module) -> nn.Module:
    """The caller's own module is never changed. A copy would lose its parameters' hooks."""
    try:
        copy = deepcopy(module)
    except Exception as error:
        raise InputError(f"The model {label} cannot be copied: {describe(error)}") from error
    for own, theirs in zip(copy.parameters(), module.parameters()):
        own.grad = None
        for hook in (theirs._backward_hooks or {}).values():
            own.register_hook(hook)
        for hook in (theirs._post_accumulate_grad_hooks or {}).values():
            own.register_post_accumulate_grad_hook(hook)
    return copy


def examine_custom(
    label: str,
    module: nn.Module,
    samples: Tensor,
    layout: SampleLayout,
    config: Config,
    output: int | str | None,
) -> Architecture:
    """Examine the module, and refuse it if its scores could not be trusted."""
    found = examine(label, module, samples, layout, output)
    if config.protocol == 1:
        return found
    if found.takes_indices and not layout.inputs:
        samples = 2 * samples  # below 1, every index is 0
    _require_independent_samples(label, module, samples, is_given_object=_is_given(config))
    if layout.is_causal and probes.looks_ahead(module, samples, layout.positions[0], found.form):
        raise InputError(
            f"In the model {label}, an output depends on later tokens, so it could read the token "
            "that it should predict. Use a causal mask, and no bidirectional layer."
        )
    if layout.kind == "numbers":
        found = replace(found, never_negative=probes.output_range(module, samples, False)[0] >= 0)
    elif layout.kind != "any":
        scoring, training = (
            probes.returns_probabilities(module, samples, t) for t in (False, True)
        )
        found = replace(found, probabilities=(scoring, training))
    found = found.with_frozen(probes.constant_parameters(module, samples))
    if hooks := GradientHooks.of(module):
        found = replace(found, module=found.copy_module(), gradient_hooks=hooks)
        _try_hooks(found, hooks)
    return found


def _is_given(config: Config) -> bool:
    return any(is_given(getattr(each, "factory", "")) for each in members_of(config.model))


def _conversion_notes(label: str, module: nn.Module, dtype: torch.dtype) -> tuple[str, ...]:
    types = {weight.dtype for weight in module.parameters()}
    if any(each.is_complex for each in types):
        raise InputError(
            f"The model {label} has complex weights, and fedlab trains real ones. Store them as "
            "pairs of real numbers, and use torch.view_as_complex in forward."
        )
    # torch's default type says nothing about what the user wants.
    chosen = sorted(str(each) for each in types - {dtype, torch.float32} if each.is_floating_point)
    if not chosen:
        return ()
    note = (
        f"The model {label} has weights in {listing(chosen)}. They are converted to {dtype}, in "
        "which the run trains, scores and saves them. The key dtype is float32 or float64."
    )
    return (note.replace("torch.float", "float").replace("torch.bfloat", "bfloat"),)


def _require_independent_samples(
    label: str, module: nn.Module, samples: Tensor, is_given_object: bool
) -> None:
    # The copy of a given module is faithful to a copy of itself, though both reach the original.
    is_astray = is_given_object and probes.uses_foreign_weights(module, samples)
    if is_astray or not probes.copy_is_faithful(module, samples):
        raise InputError(
            f"The model {label} reaches its own layers or weights through a lambda, a nested "
            "function or a global variable. Each client's copy of it would then use the original's "
            "weights, which never train. Make that function or hook a method of the module."
        )
    if not probes.is_repeatable(module, samples):
        raise InputError(
            f"The model {label} gives another output when it evaluates the same samples again, so "
            "a sample's output would depend on the samples before it. Keep nothing from one call "
            "to the next, such as a hidden state or a random generator."
        )
    if probes.mixes_samples(module, samples):
        raise InputError(
            f"The model {label} mixes samples: in evaluation, a sample's output depends on the "
            f"others in its batch, so no score or prediction would be its own. {_remedy(module)}"
        )


def _remedy(module: nn.Module) -> str:
    for name, layer in module.named_modules():
        where = f"{name} ({type(layer).__name__})"
        if isinstance(layer, _SEQUENCE_LAYERS) and not layer.batch_first:
            return f"The batch is the first axis, so {where} probably needs batch_first=True."
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and not layer.track_running_stats:
            return f"Give {where} track_running_stats=True, or use GroupNorm or LayerNorm."
    return "Look for a mean, a maximum, a softmax or a reshape across the first axis."


def _try_hooks(architecture: Architecture, hooks: GradientHooks) -> None:
    weights = {name: value[None].clone() for name, value in architecture.weights.items()}
    try:
        hooks.apply(
            weights, {name: torch.ones_like(weights[name]) for name in hooks.names}, Stream.of(0)
        )
    except Exception as error:
        raise InputError(
            f"A gradient hook of the model {architecture.label} raised {describe(error)}"
        ) from error
