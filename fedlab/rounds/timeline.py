"""What became of the clients' tasks: the first few in full, and a count for each client."""

import numpy as np
import torch

from fedlab.core.payload import Tensors

_MOST_TASKS = 400


class Timeline:
    def __init__(self, clients: int) -> None:
        self.counts = np.zeros((clients, 2), np.int64)  # each client's lost tasks, and used ones
        self.tasks: list[tuple[float, ...]] = []  # client, start, end, and whether it was used

    def add(self, client: int, start: float, end: float, is_used: bool) -> None:
        self.counts[client, int(is_used)] += 1
        if len(self.tasks) < _MOST_TASKS:
            self.tasks.append((client, start, end, is_used))

    def snapshot(self) -> Tensors:
        tasks = torch.tensor(self.tasks, dtype=torch.float64).view(-1, 4)
        return {"counts": torch.tensor(self.counts), "tasks": tasks}

    def restore(self, saved: Tensors) -> None:
        self.counts = saved["counts"].cpu().numpy().copy()
        self.tasks = list(map(tuple, saved["tasks"].tolist()))
