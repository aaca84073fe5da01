"""The small model that all clients share beside their private ones."""

from pydantic import Field

from fedlab.config.schema import MlpModel, Section, Widths
from fedlab.models.architecture import Architecture
from fedlab.models.build import build_architectures
from fedlab.setup import Setup


class ProxyOptions(Section):
    proxy_hidden: Widths = Field(default=[64])


def proxy_architecture(setup: Setup, options: ProxyOptions) -> Architecture:
    # Its own seed, or it would start as a twin of a private model of the same shape.
    changes = {
        "model": MlpModel(name="mlp", hidden=options.proxy_hidden),
        "seed": setup.config.seed + 2**63,
    }
    config = setup.config.model_copy(update=changes)
    return build_architectures(config, setup.architectures[0].input_shape, len(setup.classes))[0]
