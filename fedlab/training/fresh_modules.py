"""A new module for each call of a user's loop, so that nothing but the weights outlasts it."""

from collections import OrderedDict
from copy import deepcopy
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

from torch import nn

from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.models.inputs import remove_adapters

_TABLES = (dict, OrderedDict, set)
_IMMUTABLE = (NoneType, bool, int, float, str, type, FunctionType, BuiltinFunctionType)


class FreshModules:
    def __init__(self, architecture: Architecture) -> None:
        self._template = architecture.module.state_dict(keep_vars=True)
        self._frozen = {id(weight): weight for weight in architecture.frozen.values()}
        kept = {id(each): each for each in self._template.values()} | self._frozen
        self._module = deepcopy(architecture.module, dict(kept))
        remove_adapters(self._module)
        # deepcopy takes as long as a small client's steps, and most modules do not need it.
        self._is_plain = all(_is_plain(each, kept) for each in self._module.modules())

    def over(self, weights: Tensors) -> nn.Module:
        """Return a module whose tensors are these, and not copies of them."""
        known: dict[int, Any] = dict(self._frozen)
        for name, own in weights.items():
            like = self._template[name]
            is_parameter = isinstance(like, nn.Parameter)
            known[id(like)] = nn.Parameter(own, like.requires_grad) if is_parameter else own
        return (_cloned if self._is_plain else deepcopy)(self._module, known)


def _is_plain(module: nn.Module, tensors: dict[int, Any]) -> bool:
    """Return whether all that could change in this layer is in its weights and empty tables."""

    def is_constant(value: Any) -> bool:
        return type(value) in _IMMUTABLE or (type(value) is tuple and all(map(is_constant, value)))

    own = dict(vars(module))
    held = [*own.pop("_parameters").values(), *own.pop("_buffers").values()]
    del own["_modules"]
    return (
        not hasattr(module, "__deepcopy__")
        and all(each is None or id(each) in tensors for each in held)
        and all(is_constant(v) or (type(v) in _TABLES and not v) for v in own.values())
    )


def _cloned(thing: Any, known: dict[int, Any]) -> Any:
    if id(thing) not in known and isinstance(thing, nn.Module):
        known[id(thing)] = clone = object.__new__(type(thing))
        own = vars(clone)
        own |= {k: v.copy() if type(v) in _TABLES else v for k, v in vars(thing).items()}
        for table in (own["_parameters"], own["_buffers"], own["_modules"]):
            for name, value in table.items():
                table[name] = _cloned(value, known)
    return None if thing is None else known[id(thing)]
