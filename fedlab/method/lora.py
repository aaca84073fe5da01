"""The adapter of a run's model, for the methods that treat its two factors apart."""

from fedlab.models.backbone import Backbone
from fedlab.setup import Setup
from fedlab.support.errors import InputError


def adapter_of(setup: Setup) -> Backbone:
    """Return the `layers`, the `scale` and each client's `rank_of`. Raise if there are none."""
    backbone = setup.architectures[0].backbone
    if not (backbone and backbone.layers):
        raise InputError(
            f"method={setup.config.method.name} trains LoRA adapters, so it needs model=pretrained "
            "with a rank in model.lora."
        )
    return backbone
