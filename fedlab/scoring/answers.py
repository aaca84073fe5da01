"""The scores of a language model: its perplexity, and how its own answers meet the references."""

import math
import re
from abc import abstractmethod
from collections import Counter

from fedlab.core.metrics import Metrics
from fedlab.scoring.likelihood import LARGEST_LOSS
from fedlab.scoring.measure import Measure, Reports, Rows, Seen

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_ANSWER_SCORES = ("exact_match", "rouge_1", "rouge_l")


def answer_scores(answer: str, reference: str, *, are_whole: bool = True) -> list[float]:
    """Return exact match, and the F-measures of ROUGE-1 and ROUGE-L (Lin, 2004), without stemming.

    A text that was cut off matches nothing exactly.
    """
    answer, reference = answer.casefold(), reference.casefold()
    said, wanted = _WORD.findall(answer), _WORD.findall(reference)
    is_equal, mean = answer.split() == reference.split(), (len(said) + len(wanted)) / 2
    shared = (Counter(said) & Counter(wanted)).total(), _longest_common_subsequence(said, wanted)
    return [float(is_equal and are_whole), *(n / mean if mean else float(is_equal) for n in shared)]


def _longest_common_subsequence(first: list[str], second: list[str]) -> int:
    lengths = [0] * (len(second) + 1)
    for word in first:
        above = lengths.copy()
        for place, other in enumerate(second):
            best = max(above[place + 1], lengths[place])
            lengths[place + 1] = above[place] + 1 if word == other else best
    return lengths[-1]


class _Summed(Measure):
    adds_up = True

    def take(self, seen: Seen) -> Rows:
        raise NotImplementedError("Its task makes the rows, which need the model itself.")


class Perplexity(_Summed):
    """One row: (counted tokens, their summed loss, that of the base model)."""

    columns, directions = 3, {"perplexity": False, "loss": False}

    def scores(self, reports: Reports) -> Metrics:
        tokens, *sums = reports.rows.sum(0).tolist()
        scores = Metrics()
        for prefix, total in zip(("", "baseline_"), sums if tokens else ()):
            scores[f"{prefix}perplexity"] = math.exp(min(total / tokens, LARGEST_LOSS))
            scores[f"{prefix}loss"] = total / tokens
        return scores


class Judged(_Summed):
    """A further score of generated answers. Its one row is the sum of `of_answer`."""

    @abstractmethod
    def of_answer(self, answer: str, reference: str, has_ended: bool) -> list[float]: ...


class Answers(_Summed):
    """One row: (samples, the sums of `answer_scores`, the same for the commonest answer)."""

    columns, directions = 7, dict.fromkeys(_ANSWER_SCORES, True)

    def scores(self, reports: Reports) -> Metrics:
        samples, *sums = reports.rows.sum(0).tolist()
        names = (prefix + name for prefix in ("", "baseline_") for name in _ANSWER_SCORES)
        return {name: total / samples for name, total in zip(names, sums) if samples}
