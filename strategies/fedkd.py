"""FedKD's server (Wu et al., 2022): it unpacks the updates of the student, and averages them."""

from collections.abc import Iterable
from dataclasses import replace

from fedlab import methods
from fedlab.methods import (
    AuxiliaryModel,
    Broadcast,
    Clients,
    Count,
    Metrics,
    Replies,
    Setup,
    Strategy,
    low_rank,
    require_layout,
)

__all__ = ["FedKd"]


class FedKd(Strategy):
    class Options(methods.Options):
        student_width: Count = 64

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width = self.options.student_width
        student = AuxiliaryModel(setup, "mlp", hidden=[width], key=f"method.student_width={width}")
        self.state = student.architecture.weights

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(self.state)

    def screen(self, replies: Replies) -> None:
        matrices, biases = ({n: w for n, w in self.state.items() if w.ndim == k} for k in (2, 1))
        require_layout(replies.arrays, biases)
        require_layout(replies.ragged, {name: w[0, 0] for name, w in matrices.items()})
        for name, like in matrices.items():
            low_rank.screen(replies.ragged[name], like)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        s = self.state

        def unpacked(stack: Replies) -> Replies:
            own = {n: s[n] + low_rank.unpack(packed, s[n]) for n, packed in stack.ragged.items()}
            return replace(stack, arrays=stack.arrays | own)

        self.state = self.average(map(unpacked, replies), s)
        return {}
