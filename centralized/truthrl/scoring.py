"""Truthfulness as a score of a federated run on prompts and answers."""

import math

from centralized.truthrl.judges import LABELS, AliasJudge, label_of
from fedlab.core.metrics import Metrics
from fedlab.scoring.answers import Judged
from fedlab.scoring.measure import Reports


class Truthfulness(Judged):
    """One row: the numbers of right, abstaining and wrong answers."""

    columns = len(LABELS)
    directions = {  # noqa: RUF012
        "truthfulness": True,
        "right_answers": True,
        "abstention": None,
        "hallucination": False,
    }

    def of_answer(self, answer: str, reference: str, has_ended: bool) -> list[float]:
        label = label_of(AliasJudge(), "", answer, [reference], has_ended) or "wrong"
        return [float(label == each) for each in LABELS]

    def scores(self, reports: Reports) -> Metrics:
        if not (count := (sums := reports.rows.sum(0)).sum()):
            return {}
        right, silent, wrong = (sums / count).tolist()
        error = math.sqrt(max(0, right + wrong - (right - wrong) ** 2) / count)
        found = dict(zip(self.directions, (right - wrong, right, silent, wrong)))
        return found | {"baseline_truthfulness": 0.0, "baseline_truthfulness_se": error}
