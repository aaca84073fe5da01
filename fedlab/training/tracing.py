"""Watches what a user's loss or metric does with the outputs and the targets."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fedlab.support.errors import InputError

_PAIRING = {"sub", "rsub", "mul", "eq", "ne", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}
_QUESTIONS = {"get", "size", "dim", "len"}
_DEFAULTS = {"ignore_index": -100, "reduction": "mean", "label_smoothing": 0.0}
_TARGETS = ("y_true", "target", "targets", "label", "labels")


def require_outputs_first(what: str, function: Any) -> None:
    """scikit-learn and Keras take the targets first, and would silently compute something else."""
    if inspect.isclass(function):
        raise InputError(f"{what} is the class {function.__name__}. Pass {function.__name__}().")
    first = None
    with suppress(ValueError):  # a built-in function has no signature
        first = next(
            iter(inspect.signature(getattr(function, "forward", function)).parameters), None
        )
    if first in _TARGETS:
        raise InputError(
            f"{what} takes {first} first, and fedlab passes the outputs first. Wrap it, as in "
            "lambda outputs, targets: function(targets, outputs)."
        )


class Trace(TorchFunctionMode):
    """Within it, pairing outputs (n, 1) with targets (n,) raises, since torch makes that (n, n)."""

    def __init__(self, outputs: Any, targets: Tensor) -> None:
        super().__init__()
        self._given, self._calls = (outputs, targets), list[tuple[Any, ...]]()
        self._sources = {id(each): {"outputs"} for each in tree_leaves(outputs)}
        self._sources[id(targets)] = {"targets"}
        self.names = set[str]()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "").strip("_")
        if name in _QUESTIONS and not isinstance(result, Tensor):
            return result
        self._calls.append((func, args, kwargs or {}, result))  # which also keeps their ids taken
        self.names.add(name)
        tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor)]
        sources = [self._sources.get(id(each), set()) for each in tensors]
        results = (each for each in tree_leaves(result) if isinstance(each, Tensor))
        self._sources |= {id(each): set().union(*sources) for each in results}
        count, are_both = (
            len(self._given[1]),
            sorted(map(sorted, sources)) == [["outputs"], ["targets"]],
        )
        if (
            name in _PAIRING
            and are_both
            and {t.shape for t in tensors} == {(count,), (count, 1)}
            and count > 1
        ):
            raise InputError(
                f"it pairs shapes ({count},) and ({count}, 1), which compares every output with "
                "every target. Give the outputs and the targets one shape."
            )
        return result

    def are_just(self, function: Any, value: Any) -> bool:
        """Return whether `value` is `function` of the outputs and the targets, and no more."""
        if len(self._calls) != 1:
            return False
        func, args, options, result = self._calls[0]
        are_given = len(args) == 2 and all(a is b for a, b in zip(args, self._given))
        are_defaults = all(
            not isinstance(option, Tensor) and option == _DEFAULTS.get(name)
            for name, option in options.items()
        )
        return func is function and result is value and are_given and are_defaults
