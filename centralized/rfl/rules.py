"""AND and OR rules over thresholded features, as both halves of RFL use them.

Predicate j is true where the calibrated, normalised feature j is positive. Of the 2F literals,
literal j is predicate j and literal F + j is its negation.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.config.schema import Positive, Section
from fedlab.core.payload import Ragged

_LEAST_TRUTH = 1e-4


class RuleOptions(Section):
    temperature: Positive = 0.5  # of the soft predicates


def margins(features: Tensor, calibration: Tensor) -> Tensor:
    """LayerNorm(z) * gamma + beta, for a calibration [..., 2, F] that stacks gamma and beta."""
    gamma, beta = calibration.unbind(-2)
    return F.layer_norm(features, features.shape[-1:]) * gamma + beta


def soft_literals(margins: Tensor, temperature: float) -> Tensor:
    return torch.sigmoid(torch.cat([margins, -margins], dim=-1) / temperature)


def hard_literals(margins: Tensor) -> Tensor:
    return torch.cat([margins > 0, margins <= 0], dim=-1)


@dataclass(frozen=True)
class Rules:
    """R rules, perhaps a different set for each client along leading axes."""

    members: Tensor  # Boolean [..., 2F, R]: which literals each rule holds
    is_or: Tensor  # Boolean [..., R]

    def fire(self, literals: Tensor) -> Tensor:
        """The Boolean values [..., samples, R] for hard literals [..., samples, 2F]."""
        members = self.members.float()
        true = literals.float() @ members
        return torch.where(self.is_or[..., None, :], true > 0, true == members.sum(-2, True))

    def log_truth(self, literals: Tensor) -> Tensor:
        """The log-probability that each rule fires, if soft literals were independent coins."""
        literals = literals.clamp(_LEAST_TRUTH, 1 - _LEAST_TRUTH)
        members = self.members.to(literals.dtype)
        all_true = literals.log() @ members
        any_true = (1e-6 - torch.expm1((-literals).log1p() @ members)).log()
        return torch.where(self.is_or[..., None, :], any_true, all_true)


@dataclass(frozen=True)
class ClientRules:
    """What each client of a stack was sent, padded to one number of rules."""

    calibration: Tensor  # [clients, 1, 2, F]
    rules: Rules
    classes: Tensor  # [clients, R]: the class that each rule speaks for, or -1 for padding

    @classmethod
    def read(cls, personal: dict[str, Ragged]) -> ClientRules | None:
        """Return the rules, or None. Each travels as (class, is_or, length) and its literals."""
        present, table = personal["rules"].padded()
        if not present.any():
            return None
        classes, is_or, lengths = table.long().unbind(-1)
        calibration = personal["calibration"].padded()[1][:, None]
        members = present.new_zeros(present.numel(), 2 * calibration.shape[-1])
        members[torch.repeat_interleave(lengths.flatten()), personal["literals"].rows.long()] = True
        rules = Rules(members.unflatten(0, present.shape).mT, is_or.bool())
        return cls(calibration, rules, torch.where(present, classes, -1))

    def first(self, clients: int) -> ClientRules:
        rules = Rules(self.rules.members[:clients], self.rules.is_or[:clients])
        return ClientRules(self.calibration[:clients], rules, self.classes[:clients])


def write_rules(rules: Rules, sent: Tensor, calibration: Tensor) -> dict[str, Ragged]:
    """For `sent` [clients, classes, R], each client's rules in the form that `read` takes."""
    client, label, rule = sent.nonzero(as_tuple=True)
    members, counts = rules.members.T[rule], sent.sum((1, 2))
    lengths = members.sum(1)
    small = max(sent.shape[1], members.shape[1]) < 2**15
    table = torch.stack([label, rules.is_or[rule], lengths], dim=1)
    index_type = torch.int16 if small else torch.int32
    return {
        "rules": Ragged(table.to(index_type), counts),
        "literals": Ragged(
            members.nonzero()[:, 1].to(index_type),
            torch.zeros_like(counts).index_add_(0, client, lengths),
        ),
        "calibration": Ragged.where((counts > 0)[:, None].expand(-1, 2), calibration),
    }
