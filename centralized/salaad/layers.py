"""Layers that hold two thin factors and a sparse matrix, and no dense one."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def column_type(columns: int) -> torch.dtype:
    return torch.uint8 if columns <= 2**8 else torch.int16 if columns <= 2**15 else torch.int32


class SparseLowRankLinear(nn.Module):
    """y = x (left right + S)^T + bias.

    The factors' columns are in falling order of their singular values. S is in compressed rows:
    `values`, their `columns` in the smallest integer type that fits, and `row_counts`.
    """

    def __init__(
        self,
        left: Tensor,
        right: Tensor,
        values: Tensor,
        columns: Tensor,
        row_counts: Tensor,
        bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.out_features, self.in_features = len(left), right.shape[1]
        self.left, self.right, self.values = map(_own, (left, right, values))
        self.columns, self.row_counts = nn.Buffer(columns), nn.Buffer(row_counts)
        self.bias = None if bias is None else _own(bias)

    @classmethod
    def of(cls, left: Tensor, right: Tensor, sparse: Tensor, bias: Tensor | None) -> Self:
        present, width = sparse != 0, sparse.shape[1]
        columns = present.nonzero()[:, 1].to(column_type(width))
        counts = present.sum(1).to(column_type(width + 1))
        return cls(left, right, sparse[present], columns, counts, bias)

    @property
    def rank(self) -> int:
        return len(self.right)

    @property
    def weight(self) -> Tensor:
        """Made anew at each reading, for modules that reach into their layers."""
        return self.sparse().addmm(self.left, self.right)

    def sparse(self) -> Tensor:
        """S as a dense matrix. On most devices that multiplies faster than a sparse one."""
        rows = torch.repeat_interleave(self.row_counts.long(), output_size=len(self.values))
        blank = self.values.new_zeros(self.out_features, self.in_features)
        return blank.index_put_((rows, self.columns.long()), self.values)

    def forward(self, x: Tensor) -> Tensor:
        y = F.linear(F.linear(x, self.right), self.left, self.bias)
        return y + F.linear(x, self.sparse()) if len(self.values) else y

    def extra_repr(self) -> str:
        return (
            f"{self.in_features}, {self.out_features}, rank={self.rank}, entries={len(self.values)}"
        )


class MergedLinear(nn.Linear):
    """L + S as one matrix, where that is smaller than its parts."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__(weight.shape[1], len(weight), bias=False, device="meta")
        self.weight = _own(weight)
        self.bias = None if bias is None else _own(bias)  # type: ignore[assignment]


def _own(tensor: Tensor) -> nn.Parameter:
    """A copy: a slice would keep all of its base in memory."""
    return nn.Parameter(tensor.detach().clone(memory_format=torch.contiguous_format))
