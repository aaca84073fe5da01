"""Differential privacy for each record, by DP-SGD inside the clients. It trusts no server."""

import hashlib
import math
import secrets
from collections import defaultdict
from typing import Self

import numpy as np
import torch
from pydantic import model_validator

from fedlab.config import catalog
from fedlab.config.schema import Config, Count, Inside, NonNegative, Positive, Train
from fedlab.core import accounting
from fedlab.core.accounting import Steps
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Clients, Tensors
from fedlab.pieces.base import Piece
from fedlab.setup import Setup
from fedlab.support.errors import InputError, listing
from fedlab.support.units import counted
from fedlab.training.cohort import Cohort
from fedlab.training.private_fit import PrivateTraining

_EXACT_UP_TO, _SPACING = 16, 1.2  # batches in an epoch, for which the noise is solved
_SCORE_NOISE = 10.0  # without a target; one scoring then has an epsilon of about 0.35


class RecordPrivacy(Piece):
    libraries = ("opacus",)

    clip: Positive
    noise: NonNegative | None
    epsilon: Positive | None
    rounds: Count | None  # over which `epsilon` is spread
    delta: Inside
    score_noise: NonNegative | None
    score_clip: Positive | None
    seeded: bool

    @model_validator(mode="after")
    def _one_key_sets_the_noise(self) -> Self:
        if self.epsilon and self.noise is not None:
            raise ValueError("privacy.epsilon sets the noise, so leave out privacy.noise")
        if self.rounds and not self.epsilon:
            raise ValueError("privacy.rounds is for privacy.epsilon")
        return self

    def plan(self, train: Train, samples: int) -> Steps:
        """Return one round's steps of a client with so many training rows."""
        batches = math.ceil(samples / (train.batch_size or samples)) if samples else 0

        def steps(batches: int) -> int:
            return train.steps or train.epochs * batches

        if not batches:
            return Steps(1.0, 1.0, 0)
        noise = 1.0 if self.noise is None else self.noise
        if self.epsilon and self.rounds:
            # Solving takes seconds, so large clients share the noise of a slightly smaller one.
            power = int(math.log(max(1, batches / _EXACT_UP_TO), _SPACING))
            fewer = min(batches, int(_EXACT_UP_TO * _SPACING**power))
            total = self.rounds * steps(fewer)
            noise = accounting.noise_for(self.epsilon, self.delta, 1 / fewer, total)
        return Steps(noise, 1 / batches, steps(batches))

    def noise_of_scores(self, config: Config) -> float:
        """Return the noise's deviation on a count of held-out units. At 0, scores are exact."""
        if self.score_noise is not None:
            return self.score_noise
        if not (config.data_is_on_nodes and config.has_secret_noise):
            return 0
        if least := self.least_score_noise():
            return least * math.sqrt(self.scorings(config) + 1)  # and one to spare, for a resume
        return _SCORE_NOISE

    def least_score_noise(self) -> float:
        """Return the noise at which a single scoring would spend all of the target."""
        is_bound = self.epsilon and self.score_noise is None
        return accounting.noise_for(self.epsilon, self.delta, 1, 1) if is_bound else 0

    def scorings(self, config: Config) -> int:
        return math.ceil((self.rounds or config.rounds) / (config.eval.every or math.inf)) or 1

    def secrets(self, cohort: Cohort, secret: bytes | None) -> list[bytes]:
        """Without a real node's `secret`, each client draws one that is never stored."""
        seeds = (f"records {cohort.seed} {cohort.round} {c}" for c in cohort.clients.tolist())
        return [
            hashlib.sha256(seed.encode()).digest()
            if self.seeded
            else secret or secrets.token_bytes(32)
            for seed in seeds
        ]

    def training(self, setup: Setup, cohort: Cohort, secret: bytes | None) -> PrivateTraining:
        plans = [self.plan(setup.config.train, size) for size in cohort.sizes().tolist()]
        return PrivateTraining(cohort, plans, self.secrets(cohort, secret), self.clip)

    def require_fit(self, setup: Setup) -> None:
        config, train = setup.config, setup.config.train
        if not catalog.entry("method", config.method.name).get("trains_privately"):
            fitting = (
                n
                for n in catalog.names("method")
                if "trains_privately" in catalog.entry("method", n)
            )
            raise InputError(
                f"method={config.method.name} uses the samples for more than one fit in a round, "
                f"which privacy=records would not cover. It goes with {listing(fitting, 30)}."
            )
        keys = [f"train.{key}" for key in ("update", "alternating") if getattr(train, key)]
        keys += ["train.class_weights=balanced"] * (train.class_weights == "balanced")
        keys += ["report.alone"] * config.report.alone
        if keys:
            raise InputError(f"privacy=records would not cover {listing(keys)}. Leave that out.")
        if config.eval.metrics and config.has_noisy_scores:
            raise InputError(
                "The scores of eval.metrics have no noise, so they would give away the held-out "
                "samples. Leave them out, or set privacy.score_noise=0 for exact scores."
            )
        if setup.task.name == "survival":
            raise InputError(
                "A survival loss compares patients, so no one's gradient is their own."
            )
        for each in (each for each in setup.architectures if each.moving or each.min_batch > 1):
            raise InputError(
                f"The model {each.label} keeps statistics of its batches, as BatchNorm does, and "
                "those have no noise. Under privacy=records, use GroupNorm or LayerNorm."
            )
        if self.rounds and config.rounds > self.rounds:
            raise InputError(
                f"privacy.epsilon={self.epsilon:g} is spent after {self.rounds} rounds. To leave "
                "room for more, start a run with a larger privacy.rounds."
            )

    def notes(self, setup: Setup) -> list[str]:
        if self.noise == 0:
            return ["privacy.noise=0 only clips, and gives no privacy."]
        scores = "The scores of held-out samples are exact."
        if noise := self.noise_of_scores(setup.config):
            steps = Steps(noise, 1, count := self.scorings(setup.config))
            spent = accounting.epsilon(accounting.merged([steps]), self.delta)
            scores = (
                f"Held-out samples have noise of their own, and an epsilon of {spent:.3g} after "
                f"{counted(count, 'scoring')}."
            )
        notes = [
            f"epsilon is that of the training samples, at delta={self.delta:g}. {scores} The "
            "numbers of samples are public."
        ]
        if self.seeded:
            notes.append("privacy.seeded is a simulation: whoever knows the seed knows the noise.")
        if self.delta * (most := setup.sizes["train"].max()) >= 1:
            notes.append(f"privacy.delta should be well below 1/{most} to mean anything.")
        return notes


