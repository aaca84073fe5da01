"""Alternating projected steps on two time scales:

M <- Proj(M - alpha grad_M f(M, w));    w <- Proj(w - beta grad_w f(M_new, w))
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from centralized.arguments import require
from centralized.optimizers import SaveableOptimizer
from fedlab.config.schema import NonNegative, Positive
from fedlab.support.errors import InputError

Projection = Callable[[Tensor], Tensor]
Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]
ROLES = ("body", "head")


def box(low: float, high: float) -> Projection:
    """Keeps every entry within [low, high]."""
    if not low <= high:
        raise InputError(f"The box [{low}, {high}] is empty.")
    return lambda weights: weights.clamp(low, high)


def ball(radius: float) -> Projection:
    """Keeps each tensor's Euclidean norm within `radius`."""
    require(Positive, radius=radius)
    return lambda weights: weights * (radius / weights.norm().clamp(min=radius))


class StackelbergOptimizer(SaveableOptimizer):
    """Steps the body with one optimizer, and then the head with another.

    Parameters
    ----------
    body_params, head_params : tensors or groups, as `split_parameters` gives them.
    base, head_base : any torch optimizer class, or a `functools.partial` of one. Each is called
        with its parameters, `lr` and `options`. The head's is `base` unless given.
    head_lr : by default three times `body_lr`. Tune both.
    alternating : whether the head's gradient is taken anew after the body's step. That needs a
        closure, costs a second pass, and updates batch statistics twice.
    project : a function from a parameter to its projection, or a pair of them for body and head.
    model : if given, each of its trainable parameters must be in the body or the head.
    """

    _KIND = "StackelbergOptimizer"

    def __init__(
        self,
        body_params: Parameters,
        head_params: Parameters,
        base: Callable[..., Optimizer] = torch.optim.SGD,
        *,
        body_lr: float,
        head_lr: float | None = None,
        alternating: bool = True,
        project: Projection | tuple[Projection | None, Projection | None] | None = None,
        head_base: Callable[..., Optimizer] | None = None,
        model: nn.Module | None = None,
        **options: Any,
    ) -> None:
        require(NonNegative, body_lr=body_lr)
        require(NonNegative | None, head_lr=head_lr)
        self.alternating = alternating
        self._projections = project if isinstance(project, tuple | list) else (project, project)
        if len(self._projections) != 2:
            raise InputError("project should be a function, or a pair for the body and the head.")
        self._players = (
            base(body_params, lr=body_lr, **options),
            (head_base or base)(
                head_params, lr=3 * body_lr if head_lr is None else head_lr, **options
            ),
        )
        body, head = ({p for g in each.param_groups for p in g["params"]} for each in self._players)
        if body & head:
            raise InputError("A parameter is in both the body and the head. Untie it.")
        for name, parameter in model.named_parameters() if model else ():
            if parameter.requires_grad and parameter not in body | head:
                raise InputError(f"{name} is in neither the body nor the head.")
        for role, player in zip(ROLES, self._players):
            for group in player.param_groups:
                group["role"] = role
        body_defaults, head_defaults = (each.defaults for each in self._players)
        # Cyclic schedulers look here for momentum.
        shared = {key: value for key, value in body_defaults.items() if key in head_defaults}
        super().__init__([group for each in self._players for group in each.param_groups], shared)
        for player in self._players:
            self.state.update(player.state)  # Adagrad has some from the start
        self._share()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """`closure` computes the loss, calls `backward` and returns the loss. The result is the
        loss before the step.
        """

        def evaluate() -> Any:
            assert closure is not None
            self.zero_grad()
            with torch.enable_grad():
                return closure()

        if self.alternating and closure is None:
            raise InputError("Alternating steps need step(closure). Or set alternating=False.")
        losses = [] if self.alternating or closure is None else [evaluate()]
        for player, project in zip(self._players, self._projections):
            losses.append(player.step(evaluate) if self.alternating else player.step())
            with torch.no_grad():
                for group in player.param_groups if project else ():
                    for parameter in group["params"]:
                        parameter.copy_(project(parameter))  # type: ignore[misc]
        return losses[0]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """The group's "role" says whether it joins the "body" or the "head"."""
        if param_group.get("role") not in ROLES:
            raise InputError('A new group needs "role": "body" or "head".')
        player = self._players[ROLES.index(param_group["role"])]
        param_group.update(player.defaults | param_group)
        super().add_param_group(param_group)
        if all(param_group is not group for group in player.param_groups):
            player.add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._share()

    def __getstate__(self) -> dict[str, Any]:
        own = ("alternating", "_projections", "_players")
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def _share(self) -> None:
        """The two inner optimizers work on this one's groups and state."""
        for role, player in zip(ROLES, self._players):
            player.state = self.state
            player.param_groups = [group for group in self.param_groups if group["role"] == role]
