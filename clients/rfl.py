"""RFL's client: a private model, held to the rules of its own classes.

    S_c  = mean over the rules of class c of their log-truth
    loss = CE(logits, y) + weight * CE(softmax of S over the client's classes, y)

It uploads the mean features of each class. At weight=0 it trains exactly as `local` does.
"""

import torch
from torch import Tensor

from fedlab.client import PersonalClient, Update
from fedlab.config.schema import NonNegative, Whole
from fedlab.models.rules import ClientRules, RuleOptions, hard_literals, margins, soft_literals
from fedlab.payload import Broadcast, Ragged, Tensors
from fedlab.stacking.model import Model
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import backpropagate
from fedlab.training.losses import cross_entropy
from fedlab.training.prototypes import one_hot, prototypes_of

__all__ = ["RFLClient"]


class RFLClient(PersonalClient):
    class Options(RuleOptions):
        weight: NonNegative = 1.0  # lambda
        examples: Whole = 2  # test samples that a client shows for each rule in the report

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        rules = ClientRules.read(received.personal) if self.options.weight else None

        def loss(model: Model, batch: Batch) -> Tensor:
            logits, features = model.with_features(batch.x)
            losses = cross_entropy(logits, batch.y)
            if rules is not None:
                rule_losses = self._rule_losses(features, batch.y, rules.first(len(batch)))
                losses = losses + self.options.weight * rule_losses
            return batch.mean(losses)

        scalars = self.fit_own(cohort, state, backpropagate(loss))
        prototypes = prototypes_of(cohort, cohort.model(self.personal_weights(state)))
        return Update(scalars, ragged=prototypes, state=state)

    def _rule_losses(self, features: Tensor, y: Tensor, sent: ClientRules) -> Tensor:
        literals = soft_literals(margins(features, sent.calibration), self.options.temperature)
        speaks_for = one_hot(
            sent.classes, len(self.setup.classes), features
        )  # [clients, rules, classes]
        counts = speaks_for.sum(1, keepdim=True)
        scores = sent.rules.log_truth(literals) @ (speaks_for / counts.clamp(min=1))
        # A class without rules takes no part: it is no rival, and its samples have no rule term.
        scores = scores.masked_fill(counts == 0, torch.finfo(scores.dtype).min / 2)
        return torch.where(counts[:, 0].gather(1, y) > 0, cross_entropy(scores, y), 0)

    def inspect(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """How often each rule fires on the test samples, and a few of its class that fire it."""
        scalars = {"num-examples": cohort.sizes("test")}
        if (sent := ClientRules.read(received.personal)) is None:
            return Update(scalars)
        model, wanted = cohort.model(self.personal_weights(state)), self.options.examples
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
        present = sent.classes >= 0
        found = {
            "counts": Ragged.where(present, counts),
            "examples": Ragged.where(present, examples),
        }
        return Update(scalars, ragged=found)
