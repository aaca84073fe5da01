"""Modelling each client's text, scored in nats per token."""

import torch
from torch import Tensor

from centralized.modular_experts.expert import Expert
from centralized.modular_experts.text import TextData, load_text
from fedlab.config.schema import Config, DataChoice
from fedlab.data.federated import FederatedData
from fedlab.readers.dataset import OwnData
from fedlab.tasks.task import Sums, Task
from fedlab.training.cohort import Cohort


class TextMixture(Task):
    is_iterative, needs_every_split = False, True

    @classmethod
    def takes(cls, data: type[DataChoice]) -> bool:
        return issubclass(data, TextData)

    @classmethod
    def load(cls, config: Config, own: OwnData | None) -> FederatedData:
        return load_text(config, own)

    @classmethod
    def why_no_predictions(cls, config: Config) -> str:
        return "This run models text. Use centralized.modular_experts.ExpertMixture."

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return -outputs.mean(-1)

    def baseline_sums(self, cohort: Cohort, *, personal: bool) -> Sums:
        """Sum the nats per token over sequences, under the training text's token frequencies."""
        expert, losses = cohort.network.architecture.module, []
        assert isinstance(expert, Expert)
        both = cohort.data.splits["train"], cohort.data.splits["test"]
        for client in cohort.clients:
            train, test = (shards.inputs_of(client).cpu() for shards in both)
            counts = train.flatten().bincount(minlength=expert.vocabulary).double()
            # Witten-Bell smoothing: each distinct token adds one count, spread over the vocabulary.
            counts += counts.count_nonzero().clamp(min=1) / len(counts)
            losses.append(-(counts / counts.sum()).log()[test].mean(1).sum())
        return {"test/baseline_loss": torch.stack(losses)}, {}

    def baseline_in_words(self, *, personal: bool) -> str:
        return "each client's token frequencies"
