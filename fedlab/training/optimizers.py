"""SGD and Adam over stacked weights, step for step as torch.optim's.

For these two torch.optim is not used: it keeps one step count for a whole stack, and
takes over a second to import.
"""

import torch
from torch import Tensor

from fedlab.config.schema import Train
from fedlab.payload import Tensors
from fedlab.training import torch_optimizers
from fedlab.training.gradients import Gradients

OUR_OWN = ("sgd", "adam")
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def blank_memory(options: Train, parameters: Tensors, stack: tuple[int, ...] = ()) -> Tensors:
    """The optimizer's state before its first step, for parameters with leading axes `stack`."""
    if options.optimizer not in OUR_OWN:
        return torch_optimizers.blank_memory(options, parameters, stack)
    memory = {}
    for name, value in parameters.items():
        if options.momentum or options.optimizer == "adam":
            memory[f"momentum/{name}"] = value.new_zeros(value.shape)
        if options.optimizer == "adam":
            memory[f"variance/{name}"] = value.new_zeros(value.shape)
            memory[f"steps/{name}"] = value.new_zeros(stack, dtype=torch.int64)
    return memory


def step(options: Train, weights: Tensors, gradients: Gradients, memory: Tensors) -> None:
    """Updates `weights` and the same clients' part of `memory`, in place."""
    if options.optimizer not in OUR_OWN:
        dense = {name: g.add_to(torch.zeros_like(weights[name])) for name, g in gradients.items()}
        torch_optimizers.step(options, weights, dense, memory)
        return
    lr, decay = options.lr, options.weight_decay
    for name, gradient in gradients.items():
        weight = weights[name]
        count = weight.shape[0]
        if options.optimizer == "adam":
            slots = [memory[f"{s}/{name}"][:count] for s in ("momentum", "variance", "steps")]
            adam_step(weight, gradient.add_to(weight * decay), slots, lr)
        elif options.momentum:
            velocity = memory[f"momentum/{name}"][:count]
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
