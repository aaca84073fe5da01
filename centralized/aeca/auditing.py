"""AECA's detectors on a federated language model, for `fedlab audit`."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from centralized.aeca.frequencies import FrequencyTable
from centralized.aeca.statistics import Settings, by_token, scores_of
from fedlab.data.federated import FederatedData
from fedlab.stacking.model import Model
from fedlab.tasks.language import LanguageModelling, answers_in
from fedlab.training.cohort import Cohort


class Detectors:
    """They read the tokens that have a loss, which under instruction tuning are the answer's."""

    def __init__(self, task: LanguageModelling, data: FederatedData) -> None:
        # All splits are the reference. Training texts alone would make their own tokens common.
        texts = (own for shards in data.splits.values() for own in answers_in(shards.x))
        self._task, self._counts = task, np.bincount([token for own in texts for token in own])
        self._rarity: NDArray[np.float64] | None = None

    def __call__(self, cohort: Cohort, model: Model) -> dict[str, NDArray[np.float64]]:
        found, settings = defaultdict(list), Settings()
        for batch in cohort.batches("test", 1):
            (tokens,), logits = answers_in(batch.x[0]), self._task.logits(model, batch.x)
            if self._rarity is None:
                counts = np.pad(self._counts, (0, logits.shape[1] - len(self._counts)))
                self._rarity = FrequencyTable(counts, "").information
            values = by_token(logits, tokens, settings.temperature)
            text = self._task.tokenizer.text_of(tokens)
            for name, score in scores_of(values, tokens, text, self._rarity, settings).items():
                found[name].append(score)
        return {name: np.array(scores) for name, scores in found.items()}
