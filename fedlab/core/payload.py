"""What travels between the server and a stack of clients, and its size on the wire."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core import mapped

Tensors = dict[str, Tensor]
Clients = NDArray[np.int64]


@dataclass(frozen=True)
class Ragged:
    """A different number of rows for each client: client c owns the next `counts[c]` rows."""

    rows: Tensor
    counts: Tensor

    @classmethod
    def where(cls, present: Tensor, values: Tensor) -> Ragged:
        """The rows of `values` [clients, slots, ...] for which `present` [clients, slots] holds."""
        return cls(values[present], present.sum(1))

    @classmethod
    def of(cls, rows: list[Tensor]) -> Ragged:
        """From a list with each client's own rows."""
        return cls(torch.cat(rows), torch.tensor(list(map(len, rows)), device=rows[0].device))

    def split(self) -> tuple[Tensor, ...]:
        """The inverse of `of`."""
        return self.rows.split(self.counts.tolist())

    def owners(self) -> Tensor:
        """Return the position in the stack of each row's client."""
        return torch.repeat_interleave(self.counts)

    def padded(self) -> tuple[Tensor, Tensor]:
        """The inverse of `where`: which slots are present, and the values with zeros elsewhere."""
        slots = torch.arange(int(self.counts.max()), device=self.counts.device)
        present = slots < self.counts[:, None]
        values = self.rows.new_zeros(*present.shape, *self.rows.shape[1:])
        values[present] = self.rows
        return present, values

    def __getitem__(self, keep: Tensor) -> Ragged:
        return Ragged(self.rows[keep[self.owners()]], self.counts[keep])


Stacked = Mapping[str, Tensor | Ragged]


@dataclass(frozen=True)
class Broadcast:
    """What the server sends: `shared` to every client, and to each its own `personal` rows."""

    shared: Tensors = field(default_factory=dict)
    personal: dict[str, Ragged] = field(default_factory=dict)

    def wire_bytes(self, clients: int) -> int:
        shared = (len(n) + _npy_bytes(tuple(v.shape), v.dtype) for n, v in self.shared.items())
        return clients * sum(shared) + wire_bytes(self.personal)


@dataclass(frozen=True)
class Replies:
    """The answers of a stack of clients. Every array and scalar has the client as first axis."""

    clients: Clients
    arrays: Tensors = field(default_factory=dict)
    ragged: dict[str, Ragged] = field(default_factory=dict)
    scalars: Tensors = field(default_factory=dict)
    summed: Tensors = field(default_factory=dict, init=False, repr=False)  # see `sums_ahead`

    @property
    def examples(self) -> Tensor:
        """Each client's weight in an average."""
        return self.scalars["num-examples"]

    def wire_bytes(self) -> int:
        return wire_bytes(self.arrays) + wire_bytes(self.ragged)

    def finite(self) -> Tensor:
        """Return whether each client's reply is free of NaN and infinity."""
        return finite_clients(len(self.clients), self.arrays, self.ragged, self.scalars)

    def only(self, keep: Tensor) -> Replies:
        return Replies(
            self.clients[keep.numpy()],
            {name: value[keep.to(value.device)] for name, value in self.arrays.items()},
            {name: value[keep.to(value.rows.device)] for name, value in self.ragged.items()},
            {name: value[keep] for name, value in self.scalars.items()},
        )


def finite_clients(count: int, *groups: Stacked) -> Tensor:
    """Return for each of `count` clients whether all of its numbers in the groups are finite."""
    finite = torch.ones(count, dtype=torch.bool)
    values = [value for group in groups for value in group.values()]
    numbers = (value.rows if isinstance(value, Ragged) else value for value in values)
    # A sum is much cheaper than a test of each element, and one bad element spoils it.
    if math.isfinite(sum(_sum_of(each) for each in numbers if each.is_floating_point())):
        return finite
    for value in values:
        padded = value.padded()[1] if isinstance(value, Ragged) else value
        finite &= padded.isfinite().reshape(count, -1).all(1).cpu()
    return finite


def _sum_of(values: Tensor) -> Tensor:
    if values.numel() <= mapped.CHUNK or not values.is_contiguous():
        return values.sum()
    return torch.stack(
        [values.view(-1)[part].sum() for part in mapped.chunks(values.numel())]
    ).sum()


def wire_bytes(stacked: Stacked) -> int:
    """The size of all clients' arrays as Flower serialises them: name, .npy header and data."""
    total = 0
    for name, value in stacked.items():
        if isinstance(value, Ragged):
            lengths, clients = value.counts.unique(return_counts=True)
            for length, count in zip(lengths.tolist(), clients.tolist()):
                shape = (length, *value.rows.shape[1:])
                total += count * (len(name) + _npy_bytes(shape, value.rows.dtype))
        else:
            total += len(value) * (len(name) + _npy_bytes(tuple(value.shape[1:]), value.dtype))
    return total


def bytes_of_each(clients: int, stacked: Stacked) -> Clients:
    """The same for each of so many clients."""
    sizes = np.zeros(clients, np.int64)
    for name, value in stacked.items():
        if isinstance(value, Ragged):
            shapes = ((length, *value.rows.shape[1:]) for length in value.counts.tolist())
            sizes += [len(name) + _npy_bytes(shape, value.rows.dtype) for shape in shapes]
        else:
            sizes += len(name) + _npy_bytes(tuple(value.shape[1:]), value.dtype)
    return sizes


@cache
def _npy_bytes(shape: tuple[int, ...], dtype: torch.dtype) -> int:
    header = io.BytesIO()
    descr = torch.empty(0, dtype=dtype).numpy().dtype.str
    np.lib.format.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return header.tell() + math.prod(shape) * dtype.itemsize


def on_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """A blocking copy would first wait for all that the device has been given."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)


def per_client(values: Tensor, like: Tensor) -> Tensor:
    """Return one number for each client, shaped to scale the rows of the stacked tensor `like`."""
    return values.to(like).view(-1, *[1] * (like.ndim - 1))


def first_rows(stacked: Tensors, count: int) -> Tensors:
    """Views of the first clients of a stack."""
    return {name: v if v.shape[0] == count else v[:count] for name, v in stacked.items()}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    """Names a group of tensors, so that several groups can share one flat mapping."""
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}
