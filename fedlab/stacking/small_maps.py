"""Any module with convolutions, on a CPU. Those onto a few pixels run as one matrix product.

Deep in a network such as ResNet on small images, torch spends most of a step on rearranging large
kernels for maps of 1x1 or 2x2.
"""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from fedlab.models.architecture import Architecture
from fedlab.stacking.general import PlainNetwork

_MOST_PIXELS = 4


class SmallMapNetwork(PlainNetwork):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, "its convolutions are no faster stacked on a CPU")

    def _prepare(self, module: nn.Module) -> None:
        for layer in module.modules():
            is_plain = type(layer) is nn.Conv2d and not isinstance(layer.padding, str)
            if is_plain and layer.groups == 1 and str(layer.padding_mode) == "zeros":
                vars(layer).setdefault("_conv_forward", partial(_convolve, layer))


def _convolve(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    kernel, padding = weight.shape[2:], layer.padding
    sides = zip(x.shape[-2:], kernel, layer.dilation, padding, layer.stride)
    height, width = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in sides)
    if x.ndim != 4 or min(height, width) < 1 or height * width > _MOST_PIXELS:
        return nn.Conv2d._conv_forward(layer, x, weight, bias)
    centred = kernel == tuple(2 * p + 1 for p in padding) and layer.dilation == (1, 1)
    if centred and x.shape[2:] == (1, 1):  # all other taps meet padding alone
        return F.linear(x.flatten(1), weight[:, :, *padding], bias)[..., None, None]
    patches = F.unfold(x, kernel, layer.dilation, padding, layer.stride).mT.contiguous()
    return F.linear(patches, weight.flatten(1), bias).mT.contiguous().unflatten(2, (height, width))
