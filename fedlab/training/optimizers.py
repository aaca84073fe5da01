"""SGD and Adam over stacked weights, step for step as torch.optim's.

For these two torch.optim is not used: it keeps one step count for a whole stack, and
takes over a second to import.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedlab.config.schema import Train
from fedlab.core.payload import Tensors, per_client
from fedlab.stacking.model import Model
from fedlab.training import torch_optimizers
from fedlab.training.gradients import Gradient, Gradients

OUR_OWN = ("sgd", "adam")
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class LocalOptimizer:
    """The run's optimizer in one round, with the state of a stack of clients."""

    options: Train
    state: Tensors

    def step(self, model: Model, gradients: Gradients) -> None:
        """Update `model`, which may hold only the first few clients, in place."""
        if self.options.clip:
            gradients = _clipped(gradients, model.weights, self.options.clip)
        step(self.options, model.weights, gradients, self.state)


def _clipped(gradients: Gradients, weights: Tensors, bound: float) -> Gradients:
    """Scale each client's whole gradient down to the norm `bound`, as clip_grad_norm_ does."""
    dense = {name: gradient.dense(weights[name]) for name, gradient in gradients.items()}
    if not dense:
        return gradients
    squares = sum(each.reshape(len(each), -1).square().sum(1) for each in dense.values())
    scales = (bound / (torch.as_tensor(squares).sqrt() + 1e-6)).clamp(max=1)
    return {name: Gradient([each.mul_(per_client(scales, each))]) for name, each in dense.items()}


def initial_optimizer_state(
    options: Train, parameters: Tensors, stack: tuple[int, ...] = ()
) -> Tensors:
    """The optimizer's state before its first step, for parameters with leading axes `stack`."""
    if options.optimizer not in OUR_OWN:
        return torch_optimizers.initial_optimizer_state(options, parameters, stack)
    state = {}
    for name, value in parameters.items():
        if options.momentum or options.optimizer == "adam":
            state[f"momentum/{name}"] = value.new_zeros(value.shape)
        if options.optimizer == "adam":
            state[f"variance/{name}"] = value.new_zeros(value.shape)
            state[f"steps/{name}"] = value.new_zeros(stack, dtype=torch.int64)
    return state


def step(options: Train, weights: Tensors, gradients: Gradients, state: Tensors) -> None:
    """Updates `weights` and the same clients' part of `state`, in place."""
    if options.optimizer not in OUR_OWN:
        dense = {name: g.dense(weights[name]) for name, g in gradients.items()}
        torch_optimizers.step(options, weights, dense, state)
        return
    lr, decay = options.lr, options.weight_decay
    for name, gradient in gradients.items():
        weight = weights[name]
        count = weight.shape[0]
        if options.optimizer == "adam":
            slots = [state[f"{s}/{name}"][:count] for s in ("momentum", "variance", "steps")]
            adam_step(weight, gradient.add_to(weight * decay), slots, lr)
        elif options.momentum:
            velocity = state[f"momentum/{name}"][:count]
            gradient.add_to(velocity, keep=options.momentum)
            if decay:
                velocity.add_(weight, alpha=decay)
            weight.sub_(velocity, alpha=lr)
        else:
            gradient.add_to(weight, -lr, keep=1 - lr * decay)


def adam_step(weight: Tensor, gradient: Tensor, slots: list[Tensor], lr: float) -> None:
    """`slots` are the two moments and the step count, which has the weights' leading axes."""
    momentum, variance, steps = slots
    steps += 1
    t = steps.view(*steps.shape, *[1] * (weight.ndim - steps.ndim)).double()
    momentum.lerp_(gradient, 1 - _BETA1)
    variance.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
    spread = (variance / (1 - _BETA2**t).to(weight.dtype)).sqrt_().add_(_EPSILON)
    weight.addcdiv_(momentum, spread.mul_((1 - _BETA1**t).to(weight.dtype)), value=-lr)
