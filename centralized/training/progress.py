"""A line of progress every half minute, for trainings that would otherwise be silent."""

import logging
import math
import time
from collections.abc import Mapping

log = logging.getLogger("fedlab")
_SECONDS = 30


class Progress:
    def __init__(self, name: str, steps: int) -> None:
        self._name, self._steps, self._shown = name, steps, time.perf_counter()

    def show(self, row: Mapping[str, float]) -> None:
        """`row` is the latest line of the training's history."""
        if time.perf_counter() - self._shown > _SECONDS:
            key, self._shown = "reward" if "reward" in row else "loss", time.perf_counter()
            step = f"step {row['round']} of {self._steps}"
            log.info("%s: %s, %s %.3f", self._name, step, key, row.get(key, math.nan))
