"""Stacked convolutions of few channels on a CPU, with the samples innermost in memory.

torch's kernels vectorise over channels, and waste most of each register on a model with 1, 6 or 8
of them. Tensors here are [clients, samples, channels, height, width]; only their strides differ.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Margins = tuple[int, int, int, int]  # zeros to the left, to the right, above and below


def convolve(x: Tensor, weight: Tensor, margins: Margins) -> Tensor:
    images = x.permute(0, 2, 3, 4, 1)
    images = F.pad(images, (0, 0, *margins)) if any(margins) else images
    return _Convolution.apply(images, weight).permute(0, 4, 1, 2, 3)


def pool(x: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    """With samples and channels swapped, the tensor is in torch's fast channels-last format."""
    pooled = apply(x.transpose(1, 2).flatten(0, 1))
    return pooled.unflatten(0, (len(x), -1)).transpose(1, 2)


class _Convolution(torch.autograd.Function):
    """On [clients, channels, height, width, samples]. Only the width is unfolded: a row of output
    is then one product of the kernel with a few adjacent rows, which need no copy.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor) -> Tensor:
        ctx.windows = windows = _windows(images, weight)
        ctx.save_for_backward(images, weight)
        (clients, rows, _, length), outputs = windows.shape, weight.shape[1]
        kernels = weight.transpose(2, 3).reshape(clients, 1, outputs, -1).expand(-1, rows, -1, -1)
        output = images.new_empty(clients, outputs, rows, length)
        for kernel, own, target in zip(kernels, windows, output.transpose(1, 2)):
            torch.bmm(kernel, own, out=target)
        return output.unflatten(3, (-1, images.shape[4]))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        images, weight = ctx.saved_tensors
        rows = gradient.contiguous().flatten(3).transpose(1, 2)
        to_images = _spread(rows, weight, images.shape) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return to_images, None
        # For a second derivative the windows must be on the graph.
        windows = _windows(images, weight) if torch.is_grad_enabled() else ctx.windows
        summed = torch.stack(list(map(torch.bmm, rows, windows.mT))).sum(1)
        return to_images, summed.view(weight.transpose(2, 3).shape).transpose(2, 3)


def _windows(images: Tensor, weight: Tensor) -> Tensor:
    """[clients, output rows, kernel height x channels x kernel width, output width x samples]"""
    (clients, channels, rows, columns, samples), (height, width) = images.shape, weight.shape[3:]
    length = (columns - width + 1) * samples
    shifts = images.contiguous().flatten(3).unfold(3, length, samples)
    unfolded, row = shifts.transpose(1, 2).contiguous(), channels * width * length
    shape = (clients, rows - height + 1, height * channels * width, length)
    return unfolded.as_strided(shape, (rows * row, row, length, 1))


def _spread(rows: Tensor, weight: Tensor, shape: torch.Size) -> Tensor:
    """The adjoint of the convolution in its images."""
    (clients, outputs, channels, height, width), (count, _, length) = weight.shape, rows.shape[1:]
    unfolded = rows.new_zeros(clients, shape[2], channels * width, length)
    kernels = weight.permute(0, 3, 2, 4, 1).reshape(clients, height, 1, -1, outputs)
    for client, (kernel, own) in enumerate(zip(kernels.expand(-1, -1, count, -1, -1), rows)):
        for row, part in enumerate(kernel):
            unfolded[client, row : row + count].baddbmm_(part, own)
    shifts = unfolded.unflatten(2, (channels, width)).permute(3, 0, 2, 1, 4)
    images = rows.new_zeros(*shape[:3], shape[3] * shape[4])
    for column, shift in enumerate(shifts):
        images.narrow(3, column * shape[4], length).add_(shift)
    return images.view(shape)
