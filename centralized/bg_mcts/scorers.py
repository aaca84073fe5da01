"""Scores from 0 to 1 for a solution so far."""

import math
import os
from typing import Any

from centralized.bg_mcts.tree import Path
from centralized.language.loading import evaluating, load_weights, require_fit
from fedlab.errors import InputError, RunError
from fedlab.models.hub import from_hub


def confidence(path: Path) -> float:
    """exp(mean log-probability). It is weak: it rewards fluent text, right or wrong."""
    known = [(step.cost, step.log_prob) for step in path if step.log_prob is not None]
    if not known:
        raise RunError("The server gives no log-probabilities, so the search needs a scorer.")
    return min(1, math.exp(sum(n * value for n, value in known) / sum(n for n, _ in known)))


class RewardModel:
    """A sequence classifier, by name or folder: the sigmoid of its one logit, or of two labels the
    probability of the second.
    """

    def __init__(self, source: Any, *, device: Any = "auto", dtype: Any = "auto") -> None:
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
        require_fit(self.model, inputs["input_ids"].shape[1], "The reward model's text")
        with evaluating(self.model):
            logits = self.model(**inputs.to(self.model.device)).logits[0].float()
        return float(logits.softmax(0)[1] if len(logits) == 2 else logits.sigmoid()[0])
