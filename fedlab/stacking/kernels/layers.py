"""Turns a chain's steps into the layers of layers.h, with the tables that say where numbers lie."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fedlab.stacking import steps

Table = NDArray[Any]
GATHER, DENSE, CONVOLUTION, MAX_POOL, AVERAGE_POOL, DROPOUT = range(6)
RELU, LEAKY_RELU, ELU, TANH, SIGMOID, SILU, GELU = range(6, 13)
# Each function's kind, and the name and default of its one setting.
_ACTIVATIONS: dict[Any, tuple[int, str, Any]] = {
    torch.relu: (RELU, "", 0),
    F.leaky_relu: (LEAKY_RELU, "negative_slope", 0.01),
    F.elu: (ELU, "alpha", 1.0),
    F.silu: (SILU, "", 0),
    F.gelu: (GELU, "approximate", "none"),
    **dict.fromkeys((torch.tanh, Tensor.tanh), (TANH, "", 0)),
    **dict.fromkeys((torch.sigmoid, Tensor.sigmoid), (SIGMOID, "", 0)),
}
_BLOCK, _MOST_TAPS = 48, 9  # as in pooled.h
_COUNTS = "kind inputs outputs units width positions taps channels segments weight bias"
TABLES = ("sources", "offsets", "runs", "places", "integers", "shares")


class Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in f"{_COUNTS} trains_weight trains_bias".split()),
        ("setting", ctypes.c_double),
        *((name, ctypes.c_void_p) for name in TABLES),
    )


@dataclass(frozen=True)
class Parameter:
    """Torch's numbers lie in runs of one length, which begin at `starts` within a padded span."""

    name: str
    shape: tuple[int, ...]
    place: int
    span: int
    run: int
    starts: Table


class Unsupported(Exception):
    pass


