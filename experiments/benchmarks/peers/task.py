"""What a peer is given, and the two files that it leaves, as a fedlab run does."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from experiments.benchmarks.workloads import WORKLOADS


@dataclass(frozen=True)
class Job:
    """A peer's command line."""

    workload: str
    data: str  # a folder from `preparing.share_with_peers`
    out: str
    rounds: int
    threads: int = 1  # in each process
    channels_last: bool = False


class Task:
    def __init__(self, job: Job) -> None:
        torch.empty(7 << 20)  # freeing a large block stops glibc from trimming after every batch
        self.job, self.workload = job, WORKLOADS[job.workload]
        # Mapped, so that a peer's processes share one copy.
        self._arrays = {
            path.stem: torch.from_numpy(np.load(path, mmap_mode="c"))
            for path in Path(job.data).glob("*.npy")
        }
        self._ends = {
            split: [0, *self._arrays[f"{split}_sizes"].cumsum(0).tolist()]
            for split in ("train", "test")
        }
        self.sizes: list[int] = self._arrays["train_sizes"].tolist()
        self.model = self.workload().to(self._arrays["train_x"].dtype)
        if job.channels_last:
            self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def samples(self, split: str, client: int, server_round: int = 1) -> tuple[Tensor, Tensor]:
        """A shuffled workload's training samples come in the order that fedlab draws."""
        rows: slice | Tensor = slice(*self._ends[split][client : client + 2])
        if split == "train" and self.workload.is_real:
            rows = self._arrays["orders"][server_round - 1, rows]
            return self._arrays["train_x"].index_select(0, rows), self._arrays["train_y"][rows]
        return self._arrays[f"{split}_x"][rows], self._arrays[f"{split}_y"][rows]

    def train(self, client: int, server_round: int) -> None:
        workload, (x, y) = self.workload, self.samples("train", client, server_round)
        optimizer = torch.optim.SGD(self.model.train().parameters(), workload.lr, workload.momentum)
        for inputs, labels in zip(x.split(workload.batch_size), y.split(workload.batch_size)):
            optimizer.zero_grad()
            F.cross_entropy(self.model(inputs), labels).backward()
            optimizer.step()

    @torch.no_grad()
    def score(self, client: int) -> tuple[int, float, int]:
        """Right answers, summed loss and samples."""
        x, y = self.samples("test", client)
        logits = self.model.eval()(x)
        loss = F.cross_entropy(logits, y, reduction="sum")
        return int((logits.argmax(1) == y).sum()), float(loss), len(y)


def write_outputs(out: str, model: nn.Module, clock: Sequence[float], accuracy: float) -> None:
    """`clock` has a time before the first round and after each."""
    Path(out).mkdir()
    weights = {name: value.contiguous() for name, value in model.state_dict().items()}
    save_file(weights, Path(out, "model.safetensors"))
    rows = [{"seconds": seconds} for seconds in np.diff(clock)]
    rows[-1]["accuracy"] = accuracy
    Path(out, "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
