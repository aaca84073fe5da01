"""A further model of a method's own, beside the one that the run names."""

from typing import Any

from fedlab.config import catalog
from fedlab.core.payload import Tensors
from fedlab.models.build import build_architectures
from fedlab.setup import Setup
from fedlab.stacking.choose import choose_network
from fedlab.stacking.model import Model
from fedlab.training.cohort import Cohort


class AuxiliaryModel:
    """A built-in model for the run's inputs and outputs, the same on the server and every client.

    Args:
        setup: The run's setup.
        name: A choice of the key `model`, such as "mlp".
        key: The option that sets its size, which is named if it cannot fit in memory.
        **keys: That choice's own keys, such as `hidden=[64]`.
    """

    def __init__(self, setup: Setup, name: str, *, key: str = "", **keys: Any) -> None:
        # Its own seed, or it would start as a twin of a client's model of the same shape.
        model, seed = catalog.class_of("model", name)(name=name, **keys), setup.config.seed + 2**63
        config = setup.config.model_copy(update={"model": model, "seed": seed})
        shape, layout = setup.architectures[0].input_shape, setup.task.layout
        layout = layout.model_copy(update={"inputs": []})  # it reads them all as one row
        self.architecture = build_architectures(config, shape, len(setup.classes), key, layout)[0]
        self._network = choose_network(self.architecture)

    def copies(self, cohort: Cohort, weights: Tensors) -> Model:
        """Return a copy of this model with these weights, for each client to train."""
        return Model(self._network, cohort.copies(weights).weights, cohort.rng)
