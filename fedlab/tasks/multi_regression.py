"""Several numbers for each sample, which data.task=regression poses for such targets."""

from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from fedlab.readers.targets import MOST_KEPT
from fedlab.scoring.errors import Errors, Fit
from fedlab.scoring.measure import Measure
from fedlab.tasks.task import Task


class MultiRegression(Task):
    usual_scores = ("rmse", "loss", "mae", "r2")

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs - y.flatten(2)).square().mean(-1)

    def offered(self, scores: list[str]) -> list[Measure]:
        names = self.output_names if self.layout.outputs <= MOST_KEPT else []
        return [Errors(names, [spread for _, spread in self.standard_units])]

    def pictured(self, may_show_samples: bool) -> list[Measure]:
        return (
            [Fit(self.output_names, self.standard_units)]
            if self.layout.outputs <= MOST_KEPT
            else []
        )

    def baseline_in_words(self, *, personal: bool) -> str:
        whose = "each client's own" if personal else "the"
        return f"always answering with {whose} means"

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], None]:
        return self.in_own_units(outputs).view(-1, *self.layout.target.shape).numpy(), None
