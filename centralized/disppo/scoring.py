"""Calls reward functions as TRL does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from centralized.training.completions import Reward, name_of_reward
from centralized.training.policy import Sample
from fedlab.models.chat import Row
from fedlab.support.errors import RunError


def scores_of(
    reward: Reward, rows: Sequence[Row], samples: Sequence[Sample], **extra: Any
) -> NDArray[np.float64]:
    """One for each row and its sample, and NaN where the function gives None."""
    is_chat, names = not isinstance(rows[0]["prompt"], str), {name for row in rows for name in row}
    columns = {name: [row.get(name) for row in rows] for name in sorted(names - {"prompt"})}
    given = {
        "prompts": [row["prompt"] for row in rows],
        "completions": [
            [{"role": "assistant", "content": each.text}] if is_chat else each.text
            for each in samples
        ],
        "completion_ids": [list(each.tokens) for each in samples],
        "ended": [each.ended for each in samples],
    }
    found = reward(**columns | given | extra)
    try:
        scores = np.array([np.nan if each is None else float(each) for each in found])
    except (TypeError, ValueError):
        scores = np.empty(0)
    if len(scores) != len(rows) or np.isinf(scores).any():
        raise RunError(
            f"The reward {name_of_reward(reward)} should give a finite number or None for each of "
            f"{len(rows)} completions. It gave {str(found)[:80]}."
        )
    return scores
