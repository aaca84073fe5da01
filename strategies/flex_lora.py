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
    adapter_of,
    require_layout,
)

__all__ = ["FlexLora"]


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
        require_layout(replies.arrays, self.broadcast(replies.clients).shared)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        replies, layers = sorted(replies, key=lambda each: each.clients[0]), self._adapter.layers
        factors = {name for a, b, _ in layers for name in (a, b)}
        model = self.average(replies, {n: w for n, w in self.model.items() if n not in factors})
        shares = [float(reply.examples) / self.total("num-examples") for reply in replies]
        for a, b, _ in layers:
            left = torch.cat([p * reply.arrays[b][0] for p, reply in zip(shares, replies)], 1)
            right = torch.cat([reply.arrays[a][0] for reply in replies])
            model[b], model[a] = _leading_factors(left, right, self.model[a])
        self.model = {name: model[name] for name in self.model}
        return {}


def _leading_factors(left: Tensor, right: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """Return B and A of the rank of `a`, from the SVD of left @ right, which is never formed.

    Where the product has fewer directions, B is zero and A keeps its rows, so that they can learn.
    """
    (q_left, r_left), (q_right, r_right) = (torch.linalg.qr(m.double()) for m in (left, right.T))
    u, s, vt = torch.linalg.svd(r_left @ r_right.T, full_matrices=False)
    rank = min(len(a), int((s > s[0] * 10 * torch.finfo(a.dtype).eps).sum()))
    rows = vt[:rank] @ q_right.T
    signs = rows.gather(1, rows.abs().argmax(1, keepdim=True)).sign()  # which an SVD leaves open
    b, a = a.new_zeros(len(left), len(a)), a.clone()
    b[:, :rank], a[:rank] = q_left @ (u[:, :rank] * s[:rank]) * signs.T, rows * signs
    return b, a
