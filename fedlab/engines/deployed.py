"""Clients on real nodes, which keep their own data and states."""

import json
import math
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from flwr.app import ConfigRecord, RecordDict

from fedlab.core.payload import Replies, Tensors
from fedlab.data.census import Census
from fedlab.engines.base import Engine
from fedlab.setup import Setup
from fedlab.wire import codec, post, spool
from fedlab.wire.courier import Answers, Courier, in_order, refusal_for
from fedlab.wire.exchange import Request, RoundStats
from fedlab.wire.post import Delivery
from fedlab.wire.roster import Roster
from fedlab.wire.secure import rounds

T = TypeVar("T")
_TICKETS = "nodes/accepted"
_ROOM = 1 << 30  # bytes of an upload, besides a few copies of the model


class DeployedEngine(Engine):
    is_remote = True

    def __init__(self, setup: Setup, census: Census, roster: Roster, run: str) -> None:
        self.setup, self._config, self._roster, self._run = setup, setup.config, roster, run
        self._least = np.array([node.min_rows for node in census.nodes])
        weights = max(sum(w.nbytes for w in each.weights.values()) for each in setup.architectures)
        self._largest_upload = 8 * weights + _ROOM
        self._courier = Courier(setup, [node.fingerprint for node in census.nodes], run)
        self.paths = ["on its own node"] * len(setup.architectures)
        self.states = []
        # Tasks that nobody waits for, by client, each with the time at which it is given up.
        self._tasks: dict[int, tuple[Delivery, RoundStats, float, list[str] | None]] = {}
        self._online, self._roll_called = set[int](), -math.inf

    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        boxes = self._new_boxes()
        contents, stats = self._courier.write(request, {}, boxes)
        return self._courier.read(self._delivered(request, contents, boxes), stats), stats

    def secure_exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        request = rounds.of_contributors(request, self.setup, self._least)
        terms, session = rounds.Terms.of(request, self.setup), secrets.token_hex(16)
        header, boxes = {"sum": terms.model_dump_json(), "session": session}, self._new_boxes()
        asked = replace(request, quorum=max(request.quorum, terms.threshold))
        if len(request.clients) < terms.threshold:
            asked = replace(asked, clients=request.clients[:0])
        contents, stats = self._courier.write(asked, header, boxes)
        stats.request, stored = request, list[int]()

        def ask(
            number: int, step: str, questions: dict[int, Any], check: Any
        ) -> Iterator[tuple[int, Any]]:
            about: dict[str, Any] = {
                "run": self._run,
                "session": session,
                "step": step,
                "number": number,
            }
            contents = {
                client: RecordDict({"config": ConfigRecord(about | {"question": json.dumps(each)})})
                for client, each in questions.items()
            }
            quorum = terms.threshold if step == "unmask" else asked.quorum
            own = replace(asked, kind="secure", quorum=quorum)
            # Whoever fails after its upload is in the sum, and has not failed the round.
            failures = {} if step == "unmask" else stats.failures
            answers = self._delivered(own, contents, self._new_boxes())
            return _read(answers, partial(_read_step, step, check), failures)

        def replies() -> Iterator[Replies]:
            answers = self._courier.noting(self._delivered(asked, contents, boxes), stats, stored)
            offers = dict(_read(answers, _read_offer, stats.failures))
            yield from rounds.pooled_reply(offers, ask, stats)
            self._courier.accept(stored, stats)

        return replies(), stats

    def _new_boxes(self) -> list[str] | None:
        return [] if self._roster.has_a_gate else None

    def _delivery(
        self, request: Request, contents: dict[int, RecordDict], boxes: list[str] | None
    ) -> Delivery:
        for content in contents.values() if boxes is not None else ():
            assert boxes is not None
            boxes.append(spool.new_box(self._largest_upload))
            content.config_records["config"]["upload"] = boxes[-1]
        return Delivery(self._roster, request, contents)

    def _delivered(
        self, request: Request, contents: dict[int, RecordDict], boxes: list[str] | None
    ) -> Answers:
        try:
            delivery = self._delivery(request, contents, boxes)
            yield from delivery.complete(self._config.round.deadline, self._config.deploy.wait)
        finally:
            spool.remove(boxes or ())

    def online(self) -> set[int]:
        if time.monotonic() - self._roll_called >= post.ROLL_CALL_SECONDS:
            self._online, self._roll_called = self._roster.refresh(), time.monotonic()
        return self._online

    def begin(self, request: Request) -> int:
        """Send one client its task without waiting for it, and return the bytes sent."""
        boxes, client = self._new_boxes(), int(request.clients[0])
        contents, stats = self._courier.write(request, {}, boxes)
        seconds = self._config.round.deadline or post.DEFAULT_DEADLINE_SECONDS
        (delivery := self._delivery(request, contents, boxes)).advance(self._online, seconds)
        self._tasks[client] = delivery, stats, time.monotonic() + seconds, boxes
        return stats.bytes_down

    def is_busy(self, client: int) -> bool:
        return client in self._tasks

    def ended(self, client: int) -> tuple[Iterator[Replies], RoundStats] | None:
        """Return what `exchange` would, once the client's task has its answer or is too late."""
        delivery, stats, end, boxes = self._tasks[client]
        answers = delivery.advance(self._online, max(0.0, left := end - time.monotonic()))
        if not answers and left > 0:
            return None
        del self._tasks[client]
        replies = list(self._courier.read(in_order(answers, stats.request), stats))
        spool.remove(boxes or ())
        return iter(replies), stats

    def snapshot(self) -> Tensors:
        return {_TICKETS: torch.from_numpy(self._courier.accepted)}

    def restore(self, snapshot: Tensors) -> None:
        self._courier.accepted = snapshot[_TICKETS].cpu().numpy().copy()

    def close(self) -> None:
        spool.remove(box for *_, boxes in self._tasks.values() for box in boxes or ())


def _read(
    answers: Answers, read: Callable[[int, RecordDict], T], failures: dict[int, str]
) -> Iterator[tuple[int, T]]:
    for client, answer in answers:
        if isinstance(answer, str):
            failures[client] = answer
            continue
        try:
            found = read(client, answer)
        except Exception as error:  # a node can send anything
            failures[client] = refusal_for(error)
            continue
        yield client, found


def _read_offer(_: int, answer: RecordDict) -> rounds.Offer:
    return rounds.Offer.model_validate_json(str(answer[rounds.ANSWER]["json"]))


def _read_step(
    step: str, check: Callable[[int, Any], None], client: int, answer: RecordDict
) -> Any:
    if step == "mask":
        found = codec.read_arrays(answer)[rounds.MASKED]
    else:
        found = {int(c): text for c, text in json.loads(str(answer[rounds.ANSWER]["json"])).items()}
    check(client, found)
    return found
