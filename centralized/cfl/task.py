"""Forecasting each site's last rows, by which a federated fit of CFL is scored."""

from torch import Tensor

from centralized.cfl.series import SyntheticPlant, load_series
from fedlab.config.schema import Config, DataChoice
from fedlab.data.federated import FederatedData
from fedlab.data.keys import FileData
from fedlab.readers.dataset import OwnData
from fedlab.stacking.model import Model
from fedlab.tasks.task import Sums, Task, sum_terms
from fedlab.training.cohort import Batch, Cohort


class Forecasting(Task):
    is_iterative = False

    @classmethod
    def takes(cls, data: type[DataChoice]) -> bool:
        return issubclass(data, FileData | SyntheticPlant)

    @classmethod
    def load(cls, config: Config, own: OwnData | None) -> FederatedData:
        return load_series(config, own)

    @classmethod
    def why_no_predictions(cls, config: Config) -> str:
        return "This run fitted a monitor. Use centralized.cfl.CFLMonitor.load."

    def changed_since_first_release(self) -> str:
        return "its statistics ignore the operating point today"

    def sums(self, cohort: Cohort, model: Model) -> Sums:
        mean, scale = model.weights["forecast.bias"][0], model.weights["scale"][0]

        def terms(batch: Batch) -> list[Tensor]:
            trivial = ((batch.x[:, :, 0] - mean) / scale).square().mean(-1)
            return [batch.view_of(model)(batch.x)[..., 0], trivial]

        return sum_terms(cohort, "test", ("loss", "baseline_loss"), terms), {}

    def baseline_in_words(self, *, personal: bool) -> str:
        return "always forecasting the mean"
