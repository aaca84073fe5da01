"""Rates that fall so that the body becomes ever slower than the head."""

from typing import Literal

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from centralized.arguments import require
from fedlab.config.schema import Positive
from fedlab.support.errors import InputError

Mode = Literal["constant", "strongly_convex", "nonconvex"]
_EXPONENTS = {
    "constant": {"body": 0.0, "head": 0.0},
    "strongly_convex": {"body": 1.0, "head": 2 / 3},
    "nonconvex": {"body": 3 / 5, "head": 2 / 5},
}


class TwoTimeScaleLR(LRScheduler):
    """At step k, each rate is its first one times (1 + k / offset)^-p. For the body and the head,
    p is 1 and 2/3 if `mode` is "strongly_convex", and 3/5 and 2/5 if it is "nonconvex".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Mode = "nonconvex",
        offset: float = 100,
        last_epoch: int = -1,
    ) -> None:
        require(Mode, mode=mode)
        require(Positive, offset=offset)
        if any(group.get("role") not in ("body", "head") for group in optimizer.param_groups):
            raise InputError("This needs a StackelbergOptimizer, or stackelberg_param_groups.")
        self.mode, self.offset = mode, offset
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float | Tensor]:
        age, exponents = 1 + self.last_epoch / self.offset, _EXPONENTS[self.mode]
        return [g["initial_lr"] * age ** -exponents[g["role"]] for g in self.optimizer.param_groups]
