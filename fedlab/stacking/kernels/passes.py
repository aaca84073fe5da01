"""A program's forward and backward passes as one operator of autograd's, for any loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.stacking.kernels.program import Program

ByTorch = Callable[[Tensors, Tensor], Tensor]  # the same layers, from their weights and inputs


def compiled_pass(
    program: Program, weights: Tensors, x: Tensor, noise: Stream, by_torch: ByTorch
) -> Tensor:
    """`by_torch` serves second derivatives, and tensors that the kernels cannot address."""
    own = {name: weights[name] for name in sorted(program.names)}
    fits = x.numel() and x[0, 0].numel() == program.inputs and program.can_read(x)
    if not (fits and program.takes(len(x), own) and all(len(w) == len(x) for w in own.values())):
        return by_torch(weights, x)
    keys = program.dropout_keys(noise, len(x))
    return _Pass.apply((program, keys, by_torch), x, *own.values())


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: Any, x: Tensor, *weights: Tensor) -> Tensor:
        (program, keys, _), ctx.how = how, how
        ctx.save_for_backward(x, *weights)
        return program.forward(dict(zip(sorted(program.names), weights)), x, keys)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        program, keys, by_torch = ctx.how
        tensors = dict(zip(["", *sorted(program.names)], ctx.saved_tensors))
        wanted = [name for name, needs in zip(tensors, ctx.needs_input_grad[1:]) if needs]
        weights = {name: tensors[name] for name in program.names}
        if torch.is_grad_enabled():
            # Views, so that a gradient does not count the ways in which x depends on the weights.
            apart = {name: tensor.view_as(tensor) for name, tensor in tensors.items()}
            y, leaves = by_torch(apart, apart[""]), [apart[name] for name in wanted]
            found = dict(zip(wanted, torch.autograd.grad(y, leaves, dy, create_graph=True)))
        else:
            found = program.backward(weights, tensors[""], keys, dy, frozenset(wanted))
        return None, *map(found.get, tensors)
