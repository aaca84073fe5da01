"""The network from which RFL's server learns its rules, by gradient grafting."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from centralized.rfl.rules import Rules, hard_literals, margins, soft_literals
from fedlab.core.randomness import Stream

_LOGIT_SCALE = 3.0
_LIFTED = (
    12.8  # predicates that start near a rule, so that its first length is under 2 at any width
)


@dataclass(frozen=True)
class RuleNetwork:
    """Views of one flat vector, so that an optimizer step is a handful of operations."""

    vector: Tensor
    architectures: int
    width: int
    rule_count: int
    classes: int

    @classmethod
    def create(
        cls,
        architectures: int,
        width: int,
        rule_count: int,
        classes: int,
        rng: Stream,
        like: Tensor,
    ) -> RuleNetwork:
        calibration = like.new_tensor([[1.0], [0.0]]).expand(architectures, 2, width)
        # Sparse at the start: an AND of many literals never fires, and an OR always does.
        base, lift = rng.child("membership").uniform((2, 2 * width, rule_count), like)[0]
        lifted = min(0.2, _LIFTED / width)
        membership = 0.3 * base + 0.22 * (lift < lifted).to(like)
        head = (2 * rng.child("head").uniform((classes, rule_count), like) - 1) / rule_count**0.5
        vector = torch.cat([part.flatten() for part in (calibration, membership, head)])
        return cls(vector, architectures, width, rule_count, classes)

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """The calibration [architectures, 2, F], membership M [2F, R] and head H [classes, R]."""
        shapes = (
            (self.architectures, 2, self.width),
            (2 * self.width, self.rule_count),
            (self.classes, self.rule_count),
        )
        calibration, membership, head = (
            part.view(shape)
            for part, shape in zip(self.vector.split([math.prod(s) for s in shapes]), shapes)
        )
        return calibration, membership, head

    def rules(self) -> Rules:
        """The first half are ANDs and the rest ORs, of the literals with M > 1/2."""
        index = torch.arange(self.rule_count, device=self.vector.device)
        return Rules(self.parts()[1] > 0.5, index >= self.rule_count // 2)

    def fire(self, features: Tensor, architectures: Tensor) -> Tensor:
        return self.rules().fire(hard_literals(margins(features, self.parts()[0][architectures])))

    def loss(
        self,
        features: Tensor,
        architectures: Tensor,
        y: Tensor,
        temperature: float,
        sparsity: float,
    ) -> Tensor:
        """The Boolean rules run forward, and a soft copy of them carries the gradient back."""
        calibration, membership, head = self.parts()
        margin = margins(features, calibration[architectures])
        hard = self.rules().fire(hard_literals(margin)).to(margin)
        literals = soft_literals(margin, temperature)
        ands, ors = (membership**3 / 4).tensor_split([self.rule_count // 2], dim=1)
        soft = torch.cat([1 / (1 + (1 - literals) @ ands), 1 - 1 / (1 + literals @ ors)], dim=1)
        logits = _LOGIT_SCALE * (hard + (soft - soft.detach())) @ head.T
        return F.cross_entropy(logits, y) + sparsity * membership.sum()
