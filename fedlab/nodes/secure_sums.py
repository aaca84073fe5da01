"""A real node's part in secure sums. Each step is a message, so the node keeps them on its disk.

It also remembers each sum that it has helped to unmask. If that sum is asked for again, it must be
of the same clients and the same numbers, because the difference of two sums would show one client.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, RecordDict
from pydantic import BaseModel

from fedlab.core.disclosure import Refusal
from fedlab.core.payload import Broadcast, Replies
from fedlab.method.answering import GLOBAL
from fedlab.method.client import Client
from fedlab.nodes.states import DiskStates, states_of
from fedlab.pieces.secure import SecureSum
from fedlab.support import atomic, journal
from fedlab.wire.exchange import NOT_FINITE
from fedlab.wire.secure.party import Party
from fedlab.wire.secure.rounds import ANSWER, MASKED, Offer, Terms, answer_step
from fedlab.wire.secure.summands import summands

_UNMASKED = "sums.jsonl"


class _Session(BaseModel):
    parties: list[Party]
    what: str  # the same for each attempt at one sum
    digest: str  # of the node's own numbers
    earlier: list[int]


def offer(
    client: Client, kind: str, header: Any, states: Any, received: Broadcast, reply: Replies
) -> RecordDict:
    """Keep a reply's numbers, and return what may be told of them before they are masked."""
    if (
        kind not in ("train", "evaluate")
        or "sum" not in header
        or not isinstance(states, DiskStates)
    ):
        raise Refusal("Under aggregator=secure, it answers in secure sums alone.")
    terms, options = Terms.model_validate_json(header["sum"]), client.setup.config.aggregator
    assert isinstance(options, SecureSum)
    if terms.threshold < options.needed(terms.cohort):
        raise Refusal("The server's threshold for the secure sum is too low.")
    if not reply.finite().all():
        raise Refusal(NOT_FINITE)
    sent = received.shared if kind == "train" else None
    weight = terms.weight_of(reply, client.weighted_by)
    layout, parts = summands(reply, client.setup, sent, weight, terms.cohort)
    is_global = kind == "evaluate" and GLOBAL in received.shared
    what, folder = f"{kind} {header['server-round']}{' global' * is_global}", states.folder
    path = _path(folder, header["session"])
    content = safetensors.numpy.save(parts)
    digest = hashlib.sha256(content).hexdigest()
    earlier = next((e for e in journal.read(folder / _UNMASKED) if e["what"] == what), None)
    if earlier and earlier["digest"] != digest:
        raise Refusal("Its reply is not the one that it once gave to this sum. Start a new run.")
    if not path.exists():  # or the message has come twice, and the first keys count
        for old in folder.glob("sum-*"):
            old.unlink()
        parties = terms.parties(int(reply.clients[0]), layout)
        clients = earlier["clients"] if earlier else []
        atomic.write(path.with_suffix(".safetensors"), content, private=True)
        _keep(path, _Session(parties=parties, what=what, digest=digest, earlier=clients))
    kept = _Session.model_validate_json(path.read_bytes())
    keys = [party.keys() for party in kept.parties]
    text = Offer(keys=keys, layout=layout, earlier=kept.earlier).model_dump_json()
    return RecordDict({ANSWER: ConfigRecord({"json": text})})


def take_step(content: RecordDict, context: Context) -> RecordDict:
    header: Any = content["config"]
    states, step = states_of(context, header["run"]), header["step"]
    assert isinstance(states, DiskStates)
    if not (path := _path(states.folder, header["session"])).exists():
        raise Refusal("It does not know this secure sum.")
    session, question = (
        _Session.model_validate_json(path.read_bytes()),
        json.loads(header["question"]),
    )
    if step == "unmask" and session.earlier and sorted(question) != session.earlier:
        raise Refusal("It has helped to unmask this sum before, for other clients.")
    parts = safetensors.numpy.load_file(path.with_suffix(".safetensors")) if step == "mask" else {}
    answer = answer_step(session.parties[header["number"]], step, question, parts)
    if step == "unmask" and not session.earlier:
        session.earlier = sorted(question)
        entry = {"what": session.what, "digest": session.digest, "clients": session.earlier}
        journal.append(states.folder / _UNMASKED, entry)
    _keep(path, session)
    if step == "mask":
        return RecordDict({"arrays": ArrayRecord({MASKED: Array(answer)})})
    return RecordDict({ANSWER: ConfigRecord({"json": json.dumps(answer)})})


def _path(folder: Path, session: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{32}", session):
        raise Refusal("That is not the name of a secure sum.")
    return folder / f"sum-{session}.json"


def _keep(path: Path, session: _Session) -> None:
    atomic.write(path, session.model_dump_json(), private=True)
