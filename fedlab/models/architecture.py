"""A module together with what a few trial passes reveal about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from fedlab.core import global_rng
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.models.backbone import Backbone
from fedlab.models.dropout import StreamedDropout
from fedlab.models.features import FeatureTap, find_features
from fedlab.models.frozen import checksum, sketch
from fedlab.models.hooks import GradientHooks
from fedlab.models.inputs import adapt_inputs
from fedlab.models.outputs import OutputForm, adapt_outputs, require_form
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError, RunError, describe


@dataclass(frozen=True, eq=False)
class Architecture:
    """A model's layout and its initial weights.

    Each weight has one of three roles. A frozen one exists once in a process, inside `module`,
    and is in no stack, message or checkpoint. The others are in `weights`, and a method either
    shares them with the server or keeps them private to each client.
    """

    label: str
    module: nn.Module  # a template: it is copied, and never run or changed
    input_shape: tuple[int, ...]
    takes_tokens: bool
    takes_indices: bool  # its inputs are turned into whole numbers on their way in
    weights: Tensors  # parameters and buffers that are not frozen; a tied one has its first name
    aliases: dict[str, str]  # each name in the state_dict, and its name in `weights`
    trainable: tuple[str, ...]
    moving: tuple[str, ...]  # buffers that training changes
    features: FeatureTap | None
    signature: list[float]  # some initial outputs, by which an edited module is noticed
    min_batch: int  # 2 if training needs batch statistics
    has_dropout: bool
    draws_globally: bool  # has randomness of its own besides F.dropout
    differentiable: bool  # with respect to its input
    form: OutputForm
    has_more_outputs: bool  # whether the module returns its prediction among other things
    scaling: tuple[Tensor, Tensor] | None = None  # the mean and the spread that inputs lose
    runs_alone: str = ""  # why the run's keys allow no stack, if they do not
    # What further trials reveal about a user's module.
    probabilities: tuple[bool, bool] = (False, False)  # it returns them in evaluation; in training
    never_negative: bool = False
    gradient_hooks: GradientHooks | None = None
    notes: tuple[str, ...] = ()
    frozen: Tensors = field(default_factory=dict)  # the module's own parameters, and no copies
    frozen_checksum: int | None = None  # None if the module is known to leave them alone
    backbone: Backbone | None = None

    @property
    def size(self) -> int:
        return sum(value.numel() for value in (self.frozen | self.weights).values())

    @property
    def parameters(self) -> Tensors:
        """The initial values of the weights that train."""
        return {name: self.weights[name] for name in self.trainable}

    @cached_property
    def head(self) -> frozenset[str]:
        """The names of the weights of the last nn.Linear layer that the module runs."""
        module, calls = self.copy_module().eval(), list[str]()
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_hook(lambda *_, name=name: calls.append(f"{name}."))
        with torch.no_grad():
            module(self.weights[self.trainable[0]].new_zeros(2, *self.input_shape))
        # A weight that is tied to an earlier layer goes by that layer's name, so it is left out.
        return frozenset(name for name in self.weights if calls and name.startswith(calls[-1]))

    def require_body_and_head(self, who: str = "This method") -> None:
        if {name in self.head for name in self.trainable} != {False, True}:
            raise InputError(
                f"{who} needs a model that trains a last nn.Linear layer and something before "
                f"it. The model {self.label} does not."
            )

    def split(self, chosen: Callable[[str], bool]) -> tuple[Tensors, Tensors]:
        """Return the initial weights whose names are not `chosen`, and those whose names are."""
        second = {name: weight for name, weight in self.weights.items() if chosen(name)}
        return {name: w for name, w in self.weights.items() if name not in second}, second

    def copy_module(self) -> nn.Module:
        """Return a copy of the module that shares its frozen weights."""
        return deepcopy(self.module, {id(weight): weight for weight in self.frozen.values()})

    def with_frozen(self, names: Iterable[str]) -> Architecture:
        frozen: Tensors = {name: self.module.get_parameter(name) for name in names}
        weights = self.split(frozen.__contains__)[0]
        return replace(self, weights=weights, frozen=frozen, frozen_checksum=checksum(frozen))

    @cached_property
    def frozen_sketch(self) -> list[float]:
        if self.backbone:
            return [float(int(self.backbone.digest[n : n + 8], 16)) for n in range(0, 32, 8)]
        return sketch(self.frozen)

    def require_frozen_unchanged(self) -> None:
        if self.frozen_checksum is not None and checksum(self.frozen) != self.frozen_checksum:
            raise RunError(
                f"The model {self.label} changed a parameter that has requires_grad=False. All "
                "clients share those. To train it later, pass it unfrozen and freeze it in your "
                "loop. If the model itself changes it, make it a buffer with register_buffer"
            )

    @property
    def feature_width(self) -> int | None:
        return self.features.width if self.features else None

    def logits(self, outputs: Tensor, training: bool) -> Tensor:
        """Return the module's `outputs` [..., numbers] as the task reads them."""
        return self.form.logits(outputs, self.probabilities[training])

    def normalised(self, x: Tensor) -> Tensor:
        """It is part of the network, so that an attack's radius is in the data's own units."""
        return x if self.scaling is None else (x - self.scaling[0]) / self.scaling[1]

    def state_dict(self, weights: Tensors) -> Tensors:
        """Return `weights` and the frozen ones, as the module's `load_state_dict` takes them."""
        whole = self.frozen | weights
        return {
            name: whole[first].clone() for name, first in self.aliases.items() if first in whole
        }


def examine(
    label: str,
    module: nn.Module,
    samples: Tensor,
    layout: SampleLayout,
    output: int | str | None = None,
) -> Architecture:
    """Run `module` on a few `samples`, and refuse it if its outputs do not fit the `layout`."""
    try:
        takes_indices = adapt_inputs(module, samples, layout)  # also shapes lazy layers
        has_more_outputs = adapt_outputs(label, module, samples, layout, output)
        trial = deepcopy(module)
        features = find_features(trial, samples) if samples.is_floating_point() else None
        with torch.no_grad(), StreamedDropout(Stream.of(0)):
            outputs = [trial.train(training)(samples.clone()) for training in (False, True)]
        form = require_form(label, outputs[0], len(samples), layout)
        if (
            require_form(label, outputs[1], len(samples), layout, " in training").outputs
            != form.outputs
        ):
            raise InputError(f"The model {label} returns another shape in training.")
        firsts = (each.reshape(len(samples), -1)[0, :4] for each in outputs)
        signature = [float(value) for each in firsts for value in each.nan_to_num()]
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
        form=form,
        has_more_outputs=has_more_outputs,
    )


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
