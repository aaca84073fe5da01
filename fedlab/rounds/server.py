"""The server's side of a round: it asks a strategy's hooks, and applies the run's pieces."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from fedlab.core.metrics import PARTIAL, Metrics, with_prefix
from fedlab.core.payload import Broadcast, Clients, Replies, Tensors
from fedlab.method.answering import GLOBAL
from fedlab.method.asynchronous import AsynchronousStrategy
from fedlab.method.strategy import Strategy, is_marked, takes_only_sums
from fedlab.pieces.attackers import forged
from fedlab.pieces.averaging import WeightedMean
from fedlab.pieces.base import UploadTransform, Weigh
from fedlab.pieces.chosen import aggregator_for, check_pieces, uploads_for
from fedlab.pieces.faults import faulty_clients, staying
from fedlab.pieces.noisy_scores import noisy_scores
from fedlab.pieces.records import RecordAccountant, RecordPrivacy
from fedlab.pieces.robust import RobustMean
from fedlab.pieces.vectors import trained_part
from fedlab.rounds.metrics import evaluation_metrics, method_metrics, training_metrics
from fedlab.support.errors import InputError, RunError
from fedlab.tasks.totals import Totals
from fedlab.wire.exchange import Diverged, Request, RoundStats

_CROWD = 3


class _NothingToAverage(Exception):
    """Ends `aggregate` early, so that no server optimizer steps in a round without an update."""


class _ReadOnce(Iterator[Replies]):
    """A second reading would find no replies, and the round would silently change nothing."""

    def __init__(self, replies: Iterator[Replies]) -> None:
        self._replies, self._is_read = replies, False

    def __iter__(self) -> Iterator[Replies]:
        if self._is_read:
            raise RunError(
                "aggregate reads its replies a second time. Keep them first, with "
                "replies = list(replies)."
            )
        return self

    def __next__(self) -> Replies:
        try:
            return next(self._replies)
        except StopIteration:
            self._is_read = True
            raise


def _renamed(prefix: str, scores: Metrics) -> Metrics:
    """Return the test scores under a prefix, without those of single classes."""
    return {
        with_prefix(prefix, name): value
        for name, value in scores.items()
        if "/" not in name and not name.removeprefix(PARTIAL).startswith("val_")
    }


class Server:
    """Makes each round's requests and concludes it from the replies, however those travel."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy, self.setup = strategy, strategy.setup
        if strategy.needs_everyone:
            self.setup.require_everyone()
        self.notes = check_pieces(
            self.setup, averages=strategy.averages, needs_everyone=strategy.needs_everyone
        )
        self.aggregator = aggregator_for(self.setup, strategy.averaged)
        self._is_plain_mean = isinstance(self.aggregator, WeightedMean)
        privacy = self.setup.config.privacy
        self.accountant = (
            RecordAccountant(self.setup, privacy) if isinstance(privacy, RecordPrivacy) else None
        )
        self.replies_per_round = (
            strategy.buffer
            if isinstance(strategy, AsynchronousStrategy)
            else self.setup.cohort_size
        )
        if isinstance(self.aggregator, RobustMean):
            self.aggregator.rule.require(self.replies_per_round)
        faults = self.setup.config.faults
        self._forges = bool(faults.clients and faults.is_attack) and (
            not faults.poisons or bool(faults.kind == "backdoor" and faults.boost)
        )
        self._require_a_crowd()
        if self.setup.config.sums_securely and not takes_only_sums(type(strategy)):
            raise InputError(
                f"The server of method={self.setup.config.method.name} needs more than the sum of "
                "the replies of one round, which is all that aggregator=secure shows it."
            )
        self.sums_ahead = (
            is_marked(type(strategy).aggregate)
            and type(strategy).average is Strategy.average
            and not (self.setup.config.pieces or self._forges)
        )
        # These describe the round under way.
        self._uploads: list[UploadTransform] = []
        self._round, self._totals, self._averages = 0, Totals(), list[bool]()
        self.evaluated: Totals | None = None  # the latest evaluation
        self.score: Callable[[Tensors], Metrics] = lambda _: {}  # until the run has its findings
        strategy._driver = self

    def _require_a_crowd(self) -> None:
        """Among fewer replies no attacker can hide, and a table would show that as robustness."""
        config, count = self.setup.config, self.replies_per_round
        keys = [f"faults.kind={config.faults.kind}"] * (self._forges and not config.faults.poisons)
        if isinstance(self.strategy, AsynchronousStrategy) and isinstance(
            self.aggregator, RobustMean
        ):
            keys.append(f"aggregator={config.aggregator.name}")
        if keys and count < _CROWD:
            raise InputError(
                f"{keys[0]} works on the replies of one round, and needs {_CROWD} of them. Here a "
                f"round has {count}."
            )

    @property
    def quorum(self) -> int:
        """The usable replies that a request to all clients needs: by default, a majority."""
        everyone = len(self.setup.clients)
        if self.strategy.needs_everyone:
            return everyone
        return self.setup.config.round.quorum or everyone // 2 + 1

    def training_request(self, server_round: int, sampled: Clients | None = None) -> Request:
        sampled = self._sample(server_round) if sampled is None else sampled
        strategy, clients = self.strategy, staying(self.setup, server_round, sampled)
        if self.setup.config.pieces and len(clients):
            self.expect_uploads(strategy.broadcast(clients[:1]).shared)
        quorum, dropped = self._training_quorum(len(clients)), len(sampled) - len(clients)
        content, averaged = strategy.broadcast, strategy.model if self.sums_ahead else None
        return Request(
            "train", server_round, clients, content, quorum, self.screen, dropped, averaged
        )

    def _sample(self, server_round: int) -> Clients:
        if (sampled := self.aggregator.sample(server_round)) is None:
            return self.strategy.sample(server_round)
        may_train = self.setup.participants
        places = np.searchsorted(may_train, sampled).clip(max=len(may_train) - 1)
        return sampled[may_train[places] == sampled]

    def expect_uploads(self, sent: Tensors | None) -> None:
        """Get ready to screen and decode the replies to `sent`. None stands for plain replies."""
        is_packed = sent is not None and self.setup.config.pieces
        self._uploads = (
            uploads_for(self.setup, self.strategy.averaged, sent or {})[::-1] if is_packed else []
        )

    def evaluation_request(self, server_round: int) -> Request:
        everyone = np.arange(len(self.setup.clients))
        return Request(
            "evaluate", server_round, everyone, self.strategy.for_evaluation, self.quorum
        )

    def global_evaluation_request(self, server_round: int, weights: Tensors) -> Request:
        content = Broadcast(weights | {GLOBAL: self.setup.like})
        return replace(self.evaluation_request(server_round), content=lambda _: content)

    def global_scores(self, stats: RoundStats) -> Metrics:
        scores = evaluation_metrics(self.strategy.assess(stats.totals)[0], stats).items()
        return _renamed("global_", {name: v for name, v in scores if self.setup.is_score(name)})

    @torch.no_grad()
    def conclude(self, replies: Iterator[Replies], stats: RoundStats) -> Metrics:
        """Have the strategy aggregate a round of training, and return the round's metrics."""
        self._round, self._totals, self._averages = stats.request.round, stats.totals, []
        metrics = Metrics()
        if len(stats.request.clients) or self.aggregator.hides_absence:
            replies = map(self.decoded, replies)
            with suppress(_NothingToAverage):
                metrics = method_metrics(self.strategy.aggregate(_ReadOnce(replies)))
            self._require_one_average()
        elif not self._is_plain_mean:
            self._averages.append(False)
        list(replies)  # a strategy that needs no reply still lets every client train
        has_no_sum = self.setup.config.sums_securely and not stats.totals.names
        if has_no_sum or not all(self._averages[-1:]):
            metrics["skipped_rounds"] = 1
        if self.accountant:
            self.accountant.count(stats.request.clients, stats.rounds_spent)
        metrics |= self.spent(self._round)
        for name, value in (self.strategy.model | self.strategy.state | metrics).items():
            tensor = torch.as_tensor(value)
            # A finite sum is the quickest proof, and only an overflow spoils it otherwise.
            if not (math.isfinite(tensor.sum()) or tensor.isfinite().all()):
                raise Diverged(f"Round {self._round}: the run diverged; {name} is not finite.")
        return training_metrics(stats) | metrics

    def spent(self, rounds: int) -> Metrics:
        """Return the metrics of privacy after so many rounds."""
        return (self.accountant or self.aggregator).metrics(rounds)

    def decoded(self, replies: Replies) -> Replies:
        """Return a stack's training replies as the strategy reads them."""
        for transform in self._uploads:
            replies = transform.decode(replies)
        return replies

    def assess(self, stats: RoundStats) -> tuple[Metrics, list[float | None]]:
        """Return an evaluation's metrics and each client's score, once its replies are read."""
        scores, by_client = self._assessed(stats.totals)
        for prefix, (_, part) in stats.totals.parts.items():
            scores |= _renamed(prefix, self._assessed(part)[0])
        self.evaluated = stats.totals
        return evaluation_metrics(scores, stats), by_client

    def _assessed(self, totals: Totals) -> tuple[Metrics, list[float | None]]:
        if self.setup.config.has_noisy_scores:
            return noisy_scores(self.setup, totals), []
        scores, by_client = self.strategy.assess(totals)
        return scores, [] if self.setup.config.sums_securely else by_client

    def average(self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None) -> Tensors:
        if weigh and not self.aggregator.takes_weights:
            raise RunError(
                f"With {self.setup.config.pieces[0]} every client counts the same, and this method "
                "gives them weights of its own."
            )
        if self._forges:
            faults, faulty = self.setup.config.faults, faulty_clients(self.setup)
            trained = trained_part(current, self.strategy.averaged)
            replies = forged(replies, current, trained, faults, faulty, self.aggregator)
        mean = self.aggregator.combine(replies, current, weigh, self._round)
        self._averages.append(mean is not None)
        if mean is None and self.setup.config.protocol > 1:
            raise _NothingToAverage
        return current if mean is None else mean

    @property
    def round(self) -> int:
        return self._round

    def total(self, scalar: str) -> float:
        return float(self._totals.scalar(scalar).sum())

    def screen(self, replies: Replies) -> None:
        for transform in self._uploads:
            replies = transform.screened(replies)
        self.strategy.screen(replies)

    def _training_quorum(self, asked: int) -> int:
        """Return the usable replies needed from `asked` clients, which excludes simulated dropouts:
        they are the subject of a study, and no reason to stop it.
        """
        if self.strategy.needs_everyone:
            return asked
        if self.aggregator.hides_absence:
            # The sample may hold only absent clients, and a resume would draw it again. So a
            # round may lose as many clients as the whole federation may, and always one.
            return max(0, asked - max(1, len(self.setup.clients) - self.quorum))
        return min(asked, self.setup.config.round.quorum or asked // 2 + 1)

    def _require_one_average(self) -> None:
        """Raise unless `aggregate` called `average` once, since that call applies privacy and
        robust aggregation.
        """
        if not self._is_plain_mean and len(self._averages) != 1:
            raise RunError(
                f"With {self.setup.config.pieces[0]}, aggregate should call self.average once. It "
                f"did so {len(self._averages)} times."
            )
