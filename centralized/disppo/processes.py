"""The processes of `accelerate launch` or `torchrun`. They exchange tensors, and nothing else."""

import os
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from centralized.training.policy import Policy
from fedlab.support import extras
from fedlab.support.errors import InputError


class Processes:
    """Each holds the whole policy and the whole critic, and gets the first one's weights."""

    def __init__(self, policy: Policy) -> None:
        extras.require("accelerate")
        import accelerate

        for name in ("FSDP", "DeepSpeed"):
            if os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() == "true":
                raise InputError(f"DisPPO does not run under {name}. To save memory, set lora.")
        self._state, self._tools = accelerate.PartialState(cpu=policy.on_cpu), accelerate.utils
        self.count: int = self._state.num_processes
        self.index: int = self._state.process_index
        self.is_main = self.index == 0
        if not policy.on_cpu and (self.count > 1 or policy.model.device.type == "cpu"):
            policy.model.to(self._state.device)
        self.device: torch.device = policy.model.device
        if self.count > 1:
            self._tools.broadcast([weights.data for weights in policy.model.parameters()])

    def share(self, sequences: int) -> range:
        """This process's part of a step."""
        size, left = divmod(sequences, self.count)
        if left:
            raise InputError(f"{self.count} processes cannot share a step's {sequences} sequences.")
        return range(self.index * size, (self.index + 1) * size)

    def total(self, *numbers: float | Tensor) -> list[float]:
        own = torch.tensor([float(n) for n in numbers], dtype=torch.float64, device=self.device)
        return self._sum(own).tolist()

    def means(self, series: Mapping[str, Tensor]) -> dict[str, float]:
        """Over the entries of all processes. A name that has none is left out."""
        parts = [(each.double().sum(), each.numel()) for each in series.values()]
        found = self.total(*(number for part in parts for number in part))
        return {name: total / n for name, total, n in zip(series, found[::2], found[1::2]) if n}

    def whitened(self, values: Tensor) -> Tensor:
        """With mean 0 and variance 1 over the entries of all processes."""
        centred = values.double() - self.means({"mean": values}).get("mean", 0)
        variance = self.means({"variance": centred.square()}).get("variance", 0)
        return (centred / (variance**0.5 + 1e-8)).to(values.dtype)

    def sum_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Not by DDP, whose buckets change after its first step, and with them a resume's bits."""
        for weights in parameters:
            own = torch.zeros_like(weights) if weights.grad is None else weights.grad
            weights.grad = self._sum(own)

    def wait(self) -> None:
        self._state.wait_for_everyone()

    def _sum(self, tensor: Tensor) -> Tensor:
        return tensor if self.count == 1 else self._tools.reduce(tensor, "sum")
