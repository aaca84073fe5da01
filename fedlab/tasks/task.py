"""The base class of tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.config.schema import Config, DataChoice
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Ragged, Tensors, on_device, prefixed
from fedlab.data.arrays import load_arrays
from fedlab.data.federated import FederatedData
from fedlab.data.keys import SampleData
from fedlab.data.preprocessing import Profile
from fedlab.models.architecture import Architecture
from fedlab.readers.dataset import OwnData
from fedlab.readers.layout import SampleLayout
from fedlab.scoring.measure import Measure
from fedlab.scoring.measuring import measured
from fedlab.stacking.model import Model, Outputs
from fedlab.tasks.posing import Targets, pose
from fedlab.tasks.totals import Totals
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.own_loss import OwnLoss

Sums = tuple[Tensors, Tensors]  # the scalars and the arrays of an evaluation's reply
Detect = Callable[[Cohort, Model], dict[str, NDArray[np.float64]]]


@dataclass(frozen=True)
class Task:
    """What a model predicts. A task owns its loss, its scores, and how its outputs are read.

    Clients send sums over their held-out samples, and the server pools them into scores. So a
    pooled score is exact, however unequal the clients are.
    """

    name: str  # of its file in experiments/conf/task
    config: Config
    classes: list[str]
    profile: Profile | None  # how a table became inputs
    layout: SampleLayout
    own_loss: OwnLoss | None = None
    measures: tuple[Measure, ...] = ()  # the task's usual ones, and those of eval.metrics

    client_metric: ClassVar[str] = "loss"  # the score that a report shows for each client
    client_sum: ClassVar[str] = "loss"  # the sum behind that score
    compiled_loss: ClassVar[str | None] = None  # the kernels' name for `batch_loss`
    is_iterative: ClassVar[bool] = True  # False if the first round fits a model in one go
    needs_every_split: ClassVar[bool] = False  # if so, a node with too small a split refuses
    large_loss: ClassVar[float] = 2  # for one sample; a noisy score cuts its losses off there
    takes_own_code: ClassVar[bool] = True  # False if a user's loss or metric could not read it

    usual_scores: ClassVar[tuple[str, ...]] = ()  # of those that `offered` makes
    further_scores: ClassVar[tuple[str, ...]] = ()  # which eval.metrics may add
    summed_scores: ClassVar[tuple[str, ...]] = ()  # those that follow from `sums`

    def __init_subclass__(cls) -> None:
        own = vars(cls).keys()
        if own & {"losses", "batch_loss", "training_loss"} and "compiled_loss" not in own:
            cls.compiled_loss = None

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        """Return whether such targets may be meant for this task, under data.task=auto."""
        return False

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        """Return the layout with what a model must return, or raise if the targets do not fit."""
        raise NotImplementedError

    @classmethod
    def takes(cls, data: type[DataChoice]) -> bool:
        return issubclass(data, SampleData)

    @classmethod
    def load(cls, config: Config, own: OwnData | None) -> FederatedData:
        return load_arrays(config, own, pose=partial(pose, is_on_a_node=own is not None))

    @classmethod
    def why_no_predictions(cls, config: Config) -> str | None:
        return None

    def changed_since_first_release(self) -> str | None:
        """Return why release 0.1.0 would give another result, if it would."""
        return None

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return each sample's loss, as [clients, samples]."""
        raise NotImplementedError

    def arranged(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits [clients, samples, positions, outputs], targets to match, and which
        positions count.
        """
        is_one_class = self.layout.kind == "classes"
        y = y[..., None] if is_one_class else y.reshape(*y.shape[:2], 1, -1)
        return logits[:, :, None], y, y.new_ones(y.shape[:3], dtype=torch.bool)

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return the task's usual loss on each client's batch."""
        return batch.mean(self.losses(logits, batch.y))

    def weight_of(self, batch: Batch) -> Tensor | None:
        """Return what `batch_loss` divides by, if it is a mean over samples that pass apart."""
        return None

    def training_loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        return (
            self.own_loss(outputs, batch)
            if self.own_loss
            else self.batch_loss(outputs.logits, batch)
        )

    def torch_loss(self, architecture: Architecture) -> Callable[..., Tensor] | None:
        """Return the function of torch that gives `batch_loss` from this model's own outputs."""
        return None

    def sums(self, cohort: Cohort, model: Model) -> Sums:
        """Return what clients report about `model`, under names such as `test/loss`."""
        return {f"{split}/samples": cohort.sizes(split) for split in held_out_splits(cohort)}, {}

    def measured(self, cohort: Cohort, model: Model, split: str) -> dict[str, Ragged]:
        """Return the clients' rows for each of `measures`."""
        return measured(self.measures, self.arranged, cohort, model, split)

    def offered(self, scores: list[str]) -> list[Measure]:
        """Return the measures behind these of the `usual_scores` and `further_scores`."""
        return []

    def pictured(self, may_show_samples: bool) -> list[Measure]:
        """Return further measures, which a simulation takes once for the report's pictures."""
        return []

    @property
    def output_names(self) -> list[str]:
        names, count = self.classes or self.layout.names, self.layout.outputs
        return names if len(names) == count else [str(place) for place in range(count)]

    @property
    def standard_units(self) -> list[tuple[float, float]]:
        """The mean and the spread of each of a table's targets, if the model predicts without."""
        return self.profile.standard_units if self.profile else []

    def in_own_units(self, values: Tensor) -> Tensor:
        if not self.standard_units:
            return values
        means, spreads = values.new_tensor(self.standard_units).T
        return values * spreads + means

    def baseline_sums(self, cohort: Cohort, *, personal: bool) -> Sums:
        """Return what clients report about the trivial predictor, which ignores its input.

        With `personal`, each client has one of its own, fitted to its training samples.
        """
        return {}, {}

    def baseline_in_words(self, *, personal: bool) -> str:
        raise NotImplementedError

    def totals(self) -> Totals:
        """Return the object in which the server collects one evaluation."""
        return Totals()

    def scores(self, totals: Totals, split: str) -> Metrics:
        """Return the pooled scores of one split, each beside the trivial predictor's."""
        means = totals.means(split)
        return {name: means[name] for name in ("loss", "baseline_loss") if name in means}

    def scores_by_client(self, totals: Totals) -> dict[str, dict[int, float]]:
        """Return further scores that follow from single clients' `sums`."""
        return {}

    def detectors(self, data: FederatedData) -> Detect:
        """Return what scores one client's test split for an audit. Higher means member."""

        def detect(cohort: Cohort, model: Model) -> dict[str, NDArray[np.float64]]:
            return {"loss": -torch.cat(list(self.each_loss(cohort, model))).numpy(force=True)}

        return detect

    def each_loss(self, cohort: Cohort, model: Model) -> Iterator[Tensor]:
        """Yield the losses of one client's test samples, in their order."""
        for batch in cohort.batches("test"):
            # Each sample stands as a client. In float32, confident losses would all round to 0.
            logits, shares = model(batch.x).double().transpose(0, 1), batch.mask.T.double()
            y = batch.y.transpose(0, 1)
            yield self.batch_loss(logits, replace(batch, x=logits, y=y, shares=shares))

    def predicted(self, model: Model, x: Tensor) -> Tensor:
        """Return what `decode` reads, for one client's inputs [1, samples, ...]."""
        return model(x)[0]

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
        """Return the predictions for `outputs` [samples, width], and any probabilities."""
        raise NotImplementedError


def held_out_splits(cohort: Cohort) -> list[str]:
    return [split for split in ("test", "val") if split in cohort.data.splits]


def sum_terms(
    cohort: Cohort, split: str, names: Sequence[str], terms: Callable[[Batch], Sequence[Tensor]]
) -> Tensors:
    """Return each client's sums over a split. `terms` gives a [clients, samples] for each name."""
    sums = cohort.data.splits[split].like.new_zeros(len(names), len(cohort), dtype=torch.float64)
    for batch in cohort.batches(split):
        values = torch.stack([term.double() for term in terms(batch)])
        sums[:, : len(batch)] += torch.where(batch.mask, values, 0).sum(-1)
    return prefixed(split, {"samples": cohort.sizes(split), **dict(zip(names, sums))})


def targets_of(cohort: Cohort, split: str) -> tuple[Tensor, Tensor]:
    """Return each target's client, as a position in the cohort, and the targets."""
    shards = cohort.data.splits[split]
    sizes = shards.sizes[cohort.clients]
    owners = np.repeat(np.arange(len(cohort)), sizes)
    rows = np.arange(len(owners)) + (shards.starts[cohort.clients] - sizes.cumsum() + sizes)[owners]
    return on_device(owners, shards.y.device), shards.y[on_device(rows, shards.y.device)]
