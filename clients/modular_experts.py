"""The client of modular experts.

Round 1:  train an expert on the client's own text, and upload it.
Round 2:  download the other experts, and cache every expert's scores of the held-out text.
Then:     on a batch of the gate split, send l = -mean log pi_g(x), its gradient, and the own
          expert's loss r on the same batch.
"""

from copy import deepcopy

import torch
from torch import Tensor

from centralized.modular_experts import router
from centralized.modular_experts.expert import Expert
from centralized.modular_experts.gate import log_mixture, value_and_gradient
from centralized.modular_experts.loading import expert_from
from centralized.modular_experts.ngram import NgramExpert
from centralized.modular_experts.pretrained import PretrainedModel
from fedlab import methods
from fedlab.config.schema import Train
from fedlab.core.disclosure import Refusal
from fedlab.methods import (
    Architecture,
    Broadcast,
    Client,
    Cohort,
    Count,
    InputError,
    Ragged,
    Setup,
    Tensors,
    Update,
    under,
)

__all__ = ["ModularExpertsClient"]


class ModularExpertsClient(Client):
    """Language models never stack, so a cohort here is always one client."""

    task = "text_mixture"

    class Options(methods.Options):
        batch_size: Count = 512  # of the gate split, per round

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self._descends and setup.config.train.warmup:
            raise InputError(
                "train.warmup counts rounds, and experts train in round 1 alone, so it would only "
                "lower their rate. Leave it out."
            )

    def require_consent(self) -> None:
        if not self.disclosure.share_expert:
            raise Refusal(
                "This method sends the node's expert to the server and to every other node, and an "
                "expert can repeat its text. The node's owner allows that with share_expert: true "
                "in its site.json, or share-expert=true in its node config."
            )

    def idle_keys(self) -> dict[str, str]:
        names, reason = list(Train.model_fields), "these experts take no gradient step"
        if self._descends:
            names, reason = ["schedule", "horizon", "final"], "experts train in round 1 alone"
        return super().idle_keys() | {f"train.{name}": reason for name in names}

    @property
    def _descends(self) -> bool:
        model = self.setup.config.model
        return model.fine_tune if isinstance(model, PretrainedModel) else model.name != "ngram"

    def initial_state(self, architecture: Architecture) -> Tensors:
        setup, experts = self.setup, len(self.setup.clients)
        gate, test = (int(setup.sizes[split].max()) for split in ("gate", "test"))
        return {
            "gate": setup.like.new_zeros(gate, experts),
            # By token, because the router is scored on these too.
            "test": setup.like.new_zeros(test, *architecture.input_shape, experts),
        }

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        (own,), count = cohort.clients, cohort.sizes("gate")
        if not received.shared:
            self.require_consent()
            weights = self._train_expert(cohort.without_test())
            self._cache(cohort, own, expert_from(cohort.network.architecture, weights), state)
            upload = {name: Ragged(w, torch.tensor([len(w)])) for name, w in weights.items()}
            return Update({"num-examples": cohort.sizes()}, ragged=upload, state=state)

        downloaded = under("expert", received.shared)
        for k in range(len(self.setup.clients)):
            if weights := under(str(k), downloaded):
                self._cache(cohort, k, expert_from(self.setup.architecture_of(k), weights), state)
        size = max(self.options.batch_size, self.disclosure.min_rows)
        rows = cohort.rng.child("gate").bits(int(count))[0].argsort()[:size]
        scores = state["gate"][0, rows]
        loss, gradients = value_and_gradient(
            lambda gate: -log_mixture(gate, scores).mean(), under("gate", received.shared)
        )
        scalars = {"gate_loss": loss, "own_loss": -scores[:, own].mean()}
        return Update(
            {"num-examples": count} | {name: v.cpu().double()[None] for name, v in scalars.items()},
            {name: gradient[None] for name, gradient in gradients.items()},
            state=state if downloaded else {},
        )

    def evaluate(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """Sums of nats per token. The gate's is not yet divided by the total mass."""
        count = cohort.sizes("test")
        scalars = {"num-examples": count, "test/samples": count}
        if gate := under("gate", received.shared):
            by_token = state["test"][0, : int(count)]
            scores = by_token.sum(1)
            log_likelihoods = {
                "loss": log_mixture(gate, scores),
                "uniform": (scores - scores.new_tensor(scores.shape[1]).log()).logsumexp(1),
                "own": scores[:, cohort.clients[0]],
            }
            if weights := under("router", received.shared):
                log_likelihoods["router"] = router.log_likelihood(weights, by_token)
            for name, values in log_likelihoods.items():
                scalars[f"test/{name}"] = -values.double().sum().cpu()[None] / by_token.shape[1]
        return Update(scalars)

    inspect = evaluate

    def _for_training(self, cohort: Cohort) -> Cohort:
        """A client gets the experts once, in training, and must score its test text then."""
        return cohort

    def _train_expert(self, cohort: Cohort) -> Tensors:
        architecture = cohort.network.architecture
        if isinstance(architecture.module, NgramExpert):
            expert = deepcopy(architecture.module)
            expert.count(_text(cohort, "train"))
            return dict(expert.state_dict())
        model = cohort.copies(architecture.weights)
        if self._descends:
            self.fit(cohort, model)
        return {name: weight.flatten() for name, weight in model.weights.items()}

    def _cache(self, cohort: Cohort, index: int, expert: Expert, state: Tensors) -> None:
        gate, test = (expert.token_scores(_text(cohort, split)) for split in ("gate", "test"))
        state["gate"][0, : len(gate), index] = gate.sum(1)
        state["test"][0, : len(test), :, index] = test


def _text(cohort: Cohort, split: str) -> Tensor:
    return next(cohort.batches(split, size=None)).x[0]
