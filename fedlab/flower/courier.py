"""The server's side of the messages: a request as records, and answers as screened replies."""

import json
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict

from fedlab.errors import describe
from fedlab.exchange import LATE, Request, Tally
from fedlab.flower import codec
from fedlab.flower.folding import unfold
from fedlab.payload import Replies, Tensors
from fedlab.screening import Refused
from fedlab.setup import Setup

Answer = RecordDict | str  # or the reason why there is none
# The states behind both checkpoints that the server keeps, and that of the round under way.
_TICKETS_KEPT = 3
_LONGEST_REASON = 400


def answer_in(reply: Message) -> Answer:
    if reply.has_content():
        try:
            return unfold(reply.content)
        except Exception as error:  # a node can send anything
            return f"refused: {describe(error)}"[:_LONGEST_REASON]
    reason = "".join(c if c.isprintable() else " " for c in str(reply.error.reason))
    return reason[:_LONGEST_REASON].rstrip(". ")


def write(request: Request, tally: Tally, header: Mapping[str, Any]) -> dict[int, RecordDict]:
    """The content of each client's message."""
    contents = {}
    shared: Tensors | None = None
    for client in request.clients.tolist():
        broadcast = request.content(np.array([client]))
        if broadcast.shared is not shared:  # the same weights are serialised once
            shared, arrays = broadcast.shared, codec.pack(broadcast.shared)
        config = ConfigRecord({**header, "server-round": request.round})
        content = contents[client] = RecordDict({"arrays": arrays, "config": config})
        if broadcast.personal:
            content["ragged"] = codec.write_ragged(broadcast.personal)
        tally.bytes_down += codec.array_bytes(content)
    return contents


def read(answers: Mapping[int, Answer], tally: Tally, device: str) -> Iterator[Replies]:
    """The accepted replies, in client order whatever their order of arrival."""
    for client in tally.request.clients.tolist():
        answer = answers.get(client, LATE)
        if isinstance(answer, str):
            tally.fail([client], answer)
            continue
        tally.bytes_up += codec.array_bytes(answer)
        try:
            reply = codec.read_reply(client, answer, device)
            finite = reply.finite()
            if finite.all():
                tally.screen(reply)
        except Exception as error:  # a node can send anything
            reason = str(error) if isinstance(error, Refused) else describe(error)
            tally.fail([client], f"refused: {reason[:_LONGEST_REASON]}")
            continue
        if len(tally.admit(reply, finite).clients):
            yield reply
    tally.close()


class Courier:
    """For nodes that keep their own data and states. It tells each which of its states counts."""

    def __init__(self, setup: Setup, fingerprints: list[str], run: str | None = None) -> None:
        self._setup, self._fingerprints = setup, fingerprints
        self._header = {"run": run} if run else {}
        # A round that is repeated after a resume must not be mistaken for its first attempt.
        self._attempt = secrets.randbits(31) << 32
        self.accepted = np.zeros((len(setup.clients), _TICKETS_KEPT), np.int64)  # newest first

    def write(
        self, request: Request, config: Mapping[str, Any]
    ) -> tuple[dict[int, RecordDict], Tally]:
        setup, tally = self._setup, Tally(request, self._setup)
        ticket = {"ticket": self._attempt + request.round}
        contents = write(request, tally, {**config, **self._header, **ticket})
        profile = setup.profile and setup.profile.model_dump()
        terms = {"classes": setup.classes, "clip": setup.config.attack.clip, "profile": profile}
        for client, content in contents.items():
            header = content.config_records["config"]
            header["accepted"] = self.accepted[client].tolist()
            header["terms"] = json.dumps(terms | {"fingerprint": self._fingerprints[client]})
        return contents, tally

    def read(self, answers: Mapping[int, Answer], tally: Tally) -> Iterator[Replies]:
        yield from read(answers, tally, self._setup.config.device)
        ticket = self._attempt + tally.request.round
        for client, answer in answers.items():
            stored = client not in tally.failures and "stored" in answer
            if stored and tally.request.task == "train":
                self.accepted[client] = [ticket, *self.accepted[client, :-1]]
