"""The token that follows each one of a sequence, scored by perplexity."""

from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from fedlab.readers.layout import SampleLayout
from fedlab.scoring.likelihood import ByPosition, Frequencies, Likelihood
from fedlab.scoring.measure import Measure
from fedlab.support.errors import InputError
from fedlab.tasks.labels import LabelTask
from fedlab.tasks.posing import Targets

_USUALLY_IGNORED, _PADDED_SHARE = -100, 0.05


class NextToken(LabelTask):
    usual_scores = ("perplexity", "loss", "token_accuracy")

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        facts = targets.facts
        is_sequence = len(targets.shape) == 1 and targets.are_integers
        return is_sequence and (facts.follows_input or facts.repeats_input)

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        is_as_long = (
            len(targets.shape) == 1 and targets.size > 1 and targets.shape == targets.input_shape
        )
        targets.require(
            is_as_long,
            "next_token",
            "a token for each one of the input (for a single next token, use classification)",
        )
        for token, count in targets.facts.tails.most_common(1):
            is_unsaid = targets.keys.ignore_label == _USUALLY_IGNORED != token
            if is_unsaid and count >= max(3, _PADDED_SHARE * targets.facts.samples):
                raise InputError(
                    f"Many sequences end in a run of the token {token:g}. If that is padding, set "
                    f"data.ignore_label={token:g}, or it would flatter the scores. If every token "
                    "counts, set data.ignore_label=null."
                )
        # Hugging Face's labels are the input itself, and its models shift them.
        is_shifted = not targets.facts.repeats_input
        return targets.as_classes(
            "next_token", positions=targets.shape, is_causal=True, is_shifted=is_shifted
        )

    def arranged(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, y = logits.unflatten(-1, (-1, self.layout.outputs)), y.long()
        if not self.layout.is_shifted:
            logits, y = logits[:, :, :-1], y[:, :, 1:]
        counted = y != self.layout.ignored
        return logits, y * counted, counted

    def offered(self, scores: list[str]) -> list[Measure]:
        return [Likelihood("token_accuracy", perplexity=True), Frequencies()]

    def pictured(self, may_show_samples: bool) -> list[Measure]:
        return [ByPosition()]

    def baseline_in_words(self, *, personal: bool) -> str:
        whose = "each client's own" if personal else "the"
        return f"{whose} token frequencies, with no context"

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], None]:
        return outputs.unflatten(1, (-1, self.layout.outputs)).argmax(2).numpy(), None
