"""The last linear layer of models that may differ in all else."""

from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.setup import Setup
from fedlab.support.errors import InputError, listing

__all__ = ["initial", "names"]


def names(architecture: Architecture) -> dict[str, str]:
    """Return the model's own names for the head's "weight" and any "bias"."""
    return {name.rpartition(".")[2]: name for name in sorted(architecture.head, reverse=True)}


def initial(setup: Setup) -> Tensors:
    """Return the first model's head. Raise unless all models have a head of one shape."""
    heads = []
    for each in setup.architectures:
        each.require_body_and_head()
        heads.append({role: each.weights[name] for role, name in names(each).items()})
    shapes = [{role: list(weight.shape) for role, weight in head.items()} for head in heads]
    if any(own != shapes[0] for own in shapes):
        found = (f"{each.label}: {own}" for each, own in zip(setup.architectures, shapes))
        raise InputError(
            f"method={setup.config.method.name} shares the last layer, so it must have one shape "
            f"in all models. The shapes are {listing(found)}."
        )
    return heads[0]
