"""FlexLoRA (Bai et al., 2024): the mean of the clients' products, cut to each client's rank.

    mean(B_i A_i) = U S V^T,    B = U S,    A = V^T

The server keeps the largest rank, and a client of rank r gets the first r directions.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fedlab.methods import (
    Broadcast,
    Clients,
    Metrics,
    Replies,
    Setup,
    Strategy,
    Tensors,
    adapter_of,
    as_products,
    only_sums,
    require_layout,
)

__all__ = ["FlexLora"]

_ROUNDING = 2.0**-32  # of each number in a secure sum


class FlexLora(Strategy):
    mixes_ranks = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._adapter = adapter_of(setup)
        self.start_from(setup.shared_weights())

    def broadcast(self, clients: Clients) -> Broadcast:
        (client,), shared = clients, dict(self.model)  # a pretrained model's clients come singly
        rank = self._adapter.rank_of(client)
        for a, b, _ in self._adapter.layers:
            shared |= {a: shared[a][:rank].clone(), b: shared[b][:, :rank].contiguous()}
        return Broadcast(shared)

    def screen(self, replies: Replies) -> None:
        sent = self.broadcast(replies.clients).shared
        is_secure = self.setup.config.sums_securely
        require_layout(replies.arrays, as_products(self._adapter, sent) if is_secure else sent)

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        model = (self._of_sum if self.setup.config.sums_securely else self._of_each)(replies)
        self.model = {name: model[name] for name in self.model}
        return {}

    def _of_each(self, replies: Iterable[Replies]) -> Tensors:
        replies, layers = sorted(replies, key=lambda each: each.clients[0]), self._adapter.layers
        factors = {name for a, b, _ in layers for name in (a, b)}
        model = self.average(replies, {n: w for n, w in self.model.items() if n not in factors})
        shares = [float(reply.examples) / self.total("num-examples") for reply in replies]
        for a, b, _ in layers:
            left = torch.cat([p * reply.arrays[b][0] for p, reply in zip(shares, replies)], 1)
            right = torch.cat([reply.arrays[a][0] for reply in replies])
            model[b], model[a] = _leading_factors(left, right, self.model[a])
        return model

    def _of_sum(self, replies: Iterable[Replies]) -> Tensors:
        model = self.average(replies, as_products(self._adapter, self.model))
        for a, b, _ in self._adapter.layers:
            product = model.pop(f"product/{b}")
            floor = _ROUNDING * sum(side**0.5 for side in product.shape)  # a random matrix's norm
            identity = torch.eye(product.shape[1]).to(product)
            model[b], model[a] = _leading_factors(product, identity, self.model[a], floor)
        return model


def _leading_factors(
    left: Tensor, right: Tensor, a: Tensor, floor: float = 0
) -> tuple[Tensor, Tensor]:
    """Return B and A of the rank of `a`, from the SVD of left @ right, which is never formed.

    Where the product has fewer directions, B is zero and A keeps its rows, so that they can learn.
    """
    (q_left, r_left), (q_right, r_right) = (torch.linalg.qr(m.double()) for m in (left, right.T))
    u, s, vt = torch.linalg.svd(r_left @ r_right.T, full_matrices=False)
    rank = min(len(a), int((s > floor + s[0] * 10 * torch.finfo(a.dtype).eps).sum()))
    rows = vt[:rank] @ q_right.T
    signs = rows.gather(1, rows.abs().argmax(1, keepdim=True)).sign()  # which an SVD leaves open
    b, a = a.new_zeros(len(left), len(a)), a.clone()
    b[:, :rank], a[:rank] = q_left @ (u[:, :rank] * s[:rank]) * signs.T, rows * signs
    return b, a
