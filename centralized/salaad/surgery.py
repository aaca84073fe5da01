"""Finding a model's linear layers, and copying the model with others in their place."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from fedlab.support.errors import InputError, listing

Choice = Iterable[str | nn.Module] | str | None


def is_transposed(layer: nn.Module) -> bool:
    """GPT-2's Conv1D holds its matrix as [inputs, outputs]."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")


def matrix_of(layer: Any, like_weight: Tensor | None = None) -> Tensor:
    """As [outputs, inputs]."""
    matrix = layer.weight if like_weight is None else like_weight
    return matrix.T if is_transposed(layer) else matrix


def choose_layers(model: nn.Module, wanted: Choice) -> dict[str, Any]:
    """By name. Unless some are `wanted`: all that train, but for the output layer and any whose
    matrix an embedding shares.
    """
    linear = {name: m for name, m in model.named_modules() if name and _is_plain_linear(m)}
    elsewhere = {
        id(parameter)
        for module in model.modules()
        if not _is_plain_linear(module)
        for parameter in module.parameters(recurse=False)
    }
    if wanted is None:
        named = getattr(model, "get_output_embeddings", lambda: None)()
        output: Any = named or next(reversed(linear.values()), None)
        chosen = {
            name: layer
            for name, layer in linear.items()
            if layer.weight is not output.weight
            and id(layer.weight) not in elsewhere
            and layer.weight.requires_grad
        }
        if not chosen:
            raise InputError(
                "The model trains no nn.Linear or Conv1D but its last. Name one in modules."
            )
        return chosen
    chosen = {}
    for each in [wanted] if isinstance(wanted, str) else wanted:
        found = {name: layer for name, layer in linear.items() if _matches(each, name, layer)}
        if not found:
            raise InputError(f"modules: {each!r} is none of the linear layers {listing(linear)}.")
        chosen |= found
    if not chosen:
        raise InputError("modules is empty.")
    for name, layer in chosen.items():
        if id(layer.weight) in elsewhere:
            raise InputError(f"{name} shares its matrix with an embedding, which would stay dense.")
    weights = {id(layer.weight) for layer in chosen.values()}
    return {name: layer for name, layer in linear.items() if id(layer.weight) in weights}


def _matches(wanted: str | nn.Module, name: str, layer: nn.Module) -> bool:
    """A pattern for the whole name, or for its end, as in "q_proj" or "layers.0.*"."""
    if isinstance(wanted, str):
        return fnmatchcase(name, wanted) or fnmatchcase(name, f"*.{wanted}")
    return any(layer is each for each in wanted.modules())


def _is_plain_linear(layer: nn.Module) -> bool:
    """Not one that computes something else, or derives its matrix as weight_norm does."""
    is_linear = type(layer).forward is nn.Linear.forward or is_transposed(layer)
    return is_linear and "weight" in dict(layer.named_parameters(recurse=False))


def copy_with(model: nn.Module, layers: Mapping[str, nn.Module]) -> nn.Module:
    """The replaced layers' weights are never copied."""
    memo = {id(model.get_submodule(name)): layer for name, layer in layers.items()}
    for name, layer in layers.items():
        layer.train(model.get_submodule(name).training)
    return deepcopy(model, memo)


def share_matrices(layers: Mapping[str, nn.Module], firsts: Mapping[str, str]) -> None:
    """Each layer takes the tensors, but for the bias, of the layer that `firsts` names for it."""
    for name, first in firsts.items():
        for key, tensor in layers[first].state_dict(keep_vars=True).items():
            if key != "bias":
                setattr(layers[name], key, tensor)


def first_users(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each name, the first one that stands for the same tensor."""
    first: dict[int, str] = {}
    return {name: first.setdefault(id(tensor), name) for name, tensor in tensors.items()}
