"""FedTGP's client (Zhang et al., 2024): FedProto's, with a stronger pull to the prototypes."""

from clients.fedproto import FedProtoClient
from fedlab.methods import NonNegative

__all__ = ["FedTgpClient"]


class FedTgpClient(FedProtoClient):
    class Options(FedProtoClient.Options):
        weight: NonNegative = 10.0
