"""How a module's outputs become a task's logits."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedlab.core import global_rng
from fedlab.models.inputs import Adapter
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError, listing

_USUAL_NAMES = ("logits", "out", "output", "prediction", "pred")


@dataclass(frozen=True)
class OutputForm:
    """What a module returns for one sample.

    A task reads one flat row of logits. Those of a sequence lie position by position, and those
    of an image class by class, as is usual for each.
    """

    shape: tuple[int, ...]
    outputs: int  # for each position
    is_lone: bool = False  # whether one output stands for the second of two classes
    is_transposed: int = 0  # if its axes are the other way round, the length of the first
    are_rivals: bool = True  # False if each output is a label of its own

    def logits(self, outputs: Tensor, are_probabilities: bool) -> Tensor:
        """Convert `outputs` [..., numbers].

        The softmax of log p is p itself, or p over its sum if each class has a sigmoid of its own.
        """
        if self.is_transposed:
            outputs = outputs.unflatten(-1, (self.is_transposed, -1)).mT.flatten(-2)
        if not are_probabilities:
            return torch.cat([torch.zeros_like(outputs), outputs], -1) if self.is_lone else outputs
        tiny = torch.finfo(outputs.dtype).tiny
        if not self.are_rivals:
            return outputs.clamp(min=tiny).log() - (1 - outputs).clamp(min=tiny).log()
        if self.is_lone:
            outputs = torch.cat([1 - outputs, outputs], -1)
        return outputs.clamp(min=tiny).log()

    def from_class_logits(self, logits: Tensor, are_probabilities: bool) -> Tensor:
        """Return what a classifier would have returned for these logits."""
        if self.is_lone:
            logits = logits[..., 1:] - logits[..., :1]
        if are_probabilities:
            logits = logits.sigmoid() if self.is_lone else logits.softmax(-1)
        return logits.reshape(*logits.shape[:-1], *self.shape)


def form_of(shape: tuple[int, ...], layout: SampleLayout) -> OutputForm | None:
    """Return None if outputs of this shape do not fit the layout."""
    wanted, positions, count = layout.outputs, layout.positions, math.prod(layout.positions)
    if layout.kind == "any":
        return OutputForm(shape, math.prod(shape))
    are_rivals = layout.kind == "classes"
    if not are_rivals and shape == layout.target.shape and math.prod(shape) == layout.width:
        return OutputForm(shape, wanted, are_rivals=False)
    widths = {
        False: shape[0] if shape and shape[1:] == positions else 0,
        True: shape[-1] if shape and shape[:-1] == positions else 0,
    }
    for classes_last in (layout.is_causal, not layout.is_causal):
        width = 1 if shape == positions else widths[classes_last]
        if width == 1 and wanted == 2 and are_rivals and not layout.is_causal:
            return OutputForm(shape, wanted, is_lone=True)
        if width == wanted or (width > wanted and layout.may_be_wider):
            is_turned = classes_last != layout.is_causal and count > 1
            first = (count if classes_last else width) * is_turned
            return OutputForm(shape, width, is_transposed=first, are_rivals=are_rivals)
    if shape == (layout.width,) and not layout.is_causal:  # as from dense layers
        return OutputForm((wanted, *positions), wanted, are_rivals=are_rivals)
    return None


@dataclass(frozen=True)
class _Picking(Adapter):
    """Takes the prediction out of a tuple, a dict or an object with attributes."""

    keys: tuple[Any, Any]  # in evaluation and in training; None for a tensor

    def __call__(self, module: nn.Module, inputs: Any, outputs: Any) -> Any:
        key = self.keys[module.training]
        return outputs if key is None else _parts(outputs)[key]


def adapt_outputs(
    label: str, module: nn.Module, samples: Tensor, layout: SampleLayout, chosen: int | str | None
) -> bool:
    """Have the module return its prediction alone. Return whether it has further outputs."""
    with torch.no_grad():
        found = [module.eval()(samples.clone())]
        with global_rng.seeded(0):
            found.append(deepcopy(module).train()(samples.clone()))
    if chosen is not None and chosen not in _parts(found[0]) and chosen not in _parts(found[1]):
        raise InputError(
            f"model.output={chosen}, but it returns {listing(_parts(found[0])) or 'a tensor'}."
        )
    candidates = [
        [chosen] if chosen in _parts(each) else _keys_of(each, len(samples), layout)
        for each in found
    ]
    if len(candidates[0]) > 1:
        raise InputError(
            f"The outputs {listing(candidates[0])} of the model {label} could each be its "
            f"prediction. Name it, as in model.output={candidates[0][-1]}."
        )
    scoring, training = (next(iter(keys), None) for keys in candidates)
    if has_more := (scoring, training) != (None, None):
        module.register_forward_hook(_Picking((scoring, training)))
    return has_more


def _parts(outputs: Any) -> Mapping[Any, Any]:
    if isinstance(outputs, Mapping):
        return outputs
    if isinstance(outputs, tuple | list):
        return dict(zip(getattr(outputs, "_fields", range(len(outputs))), outputs))
    return {} if isinstance(outputs, Tensor) else getattr(outputs, "__dict__", {})


def _keys_of(outputs: Any, samples: int, layout: SampleLayout) -> list[Any]:
    """Return the entries that are likeliest to be the prediction."""
    forms = {
        key: form
        for key, value in _parts(outputs).items()
        if isinstance(value, Tensor) and value.is_floating_point() and value.shape[:1] == (samples,)
        if (form := form_of(tuple(value.shape[1:]), layout))
    }
    named = [key for key in _USUAL_NAMES if key in forms]
    exact = [key for key, form in forms.items() if form.outputs == layout.outputs]
    # One logit for two classes may as well be a further output, such as a value or a gate.
    return named[:1] or [key for key in exact if not forms[key].is_lone] or exact or list(forms)


def require_form(
    label: str, outputs: Any, samples: int, layout: SampleLayout, when: str = ""
) -> OutputForm:
    if not isinstance(outputs, Tensor):
        got = "None" if outputs is None else f"a {type(outputs).__name__} that holds none"
    elif not outputs.is_floating_point():
        got = f"a tensor of {outputs.dtype}"
    elif outputs.shape[:1] == (samples,) and (form := form_of(tuple(outputs.shape[1:]), layout)):
        return form
    else:
        got = str(tuple(outputs.shape))
    sides = (layout.outputs, *layout.positions)
    sides = (*layout.positions, layout.outputs) if layout.is_causal else sides
    wanted = {"classes": "one logit per class", "labels": "one logit per label"}.get(
        layout.kind, "one number per sample" if layout.outputs == 1 else "one number per target"
    )
    hint = " If the task is another, set data.task." if layout.task else ""
    raise InputError(
        f"The model {label} should return {wanted}, as a tensor of shape {(samples, *sides)} for "
        f"{samples} samples. It returned {got}{when}.{hint}"
    )
