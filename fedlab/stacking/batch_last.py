"""Convolutions of few channels on a CPU, with the samples as the innermost axis in memory.

torch's kernels vectorise over channels, and waste most of each register on a model with 1, 6 or 8
of them. Here tensors keep their shape [samples, channels, height, width] and only their strides
change, so the module's own code runs as it is.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fedlab.models.architecture import Architecture
from fedlab.stacking.general import PlainNetwork

_MOST_CHANNELS = 32  # into a convolution; with more, torch's own kernels are as fast
_BLOCK = 1 << 22  # numbers in an unfolded input, beyond which torch's kernels need less memory


class BatchLastNetwork(PlainNetwork):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, "convolutions with the samples innermost")

    @staticmethod
    def suits(architecture: Architecture) -> bool:
        layers = [each for each in architecture.module.modules() if isinstance(each, nn.Conv2d)]
        return bool(layers) and all(
            each.in_channels <= _MOST_CHANNELS
            and _is_simple(each.stride, each.dilation, each.groups)
            for each in layers
        )

    def _operators(self) -> AbstractContextManager[Any]:
        return _BatchLast()


class _BatchLast(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        ours = _REPLACEMENTS.get(func)
        if ours is None or not args or args[0].ndim != 4:
            return func(*args, **(kwargs or {}))
        return ours(func, *args, **(kwargs or {}))


def _is_simple(stride: Any, dilation: Any, groups: int) -> bool:
    return groups == 1 and stride in (1, (1, 1)) and dilation in (1, (1, 1))


def _conv2d(
    stock: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    height, width = weight.shape[2:]
    if not _is_simple(stride, dilation, groups) or not 0 < x.numel() * width <= _BLOCK:
        return stock(x, weight, bias, stride, padding, dilation, groups)
    if padding == "same":
        margins = ((width - 1) // 2, width // 2, (height - 1) // 2, height // 2)
    else:
        sides = [0] if padding == "valid" else [padding] if isinstance(padding, int) else padding
        margins = (sides[-1], sides[-1], sides[0], sides[0])
    image = x.permute(1, 2, 3, 0)
    image = F.pad(image, (0, 0, *margins)) if any(margins) else image
    return _Convolution.apply(image, weight, bias).permute(3, 0, 1, 2)


class _Convolution(torch.autograd.Function):
    """On images [channels, height, width, samples]. Only the width is unfolded: a row of output
    is then one product of the kernel with a few adjacent rows, which need no copy.
    """

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.windows = windows = _windows(image, weight)
        ctx.save_for_backward(image, weight)
        kernel = weight.transpose(1, 2).reshape(len(weight), -1).expand(len(windows), -1, -1)
        rows = torch.bmm(kernel, windows).transpose(0, 1)
        output = rows.new_empty(rows.shape)
        if bias is None:
            output.copy_(rows)
        else:
            torch.add(rows, bias.view(-1, 1, 1), out=output)
        return output.unflatten(2, (-1, image.shape[3]))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        image, weight = ctx.saved_tensors
        outputs, channels, height, width = weight.shape
        by_channel = gradient.contiguous().flatten(2)
        rows = by_channel.transpose(0, 1)
        to_image = to_weight = to_bias = None
        if ctx.needs_input_grad[0]:
            to_image = _spread(rows, weight, image.shape)
        if ctx.needs_input_grad[1]:
            # For a second derivative the windows must be on the graph.
            windows = _windows(image, weight) if torch.is_grad_enabled() else ctx.windows
            summed = torch.bmm(rows, windows.mT).sum(0)
            to_weight = summed.view(outputs, height, channels, width).transpose(1, 2)
        if ctx.needs_input_grad[2]:
            to_bias = by_channel.sum((1, 2))
        return to_image, to_weight, to_bias


def _windows(image: Tensor, weight: Tensor) -> Tensor:
    """[output rows, kernel height x channels x kernel width, output width x samples]"""
    (channels, rows, columns, samples), (height, width) = image.shape, weight.shape[2:]
    length = (columns - width + 1) * samples
    shifts = image.contiguous().flatten(2).unfold(2, length, samples)
    unfolded = shifts.transpose(0, 1).contiguous()
    shape = (rows - height + 1, height * channels * width, length)
    return unfolded.as_strided(shape, (channels * width * length, length, 1))


def _spread(rows: Tensor, weight: Tensor, shape: torch.Size) -> Tensor:
    """The adjoint of the convolution in its image."""
    (outputs, channels, height, width), (count, _, length) = weight.shape, rows.shape
    unfolded = rows.new_zeros(shape[1], channels * width, length)
    kernels = weight.permute(2, 1, 3, 0).reshape(height, 1, -1, outputs).expand(-1, count, -1, -1)
    for row in range(height):
        unfolded[row : row + count].baddbmm_(kernels[row], rows)
    shifts = unfolded.unflatten(1, (channels, width)).permute(2, 1, 0, 3)
    image = rows.new_zeros(channels, shape[1], shape[2] * shape[3])
    for column in range(width):
        image.narrow(2, column * shape[3], length).add_(shifts[column])
    return image.view(shape)


def _is_batch_last(x: Tensor) -> bool:
    return x.stride(0) == 1 and not x.is_contiguous()


def _pool(stock: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """With its first two axes swapped, the tensor is in torch's channels-last format."""
    if not _is_batch_last(x):
        return stock(x, *args, **kwargs)
    return stock(x.transpose(0, 1), *args, **kwargs).transpose(0, 1)


def _batch_norm(stock: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A channel's statistics are the same if its numbers are taken as one sample's."""
    if not _is_batch_last(x):
        return stock(x, *args, **kwargs)
    return stock(x.permute(1, 2, 3, 0)[None], *args, **kwargs)[0].permute(3, 0, 1, 2)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    F.conv2d: _conv2d,
    F.max_pool2d: _pool,
    F.avg_pool2d: _pool,
    F.batch_norm: _batch_norm,
}
