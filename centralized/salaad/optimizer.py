"""The wrapper: a pull towards L + S on every step, and a proximal sweep every few steps."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer

from centralized.arguments import require
from centralized.optimizers import SaveableOptimizer
from centralized.salaad import surgery
from centralized.salaad.admm import Decomposition
from centralized.salaad.budget import shrink
from centralized.salaad.exporting import TOLERANCE, exported
from fedlab.config.schema import BelowOne, Count, NonNegative
from fedlab.support.errors import InputError, RunError, listing

_Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=True)]


class SALAAD(SaveableOptimizer):
    """Wraps any torch optimizer, so that a model's matrices become low-rank plus sparse.

    Parameters
    ----------
    modules : names, patterns such as "mlp.*", or modules, of `nn.Linear` and GPT-2's `Conv1D`.
        By default all but those that an embedding shares and the output layer, which is the one
        that a Hugging Face model names, or else the last that was defined.
    rho : the pull's strength. It is a sum over entries, so larger models want a smaller one.
    target_rank, target_density : shares of a matrix's full rank, and of its entries.
    admm_every : steps between sweeps. The controller needs a few hundred sweeps.
    rank_gain, density_gain : the controller's, in the units of singular values and of weights.

    It keeps three more copies of each matrix, in at least float32. Move the model to its device
    before this is made.
    """

    _KIND = "SALAAD"

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        modules: surgery.Choice = None,
        *,
        rho: float = 3e-3,
        target_rank: float = 0.15,
        target_density: float = 0.05,
        admm_every: int = 10,
        rank_gain: float = 0.5,
        density_gain: float = 0.02,
    ) -> None:
        require(NonNegative, rho=rho, rank_gain=rank_gain, density_gain=density_gain)
        require(BelowOne, target_rank=target_rank, target_density=target_density)
        require(Count, admm_every=admm_every)
        if not isinstance(optimizer, Optimizer) or not isinstance(model, nn.Module):
            raise InputError("SALAAD takes a torch optimizer, and then the nn.Module it trains.")
        self._base, self._model = optimizer, model
        self.rho, self.admm_every, self.steps = rho, admm_every, 0
        self._targets, self._gains = (target_rank, target_density), (rank_gain, density_gain)
        self._layers = surgery.choose_layers(model, modules)
        self._firsts = surgery.first_users({n: m.weight for n, m in self._layers.items()})
        trained = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        for name, layer in self._layers.items():
            if layer.weight not in trained or not layer.weight.requires_grad:
                raise InputError(f"The optimizer does not train {name}. Leave it out of modules.")
            if not layer.weight.isfinite().all():
                raise InputError(f"{name} holds NaN or infinity.")
        self._parts = {
            name: Decomposition.start(self._layers[name].weight, target_rank)
            for name in dict.fromkeys(self._firsts.values())
        }
        super().__init__(optimizer.param_groups, optimizer.defaults)
        self._share()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take a step. The penalty's gradient is added here, after any gradient clipping."""

        def closure_with_penalty() -> Any:
            assert closure is not None
            loss, penalty = closure(), self._pull(with_value=True)
            return None if loss is None else loss + penalty  # which a line search must see

        if closure is None:
            self._pull(with_value=False)
        loss = self._base.step(closure_with_penalty) if closure else self._base.step()
        self.steps += 1
        if self.steps % self.admm_every == 0:
            for name, part in self._parts.items():
                if not (weight := self._layers[name].weight).isfinite().all():
                    raise RunError(f"Training diverged: {name} is not finite at step {self.steps}.")
                part.sweep(weight)
                part.steer(self._targets, self._gains)
        return loss

    def report(self) -> dict[str, dict[str, float]]:
        """Return each matrix's rank, density, thresholds and residual |X - L - S| / |X|."""
        found = {}
        for name, part in self._parts.items():
            found[name] = {
                "rank": part.rank,
                "rank_share": part.rank_share,
                "density": part.density,
                "residual": part.residual(self._layers[name].weight),
                "a": part.a,
                "b": part.b,
            }
        return found

    @torch.no_grad()
    def export(
        self,
        budget: float | None = None,
        kappa: float | None = None,
        *,
        tolerance: float = TOLERANCE,
    ) -> nn.Module:
        """Return a copy of the model with L + S for each matrix, within `budget` as for `shrink`.

        Without one, every such layer is a `SparseLowRankLinear`, and `shrink` can cut it later.
        A matrix X whose |X - L - S| / |X| exceeds `tolerance` is refitted, with the rank that it
        takes to hold X. At `math.inf` none is.
        """
        require(_Tolerance, tolerance=tolerance)
        if budget is None and kappa is not None:
            raise InputError("kappa divides a cut, so it needs a budget.")
        if self.steps < self.admm_every:
            raise InputError("There has been no sweep yet, so L + S is not the model. Train first.")
        model, far = exported(self._model, self._layers, self._parts, tolerance)
        if far:
            warnings.warn(
                f"L + S was far from the trained matrix in {listing(far, 3)}, and is refitted at a "
                "rank above the target. For a smaller export, train longer or raise rho.",
                stacklevel=3,
            )
        return model if budget is None else shrink(model, budget, kappa)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: dict(vars(part)) for name, part in self._parts.items()}
        settings = [self.rho, self.admm_every, *self._targets, *self._gains]
        own = {"steps": self.steps, "matrices": parts, "settings": settings}
        return self._base.state_dict() | {"salaad": own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = state_dict.get("salaad", {}).get("matrices", {})
        shapes = {name: part.dual.shape for name, part in self._parts.items()}
        if {name: part["dual"].shape for name, part in saved.items()} != shapes:
            raise InputError("This state is not that of a SALAAD on the same matrices.")
        self._base.load_state_dict({key: v for key, v in state_dict.items() if key != "salaad"})
        self._share()
        self.steps = state_dict["salaad"]["steps"]
        self.rho, self.admm_every, *pairs = state_dict["salaad"]["settings"]  # as torch's own do
        self._targets, self._gains = (pairs[0], pairs[1]), (pairs[2], pairs[3])
        for name, part in saved.items():
            like = self._parts[name].dual
            moved = {k: v.to(like, copy=True) for k, v in part.items() if torch.is_tensor(v)}
            self._parts[name] = Decomposition(**part | moved)

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name != "step"}  # a scheduler's wrap

    def _share(self) -> None:
        """Share the wrapped optimizer's groups and state, so that a scheduler reaches both."""
        self.param_groups, self.state = self._base.param_groups, self._base.state

    @torch.no_grad()
    def _pull(self, with_value: bool) -> Tensor | float:
        penalty: Tensor | float = 0.0
        for name, part in self._parts.items() if self.rho else ():
            pull = part.pull(weight := self._layers[name].weight)
            if weight.grad is None:  # such as an expert that no token reached
                weight.grad = torch.zeros_like(weight)
            weight.grad.add_(pull, alpha=self.rho)
            penalty = penalty + self.rho / 2 * pull.square().sum() if with_value else 0.0
        return penalty
