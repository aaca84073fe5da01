"""One request under aggregator=secure, from the clients' offers to the one pooled reply."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from fedlab.core.payload import Replies, Tensors
from fedlab.pieces.secure import SecureSum
from fedlab.setup import Setup
from fedlab.support.errors import describe, listing
from fedlab.wire.exchange import Request, RoundStats
from fedlab.wire.secure import summands, words
from fedlab.wire.secure.party import Keys, Party, Words
from fedlab.wire.secure.summing import Ask, Step, Unfinished, secure_sum
from fedlab.wire.secure.words import Layout

log = logging.getLogger(__name__)
ANSWER, MASKED = "secure", "masked"  # a reply's record of keys or shares, and its masked array
_MOST_SCORE_WORDS = 1 << 26


class Offer(BaseModel):
    """All that a client answers to the request itself. Its numbers follow under their masks."""

    keys: Keys
    layout: Layout
    earlier: list[int] = []  # the clients in this sum, if it has helped to unmask it before


class Terms(BaseModel):
    """What the server tells the clients of a sum."""

    cohort: int
    threshold: int
    typical_size: float  # by which weights in samples are divided, to stay in range

    @classmethod
    def of(cls, request: Request, setup: Setup) -> "Terms":
        options = setup.config.aggregator
        assert isinstance(options, SecureSum)
        cohort, sizes = len(request.clients) + request.dropped, setup.sizes["train"]
        typical = max(1.0, float(sizes.mean()))
        return cls(cohort=cohort, threshold=options.needed(cohort), typical_size=typical)

    def weight_of(self, reply: Replies, scalar: str) -> float:
        return float(reply.scalars.get(scalar, 0)) / (
            self.typical_size if scalar == "num-examples" else 1
        )


def of_contributors(request: Request, setup: Setup, least: Any = 1) -> Request:
    """Leave out the clients that have nothing to add, so that the threshold counts real ones."""
    sizes = setup.sizes["train" if request.kind == "train" else "test"]
    able = request.clients[(sizes >= least)[request.clients]]
    quorum = min(request.quorum, len(able)) if setup.config.round.quorum else 0
    return replace(request, clients=able, quorum=quorum, averaged=None)


def sent_in(request: Request) -> Tensors | None:
    return request.content(request.clients[:1]).shared if request.kind == "train" else None


def answer_step(party: Party, step: Step, question: Any, parts: dict[str, Words]) -> Any:
    """Return a client's answer to a step. In a question, a client's number may be a text."""
    if step == "share":
        return party.share({int(client): Keys(**keys) for client, keys in question.items()})
    if step == "unmask":
        return party.unmask(list(map(int, question)))
    layout = {name: words.Entry(*entry) for name, entry in question["layout"].items()}
    letters = {int(client): letter for client, letter in question["letters"].items()}
    return party.masked(letters, words.joined(parts, layout))


def pooled_reply(offers: dict[int, Offer], ask: Ask, stats: RoundStats) -> Iterator[Replies]:
    """Yield the sum as one reply. `ask` must tell `stats` of the clients that fail."""
    request, setup = stats.request, stats.setup
    options = setup.config.aggregator
    assert isinstance(options, SecureSum)
    terms, layout = Terms.of(request, setup), _common_layout(offers, stats)
    if len(request.clients) < terms.threshold and (request.dropped or request.kind == "train"):
        log.warning("Round %d has too few clients for a secure sum.", request.round)
        return
    earlier = sorted({client for offer in offers.values() for client in offer.earlier})
    stats.fail(offers.keys() - set(earlier or offers), "it was not in this sum the first time")
    keys = {client: offer.keys for client, offer in offers.items() if client not in stats.failures}

    def counted(step: Step, questions: dict[int, Any], check: Any) -> Iterator[tuple[int, Any]]:
        if step == "mask":
            questions = {c: {"layout": layout, "letters": own} for c, own in questions.items()}
        for client, answer in ask(step, questions, check):
            stats.bytes_up += answer.nbytes if step == "mask" else _bytes_in(answer)
            stats.bytes_down += _bytes_in(questions[client]) * (step != "mask")
            yield client, answer

    try:
        total, survivors = secure_sum(
            *(keys, sum(entry.words for entry in layout.values()), counted),
            cohort=terms.cohort,
            threshold=terms.threshold,
            neighbours=options.neighbours,
            quorum=request.quorum,
            required=earlier,
        )
    except Unfinished as error:
        names = listing(setup.clients[c] for c in earlier if 0 <= c < len(setup.clients))
        needs = (
            f"the same clients as before, which are {names}"
            if earlier
            else max(terms.threshold, request.quorum)
        )
        causes = f" ({stats.causes()})" * bool(stats.failures)
        raise stats.failure(
            f"Round {request.round}, {request.kind}: the secure sum stays masked, because "
            f"{error}{causes}. It needs {needs}."
        ) from None
    stats.close()
    sums = words.decoded(total, layout)
    reply = summands.pooled(sums, layout, setup, sent_in(request), survivors[0])
    stats.totals.screen(reply)
    stats.totals.add(reply)
    yield reply


def _common_layout(offers: dict[int, Offer], stats: RoundStats) -> Layout:
    """A client may lack some scores. One whose layout cannot be right is left out."""
    common = Layout()
    for client, offer in offers.items():
        try:
            own = offer.layout
            stats.request.screen(summands.blank(own, client))
            if any(common.get(name, entry) != entry for name, entry in own.items()):
                raise ValueError("its arrays have other shapes than the others'")
            if sum(entry.words for entry in own.values() if entry.is_wide) > _MOST_SCORE_WORDS:
                raise ValueError("its scores are too large")
            common |= own
        except Exception as error:  # a node can send anything
            stats.fail([client], f"refused: {describe(error)}"[:600])
    return dict(sorted(common.items()))


def _bytes_in(message: Any) -> int:
    """Keys and shares are counted as bytes, at two hexadecimal digits each."""
    texts = message.values() if isinstance(message, dict) else ()
    return sum(len(json.dumps(each)) // 2 for each in texts)
