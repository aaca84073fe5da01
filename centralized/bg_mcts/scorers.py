"""Scores from 0 to 1 for a solution so far."""

import math
import os
import warnings
from typing import Any

from centralized.arguments import require
from centralized.bg_mcts.tree import Path
from centralized.language.loading import evaluating
from fedlab.config.schema import Positive
from fedlab.models.hub import from_hub
from fedlab.models.loading import load_weights, require_room
from fedlab.support.errors import InputError, RunError

_SATURATED = 12  # log-odds


def confidence(path: Path) -> float:
    """exp(mean log-probability). It is weak: it rewards fluent text, right or wrong."""
    known = [(step.cost, step.log_prob) for step in path if step.log_prob is not None]
    if not known:
        raise RunError("The server gives no log-probabilities, so the search needs a scorer.")
    return min(1, math.exp(sum(n * value for n, value in known) / sum(n for n, _ in known)))


class RewardModel:
    """A sequence classifier, by name or folder. The score is sigmoid((reward - offset) / scale),
    where the reward is its one logit, or the log-odds of the second of two labels.
    """

    def __init__(
        self,
        source: Any,
        *,
        offset: float = 0,
        scale: float = 1,
        device: Any = "auto",
        dtype: Any = "auto",
    ) -> None:
        require(float, offset=offset)
        require(Positive, scale=scale)
        self.offset, self.scale = offset, scale
        self.model = load_weights("AutoModelForSequenceClassification", source, device, dtype)
        self.tokenizer = from_hub("AutoTokenizer", os.fspath(source))
        if (labels := self.model.config.num_labels) > 2:
            raise InputError(f"{source} has {labels} labels, and a reward model has one or two.")

    def __call__(self, question: str, solution: str) -> float:
        if self.tokenizer.chat_template:
            turns = [("user", question), ("assistant", solution)]
            messages = [{"role": role, "content": text} for role, text in turns]
            inputs = self.tokenizer.apply_chat_template(
                messages, return_dict=True, return_tensors="pt"
            )
        else:
            inputs = self.tokenizer(question, solution, return_tensors="pt", verbose=False)
        require_room(self.model, inputs["input_ids"].shape[1], "The reward model's text")
        with evaluating(self.model):
            logits = self.model(**inputs.to(self.model.device)).logits[0].cpu().double()
        odds = (logits[-1] - logits[:-1].sum() - self.offset) / self.scale
        if odds.abs() > _SATURATED:
            warnings.warn(
                "Rewards lie where the sigmoid is flat, and hardly guide the search. Set the "
                "reward model's offset and scale.",
                stacklevel=2,
            )
        return float(odds.sigmoid())
