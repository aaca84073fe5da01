"""FedEx-LoRA (Singhal et al., 2025): FedAvg on both factors, with its error added back.

    R <- R + s (mean(B_i A_i) - mean(B_i) mean(A_i))

A layer computes with W + s B A + R. The paper adds R onto W. Here it stays apart, so that the base
model is in no message, and a client that missed rounds gets all of it.
"""

from collections.abc import Iterable, Iterator

import torch

from fedlab.methods import (
    Metrics,
    Replies,
    Setup,
    Strategy,
    Tensors,
    adapter_of,
    only_sums,
    products_of,
    require_layout,
)

__all__ = ["FedExLora"]


class FedExLora(Strategy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._adapter, weights = adapter_of(setup), setup.shared_weights()
        zeros = {r: weights[b] @ weights[a] for a, b, r in self._adapter.layers}  # since B = 0
        self.start_from(weights | zeros)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self._uploaded())

    def _uploaded(self) -> Tensors:
        weights = {name: self.model[name] for name in self.averaged.weights}
        is_secure = self.setup.config.sums_securely
        return weights | (products_of(self._adapter, weights) if is_secure else {})

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        if self.setup.config.sums_securely:
            mean = self.average(replies, self._uploaded())
        else:
            mean = self._with_products(replies)
        for a, b, r in self._adapter.layers:
            error = mean.pop(f"product/{b}") - mean[b] @ mean[a]
            mean[r] = self.model[r] + self._adapter.scale * error
        self.model = mean
        return {}

    def _with_products(self, replies: Iterable[Replies]) -> Tensors:
        layers = self._adapter.layers
        products = {b: torch.zeros_like(self.model[r]) for _, b, r in layers}

        def summing_products() -> Iterator[Replies]:
            for reply in replies:
                for a, b, _ in layers:
                    counts = reply.examples.to(products[b])[:, None, None]
                    products[b].addbmm_(reply.arrays[b] * counts, reply.arrays[a])
                yield reply

        mean, total = self.average(summing_products(), self._uploaded()), self.total("num-examples")
        return mean | {f"product/{b}": each.div_(total) for b, each in products.items()}

    def saved_model(self) -> Tensors:
        return self.model
