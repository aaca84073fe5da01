"""Compressing a model that was trained dense, into the same layers and by the same byte count."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from centralized.salaad import SparseLowRankLinear, model_bytes, surgery
from centralized.salaad.budget import Costs, largest

Candidates = Iterator[tuple[str, nn.Module]]  # with their settings
_ALTERNATIONS = 15


class _Layers:
    def __init__(self, model: nn.Module, modules: surgery.Choice, budget: int) -> None:
        self._model, self._layers = model, surgery.choose_layers(model, modules)
        self.matrices = {n: surgery.matrix_of(m).detach() for n, m in self._layers.items()}
        self.costs = {n: Costs(self._layer(n, 0 * m, None)) for n, m in self.matrices.items()}
        dense = sum(each.dense for each in self.costs.values())
        fixed = sum(each.fixed for each in self.costs.values())
        self.spare = budget - (model_bytes(model) - dense) - fixed
        self.share = self.spare / dense

    def model(
        self, parts: Callable[[str, Tensor], tuple[Tensor, tuple[Tensor, Tensor] | None]]
    ) -> nn.Module:
        layers = {name: self._layer(name, *parts(name, m)) for name, m in self.matrices.items()}
        return surgery.copy_with(self._model, layers)

    def _layer(
        self, name: str, sparse: Tensor, factors: tuple[Tensor, Tensor] | None
    ) -> SparseLowRankLinear:
        left, right = factors or (sparse[:, :0], sparse[:0])
        return SparseLowRankLinear.of(left, right, sparse, self._layers[name].bias)


def pruned(model: nn.Module, modules: surgery.Choice, budget: int) -> Candidates:
    """By magnitude, with one share for each matrix or with one threshold for all."""
    layers = _Layers(model, modules, budget)
    costs, matrices = layers.costs, layers.matrices

    def by_layer(name: str, matrix: Tensor) -> tuple[Tensor, None]:
        return largest(matrix, int(layers.share * costs[name].dense / costs[name].per_entry)), None

    yield "by matrix", layers.model(by_layer)
    sizes, order = torch.cat([m.abs().flatten() for m in matrices.values()]).sort(descending=True)
    prices = torch.cat([torch.full((m.numel(),), costs[n].per_entry) for n, m in matrices.items()])
    threshold = sizes[
        min(len(sizes) - 1, int((prices[order.cpu()].cumsum(0) <= layers.spare).sum()))
    ]
    yield "global", layers.model(lambda _, matrix: (matrix * (matrix.abs() > threshold), None))


def decomposed(model: nn.Module, modules: surgery.Choice, budget: int) -> Candidates:
    """The nearest low-rank plus sparse matrix, by turns of SVD and of keeping the largest."""
    layers = _Layers(model, modules, budget)
    for share in (0.0, 0.25, 0.5, 0.75, 1.0):

        def parts(
            name: str, matrix: Tensor, share: float = share
        ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            costs = layers.costs[name]
            rank = int(share * (allowed := layers.share * costs.dense) / costs.per_rank)
            entries, sparse = int((allowed - rank * costs.per_rank) / costs.per_entry), 0 * matrix
            for _ in range(_ALTERNATIONS if rank else 1):
                left, values, right = torch.linalg.svd(matrix - sparse, full_matrices=False)
                left, right = left[:, :rank] * values[:rank], right[:rank]
                sparse = largest(matrix - left @ right, entries)
            return sparse, (left, right)

        yield f"{share:.0%} low-rank", layers.model(parts)


POST_HOC = {"Dense, then low-rank + sparse": decomposed, "Dense, then pruned": pruned}
