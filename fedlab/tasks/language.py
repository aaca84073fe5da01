"""The tasks of a pretrained language model: modelling texts, and answering prompts."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.config import catalog
from fedlab.core.payload import Ragged
from fedlab.data.federated import FederatedData
from fedlab.models.pretrained.modules import PADDING
from fedlab.models.pretrained.tokenizing import Tokenizer, Tokens
from fedlab.scoring.answers import Answers, Judged, Perplexity, answer_scores
from fedlab.scoring.measure import Measure
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Model
from fedlab.tasks.task import Detect, Task
from fedlab.tasks.texts import tokenizer_of
from fedlab.training.cohort import Batch, Cohort


def counted_tokens(x: Tensor) -> Tensor:
    """Return how many of each sample's tokens have a loss."""
    return (x[..., 1:] != PADDING).sum(-1) - x[..., 0]


def answers_in(x: Tensor) -> list[Tokens]:
    return [[t for t in row[1 + row[0] :] if t != PADDING] for row in x.long().tolist()]


class LanguageModelling(Task):
    """A language model never stacks, so a cohort here is always one client."""

    client_metric = "perplexity"
    usual_scores: ClassVar[tuple[str, ...]] = ("perplexity", "loss")
    large_loss, takes_own_code = 10, False

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return tokenizer_of(self.config)

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The mean over the batch's counted tokens, as in transformers."""
        return -(logits[..., 0] * batch.mask).sum(1) / self.weight_of(batch)

    def weight_of(self, batch: Batch) -> Tensor:
        return (counted_tokens(batch.x) * batch.mask).sum(1)

    def each_loss(self, cohort: Cohort, model: Model) -> Iterator[Tensor]:
        for batch in cohort.batches("test"):
            yield -model(batch.x)[0, :, 0] / counted_tokens(batch.x[0])

    def offered(self, scores: list[str]) -> list[Measure]:
        return [Perplexity()]

    def measured(self, cohort: Cohort, model: Model, split: str) -> dict[str, Ragged]:
        sums = self._sums(cohort, model, split)
        return {
            measure.key(split): Ragged(row[None], torch.ones(1, dtype=torch.int64).to(row.device))
            for measure, row in zip(self.measures, sums)
        }

    def _sums(self, cohort: Cohort, model: Model, split: str) -> list[Tensor]:
        def loss_of(scored: Model) -> Tensor:
            losses = (
                -batch.view_of(scored)(batch.x).double().sum() for batch in cohort.batches(split)
            )
            return sum(losses, shards.like.new_zeros((), dtype=torch.float64))

        shards, (client,) = cohort.data.splits[split], cohort.clients.tolist()
        if (key := ("base loss", client)) not in shards.memo:
            shards.memo[key] = loss_of(cohort.shared_model(cohort.network.architecture.weights))
        tokens = counted_tokens(shards.inputs_of(client)).double().sum()
        return [torch.stack([tokens, loss_of(model), shards.memo[key]])]

    def baseline_in_words(self, *, personal: bool) -> str:
        return "the pretrained model before any fine-tuning"

    def predicted(self, model: Model, x: Tensor) -> Tensor:
        assert isinstance(model.network, PlainNetwork)
        return model.network.call(model, x, new_tokens=getattr(self.config.model, "new_tokens"))  # noqa: B009

    def logits(self, model: Model, x: Tensor) -> Tensor:
        """Return [counted tokens, vocabulary] for one sample [1, 1, ...]."""
        assert isinstance(model.network, PlainNetwork)
        return model.network.call(model, x, logits=True)

    def detectors(self, data: FederatedData) -> Detect:
        return catalog.load_class(catalog.entry("task", self.name)["detectors"])(self, data)

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], None]:
        return np.array([self._text_of(row) for row in outputs.long().tolist()], str), None

    def _text_of(self, tokens: Tokens) -> str:
        return self.tokenizer.text_of(tokens)


class Instructions(LanguageModelling):
    usual_scores = (*LanguageModelling.usual_scores, *Answers.directions)
    further_scores = ("truthfulness",)

    def offered(self, scores: list[str]) -> list[Measure]:
        named = catalog.entry("task", self.name)
        further = (catalog.load_class(named[n])() for n in self.further_scores if n in scores)
        return [Perplexity(), Answers(), *further]

    def sampled(self, model: Model, x: Tensor, seed: int) -> list[Tokens]:
        """Return an answer to each of one client's prompts, drawn at temperature 1."""
        assert isinstance(model.network, PlainNetwork)
        most, rng = getattr(self.config.model, "new_tokens"), torch.Generator().manual_seed(seed)  # noqa: B009
        rows = model.network.call(model, x, new_tokens=most, rng=rng).long().tolist()
        return [[token for token in row if token != PADDING] for row in rows]

    def _sums(self, cohort: Cohort, model: Model, split: str) -> list[Tensor]:
        # The client's own, under any method: to find the commonest of all, answers would travel.
        client, sums = int(cohort.clients[0]), np.zeros(Answers.columns)
        if self.config.protects_records:
            own = cohort.data.splits[split].inputs_of(client)
        else:
            own = cohort.data.unpooled().splits["train"].inputs_of(client)
        known = Counter(map(tuple, answers_in(own)))
        commonest = list(max(known, key=known.__getitem__, default=()))
        judged = {
            each: np.zeros(each.columns) for each in self.measures if isinstance(each, Judged)
        }
        for batch in cohort.batches(split):
            generated = self.predicted(batch.view_of(model), batch.x).long().tolist()
            for answer, reference in zip(generated, answers_in(batch.x[0])):
                sums += [1, *self._scores(answer, reference), *self._scores(commonest, reference)]
                texts = self._text_of(answer), self._text_of(reference)
                for measure, row in judged.items():
                    row += measure.of_answer(*texts, self.tokenizer.has_ended(answer))
        rows = (torch.from_numpy(row).to(own.device) for row in (sums, *judged.values()))
        return [*super()._sums(cohort, model, split), *rows]

    def _scores(self, answer: Tokens, reference: Tokens) -> list[float]:
        are_whole = self.tokenizer.has_ended(answer) and self.tokenizer.has_ended(reference)
        return answer_scores(self._text_of(answer), self._text_of(reference), are_whole=are_whole)

    def baseline_in_words(self, *, personal: bool) -> str:
        return (
            f"{super().baseline_in_words(personal=personal)} for the perplexity, and each client's "
            f"commonest {'held-out' if self.config.protects_records else 'training'} answer for "
            "exact match and ROUGE"
            + ", and never answering for truthfulness"
            * ("truthfulness" in self.config.eval.metrics)
        )

    def _text_of(self, tokens: Tokens) -> str:
        return super()._text_of(tokens).strip()
