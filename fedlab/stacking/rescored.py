"""A model whose logits are changed by its features or its inputs, as rules or prototypes do."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from fedlab.stacking.model import Model, Network, Outputs


def rescored(model: Model, rescore: Callable[[Tensor, Tensor], Tensor]) -> Model:
    """`rescore(logits, features)` gets the first few clients of the stack, or all of them."""
    return replace(model, network=_Rescored(model.network, rescore))


def rescored_by_inputs(model: Model, rescore: Callable[[Tensor, Tensor], Tensor]) -> Model:
    """The same with `rescore(logits, x)`, for a model that need have no features."""
    return replace(model, network=_RescoredByInputs(model.network, rescore))


def fill_unknown(scores: Tensor, known: Tensor) -> Tensor:
    """A class without a score gets the lowest one, less 1; with no scores at all, all are equal."""
    lowest = scores.masked_fill(~known, scores.max().detach()).amin(-1, keepdim=True)
    return scores.where(known, (lowest - 1) * known.any(-1, keepdim=True))


class _Rescored(Network):
    def __init__(self, inner: Network, rescore: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(inner.architecture)
        self._inner, self._rescore = inner, rescore

    def forward(self, model: Model, x: Tensor) -> Outputs:
        logits, features = replace(model, network=self._inner, activated=False).with_features(x)
        return Outputs(self._rescore(logits, features), features)


class _RescoredByInputs(_Rescored):
    def forward(self, model: Model, x: Tensor) -> Outputs:
        return Outputs(self._rescore(replace(model, network=self._inner)(x), x))
