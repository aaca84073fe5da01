"""A client's state in its node's context.

A new state is only a candidate until a later message says that the server accepted the reply
that came with it. A refused, lost or repeated round therefore starts from the right state.
"""

from flwr.app import ArrayRecord, ConfigRecord, Context

from fedlab.flower import codec
from fedlab.payload import Tensors

_ACCEPTED, _CANDIDATE, _CANDIDATE_ROUND = "fedlab.state", "fedlab.candidate", "fedlab.round"


def settle(context: Context, accepted_round: int | None) -> None:
    """A strategy that says nothing, such as Flower's own, is taken to accept every reply."""
    if _CANDIDATE in context.state:
        candidate = context.state.pop(_CANDIDATE)
        if accepted_round in (None, context.state.config_records[_CANDIDATE_ROUND]["round"]):
            context.state[_ACCEPTED] = candidate


def read(context: Context, device: str) -> Tensors | None:
    record = context.state.get(_ACCEPTED)
    return codec.unpack(record, device) if isinstance(record, ArrayRecord) else None


def propose(context: Context, state: Tensors, server_round: int) -> None:
    context.state[_CANDIDATE] = codec.pack(state)
    context.state[_CANDIDATE_ROUND] = ConfigRecord({"round": server_round})


def restore(context: Context, state: Tensors) -> None:
    context.state[_ACCEPTED] = codec.pack(state)
