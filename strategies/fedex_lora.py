"""FedEx-LoRA (Singhal et al., 2025): FedAvg on both factors, with its error added back.

    R <- R + s (mean(B_i A_i) - mean(B_i) mean(A_i))

A layer computes with W + s B A + R. The paper adds R onto W. Here it stays apart, so that the base
model is in no message, and a client that missed rounds gets all of it.
"""

from collections.abc import Iterable, Iterator

import torch

from fedlab.methods import Metrics, Replies, Setup, Strategy, Tensors, adapter_of, require_layout

__all__ = ["FedExLora"]


class FedExLora(Strategy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._adapter, weights = adapter_of(setup), setup.shared_weights()
        zeros = {r: weights[b] @ weights[a] for a, b, r in self._adapter.layers}  # since B = 0
        self.start_from(weights | zeros)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.averaged.weights)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        layers, scale = self._adapter.layers, self._adapter.scale
        products = {r: torch.zeros_like(self.model[r]) for _, _, r in layers}

        def summing_products() -> Iterator[Replies]:
            for reply in replies:
                for a, b, r in layers:
                    counts = reply.examples.to(products[r])[:, None, None]
                    products[r].addbmm_(reply.arrays[b] * counts, reply.arrays[a])
                yield reply

        mean = self.average(summing_products(), {n: self.model[n] for n in self.averaged.weights})
        total = self.total("num-examples")
        errors = {r: products.pop(r) / total - mean[b] @ mean[a] for a, b, r in layers}
        self.model = mean | {r: self.model[r] + scale * error for r, error in errors.items()}
        return {}

    def saved_model(self) -> Tensors:
        return self.model
