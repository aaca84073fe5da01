"""A module together with what a few trial passes reveal about it."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedlab.errors import InputError, describe
from fedlab.models import global_rng
from fedlab.models.dropout import StreamedDropout
from fedlab.models.features import FeatureTap, find_features
from fedlab.payload import Tensors
from fedlab.randomness import Stream


@dataclass(frozen=True, eq=False)
class Architecture:
    label: str
    module: nn.Module  # a template: it is copied, and never run or changed
    input_shape: tuple[int, ...]
    takes_tokens: bool
    takes_indices: bool  # its inputs are turned into whole numbers on their way in
    weights: Tensors  # initial parameters and buffers, a tied one under its first name only
    aliases: dict[str, str]  # each name in the state_dict, and its name in `weights`
    trainable: tuple[str, ...]
    moving: tuple[str, ...]  # buffers that training changes
    features: FeatureTap | None
    signature: list[float]  # some initial outputs, by which an edited module is noticed
    min_batch: int  # 2 if training needs batch statistics
    has_dropout: bool
    draws_globally: bool  # has randomness of its own besides F.dropout
    differentiable: bool  # with respect to its input

    @property
    def size(self) -> int:
        return sum(value.numel() for value in self.weights.values())

    @property
    def feature_width(self) -> int | None:
        return self.features.width if self.features else None

    def state_dict(self, weights: Tensors) -> Tensors:
        """`weights` under all of the module's own names, ready for `load_state_dict`."""
        return {
            name: weights[first].clone() for name, first in self.aliases.items() if first in weights
        }


def examine(label: str, module: nn.Module, samples: Tensor, classes: int) -> Architecture:
    """Runs `module` on a few `samples`, and refuses it if it is no classifier for them."""
    try:
        takes_indices = _feed_indices_if_needed(module, samples)
        with torch.no_grad():
            logits = module.eval()(samples.clone())  # also gives lazy layers their shapes
        trial = deepcopy(module)
        shapes = [(len(samples), classes), *[(len(samples),)] * (classes == 1)]
        if not isinstance(logits, Tensor) or logits.shape not in shapes:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            wanted = "one logit per class" if classes > 1 else "one number per sample"
            raise InputError(
                f"The model {label} should return {wanted}, as a tensor of shape "
                f"{(len(samples), classes)} for {len(samples)} samples. It returned {got}."
            )
        features = find_features(trial, samples) if samples.is_floating_point() else None
        signature = _signature(trial, samples)
        has_dropout, draws_globally = _find_randomness(trial, samples)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model {label} fails on a batch of shape {tuple(samples.shape)}: {describe(error)}"
        ) from error

    tensors = module.state_dict(keep_vars=True)
    if odd := [name for name, value in tensors.items() if not isinstance(value, Tensor)]:
        raise InputError(f"The model {label} keeps {odd[0]} in its state_dict, which is no tensor.")
    first_names: dict[int, str] = {}
    aliases = {name: first_names.setdefault(id(value), name) for name, value in tensors.items()}
    trainable = tuple(name for name, value in module.named_parameters() if value.requires_grad)
    if not trainable and samples.is_floating_point():  # text may be modelled by counting
        raise InputError(f"The model {label} has no parameter to train.")
    return Architecture(
        label=label,
        takes_tokens=not samples.is_floating_point(),
        takes_indices=takes_indices,
        module=module,
        input_shape=tuple(samples.shape[1:]),
        weights={name: tensors[name].detach().contiguous() for name in first_names.values()},
        aliases=aliases,
        trainable=trainable,
        moving=tuple(
            name
            for name, after in trial.named_buffers()
            if name in tensors and not torch.equal(tensors[name], after)
        ),
        features=features,
        signature=signature,
        min_batch=1 if _trains_on(trial, samples[:1]) else 2,
        has_dropout=has_dropout,
        draws_globally=draws_globally,
        differentiable=_is_differentiable(trial, samples),
    )


def _feed_indices_if_needed(module: nn.Module, samples: Tensor) -> bool:
    """All data is held as floats, which an embedding refuses."""
    try:
        with torch.no_grad():
            module.eval()(samples.clone())
    except RuntimeError as error:
        if "'indices'" not in str(error):
            raise
        module.register_forward_pre_hook(_as_indices)
        return True
    return False


def _as_indices(module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0].long(),)


def _signature(module: nn.Module, samples: Tensor) -> list[float]:
    with torch.no_grad(), StreamedDropout(Stream.of(0)):
        logits = [module.train(training)(samples.clone()) for training in (False, True)]
    firsts = (each.reshape(len(samples), -1)[0, :4] for each in logits)
    return [float(value) for each in firsts for value in each.nan_to_num()]


def _find_randomness(module: nn.Module, samples: Tensor) -> tuple[bool, bool]:
    before = global_rng.snapshot()
    with StreamedDropout(Stream.of(0)) as dropout:
        for training in (False, True):
            module.train(training)(samples.clone())
    return dropout.calls > 0, global_rng.snapshot() != before


def _trains_on(module: nn.Module, samples: Tensor) -> bool:
    try:
        module.train()(samples.clone())
    except (ValueError, RuntimeError, IndexError):
        return False
    return True


def _is_differentiable(module: nn.Module, samples: Tensor) -> bool:
    module.eval().requires_grad_(False)
    try:
        return module(samples.clone().requires_grad_().clone()).requires_grad
    except RuntimeError:  # such as a detour through NumPy
        return False
