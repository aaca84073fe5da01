"""The gradient hooks on a module's parameters, which no copy of the module keeps."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from fedlab.core import global_rng
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream


class GradientHooks:
    """Passes clients' gradients through the user's own parameters, where torch runs the hooks.

    A hook may read a weight, as in `lambda grad: grad * (weight != 0)`, so each client's weights
    are lent to the module while its hooks run.
    """

    def __init__(self, module: nn.Module, names: list[str]) -> None:
        self.names = names
        self._tensors: Tensors = dict(module.named_parameters()) | dict(module.named_buffers())

    @classmethod
    def of(cls, module: nn.Module) -> GradientHooks | None:
        """Return the module's hooks, if it has any. Nothing else may then use this very module."""
        names = [name for name, weight in module.named_parameters() if _is_hooked(weight)]
        return cls(module, names) if names else None

    def apply(self, weights: Tensors, gradients: Tensors, noise: Stream) -> None:
        """Change the stacked `gradients` of hooked parameters in place, one client at a time."""
        lent = weights.keys() & self._tensors.keys()
        for client in range(len(next(iter(gradients.values()), ()))):
            # Its lock also keeps the other threads away from the module.
            with global_rng.seeded(noise[client : client + 1].child("hooks").seed()):
                own = {name: self._tensors[name].data for name in lent}
                try:
                    for name in lent:
                        self._tensors[name].data = weights[name][client].detach()
                    self._run({name: stacked[client] for name, stacked in gradients.items()})
                finally:
                    for name, value in own.items():
                        self._tensors[name].data, self._tensors[name].grad = value, None

    def _run(self, gradients: Tensors) -> None:
        parameters = [self._tensors[name] for name in gradients]
        torch.autograd.backward(parameters, [value.clone() for value in gradients.values()])
        for parameter, value in zip(parameters, gradients.values()):
            value.zero_() if parameter.grad is None else value.copy_(parameter.grad)


def _is_hooked(weight: Tensor) -> bool:
    hooks = weight._backward_hooks or weight._post_accumulate_grad_hooks
    return weight.requires_grad and bool(hooks)
