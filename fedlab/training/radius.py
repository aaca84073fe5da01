"""The radius that `attack.eps=auto` stands for."""

import math

import numpy as np

from fedlab.config.schema import Config
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData, Shards
from fedlab.support.errors import InputError

_SHARE = 0.1  # of the inputs' range, or of a standardised column's unit
# A tenth of the range is about 0.4 of a pixel's standard deviation in ordinary images, and 0.6 or
# more of a normal variable's. Inputs that are never negative are more likely to have true bounds.
_MOST_SPREADS, _MOST_SPREADS_IF_POSITIVE = 0.5, 0.75
_LOOKED_AT = 256


def with_radius(config: Config, data: FederatedData | Census) -> Config:
    """Return the config with a number in place of `attack.eps=auto`."""
    attack, scoring = config.attack, config.eval.attack
    if attack.eps != "auto":
        return config
    per_input, inputs = _per_input(config, data), math.prod(data.input_shape)
    attack = attack.model_copy(update={"eps": _in_norm(attack.norm, per_input, inputs)})
    if scoring and scoring.eps is None and scoring.norm and scoring.norm != attack.norm:
        scoring = scoring.model_copy(update={"eps": _in_norm(scoring.norm, per_input, inputs)})
    evaluation = config.eval.model_copy(update={"attack": scoring})
    return config.model_copy(update={"attack": attack, "eval": evaluation})


def _per_input(config: Config, data: FederatedData | Census) -> float:
    if data.profile:
        return _SHARE
    low, high = data.value_range()
    in_unit_range = low >= 0 and high <= 1
    # A node sees only its own range, and the radius must be the same on all and reveal nothing.
    if isinstance(data, Census) or config.engine == "deploy" or config.privacy.name != "none":
        if in_unit_range and (high - low >= 0.5 or _is_one_node(config, data)):
            return _SHARE
        raise InputError(
            "The default radius of the attack is for tables and for inputs that span [0, 1]. Other "
            "data's range is private on real nodes and under privacy, so it cannot set the radius. "
            "Give attack.eps in the inputs' own units, such as 25.5 for pixels in [0, 255]."
        )
    if in_unit_range and high - low >= 0.5:
        return _SHARE
    train = data.splits["train"]
    # Of samples that are read on demand, an even selection.
    stride = 1 if type(train) is Shards else len(train.y) // _LOOKED_AT + 1
    x = (
        train.x if type(train) is Shards else train.gather(np.arange(0, len(train.y), stride))[0]
    ).flatten(1)
    radius, spreads = _SHARE * (float(x.max()) - float(x.min())), x.std(0, correction=0)
    typical = float(spreads[x.amax(0) > x.amin(0)].median().nan_to_num())
    if not 0 < radius <= typical * (_MOST_SPREADS if low < 0 else _MOST_SPREADS_IF_POSITIVE):
        raise InputError(
            "The attack has no default radius for this data. A tenth of its range is "
            f"{radius:.3g}, but a typical input has a standard deviation of only {typical:.3g}, as "
            "when the data has long tails or columns in different units. Give the radius in the "
            f"inputs' own units, as in attack.eps={_SHARE * typical:.2g}."
        )
    return radius


def _is_one_node(config: Config, data: FederatedData | Census) -> bool:
    """One node's data may span less than the federation's, which the server has checked."""
    return config.data_is_on_nodes and isinstance(data, FederatedData)


def _in_norm(norm: str, per_input: float, inputs: int) -> float:
    """For L2, the ball with the cube's volume: pi^(d/2) r^d / Gamma(d/2 + 1) = (2 eps)^d."""
    factor = 2 * math.exp(math.lgamma(inputs / 2 + 1) / inputs) / math.sqrt(math.pi)
    return float(f"{per_input * (factor if norm == 'l2' else 1):.3g}")
