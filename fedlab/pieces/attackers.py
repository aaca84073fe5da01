"""Simulated attackers who see the honest updates, whose mean is mu and whose deviation is sigma.

    ALIE (Baruch et al., 2019):  mu + z sigma
    IPM (Xie et al., 2020):      -epsilon mu

Their adaptive forms try each strength of a grid against the run's own aggregator, and take the one
that moves its result furthest from mu.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedlab.config.schema import Faults
from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.pieces.base import Aggregator
from fedlab.pieces.robust import RobustMean
from fedlab.pieces.vectors import joined, moved, updates

_STRENGTHS = [sign * 2 ** (half / 2) for half in range(-4, 11) for sign in (1, -1)]
_TRIED_NUMBERS = 2048


def forged(
    replies: Iterable[Replies],
    current: Tensors,
    trained: Tensors,
    options: Faults,
    faulty: Clients,
    defence: Aggregator,
) -> list[Replies]:
    """Return the replies with the attackers' updates in place of their own.

    They forge the `trained` weights alone, since a negative variance would only end the run.
    """
    stacks = list(replies)
    if not any(np.isin(stack.clients, faulty).any() for stack in stacks):
        return stacks
    stack = joined(stacks, current)
    real = {name: weight for name, weight in current.items() if weight.is_floating_point()}
    rows, has_rows = updates(stack.arrays, real), stack.examples > 0
    is_faulty = torch.from_numpy(np.isin(stack.clients, faulty))
    hostile, honest = (torch.where(has_rows & each)[0] for each in (is_faulty, ~is_faulty))
    if options.kind == "backdoor":
        rows[hostile] *= (options.boost or 1) / max(1, len(hostile))
    elif len(honest) and len(hostile):
        strength = options.z if options.kind == "alie" else options.epsilon
        if options.kind.startswith("adaptive"):
            strength = _worst(options.kind, rows, honest, hostile, stack.examples, defence)
        base, direction = _line(options.kind, rows[honest])
        rows[hostile] = base + strength * direction
    forgeries = {name: values for name, values in moved(real, rows).items() if name in trained}
    return [replace(stack, arrays=stack.arrays | forgeries)]


def _line(kind: str, honest: Tensor) -> tuple[Tensor, Tensor]:
    """An attack sends the first plus its strength times the second."""
    mean = honest.mean(0)
    if kind.endswith("ipm"):
        return torch.zeros_like(mean), -mean
    return mean, ((honest - mean).square().sum(0) / max(1, len(honest) - 1)).sqrt()


def _worst(
    kind: str, rows: Tensor, honest: Tensor, hostile: Tensor, examples: Tensor, defence: Aggregator
) -> float:
    last = defence.last_step(rows[0]) if isinstance(defence, RobustMean) else 0 * rows[0]
    places, scales = _sketch(rows[honest].square().sum(0) + last.square())
    rows, last = rows[:, places] * scales, last[places] * scales
    (base, direction), mean = _line(kind, rows[honest]), rows[honest].mean(0)

    def harm(strength: float) -> Tensor:
        rows[hostile] = base + strength * direction
        if isinstance(defence, RobustMean) and int((examples > 0).sum()) >= defence.rule.needed:
            return (defence.rule.defended(rows[examples > 0], last) - mean).norm()
        return ((examples / examples.sum()).to(rows) @ rows - mean).norm()

    return _STRENGTHS[int(torch.stack(list(map(harm, _STRENGTHS))).argmax())]


def _sketch(energy: Tensor) -> tuple[Tensor, Tensor]:
    """Return a few coordinates, and factors with which they keep the updates' distances.

    Coordinate j is drawn with the chance p_j of its share of the energy, and scaled by
    1 / sqrt(m p_j). Rules that go coordinate by coordinate commute with that.
    """
    count = _TRIED_NUMBERS
    if len(energy) <= count or not (total := energy.double().sum()):
        return torch.arange(len(energy), device=energy.device), torch.ones_like(energy)
    shares = energy.double().cpu() / total.cpu()
    places = torch.searchsorted(shares.cumsum(0), (torch.arange(count).double() + 0.5) / count)
    return places.to(energy.device), (count * shares[places]).rsqrt().to(energy)
