"""FedSA-LoRA's client (Guo et al., 2025): it trains both factors, and shares only A."""

from functools import cached_property
from typing import Literal

from clients.fedavg import FedAvgClient
from fedlab import methods
from fedlab.methods import Architecture, adapter_of

__all__ = ["FedSaLoraClient"]


class FedSaLoraClient(FedAvgClient):
    class Options(methods.Options):
        shared: Literal["A", "B"] = "A"

    def is_private(self, name: str, architecture: Architecture) -> bool:
        return name not in self._shared

    @cached_property
    def _shared(self) -> set[str]:
        layers = adapter_of(self.setup).layers
        return {layer.a if self.options.shared == "A" else layer.b for layer in layers}
