"""One request under aggregator=secure, from the clients' offers to the one pooled reply."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from fedlab.core.payload import Replies, Tensors
from fedlab.pieces.secure import SecureSum
from fedlab.setup import Setup
from fedlab.support.errors import describe, listing
from fedlab.wire.exchange import Request, RoundStats
from fedlab.wire.secure import class_means, summands, words
from fedlab.wire.secure.party import Keys, Party, Words
from fedlab.wire.secure.summing import Ask, Step, Unfinished, secure_sum
from fedlab.wire.secure.words import Layout

log = logging.getLogger(__name__)
ANSWER, MASKED = "secure", "masked"  # a reply's record of keys or shares, and its masked array
_MOST_SCORE_WORDS = 1 << 26


class Offer(BaseModel):
    """All that a client answers to the request itself. Its numbers follow under their masks."""

    keys: list[Keys]  # for each of its sums
    layout: Layout
    earlier: list[int] = []  # the clients in this sum, if it has helped to unmask it before


class Terms(BaseModel):
    """What the server tells the clients of a sum."""

    cohort: int
    threshold: int
    typical_size: float  # by which weights in samples are divided, to stay in range

    @classmethod
    def of(cls, request: Request, setup: Setup) -> "Terms":
        cohort, sizes = len(request.clients) + request.dropped, setup.sizes["train"]
        typical = max(1.0, float(sizes.mean()))
        return cls(cohort=cohort, threshold=_options(setup).needed(cohort), typical_size=typical)

    def parties(self, client: int, layout: Layout) -> list[Party]:
        """Return a client's side of each sum that a reply of this layout takes."""
        return [
            Party(client=client, cohort=self.cohort, threshold=self.threshold)
            for _ in range(_sums_in(layout))
        ]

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


def pooled_reply(
    offers: dict[int, Offer], ask: Callable[..., Iterator[tuple[int, Any]]], stats: RoundStats
) -> Iterator[Replies]:
    """Yield the sum as one reply.

    `ask` is an `Ask` with the number of a sum, from 0, as its first argument. It must tell `stats`
    of the clients that fail.
    """
    request, setup = stats.request, stats.setup
    terms, layout = Terms.of(request, setup), _common_layout(offers, stats)
    if len(request.clients) < terms.threshold and (request.dropped or request.kind == "train"):
        log.warning("Round %d has too few clients for a secure sum.", request.round)
        return
    earlier = sorted({client for offer in offers.values() for client in offer.earlier})
    stats.fail(offers.keys() - set(earlier or offers), "it was not in this sum the first time")
    least = max(terms.threshold, request.quorum)

    def summed(number: int, part: Layout, required: list[int]) -> tuple[dict[str, Any], list[int]]:
        total, survivors = secure_sum(
            {c: offer.keys[number] for c, offer in offers.items() if c not in stats.failures},
            sum(entry.words for entry in part.values()),
            partial(_counted, partial(ask, number), part, stats),
            cohort=terms.cohort,
            threshold=terms.threshold,
            neighbours=_options(setup).neighbours,
            quorum=request.quorum,
            required=required,
        )
        return words.decoded(total, part), survivors

    def of_classes(holders: Any, survivors: list[int]) -> dict[str, Any]:
        shared = class_means.shared(layout, holders, _options(setup).least_holders(setup))
        try:  # without one of those who were counted, a class could have too few holders
            return summed(1, shared, survivors)[0] if shared else {}
        except Unfinished as error:
            if len(request.clients) - len(stats.failures) < least:
                raise
            log.warning("Round %d shares no class, because %s.", request.round, error)
            return {}

    try:
        sums, survivors = summed(0, class_means.without_classes(layout), earlier)
        if class_means.HOLDERS in sums:
            sums |= of_classes(sums[class_means.HOLDERS], survivors)
    except Unfinished as error:
        names = listing(setup.clients[c] for c in earlier if 0 <= c < len(setup.clients))
        needs = f"the same clients as before, which are {names}" if earlier else least
        causes = f" ({stats.causes()})" * bool(stats.failures)
        raise stats.failure(
            f"Round {request.round}, {request.kind}: the secure sum stays masked, because "
            f"{error}{causes}. It needs {needs}."
        ) from None
    stats.close()
    reply = summands.pooled(sums, layout, setup, sent_in(request), survivors[0])
    stats.totals.screen(reply)
    stats.totals.add(reply)
    yield reply


def _counted(
    ask: Ask, layout: Layout, stats: RoundStats, step: Step, questions: dict[int, Any], check: Any
) -> Iterator[tuple[int, Any]]:
    if step == "mask":
        questions = {c: {"layout": layout, "letters": own} for c, own in questions.items()}
    for client, answer in ask(step, questions, check):
        stats.bytes_up += answer.nbytes if step == "mask" else _bytes_in(answer)
        stats.bytes_down += _bytes_in(questions[client]) * (step != "mask")
        yield client, answer


def _options(setup: Setup) -> SecureSum:
    assert isinstance(setup.config.aggregator, SecureSum)
    return setup.config.aggregator


def _sums_in(layout: Layout) -> int:
    return 1 + (class_means.HOLDERS in layout)


def _common_layout(offers: dict[int, Offer], stats: RoundStats) -> Layout:
    """A client may lack some scores. One whose layout cannot be right is left out."""
    common = Layout()
    for client, offer in offers.items():
        try:
            own = offer.layout
            stats.request.screen(summands.blank(own, client, len(stats.setup.classes)))
            if len(offer.keys) != _sums_in(common | own):
                raise ValueError("it has not one set of keys for each sum")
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
