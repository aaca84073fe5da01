"""FFA-LoRA (Sun et al., 2024): A stays at its random start, and only B is trained and averaged.

Then mean(B_i) A = mean(B_i A), so the average of the factors is that of the products.
"""

from fedlab.methods import Setup, Tensors, adapter_of
from strategies.fedavg import FedAvg

__all__ = ["FfaLora"]


class FfaLora(FedAvg):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        fixed = {layer.a for layer in adapter_of(setup).layers}
        self.start_from(self.averaged.split(fixed.__contains__)[0])

    def saved_model(self) -> Tensors:
        return self.averaged.state_dict(self.averaged.weights | self.model)
