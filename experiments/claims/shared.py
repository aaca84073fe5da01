"""What the claims of several methods need."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedlab.checking.stability import carry_on
from fedlab.composing.federated import compose
from fedlab.config.schema import Config, Count, NonNegative
from fedlab.rounds.federation import Federation

Sizes = Annotated[tuple[Count, ...], Field(min_length=2)]
Radii = Annotated[tuple[NonNegative, ...], Field(min_length=1)]


def configure(keys: str, seed: int) -> Config:
    return compose([*keys.split(), f"seed={seed}", "dtype=float64", "workers=1"])


def rerun_from_the_same_start(run: Federation) -> Federation:
    """With the next seed's batches, attack noise and directions."""
    config = run.setup.config
    other = Federation.assemble(config.model_copy(update={"seed": config.seed + 1}), data=run.data)
    other.strategy.start_from(run.setup.architectures[0].weights)
    return carry_on(other, range(1, config.rounds + 1))


def seeds(seed: int, repeats: int) -> range:
    """Different values of `seed` share no repeat."""
    return range(1000 * seed, 1000 * seed + repeats)


def slope(x: ArrayLike, y: Any) -> Any:
    """Return the least-squares slope of log y against log x, for each row of `y`."""
    return np.polyfit(np.log(x), np.log(y).T, 1)[0]
