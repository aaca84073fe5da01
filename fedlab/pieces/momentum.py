"""Client momentum (Karimireddy et al., 2021): a client sends m <- beta m + (1 - beta) update.

That shrinks the spread of the honest updates, within which an attacker must hide.
"""

from fedlab.core.payload import Tensors


def with_momentum(arrays: Tensors, start: Tensors, momenta: Tensors, beta: float) -> Tensors:
    """Return the stacked weights that stand for the new `momenta`, which change in place."""
    return arrays | {
        name: weight + momenta[name].lerp_(arrays[name] - weight, 1 - beta)
        for name, weight in start.items()
    }