class RecordAccountant:
    """Counts the rounds in which each client has trained. It reports the largest epsilon."""

    def __init__(self, setup: Setup, options: RecordPrivacy) -> None:
        self._options, self._rounds = options, setup.config.rounds
        self._members: dict[Steps, list[int]] = defaultdict(list)
        for client, size in enumerate(setup.sizes["train"].tolist()):
            self._members[options.plan(setup.config.train, size)].append(client)
        self.state: Tensors = {"rounds": torch.zeros(len(setup.clients), dtype=torch.int64)}
        self.repeated = 0  # rounds whose weights were given out, and that a resume then discarded

    def count(self, asked: Clients, reported: dict[int, int]) -> None:
        counts = self.state["rounds"] = self.state["rounds"].cpu()
        counts[asked] += 1
        for client, rounds in reported.items():
            counts[client] = max(int(counts[client]), rounds)

    def metrics(self, rounds: int) -> Metrics:
        if self._options.noise == 0:
            return {}
        counts, delta = self.state["rounds"].numpy(force=True) + self.repeated, self._options.delta
        spent = [(plan, int(counts[clients].max())) for plan, clients in self._members.items()]
        quick = [accounting.renyi_epsilon([_times(*each)], delta) for each in spent]
        largest = 0.0
        for place in np.argsort(quick)[::-1].tolist():
            if quick[place] > largest:
                # The tight bound is slow, so before the end it is taken for the whole run, once.
                plan, count = spent[place]
                most = count if rounds >= self._rounds else max(count, self._rounds + self.repeated)
                tight = accounting.epsilon((_times(plan, most),), delta)
                largest = max(largest, min(quick[place], tight))
        return {"epsilon": largest} | ({"repeated_rounds": self.repeated} if self.repeated else {})


def _times(plan: Steps, rounds: int) -> Steps:
    return plan._replace(number=plan.number * rounds)
