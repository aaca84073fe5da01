"""RFL's server (after Qin et al., ICML 2026; every equation is our reconstruction).

It fits one rule network to the clients' class prototypes, keeps each class's best rules by

    score = max(H_cr, 0) * (coverage - false positive rate) / (1 + 0.1 * length),

and sends each client the rules of its own classes.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from centralized.rfl.rule_network import RuleNetwork
from centralized.rfl.rules import RuleOptions, Rules, write_rules
from fedlab.core.memory import require_memory
from fedlab.core.randomness import Stream
from fedlab.method.prototypes import feature_width, gather, screen
from fedlab.methods import (
    Broadcast,
    Clients,
    Count,
    Findings,
    Inspect,
    Metrics,
    NonNegative,
    Positive,
    Replies,
    Setup,
    Share,
    Strategy,
)
from fedlab.training.optimizers import adam_step
from strategies.rfl_export import describe_rules, screen_inspection

__all__ = ["RFL"]

_LENGTH_PENALTY = 0.1


class RFL(Strategy):
    class Options(RuleOptions):
        rules: Annotated[Count, Field(ge=2)] = 64  # in the network; half AND, half OR
        per_class: Count = 8
        min_coverage: Share = 0.5
        server_steps: Count = 5
        server_lr: Positive = 0.004
        sparsity: NonNegative = 1e-4
        # The newest prototypes of this many clients stay in use, so that a small cohort does not
        # make the server forget the classes it lacks. A whole cohort is always used.
        memory: Count = 100
        # Switches one mechanism off, to measure what it gives.
        ablation: Literal["none", "random_rules", "no_gating", "permuted"] = "none"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        like, width = setup.like, feature_width(setup)
        clients, classes = len(setup.clients), len(setup.classes)
        rules = self.options.rules
        # Its weights with Adam's slots, and the comparison of each rule with each other.
        require_memory(
            rules * (8 * width * like.element_size() + (12 + 2 * classes) * rules),
            f"method.rules={rules}",
        )
        rng = Stream.of(setup.config.seed).child("rules")
        self._blank = RuleNetwork.create(
            len(setup.architectures), width, self.options.rules, classes, rng, like
        )
        slots = min(clients, max(self.options.memory, setup.cohort_size))
        self.state = {
            "network": self._blank.vector.clone(),
            "momentum": torch.zeros_like(self._blank.vector),
            "variance": torch.zeros_like(self._blank.vector),
            "steps": like.new_zeros((), dtype=torch.int64),
            "holds": like.new_zeros(clients, classes, dtype=torch.bool),
            "senders": like.new_full((slots,), -1, dtype=torch.int64),  # newest first
            "prototypes": like.new_zeros(slots, classes, width),
            "selected": like.new_zeros(classes, self.options.rules, dtype=torch.bool),
        }

    @property
    def network(self) -> RuleNetwork:
        return replace(self._blank, vector=self.state["network"])

    def broadcast(self, clients: Clients) -> Broadcast:
        calibration = self.network.parts()[0][self.setup.architecture_ids(clients)]
        return Broadcast(
            personal=write_rules(self.network.rules(), self.sent(clients), calibration)
        )

    def sent(self, clients: Clients) -> Tensor:
        """[clients, classes, rules]: a client gets the selected rules of the classes it holds."""
        return self._gates(self.state["holds"][clients])[:, :, None] & self.state["selected"]

    def _gates(self, holds: Tensor) -> Tensor:
        if self.options.ablation == "no_gating":
            return holds.any(1, keepdim=True).expand_as(holds)
        return holds

    def for_evaluation(self, clients: Clients) -> Broadcast:
        return self.broadcast(clients)

    def screen(self, replies: Replies) -> None:
        screen(replies, self.state["prototypes"][0])

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self._remember(list(replies))
        features, architectures, y = self.examples()
        if not len(y):
            return {}
        self._fit(features, architectures, y)
        coverage, false_positives = self.rates()
        rules, head = self.network.rules(), self.network.parts()[2]
        selected = select_rules(
            rules,
            head,
            coverage,
            false_positives,
            self.options.min_coverage,
            self.options.per_class,
        )
        selected = self.state["selected"] = self._ablate(selected, rules)
        if not selected.any():
            return {"rules": 0}
        return {
            "rules": int(selected.sum()),
            "rule_length": float(
                rules.members.sum(0).expand_as(selected)[selected].double().mean()
            ),
            "rule_coverage": float(coverage[selected].mean()),
        }

    def examples(self) -> tuple[Tensor, Tensor, Tensor]:
        """The remembered prototypes, with their architectures and classes."""
        senders = self.state["senders"]
        slot, y = (self.state["holds"][senders] & (senders >= 0)[:, None]).nonzero(as_tuple=True)
        return self.state["prototypes"][slot, y], senders[slot] % self._blank.architectures, y

    def rates(self) -> tuple[Tensor, Tensor]:
        """[classes, rules]: the share of a class's prototypes that fire a rule, and of the rest."""
        features, architectures, y = self.examples()
        fires = self.network.fire(features, architectures).double()
        own = F.one_hot(y, len(self.setup.classes)).double().T
        coverage, others = (
            side @ fires / side.sum(1, True).clamp(min=1) for side in (own, 1 - own)
        )
        return coverage, others

    def findings(self, inspect: Inspect) -> Findings:
        selected, network = self.state["selected"], self.network
        replies = inspect(self.broadcast, lambda r: screen_inspection(r, self.sent(r.clients)))
        inspections = ((self.sent(stack.clients), stack) for stack in replies)
        gates = self._gates(self.state["holds"])
        return describe_rules(self.setup, network, selected, gates, *self.rates(), inspections)

    def _ablate(self, selected: Tensor, rules: Rules) -> Tensor:
        rng = Stream.of(self.setup.config.seed).child("ablation", int(self.state["steps"]))
        noise = rng.uniform(selected.shape, self.setup.like)[0]
        if self.options.ablation == "permuted":  # each class gets another's rules, anew each round
            return selected[noise[:, 0].argsort()]
        if self.options.ablation == "random_rules":
            usable = rules.members.any(0)
            return usable & (_ranks(noise * usable) < self.options.per_class)
        return selected

    def _remember(self, replies: list[Replies]) -> None:
        state = self.state
        clients, held, fresh = gather(replies, len(self.setup.classes))
        senders = torch.from_numpy(clients).to(fresh.device)
        state["holds"][senders] = held
        older, slots = ~torch.isin(state["senders"], senders), len(state["senders"])
        state["senders"] = torch.cat([senders, state["senders"][older]])[:slots]
        state["prototypes"] = torch.cat([fresh, state["prototypes"][older]])[:slots]

    def _fit(self, features: Tensor, architectures: Tensor, y: Tensor) -> None:
        options, vector = self.options, self.state["network"]
        slots = [self.state[name] for name in ("momentum", "variance", "steps")]
        for _ in range(options.server_steps):
            with torch.enable_grad():
                network = replace(self._blank, vector=vector.detach().requires_grad_())
                loss = network.loss(
                    features, architectures, y, options.temperature, options.sparsity
                )
                (gradient,) = torch.autograd.grad(loss, network.vector)
            adam_step(vector, gradient, slots, options.server_lr)
            self.network.parts()[1].clamp_(0, 1)


def select_rules(
    rules: Rules,
    head: Tensor,
    coverage: Tensor,
    false_positives: Tensor,
    min_coverage: float,
    per_class: int,
) -> Tensor:
    """[classes, rules]: for each class, its best rules that are short, wide and beneficial."""
    lengths = rules.members.sum(0)
    plain, negated = rules.members.chunk(2)
    constant = (lengths == 0) | (plain & negated).any(0)
    score = (
        head.clamp(min=0) * (coverage - false_positives) / (1 + _LENGTH_PENALTY * lengths.double())
    )
    score = score * ((coverage >= min_coverage) & ~constant)

    # Of rules that say the same thing, only the best can be chosen.
    meaning = torch.cat([rules.members, (rules.is_or & (lengths > 1))[None]]).float()
    unshared = meaning.T @ (1 - meaning)
    twins = unshared + unshared.T == 0
    rank = _ranks(score)
    score = score * ~(twins & (rank[:, None, :] < rank[:, :, None])).any(2)
    return (score > 0) & (_ranks(score) < per_class)


def _ranks(score: Tensor) -> Tensor:
    return score.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
