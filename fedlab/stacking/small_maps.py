"""Any module with convolutions, on a CPU. Those onto a few pixels run as one matrix product.

Deep in a network such as ResNet on small images, torch spends most of a step on rearranging large
kernels for maps of 1x1 or 2x2, and on writing their gradients. Maps lie in memory with their
channels last if the module allows it, since pools and BatchNorm are several times faster so.
"""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.models.architecture import Architecture
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import LinearCall, Model, at_tap

_MOST_PIXELS = 4

# Rows of inputs, a kernel, its one place that is read if there is one, and a bias.
_Product = Callable[[Tensor, Tensor, tuple[int, ...], Tensor | None], Tensor]


class SmallMapNetwork(PlainNetwork):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, "it has convolutions, and the kernels cannot run it")
        self._layout = torch.channels_last
        if not self._takes_its_layout():
            self._layout = torch.contiguous_format
        self._thread = threading.local()

    def _takes_its_layout(self) -> bool:
        """A module that calls `view` on a map raises unless its channels come first."""
        weights = {name: w[None].clone() for name, w in self.architecture.weights.items()}
        x = weights[self.architecture.trainable[0]].new_zeros(1, 2, *self.architecture.input_shape)
        try:
            for training in (False, True):
                with torch.no_grad():
                    Model(self, weights, Stream.of(0), training)(x)
        except Exception:
            return False
        return True

    def _prepare(self, module: nn.Module) -> None:
        for layer in module.modules():
            is_plain = type(layer) is nn.Conv2d and not isinstance(layer.padding, str)
            if is_plain and layer.groups == 1 and str(layer.padding_mode) == "zeros":
                own = partial(_convolve, self._taped, self._layout, layer)
                vars(layer).setdefault("_conv_forward", own)

    def _run(
        self, model: Model, weights: Tensors, x: Tensor, client: int | Tensor
    ) -> tuple[Tensor, Tensor]:
        self._thread.running = model.tape, dict(weights)
        try:
            return super()._run(model, weights, x, client)
        finally:
            del self._thread.running

    def _taped(
        self, rows: Tensor, kernel: Tensor, tap: tuple[int, ...], bias: Tensor | None
    ) -> Tensor:
        tape, weights = self._thread.running
        # A kernel that the module computes, as under weight norm, is left to autograd.
        name = next((name for name, weight in weights.items() if weight is kernel), None)
        if not (tape and name and kernel.requires_grad and torch.is_grad_enabled()):
            return _product(rows, kernel, tap, bias)
        output = _product(rows, kernel.detach(), tap, bias)[None].clone()
        # Copies, because the module may change either in place.
        tape.record(LinearCall(name, None, rows.detach()[None].clone(), tap), output)
        return output[0].clone()


def _product(rows: Tensor, kernel: Tensor, tap: tuple[int, ...], bias: Tensor | None) -> Tensor:
    return F.linear(rows, at_tap(kernel, tap).flatten(1).contiguous(), bias)


def _convolve(
    product: _Product,
    layout: torch.memory_format,
    layer: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    kernel, padding = weight.shape[2:], layer.padding
    sides = zip(x.shape[-2:], kernel, layer.dilation, padding, layer.stride)
    height, width = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in sides)
    if x.ndim != 4 or min(height, width) < 1 or height * width > _MOST_PIXELS:
        x = x.contiguous(memory_format=layout) if x.ndim == 4 else x
        return nn.Conv2d._conv_forward(layer, x, weight, bias)
    centred = kernel == tuple(2 * p + 1 for p in padding) and layer.dilation == (1, 1)
    if centred and x.shape[2:] == (1, 1):  # all other taps meet padding alone
        return product(x.flatten(1), weight, padding, bias)[..., None, None]
    geometry = kernel, layer.dilation, padding, layer.stride
    if x[0, 0].numel() <= _MOST_PIXELS**2:
        patches = x.reshape(-1, x[0, 0].numel()) @ _taps(x.shape[2:], x.dtype, *geometry)
    else:
        patches = F.unfold(x, *geometry).movedim(-1, 0)
    pixels = product(patches.reshape(height * width * len(x), -1), weight, (), bias)
    return (
        pixels.view(height, width, len(x), -1).permute(2, 3, 0, 1).contiguous(memory_format=layout)
    )


@cache
def _taps(sides: torch.Size, dtype: torch.dtype, *geometry: Any) -> Tensor:
    """Return [windows, pixels, taps], which is 1 where a tap reads a pixel.

    A product with it is several times faster than `unfold`.
    """
    return (
        F.unfold(torch.eye(sides.numel(), dtype=dtype).view(-1, 1, *sides), *geometry)
        .movedim(-1, 0)
        .contiguous()
    )
