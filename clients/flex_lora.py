"""FlexLoRA's client (Bai et al., 2024): FedAvg's, at a rank of its own."""

from dataclasses import replace

from clients.fedavg import FedAvgClient
from fedlab.methods import Broadcast, Cohort, Tensors, Update, adapter_of, as_products

__all__ = ["FlexLoraClient"]


class FlexLoraClient(FedAvgClient):
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        update = super().train(cohort, received, state)
        if not self.setup.config.sums_securely:
            return update
        return replace(update, arrays=as_products(adapter_of(self.setup), update.arrays))