class Layout:
    """A chain's layers, as the fields of `Layer`, and its parameters in one flat vector."""

    def __init__(
        self,
        chain: Sequence[steps.Step],
        input_shape: tuple[int, ...],
        shapes: dict[str, tuple[int, ...]],
        lanes: int,
    ) -> None:
        self._shapes, self._lanes = shapes, lanes
        self.layers: list[dict[str, Any]] = []
        self.parameters: dict[str, Parameter] = {}
        self.size = self.scratch = self.products = 0  # the last are one sample's multiplications
        self.features = (0, 0)  # the layer that reads them and their number, if they lie in order
        # The latest activations, in torch's shape: each one's place among a sample's numbers.
        self._where = np.arange(np.prod(input_shape)).reshape(input_shape)
        self._numbers = self._padded(self._where.size)
        for step in chain:
            self._add(step)
        self.output_shape = self._where.shape
        self._flatten()
        if not self.layers:
            raise Unsupported

    def _add(self, step: steps.Step) -> None:
        match step:
            case steps.Reshape(shape):
                self._where = self._where.reshape(shape)
            case steps.ChannelsFirst():
                self._where = np.moveaxis(self._where, -1, 0)
            case steps.Linear():
                self._dense(step)
            case steps.Convolution():
                self._convolution(step)
            case steps.Pool():
                self._pool(step)
            case steps.Dropout(p):
                self._pointwise(DROPOUT, p)
            case steps.Pointwise(function, args, kwargs):
                kind, name, default = _ACTIVATIONS[function]
                if (setting := args[0] if args else kwargs.get(name, default)) == "tanh":
                    raise Unsupported
                self._pointwise(kind, 0 if kind == GELU else setting)
            case steps.Features() if np.array_equal(self._where.ravel(), range(self._where.size)):
                self.features = len(self.layers), self._where.size
            case steps.AcrossFeatures():
                raise Unsupported

    def _emit(self, kind: int, outputs: int, **fields: Any) -> None:
        self.layers.append({"kind": kind, "inputs": self._numbers, "outputs": outputs, **fields})
        self._numbers = outputs

    def _pointwise(self, kind: int, setting: float) -> None:
        in_torch = np.full(self._numbers, -1)  # by which a dropout mask is drawn
        in_torch[self._where.ravel()] = np.arange(self._where.size)
        self._emit(kind, self._numbers, units=self._where.size, setting=setting, sources=in_torch)

    def _arrange(self, sources: Table, places: Table, numbers: int) -> None:
        """Move the activations from `sources`, where -1 is a zero, to `places`."""
        if numbers != self._numbers or not np.array_equal(sources, places):
            table = np.full(numbers, -1)
            table[places] = sources
            self._emit(GATHER, numbers, sources=table)
        self._where = places

    def _flatten(self) -> None:
        size = self._where.size
        self._arrange(self._where.ravel(), np.arange(size), self._padded(size))

    def _dense(self, step: steps.Linear) -> None:
        self._flatten()
        (units, inputs), stride = self._shapes[step.weight], self._numbers
        width = self._padded(units)
        self._weighted(DENSE, step, units, width, inputs, np.arange(units) * stride, units * stride)
        self._where, self.products = np.arange(units), self.products + units * inputs

    def _convolution(self, step: steps.Convolution) -> None:
        units, channels, *kernel = self._shapes[step.weight]
        left, right, top, low = step.margins
        margined = np.pad(self._where, ((0, 0), (top, low), (left, right)), constant_values=-1)
        padded = _image(margined.shape, self._width(channels))
        if np.array_equal(margined, padded):
            self._where = padded
        else:
            self._arrange(margined, _image(margined.shape, channels), self._padded(margined.size))
        windows = _windows(self._where, kernel, step.stride, step.dilation)
        corners, width = windows[0, :, :, 0, 0], self._width(units)
        offsets = np.moveaxis(windows[:, 0, 0], 0, -1).ravel()  # in the order of memory
        # The kernel is held as [row][column][channel][output].
        taps = _image((channels, *kernel), channels).ravel()
        starts = np.arange(units)[:, None] + taps * width
        fields: dict[str, Any] = {"sources": corners.ravel(), "offsets": offsets}
        fields |= {"positions": corners.size, "taps": len(taps), "channels": channels}
        self._weighted(CONVOLUTION, step, units, width, 1, starts, len(taps) * width, **fields)
        self._where = _image((units, *corners.shape), width)
        self.scratch = max(self.scratch, (units + 60) * self._padded(len(taps)))  # see `spread`
        self.products += corners.size * starts.size

    def _weighted(
        self,
        kind: int,
        step: steps.Linear | steps.Convolution,
        units: int,
        width: int,
        run: int,
        starts: Table,
        span: int,
        positions: int = 1,
        **fields: Any,
    ) -> None:
        weight = self._reserve(step.weight, span, run, starts)
        bias = self._reserve(step.bias, width, units, np.zeros(1))  # a missing one stays zero
        fields |= {"weight": weight, "bias": bias, "names": (step.weight, step.bias)}
        self._emit(kind, positions * width, units=units, width=width, positions=positions, **fields)

    def _reserve(self, name: str | None, span: int, run: int, starts: Table) -> int:
        place, self.size = self.size, self.size + self._padded(span)
        if name in self.parameters:  # a weight that two layers share
            raise Unsupported
        if name:
            table = starts.ravel().astype(np.int32)
            span = self.size - place
            self.parameters[name] = Parameter(name, self._shapes[name], place, span, run, table)
        return place

    def _pool(self, step: steps.Pool) -> None:
        channels, *sides = self._where.shape
        width, ones = self._width(channels), step(torch.ones(1, *sides, dtype=torch.float64))[0]
        self._arrange(self._where, _image(self._where.shape, width), width * sides[0] * sides[1])
        kernel, stride, padding, dilation = step.window
        # Under ceil_mode, the last windows reach beyond the padding.
        margins = [(0, 0), *((before, before + more) for before, more in zip(padding, stride))]
        margined = np.pad(self._where[:1], margins, constant_values=-1)
        windows = _windows(margined, kernel, stride, dilation)[0, : len(ones), : ones.shape[1]]
        sources = windows.reshape(ones.numel(), -1)
        is_maximum = step.function is F.max_pool2d
        self._emit(
            MAX_POOL if is_maximum else AVERAGE_POOL,
            len(sources) * width,
            width=width,
            positions=len(sources),
            taps=sources.shape[1],
            sources=sources,
            shares=ones.numpy().ravel() / (sources >= 0).sum(1),
        )
        self._where = _image((channels, *ones.shape), width)
        follows = len(self.layers) > 1 and self.layers[-2]["kind"] == CONVOLUTION
        if is_maximum and follows and self.features[0] != len(self.layers) - 1:
            self._join_backward_passes(*self.layers[-2:])

    def _join_backward_passes(self, convolution: dict[str, Any], pool: dict[str, Any]) -> None:
        """Hand both to pooled.h, if that takes fewer operations than the dense products."""
        offsets, width, lanes = convolution["offsets"], convolution["width"], self._lanes
        ends = [*np.flatnonzero(np.diff(offsets) != 1) + 1, len(offsets)]
        firsts = [k for a, b in zip([0, *ends], ends) for k in range(a, b, lanes)]
        sparse = pool["positions"] * convolution["units"] * len(firsts)
        dense = convolution["positions"] * len(offsets) * -(-width // lanes)
        if 2 * sparse > dense or pool["taps"] > _MOST_TAPS:
            return
        convolution["segments"] = len(firsts)
        convolution["runs"] = np.array([*offsets[firsts], *firsts, len(offsets)])
        pool["offsets"] = convolution["sources"][pool["sources"].clip(min=0) // width]
        lists = _BLOCK * (2 * width + pool["taps"] * (width + 2))
        self.scratch = max(self.scratch, 2 * convolution["units"] * len(firsts) * lanes + lists)

    def _padded(self, numbers: int) -> int:
        return numbers + -numbers % self._lanes

    def _width(self, channels: int) -> int:
        return self._lanes // 2 if 2 * channels <= self._lanes else self._padded(channels)


def _image(shape: Sequence[int], width: int) -> Table:
    """Return the places of [channels, rows, columns] whose pixels each take `width` numbers."""
    channels, rows, columns = shape
    pixels = np.arange(rows * columns).reshape(rows, columns)
    return np.arange(channels)[:, None, None] + pixels * width


def _windows(
    image: Table, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Table:
    """Return [channels, output rows, output columns, kernel rows, kernel columns]."""
    reach = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation))
    views = sliding_window_view(image, reach, (1, 2))
    return views[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
