"""RFL's client on a table: it proposes rules on the columns, counts them, and lets them vote.

With f the rules that a row fires, q_c their rates in class c over all clients, and Sigma their
covariance within this client's classes, the vote is linear discriminant analysis:

    S_c        = (f - q_c / 2)' (Sigma + ridge I)^-1 q_c + log(share of class c here)
    prediction = argmax of (1 - share) logits + share S

Its own model trains exactly as under `local`.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from centralized.rfl.column_options import RATE_STEPS, ColumnOptions
from centralized.rfl.conditions import ALWAYS, Conditions
from centralized.rfl.proposals import propose
from fedlab.core.disclosure import as_range, reportable
from fedlab.methods import (
    Architecture,
    Broadcast,
    Cohort,
    InputError,
    Model,
    NonNegative,
    PersonalClient,
    Positive,
    Ragged,
    Setup,
    Tensors,
    Update,
    fill_unknown,
    prefixed,
    under,
)
from fedlab.stacking.rescored import rescored_by_inputs

__all__ = ["ColumnRulesClient"]

_BLOCK = 4096  # rows whose rules are held at once


class ColumnRulesClient(PersonalClient):
    needs_classes = True

    class Options(ColumnOptions):
        share: Annotated[NonNegative, Field(le=1)] = 0.5
        ridge: Positive = 0.3

    @staticmethod
    def serves(setup: Setup) -> bool:
        """Return whether the run takes this form of the method."""
        form, profile = getattr(setup.config.method, "form", "auto"), setup.profile
        is_table = bool(
            profile and profile.features and len(setup.architectures[0].input_shape) == 1
        )
        if form == "columns" and not is_table:
            raise InputError("method.form=columns needs a table, whose columns have names.")
        return form == "columns" or (form == "auto" and is_table and setup.config.protocol > 1)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.profile is not None
        self._conditions = Conditions(setup.profile, setup.like)

    def idle_keys(self) -> dict[str, str]:
        names = "weight pull vote temperature examples rules per_class min_coverage memory sparsity"
        keys = [f"method.{name}" for name in (*names.split(), "server_steps", "server_lr")]
        return super().idle_keys() | dict.fromkeys(keys, "it is for method.form=features")

    def initial_state(self, architecture: Architecture) -> Tensors:
        like, keys, classes = self.setup.like, self.options, len(self.setup.classes)
        slots = min(keys.kept * classes, keys.candidates)
        vote = {
            "rules": like.new_full((slots, keys.length), ALWAYS, dtype=torch.int32),
            "classes": like.new_full((slots,), -1, dtype=torch.int32),
            "weights": like.new_zeros(slots, classes),
            "bias": like.new_zeros(classes),
            "known": like.new_zeros(classes, dtype=torch.bool),
        }
        return super().initial_state(architecture) | prefixed("vote", vote)

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        scalars = self.fit_own(cohort, state)
        if not received.personal:
            return Update(scalars, state=state)
        sent = {name: rows.split() for name, rows in received.personal.items()}
        seeds, replies = cohort.rng.child("proposals").bits(1), []
        for place in range(len(cohort)):
            own, (x, y) = {name: sent[name][place] for name in sent}, _rows(cohort, "train", place)
            proposals = self._proposals(x, y, int(own["wanted"].sum()), int(seeds[place, 0]))
            replies.append({"proposals": proposals, **self._counts(x, y, own["candidates"])})
            if len(own["rules"]) and len(y):
                self._fit_vote(x, y, own, {n: v[place] for n, v in under("vote", state).items()})
        return Update(scalars, ragged=_joined(replies), state=state)

    def predictor(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Model:
        stacked, share = under("vote", state), self.options.share

        def with_votes(logits: Tensor, x: Tensor) -> Tensor:
            vote = {name: value[: len(x)] for name, value in stacked.items()}
            fires, known = self._conditions.fire(x, vote["rules"]), vote["known"][:, None]
            scores = fill_unknown(fires.to(x) @ vote["weights"] + vote["bias"][:, None], known)
            return logits.lerp(scores, share).where(known.any(-1, keepdim=True), logits)

        model = super().predictor(cohort, received, state)
        return rescored_by_inputs(model, with_votes) if share else model

    def explain(self, state: Tensors, x: Tensor, logits: Tensor) -> dict[str, list[str]]:
        if not self.options.share:
            return {}
        rules, classes, names = state["vote/rules"][0], state["vote/classes"][0], self.setup.classes
        texts = [
            f"IF {self._conditions.text(rule)} THEN {names[label]}"
            for rule, label in zip(rules.tolist(), classes.tolist())
        ]
        fires, ranked = self._conditions.fire(x, rules), logits.argsort(1, True)
        return {
            column: ["; ".join(texts[n] for n in row.nonzero()[:, 0].tolist()) for row in fired]
            for rank, column in enumerate(("rules_for", "rules_against"))
            for fired in [fires & (classes == ranked[:, rank, None])]
        }

    def inspect(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """For each rule, the ranges of the test rows that fire it, and of those of its class."""
        rules, classes = received.shared["rules"], received.shared["classes"].long()
        least, replies = self.disclosure.min_rows, []
        for place in range(len(cohort)):
            x, y = _rows(cohort, "test", place)
            sizes, fired = y.bincount(minlength=len(self.setup.classes)), self._fired(x, y, rules)
            own, is_told = sizes[classes], reportable(sizes, least)[classes]
            low, high = as_range(fired.sum(0), sizes.sum(), least)
            fewest, most = as_range(fired.gather(0, classes[None])[0], own, least)
            hits = fewest * is_told, most.where(is_told, high)
            replies.append({"counts": torch.stack([low, high, *hits, own * is_told], 1)})
        return Update({"num-examples": cohort.sizes("test")}, ragged=_joined(replies))

    @property
    def _least(self) -> int:
        return max(self.options.min_rows, self.disclosure.min_rows)

    def _proposals(self, x: Tensor, y: Tensor, wanted: int, seed: int) -> Tensor:
        length, found = self.options.length, []
        if wanted:
            rng, labels = np.random.default_rng(seed), y.cpu().numpy()
            found = propose(
                self._conditions, x, labels, rng, wanted=wanted, length=length, least=self._least
            )
        return x.new_tensor(found, dtype=torch.int32).view(-1, length)

    def _counts(self, x: Tensor, y: Tensor, rules: Tensor) -> Tensors:
        """Return the sizes of the classes that may be told, and both ends of each count, added."""
        sizes = y.bincount(minlength=len(self.setup.classes))
        sizes *= reportable(sizes, self._least)
        low, high = as_range(self._fired(x, y, rules), sizes[:, None], self._least)
        return {"sizes": sizes.int(), "counts": (low + high)[sizes > 0].flatten().int()}

    def _fired(self, x: Tensor, y: Tensor, rules: Tensor) -> Tensor:
        """Return how many rows fire each rule, as [classes, rules]."""
        counts = y.new_zeros(len(self.setup.classes), len(rules))
        for rows, labels in zip(x.split(_BLOCK), y.split(_BLOCK)):
            counts.index_add_(0, labels, self._conditions.fire(rows, rules).long())
        return counts

    def _fit_vote(self, x: Tensor, y: Tensor, sent: Tensors, vote: Tensors) -> None:
        rules, rates = sent["rules"], sent["rates"].double().T / RATE_STEPS
        sizes, sums = y.bincount(minlength=len(rates)).double(), self._fired(x, y, rules).double()
        blocks = (self._conditions.fire(rows, rules).double() for rows in x.split(_BLOCK))
        scatter = sum(f.T @ f for f in blocks) - sums.T @ (sums / sizes.clamp(min=1)[:, None])
        (covariance := scatter / len(y)).diagonal().add_(self.options.ridge)
        # Where this client's rows fire a rule more often than others', so do all of its classes.
        rates += (sums.sum(0) - sizes @ rates) / len(y)
        weights = torch.linalg.solve(covariance, rates.T)
        vote["bias"].copy_((sizes.clamp(min=1) / len(y)).log() - (rates * weights.T).sum(1) / 2)
        vote["known"].copy_(sizes > 0)
        for name, rows in {"rules": rules, "classes": sent["classes"], "weights": weights}.items():
            vote[name].fill_(0 if name == "weights" else ALWAYS)[: len(rules)] = rows


def _rows(cohort: Cohort, split: str, place: int) -> tuple[Tensor, Tensor]:
    shards, client = cohort.data.splits[split], cohort.clients[place]
    return shards.gather(shards.starts[client] + np.arange(shards.sizes[client]))


def _joined(replies: list[Tensors]) -> dict[str, Ragged]:
    return {name: Ragged.of([reply[name] for reply in replies]) for name in replies[0]}
