"""What became of the clients' tasks: the first few in full, and a count for each client."""

import numpy as np
import torch

from fedlab.core.payload import Tensors

OPEN = 2  # in place of whether a task was used
_FIRST_TASKS, _MOST_TASKS = 400, 2000


class Timeline:
    def __init__(self, clients: int) -> None:
        self.counts = np.zeros((clients, 2), np.int64)  # each client's lost tasks, and used ones
        self.tasks: list[tuple[float, ...]] = []  # client, start, end, and whether it was used

    def add(self, client: int, start: float, end: float, is_used: bool) -> None:
        self.counts[client, int(is_used)] += 1
        if start < self._horizon and len(self.tasks) < _MOST_TASKS:
            self.tasks.append((client, start, end, is_used))

    @property
    def _horizon(self) -> float:
        """When the first few tasks have ended. Slow ones that have begun by then are kept too."""
        return self.tasks[_FIRST_TASKS - 1][2] if len(self.tasks) >= _FIRST_TASKS else np.inf

    def shown(self, open_tasks: list[tuple[float, ...]]) -> list[tuple[float, ...]]:
        """Return the run's beginning, without a gap where a task was under way."""
        tasks, horizon = [*self.tasks, *open_tasks[:_MOST_TASKS]], self._horizon
        return [
            (c, start, min(end, horizon), how) for c, start, end, how in tasks if start < horizon
        ]

    def snapshot(self) -> Tensors:
        tasks = torch.tensor(self.tasks, dtype=torch.float64).view(-1, 4)
        return {"counts": torch.tensor(self.counts), "tasks": tasks}

    def restore(self, saved: Tensors) -> None:
        self.counts = saved["counts"].cpu().numpy().copy()
        self.tasks = list(map(tuple, saved["tasks"].tolist()))
