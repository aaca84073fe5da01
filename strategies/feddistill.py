"""FedDistill's server (Jeong et al., 2018): FedProto's, with mean logits for prototypes."""

from fedlab.methods import Findings, Inspect
from strategies.fedproto import FedProto

__all__ = ["FedDistill"]


class FedDistill(FedProto):
    def width(self) -> int:
        return len(self.setup.classes)

    def findings(self, inspect: Inspect) -> Findings:
        text = "logits.safetensors holds the mean logits of each class."
        logits = {"logits": self.state["prototypes"]}
        return Findings("Logits", text, files={"logits.safetensors": logits}, notes=self.notes())
