"""A chain of layers as the kernels take it, with the calls that run it."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedlab.core import cores
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.models.architecture import Architecture
from fedlab.stacking import steps
from fedlab.stacking.kernels import layers
from fedlab.stacking.kernels.layers import Layer, Layout, Table, Unsupported
from fedlab.stacking.kernels.library import Library, address, library_for

# As in chain.h.
SLOTS = ("weights", "momenta", "variances", "sums", "anchors", "slopes", "starts", "changes")
_CACHED, _MOST_SAMPLES = 1 << 17, 256  # the activations, and the samples, of one pass
_MOST_FROZEN = 1 << 22  # numbers, of which each thread would hold a copy
_WORTH_A_THREAD = 1 << 23  # products
_MOST_PLACES = 1 << 30  # the tables hold 32 bits
_COUNTS = (
    "depth parameter_count dropouts inputs outputs size scratch chunk first_trained features "
    "feature_count part parts"
)


class _Program(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("layers", "parameters")),
        *((name, ctypes.c_int64) for name in _COUNTS.split()),
    )


class _Trained(NamedTuple):
    layers: Any
    first: int
    parameters: Table  # chain.h's Parameter as a row of whole numbers, without its addresses


class Program:
    def __init__(self, layout: Layout, library: Library, like: Tensor, inputs: int) -> None:
        self._layout, self.library, self._like = layout, library, like
        self.names, self.products = frozenset(layout.parameters), layout.products
        self.inputs, self.output_shape = inputs, layout.output_shape
        self.has_features = layout.features[1] > 0
        self.outputs = int(np.prod(self.output_shape))
        self.dropouts = sum(layer["kind"] == layers.DROPOUT for layer in layout.layers)
        # A batch passes in chunks that stay in the cache, unless the weights do not either.
        numbers = inputs + sum(layer["outputs"] for layer in layout.layers)
        self._chunk = int(np.clip(max(_CACHED, 2 * layout.size) // numbers, 1, _MOST_SAMPLES))
        self._tables = [self._tables_of(layer) for layer in layout.layers]
        self._training = cache(self._trained)

    @classmethod
    def of(cls, chain: Sequence[steps.Step], architecture: Architecture) -> "Program | None":
        like = architecture.weights[architecture.trainable[0]]
        weights = architecture.frozen | architecture.weights
        shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
        if (library := library_for(like)) is None:
            return None
        try:
            layout = Layout(chain, architecture.input_shape, shapes, library.lanes)
        except Unsupported:
            return None
        frozen = sum(p.span for n, p in layout.parameters.items() if n in architecture.frozen)
        if frozen > _MOST_FROZEN or layout.size > _MOST_PLACES // 2:
            return None
        return cls(layout, library, like, int(np.prod(architecture.input_shape)))

    def takes(self, clients: int, *groups: Tensors) -> bool:
        """Return whether the kernels can address these tensors, each stacked or one for all."""
        for tensors in groups:
            for name in self.names & tensors.keys():
                tensor, shape = tensors[name], self._layout.parameters[name].shape
                is_stacked = tensor.shape[1:] == shape and len(tensor) >= clients
                if not (self.can_read(tensor) and (is_stacked or tensor.shape == shape)):
                    return False
                if not (tensor.is_contiguous() or (is_stacked and tensor[0].is_contiguous())):
                    return False
        return True

    def can_read(self, tensor: Tensor) -> bool:
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)
        return is_plain and tensor.is_cpu and tensor.dtype == self._like.dtype

    def call(
        self,
        function: str,
        shape: Sequence[int],
        trained: frozenset[str],
        stacks: Mapping[str, Tensors],
        *arguments: Any,
    ) -> None:
        """`shape` is the clients, the passes that each makes, and the samples of one pass.

        `stacks` holds tensors by name for some of the SLOTS, and Adam's counts as "steps".
        """
        (own_layers, first, table), layout = self._training(trained), self._layout
        table = table.copy()
        for kind, tensors in stacks.items():
            column = 6 + (2 * len(SLOTS) if kind == "steps" else SLOTS.index(kind))
            for row, (name, parameter) in zip(table, layout.parameters.items()):
                if (tensor := tensors.get(name)) is not None:
                    row[column] = tensor.data_ptr()
                    if kind != "steps" and tensor.ndim > len(parameter.shape):
                        row[column + len(SLOTS)] = tensor.stride(0)

        parts = max(1, self.threads(shape))

        def serve(part: int) -> None:
            program = _Program(
                *(ctypes.addressof(own_layers), address(table), len(layout.layers), len(table)),
                *(self.dropouts, self.inputs, self.outputs, layout.size, layout.scratch),
                *(min(self._chunk, shape[2]), first, *layout.features, part, parts),
            )
            self.library.call(function, program, *arguments)

        cores.each(serve, range(parts))

    def threads(self, shape: Sequence[int]) -> int:
        return min(cores.at_hand(), shape[0], math.prod(shape) * self.products // _WORTH_A_THREAD)

    def dropout_keys(self, noise: Stream, clients: int) -> Table:
        """Return the keys [clients, dropouts] from which `dropout_mask` would draw."""
        keys = np.empty((clients, self.dropouts), np.uint64)
        for call in range(self.dropouts):
            keys[:, call] = noise.child("dropout", call).keys
        return keys

    def forward(self, weights: Tensors, x: Tensor, keys: Table) -> Tensor:
        y = x.new_empty(*x.shape[:2], *self.output_shape)
        arguments = (*x.shape[:2], x.contiguous(), keys, y, None, None)
        self.call(
            "differentiate", (len(x), 1, x.shape[1]), frozenset(), {"weights": weights}, *arguments
        )
        return y

    def backward(
        self, weights: Tensors, x: Tensor, keys: Table, dy: Tensor, wanted: frozenset[str]
    ) -> Tensors:
        """Return the gradients of the `wanted` weights, and under the name "" that of `x`.

        It computes the activations again, which costs less than reading them back from memory.
        """
        found = {n: torch.zeros(t.shape, dtype=t.dtype) for n, t in weights.items() if n in wanted}
        dx = x.new_empty(x.shape) if "" in wanted else None
        arguments = (*x.shape[:2], x.contiguous(), keys, None, dy.contiguous(), dx)
        stacks = {"weights": weights, "sums": found}
        self.call("differentiate", (len(x), 1, x.shape[1]), wanted, stacks, *arguments)
        return found if dx is None else found | {"": dx}

    def _tables_of(self, layer: dict[str, Any]) -> dict[str, Table]:
        tables = {name: layer[name] for name in layers.TABLES if name in layer}
        if "names" in layer:
            tables["places"] = np.arange(self._chunk * layer["positions"]) * layer["width"]
            tables["integers"] = np.arange(layer["units"])
        if layer["kind"] == layers.CONVOLUTION:
            tables["sources"] = np.arange(self._chunk)[:, None] * layer["inputs"] + layer["sources"]
        real = self._like.numpy(force=True).dtype
        return {
            name: np.ascontiguousarray(table, real if name == "shares" else np.int32)
            for name, table in tables.items()
        }

    def _trained(self, names: frozenset[str]) -> _Trained:
        found = []
        for layer, tables in zip(self._layout.layers, self._tables):
            fields = layer | {name: address(table) for name, table in tables.items()}
            fields.pop("names", None)
            weight, bias = (name in names for name in layer.get("names", (None, None)))
            found.append(Layer(**fields, trains_weight=weight, trains_bias=bias))
        training = (i for i, each in enumerate(found) if each.trains_weight or each.trains_bias)
        table = np.zeros((len(self.names), 7 + 2 * len(SLOTS)), np.int64)
        for row, p in zip(table, self._layout.parameters.values()):
            row[:6] = p.place, p.span, len(p.starts), p.run, address(p.starts), p.name in names
        return _Trained((Layer * len(found))(*found), next(training, len(found)), table)
