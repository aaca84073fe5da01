"""RFL's client: a private model, held to the rules of its own classes.

    S_c        = mean over the rules of class c of their log-truth
    loss       = CE(logits, y) + weight * (CE(softmax of S over the client's classes, y) - pull S_y)
    prediction = argmax of logits + vote * S

It uploads the mean features of each class. At weight=0 it is exactly `local`.
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from centralized.rfl.rules import ClientRules, RuleOptions, hard_literals, margins, soft_literals
from fedlab.config.schema import Whole
from fedlab.core.disclosure import reportable
from fedlab.method.prototypes import one_hot, prototypes_of
from fedlab.methods import (
    Batch,
    Broadcast,
    Cohort,
    FeatureTerm,
    Model,
    NonNegative,
    PersonalClient,
    Ragged,
    Tensors,
    Update,
    backpropagate,
    cross_entropy,
    fill_unknown,
    rescored,
)

__all__ = ["RFLClient"]

_TERM = Path(__file__).with_suffix(".c")
_MOST_ON_THE_STACK = 1 << 15  # numbers, in rfl.c
_MOST_EXAMPLES = 6  # the report shows no more for a rule


class RFLClient(PersonalClient):
    needs_classes = True

    class Options(RuleOptions):
        weight: NonNegative = 1.0  # lambda
        pull: NonNegative = 0.3  # makes the rules true of their class, not only truer than rivals
        vote: NonNegative = 3.0  # the rules' say in a prediction; at 0 the head alone predicts
        examples: Whole = 2  # test samples that a client shows for each rule in the report

    def idle_keys(self) -> dict[str, str]:
        reason = "your samples are shown only under report.samples=true, and a real node's never"
        hidden = {} if self.setup.may_show_samples else {"method.examples": reason}
        others = [
            f"method.{n}" for n in ("length", "candidates", "kept", "min_rows", "share", "ridge")
        ]
        return super().idle_keys() | hidden | dict.fromkeys(others, "it is for rules on columns")

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        rules = self._rules(received)

        def loss(model: Model, batch: Batch) -> Tensor:
            assert rules is not None
            outputs = model.outputs(batch.x)
            rule_losses = self._rule_losses(outputs.features, batch.y, rules.first(len(batch)))
            return self.task_loss(outputs, batch) + batch.mean(self.options.weight * rule_losses)

        objective = backpropagate(self.loss)
        if rules is not None:
            term = self._compiled(rules)
            objective = objective.with_feature_term(term, loss) if term else backpropagate(loss)
        scalars = self.fit_own(cohort, state, objective)
        model = cohort.model(self.personal_weights(state))
        prototypes = prototypes_of(cohort, model, self.disclosure.min_rows)
        return Update(scalars, ragged=prototypes, state=state)

    def predictor(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Model:
        model, sent = super().predictor(cohort, received, state), self._rules(received)
        if sent is None or not self.options.vote:
            return model

        def with_votes(logits: Tensor, features: Tensor) -> Tensor:
            scores, known = self._class_scores(features, sent.first(len(logits)))
            return logits + self.options.vote * fill_unknown(scores, known)

        return rescored(model, with_votes)

    def _rules(self, received: Broadcast) -> ClientRules | None:
        return ClientRules.read(received.personal) if self.options.weight else None

    def _class_scores(self, features: Tensor, sent: ClientRules) -> tuple[Tensor, Tensor]:
        """S as [clients, samples, classes], and which classes have rules [clients, 1, classes]."""
        literals = soft_literals(margins(features, sent.calibration), self.options.temperature)
        speaks_for = one_hot(sent.classes, len(self.setup.classes), features)
        counts = speaks_for.sum(1, keepdim=True)
        return sent.rules.log_truth(literals) @ (speaks_for / counts.clamp(min=1)), counts > 0

    def _rule_losses(self, features: Tensor, y: Tensor, sent: ClientRules) -> Tensor:
        scores, known = self._class_scores(features, sent)
        # A class without rules takes no part: it is no rival, and its samples have no rule term.
        contrast = cross_entropy(scores.masked_fill(~known, torch.finfo(scores.dtype).min / 2), y)
        own = scores.gather(2, y[..., None])[..., 0]
        return torch.where(known[:, 0].gather(1, y), contrast - self.options.pull * own, 0)

    def _compiled(self, sent: ClientRules) -> FeatureTerm | None:
        """Return the weighted `_rule_losses` for the kernels, unless its tables are too large."""
        options, (literals, rules) = self.options, sent.rules.members.shape[1:]
        if (classes := len(self.setup.classes)) + rules + 4 * literals > _MOST_ON_THE_STACK:
            return None

        def arrays() -> list[Tensor]:
            held, is_or = sent.rules.members.mT.flatten(0, 1), sent.rules.is_or
            rule, literal = held.nonzero(as_tuple=True)
            literal = (literal + literals // 2 * is_or.flatten()[rule]) % literals
            starts = F.pad(held.sum(1).cumsum(0), (1, 0))
            sizes = one_hot(sent.classes, classes, starts).sum(1)
            return [sent.calibration, sizes, sent.classes, is_or, starts, literal]

        settings = classes, rules, options.weight, options.pull, options.temperature
        return FeatureTerm(_TERM, arrays, settings, tested=True)

    def inspect(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """How often each rule fires on the test samples, and a few of its class that fire it."""
        scalars = {"num-examples": cohort.sizes("test")}
        if (sent := ClientRules.read(received.personal)) is None:
            return Update(scalars)
        model = cohort.model(self.personal_weights(state))
        wanted = min(self.options.examples, _MOST_EXAMPLES) if self.setup.may_show_samples else 0
        # Per rule: samples of its class that fire it, all of those, and the same for the others.
        counts = sent.classes.new_zeros(*sent.classes.shape, 4)
        examples = self.setup.like.new_zeros(*sent.classes.shape, wanted, *cohort.data.input_shape)
        for batch in cohort.batches("test"):
            active = sent.first(len(batch))
            _, features = batch.view_of(model).with_features(batch.x)
            fires = active.rules.fire(hard_literals(margins(features, active.calibration)))
            own = (batch.y[..., None] == active.classes[:, None]) & batch.mask[..., None]
            other = ~own & batch.mask[..., None]
            rank = counts[: len(batch), None, :, 0] + (fires & own).cumsum(1) - 1
            client, sample, rule = (fires & own & (rank < wanted)).nonzero(as_tuple=True)
            examples[client, rule, rank[client, sample, rule]] = batch.x[client, sample]
            counts[: len(batch)] += torch.stack([fires & own, own, fires & other, other], -1).sum(1)
        if self.disclosure.min_rows > 1:
            counts *= self._reportable(cohort).gather(1, sent.classes.clamp(min=0))[..., None]
        present = sent.classes >= 0
        found = {
            "counts": Ragged.where(present, counts),
            "examples": Ragged.where(present, examples),
        }
        return Update(scalars, ragged=found)

    def _reportable(self, cohort: Cohort) -> Tensor:
        """[clients, classes]: whether the counts of a class's test samples may be told."""
        test = cohort.data.splits["test"]
        counts = test.class_counts(len(self.setup.classes)).T[cohort.clients]
        return reportable(torch.from_numpy(counts).to(test.like.device), self.disclosure.min_rows)
