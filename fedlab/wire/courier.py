"""The server's side of the messages: a request as records, and answers as screened replies."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict

from fedlab.core.payload import Replies, Tensors
from fedlab.core.screening import Refused
from fedlab.setup import Setup
from fedlab.support.errors import describe
from fedlab.wire import codec
from fedlab.wire.exchange import LATE, Request, RoundStats
from fedlab.wire.folding import unfold

Answer = RecordDict | str  # or the reason why there is none
Answers = Iterable[tuple[int, Answer]]  # in client order, whatever their order of arrival
# The states behind both checkpoints that the server keeps, and that of the round under way.
_TICKETS_KEPT = 3
_LONGEST_REASON = 600


def answer_in(reply: Message) -> Answer:
    if reply.has_content():
        try:
            return unfold(reply.content)
        except Exception as error:  # a node can send anything
            return f"refused: {describe(error)}"[:_LONGEST_REASON]
    reason = "".join(c if c.isprintable() else " " for c in str(reply.error.reason))
    return reason[:_LONGEST_REASON].rstrip(". ")


def refusal_for(error: Exception) -> str:
    reason = str(error) if isinstance(error, Refused) else describe(error)
    return f"refused: {reason[:_LONGEST_REASON]}"


def write(
    request: Request, stats: RoundStats, header: Mapping[str, Any], boxes: list[str] | None = None
) -> dict[int, RecordDict]:
    """The content of each client's message. With `boxes`, large arrays go into new ones."""
    contents = {}
    if sketch := stats.setup.frozen_sketch:  # each node builds those weights itself
        header = {**header, "frozen": sketch}
    shared: Tensors | None = None
    for client in request.clients.tolist():
        broadcast = request.content(np.array([client]))
        if broadcast.shared is not shared:  # the same weights are serialised once
            shared, arrays = broadcast.shared, codec.write_shared(broadcast.shared, boxes)
        config = ConfigRecord({**header, "server-round": request.round})
        content = contents[client] = RecordDict(arrays | {"config": config})
        if broadcast.personal:
            content["ragged"] = codec.write_ragged(broadcast.personal)
        stats.bytes_down += codec.array_bytes(content)
    return contents


def in_order(answers: Mapping[int, Answer], request: Request) -> Answers:
    return ((client, answers.get(client, LATE)) for client in request.clients.tolist())


def read(answers: Answers, stats: RoundStats, device: str) -> Iterator[Replies]:
    """The accepted replies."""
    for client, answer in answers:
        if isinstance(answer, str):
            stats.fail([client], answer)
            continue
        try:
            stats.bytes_up += codec.array_bytes(answer)
            reply = codec.read_reply(client, answer, device)
            finite = reply.finite()
            if finite.all():
                stats.screen(reply)
        except Exception as error:  # a node can send anything
            stats.fail([client], refusal_for(error))
            continue
        if len(stats.admit(reply, finite).clients):
            yield reply
    stats.close()


class Courier:
    """Writes to nodes that keep their own states, and tells each which of its states counts."""

    def __init__(self, setup: Setup, fingerprints: list[str], run: str | None = None) -> None:
        self._setup, self._fingerprints = setup, fingerprints
        self._header = {"protocol": setup.config.protocol, **({"run": run} if run else {})}
        # A round that is repeated after a resume must not be mistaken for its first attempt.
        self._attempt = secrets.randbits(31) << 32
        self.accepted = np.zeros((len(setup.clients), _TICKETS_KEPT), np.int64)  # newest first

    def write(
        self, request: Request, config: Mapping[str, Any], boxes: list[str] | None = None
    ) -> tuple[dict[int, RecordDict], RoundStats]:
        setup, stats = self._setup, RoundStats(request, self._setup)
        ticket = {"ticket": self._attempt + request.round}
        contents = write(request, stats, {**config, **self._header, **ticket}, boxes)
        profile = setup.profile and setup.profile.model_dump()
        terms = {"classes": setup.classes, "clip": setup.config.attack.clip, "profile": profile}
        for client, content in contents.items():
            header = content.config_records["config"]
            header["accepted"] = self.accepted[client].tolist()
            header["terms"] = json.dumps(terms | {"fingerprint": self._fingerprints[client]})
        return contents, stats

    def read(self, answers: Answers, stats: RoundStats) -> Iterator[Replies]:
        stored: list[int] = []
        yield from read(self.noting(answers, stats, stored), stats, self._setup.config.device)
        self.accept(stored, stats)

    def noting(self, answers: Answers, stats: RoundStats, stored: list[int]) -> Answers:
        """Pass the answers on, and add to `stored` the clients that have kept a new state."""
        for client, answer in answers:
            records: Any = {} if isinstance(answer, str) else answer.config_records
            stored += [client] * ("stored" in records)
            if "spent" in records and type(rounds := records["spent"].get("rounds")) is int:
                stats.rounds_spent[client] = rounds
            yield client, answer

    def accept(self, stored: list[int], stats: RoundStats) -> None:
        ticket = self._attempt + stats.request.round
        for client in stored if stats.request.kind == "train" else ():
            if client not in stats.failures:
                self.accepted[client] = [ticket, *self.accepted[client, :-1]]


def message_type(kind: str) -> str:
    return kind if kind in ("train", "evaluate") else f"query.{kind}"
