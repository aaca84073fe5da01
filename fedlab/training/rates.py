"""The learning rate of a run that does not set `train.lr`."""

import inspect

from fedlab.support.calls import parse_call
from fedlab.support.errors import InputError

# Several of torch's own defaults learn little in 30 rounds, since each round restarts an optimizer.
_RATES = {"sgd": 0.1, "asgd": 0.1, "rmsprop": 0.001, "radam": 0.01}
_RATES |= dict.fromkeys(("adam", "adamw", "adamax", "nadam"), 0.003)


def default_rate(optimizer: str, usual_optimizer: str, usual_rate: float) -> float:
    """Return the rate for `optimizer`, given a model's default optimizer and its rate.

    A model that wants a low rate, as a pretrained one does, lowers the rate of every optimizer.
    """
    own, usual = _own_rate(optimizer), _own_rate(usual_optimizer)
    return usual_rate if own == usual else float(f"{own * min(1, usual_rate / usual):.2g}")


def rate_notes(optimizer: str, rate: float) -> list[str]:
    """Return a warning if SGD's rate seems to be left over, as in a config file that was edited."""
    own = _RATES.get(_name(optimizer), rate)
    if rate != _RATES["sgd"] or own == rate:
        return []
    return [
        f"train.lr={rate} is SGD's default, and {optimizer} usually needs about {own}. Set "
        "train.lr=null for that."
    ]


def _name(optimizer: str) -> str:
    return parse_call("train.optimizer", optimizer)[0].removeprefix("torch.optim.").lower()


def _own_rate(optimizer: str) -> float:
    if (name := _name(optimizer)) in _RATES:
        return _RATES[name]
    from fedlab.training.torch_optimizers import optimizer_class

    declared = inspect.signature(optimizer_class(optimizer)[0]).parameters.get("lr")
    if declared is None or not isinstance(declared.default, int | float):
        raise InputError(f"train.optimizer={optimizer} has no default rate. Set train.lr.")
    return float(declared.default)
