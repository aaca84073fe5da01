"""The adapter of a run's model, for the methods that treat its two factors apart."""

from fedlab.core.payload import Tensors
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


def products_of(adapter: Backbone, weights: Tensors) -> Tensors:
    """Return each layer's B A, for one client or a stack. A secure sum can average these."""
    return {f"product/{b}": weights[b] @ weights[a] for a, b, _ in adapter.layers}


def as_products(adapter: Backbone, weights: Tensors) -> Tensors:
    """Return the weights with B A in place of the factors. Its shape is the same at every rank."""
    factors = {name for a, b, _ in adapter.layers for name in (a, b)}
    return {n: w for n, w in weights.items() if n not in factors} | products_of(adapter, weights)
