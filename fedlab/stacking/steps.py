"""Reads a module as a chain of known steps, by watching the operators that it runs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fedlab.models.architecture import Architecture

Pair = tuple[int, int]
_MOST_CHANNELS, _MOST_PIXELS = 128, 128 * 128  # into a convolution; beyond, torch's is as fast
_TRIAL_SIZES = (2, 67)
_RELUS = {F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}
_POINTWISE = {F.leaky_relu, F.elu, F.gelu, F.silu}
_POINTWISE |= {torch.tanh, torch.sigmoid, Tensor.tanh, Tensor.sigmoid}
_RESHAPES = {torch.flatten, torch.reshape, Tensor.flatten, Tensor.unflatten, Tensor.reshape}
_RESHAPES |= {Tensor.view, Tensor.unsqueeze, Tensor.squeeze, Tensor.contiguous}
_QUESTIONS = {Tensor.size, Tensor.dim, Tensor.__len__}
_QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")}


@dataclass(frozen=True)
class Linear:
    weight: str
    bias: str | None
    trained: bool


@dataclass(frozen=True)
class Convolution:
    weight: str
    bias: str | None
    margins: tuple[int, int, int, int]  # zeros to the left, to the right, above and below
    stride: Pair
    dilation: Pair


@dataclass(frozen=True)
class Call:
    function: Callable[..., Tensor]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x, *self.args, **self.kwargs)


class Pointwise(Call):
    pass


class Pool(Call):
    @property
    def window(self) -> tuple[Pair, Pair, Pair, Pair]:
        """Return its size, stride, padding and dilation."""
        given = dict(zip(("kernel_size", "stride", "padding"), self.args)) | self.kwargs
        size, padding = _pair(given["kernel_size"]), _pair(given.get("padding", 0))
        dilation = 1
        if self.function is F.max_pool2d:
            dilation = self.args[3] if len(self.args) > 3 else self.kwargs.get("dilation", 1)
        return size, _pair(given.get("stride") or size), padding, _pair(dilation)


class AcrossFeatures(Call):
    pass


@dataclass(frozen=True)
class Dropout:
    p: float


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]  # of one sample


@dataclass(frozen=True)
class ChannelsFirst:
    pass


@dataclass(frozen=True)
class Features:
    pass


Step = Linear | Convolution | Call | Dropout | Reshape | ChannelsFirst | Features
RELU = Pointwise(torch.relu)


@dataclass(frozen=True)
class Chain:
    steps: list[Step]
    width: int  # numbers that a sample passes through


class _Unknown(Exception):
    pass


def read_chain(architecture: Architecture) -> Chain | None:
    """Return the chain that the module runs, or None if it varies or changes the module."""
    if architecture.takes_tokens or architecture.draws_globally or architecture.min_batch > 1:
        return None
    module = architecture.copy_module()
    if any(_has_hooks(part) for part in module.modules()):
        return None
    recorder, like = (
        _Recorder(module, architecture),
        architecture.weights[architecture.trainable[0]],
    )
    attributes = _attributes(module)
    try:
        chains = [
            recorder.read(like.new_zeros(size, *architecture.input_shape), training)
            for size, training in zip((*_TRIAL_SIZES, 2), (True, True, False))
        ]
    except Exception:  # ours, or one that the module raises at that size
        return None
    first, second, scoring = (chain.steps for chain in chains)
    with suppress(Exception):  # a bare squeeze() makes a batch of one unreadable, and no different
        if recorder.read(like.new_zeros(1, *architecture.input_shape), True).steps != first:
            return None
    undropped = [step for step in first if not isinstance(step, Dropout)]
    if first != second or scoring != undropped or attributes != _attributes(module):
        return None
    return Chain(_pools_first(first), chains[0].width)


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, architecture: Architecture) -> None:
        super().__init__()
        self._module, self._trainable = module, architecture.trainable
        self._names = {id(value): name for name, value in module.named_parameters()}
        if tap := architecture.features:
            layer = module.get_submodule(tap.layer)
            if tap.at_output:
                layer.register_forward_hook(lambda _, inputs, output: self._mark(output))
            else:
                layer.register_forward_pre_hook(lambda _, inputs: self._mark(inputs[0]))

    def read(self, x: Tensor, training: bool) -> Chain:
        self._steps: list[Step] = []
        self._current, self._width = x, x[0].numel()
        self._module.train(training)
        with torch.enable_grad(), self:
            output = self._module(x)
        self._require(output is self._current)
        return Chain(self._steps, self._width)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _QUESTIONS:
            return func(*args, **kwargs)
        x = self._current
        self._require(bool(args) and args[0] is x and torch.is_grad_enabled())
        if func is F.dropout:
            if kwargs["training"] and kwargs["p"]:
                self._steps.append(Dropout(kwargs["p"]))
                self._current = x if kwargs["inplace"] else x.clone()
            return self._current
        self._current = output = func(*args, **kwargs)
        self._require((len(output), output.dtype) == (len(x), x.dtype))
        self._steps += self._steps_of(func, x, output, args[1:], kwargs)
        self._width += output[0].numel() * (func in (F.linear, F.conv2d))
        return output

    def _steps_of(
        self, func: Callable[..., Any], x: Tensor, output: Tensor, args: Any, kwargs: Any
    ) -> list[Step]:
        settings = {name: value for name, value in kwargs.items() if name != "inplace"}
        if func in _RELUS:
            return [RELU]
        if func in _RESHAPES:
            return [Reshape(tuple(output.shape[1:]))] * (output.shape != x.shape)
        if func is F.linear and x.ndim == 2:
            return self._linear(*args, **kwargs)
        if func is F.conv2d and x.ndim == 4:
            return self._convolution(x, *args, **kwargs)
        self._require("out" not in kwargs)
        if func in _POINTWISE:
            return [Pointwise(func, args, settings)]
        if func in (F.max_pool2d, F.avg_pool2d) and x.ndim == 4:
            return [Pool(func, args, settings)]
        if func in (F.log_softmax, F.softmax) and x.ndim == 2 and kwargs["dim"] in (1, -1):
            return [AcrossFeatures(func, (-1,))]
        self._require(func is Tensor.movedim and x.ndim == 4 and args == (-1, 1))
        return [ChannelsFirst()]

    def _linear(self, weight: Tensor, bias: Tensor | None = None) -> list[Step]:
        names = [self._names[id(value)] for value in (weight, bias) if value is not None]
        trained = {name in self._trainable for name in names}
        self._require(len(trained) == 1 and weight.ndim == 2)
        self._require(bias is None or bias.shape == weight.shape[:1])
        return [Linear(names[0], None if bias is None else names[1], *trained)]

    def _convolution(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> list[Step]:
        self._require(x.is_cpu and groups == 1)
        self._require(x.shape[1] <= _MOST_CHANNELS and x[0, 0].numel() <= _MOST_PIXELS)
        if padding == "same":
            tall, wide = ((size - 1) * gap for size, gap in zip(weight.shape[2:], _pair(dilation)))
            margins = (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)
        else:
            above, beside = _pair(0 if padding == "valid" else padding)
            margins = (beside, beside, above, above)
        names = self._names[id(weight)], None if bias is None else self._names[id(bias)]
        return [Convolution(*names, margins, _pair(stride), _pair(dilation))]

    def _mark(self, features: Tensor) -> None:
        self._require(features is self._current)
        self._steps = [*(step for step in self._steps if step != Features()), Features()]

    @staticmethod
    def _require(condition: bool) -> None:
        if not condition:
            raise _Unknown


def _pair(value: Any) -> Pair:
    sides = np.ravel(value).tolist()
    return sides[0], sides[-1]


def _pools_first(steps: list[Step]) -> list[Step]:
    """A maximum commutes with a ReLU, which then sees a quarter of the numbers."""
    ordered: list[Step] = []
    for step in steps:
        place = len(ordered)
        if isinstance(step, Pool) and step.function is F.max_pool2d:
            while place and ordered[place - 1] == RELU:
                place -= 1
        ordered.insert(place, step)
    return ordered


def _has_hooks(module: nn.Module) -> bool:
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return "forward" in vars(module) or any(getattr(module, name) for name in hooks)


def _attributes(module: nn.Module) -> list[tuple[str, object]]:
    """Changes if the module counts its calls, or keeps something from one to the next."""
    return [
        (name, len(value) if isinstance(value, list | dict) else id(value))
        for part in module.modules()
        for name, value in (vars(part) | part._buffers).items()
        if name != "training"
    ]
