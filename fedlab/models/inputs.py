"""Hands a module its inputs as the user's Dataset had them. fedlab holds them as floats."""

import inspect
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fedlab.readers.layout import Field, SampleLayout
from fedlab.support.errors import InputError, describe, listing

Call = Literal["keywords", "arguments", "container"]


def fields_of(layout: SampleLayout, x: Tensor) -> dict[str, Tensor]:
    """Return the inputs in the rows of `x` [samples, ...], in their own types and shapes."""
    parts = x.flatten(1).split([field.size for field in layout.inputs], 1)
    return {
        field.name: _typed(part, field).reshape(len(x), *field.shape)
        for field, part in zip(layout.inputs, parts)
    }


def _typed(values: Tensor, field: Field) -> Tensor:
    return values if field.dtype == "float" else values.round().to(getattr(torch, field.dtype))


class Adapter:
    """A hook of fedlab's own. A user's training loop gets the module without these."""


@dataclass(frozen=True)
class _Unpacking(Adapter):
    layout: SampleLayout
    call: Call
    names: tuple[str, ...]  # of the inputs that the module takes as keywords

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
        fields = fields_of(self.layout, args[0])
        if self.call == "keywords":
            return (), {name: fields[name] for name in self.names}
        if self.call == "arguments":
            return tuple(fields.values()), {}
        return (fields if _is_named(self.layout) else list(fields.values()),), {}


class _AsIndices(Adapter):
    def __call__(self, module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        return (inputs[0].long(),)


def adapt_inputs(module: nn.Module, samples: Tensor, layout: SampleLayout) -> bool:
    """Add a hook if the module needs one. Return whether all its inputs become whole numbers."""
    fields = layout.inputs
    are_whole = bool(fields) and all(field.dtype != "float" for field in fields)
    is_one_tensor = len(fields) == 1 and fields[0].dtype == "float" and fields[0].shape
    if not fields or (is_one_tensor and not _is_named(layout)):
        return _feed_indices_if_needed(module, samples)
    errors = []
    for call in _possible_calls(module, layout):
        if is_one_tensor and call == "arguments":  # without a hook it can still run as a chain
            hook = None
        else:
            unpacking = _Unpacking(layout, call, _keywords(module, layout))
            hook = module.register_forward_pre_hook(unpacking, prepend=True, with_kwargs=True)
        try:
            _try(module, samples)
        except Exception as error:
            errors.append(error)
            if hook:
                hook.remove()
        else:
            return are_whole
    if errors and len(fields) == 1:
        raise errors[0]
    if not _is_named(layout):
        cause = f"it raised {describe(errors[0])}" if errors else "its forward takes another number"
        raise InputError(
            f"An item's last entry is its target, so the model gets the {len(fields)} before it, "
            f"and {cause}. Return (input, target), as in (x, (time, event))."
        )
    if errors:
        raise errors[0]
    names = listing(field.name for field in fields)
    raise InputError(
        f"The model's forward{inspect.signature(module.forward)} cannot take the items' inputs "
        f"({names}). Give its arguments the fields' names, or choose fields with data.inputs."
    )


def _possible_calls(module: nn.Module, layout: SampleLayout) -> list[Call]:
    """Named inputs are never passed by position if there are several, which could swap them."""
    names, is_named = [field.name for field in layout.inputs], _is_named(layout)
    calls: dict[Call, tuple[list[str], dict[str, str]]] = {}
    if len(names) == 1 or not is_named:
        calls["arguments"] = names, {}
    if is_named and _keywords(module, layout):
        calls["keywords"] = [], dict.fromkeys(_keywords(module, layout), "")
    if is_named or len(names) > 1:
        calls["container"] = [""], {}

    def binds(args: list[str], kwargs: dict[str, str]) -> bool:
        try:
            inspect.signature(module.forward).bind(*args, **kwargs)
        except TypeError:
            return False
        return True

    return [call for call, arguments in calls.items() if binds(*arguments)]


def _keywords(module: nn.Module, layout: SampleLayout) -> tuple[str, ...]:
    """A field that `forward` does not name, such as a sample's weight, is for a training loop."""
    parameters = inspect.signature(module.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return tuple(each.name for each in layout.inputs if takes_any or each.name in parameters)


def _is_named(layout: SampleLayout) -> bool:
    return layout.nesting in ("dict", "record")


def _feed_indices_if_needed(module: nn.Module, samples: Tensor) -> bool:
    """Arrays are held as floats, which an embedding refuses."""
    try:
        _try(module, samples)
    except RuntimeError as error:
        if "'indices'" not in str(error):
            raise
        module.register_forward_pre_hook(_AsIndices())
        return True
    return False


def _try(module: nn.Module, samples: Tensor) -> None:
    with torch.no_grad():
        module.eval()(samples.clone())


def remove_adapters(module: nn.Module) -> None:
    for hooks in (module._forward_pre_hooks, module._forward_hooks):
        for key in [key for key, hook in hooks.items() if isinstance(hook, Adapter)]:
            del hooks[key]
