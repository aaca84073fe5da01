"""A regression task for each client, with the accuracy of the sign where targets are +1 or -1."""

import torch
from torch import Tensor

from centralized.multitask.data import SyntheticTasks, load_tasks
from fedlab.config.schema import Config, DataChoice
from fedlab.core.metrics import Metrics
from fedlab.data.federated import FederatedData
from fedlab.data.keys import TaskKeys
from fedlab.readers.dataset import OwnData
from fedlab.tasks.classification import accuracies
from fedlab.tasks.regression import Regression
from fedlab.tasks.totals import Totals


class TaskRegression(Regression):
    summed = (*Regression.summed, "correct", "signs")

    @classmethod
    def takes(cls, data: type[DataChoice]) -> bool:
        return super().takes(data) or issubclass(data, SyntheticTasks)

    @classmethod
    def load(cls, config: Config, own: OwnData | None) -> FederatedData:
        return load_tasks(config, own)

    @classmethod
    def why_no_predictions(cls, config: Config) -> str | None:
        if isinstance(config.data, TaskKeys | SyntheticTasks):
            return None
        return "This run's tasks were made up from classes, and mean nothing for new rows."

    def changed_since_first_release(self) -> str | None:
        return "each task has an intercept today" if self.config.data.is_own_files else None

    def terms(self, predicted: Tensor, targets: Tensor) -> list[Tensor]:
        return [*super().terms(predicted, targets), predicted * targets > 0, targets.abs() == 1]

    def scores(self, totals: Totals, split: str) -> Metrics:
        scores = super().scores(totals, split)
        if not torch.equal(totals.scalar("test/signs"), totals.scalar("test/samples")):
            return scores
        beside = {"baseline_accuracy": totals.means(split)["baseline_correct"]}
        return accuracies(totals, split, beside) | scores
