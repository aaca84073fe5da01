"""The objects that a Python program passes to fedlab, and the keys that stand for them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from fedlab.config.code import code_references
from fedlab.config.overrides import split, split_at_commas
from fedlab.support.errors import InputError, listing
from fedlab.support.user_code import ARGUMENTS, GIVEN, Given, is_given


@dataclass(frozen=True)
class Objects:
    model: Any = None
    data: Any = None
    test: Any = None
    loss: Any = None
    metrics: Any = None
    local_update: Any = None

    def with_keys(
        self, overrides: Sequence[str], saved: Mapping[str, Any] | None
    ) -> tuple[list[str], Given]:
        """Return the overrides with the keys that name these objects, and the objects by name."""
        texts, given = split(overrides), self._named()
        keys: dict[str, str] = {}
        for key, reference in given:
            keys[key] = f"{keys[key]},{reference}" if key in keys else reference
        keys |= {key.partition(".")[0]: "custom" for key in keys if key.endswith(".factory")}
        if isinstance(self.model, list | tuple):
            names = keys.pop("model.factory").split(",")
            members = ",".join(f'{{name: custom, factory: "{name}"}}' for name in names)
            keys |= {"model": "mixed", "model.members": f"[{members}]"}
        for key in (key for key in keys.keys() & texts.keys() if key != "eval.metrics"):
            if texts[key] != keys[key]:
                raise InputError(f"{key}={texts[key]} contradicts an object that was passed.")
        if self.metrics is not None:
            names = (saved or {}).get("eval", {}).get("metrics", [])
            if "eval.metrics" in texts:
                names = split_at_commas(texts["eval.metrics"].strip("[]"))
            names = [name.strip() for name in names if name and not is_given(name)]
            names += [each for each in self._metrics().values() if isinstance(each, str)]
            names += [reference for key, reference in given if key == "eval.metrics"]
            keys["eval.metrics"] = f"[{','.join(names)}]"
        kept = [each for each in overrides if each.partition("=")[0] not in keys]
        return [*kept, *(f"{key}={value}" for key, value in keys.items())], given

    def matched_to(self, settings: dict[str, Any]) -> Given:
        """Return the objects under the names that a stored run has for them."""
        named, matched = self._named(), Given()
        for key in dict.fromkeys(key for key, _ in named):
            stored = [name for k, name in code_references(settings) if k == key and is_given(name)]
            own = {name: thing for (k, name), thing in named.items() if k == key}
            if len(own) != len(stored) or (key == "eval.metrics" and own.keys() != set(stored)):
                had = listing(name.removeprefix(GIVEN) for name in stored) or "none"
                raise InputError(
                    f"{ARGUMENTS[key]}= is not what the run was given, which is {had}."
                )
            names = own if key == "eval.metrics" else stored
            matched |= {(key, name): thing for name, thing in zip(names, own.values())}
        return matched

    def _named(self) -> Given:
        if self.test is not None and self.data is None:
            raise InputError("test= goes with data=. For a file, set data.test_file.")
        found: list[tuple[str, str, Any]] = []
        if isinstance(self.model, list | tuple) and self.model:
            found += [("model.factory", f"{_name(m)}_{n}", m) for n, m in enumerate(self.model)]
        elif self.model is not None:
            found.append(("model.factory", _name(self.model), self.model))
        if self.data is not None:
            found.append(("data.factory", "data", lambda: (self.data, self.test)))
        for key, thing in (("train.loss", self.loss), ("train.update", self.local_update)):
            found += [(key, _name(thing), thing)] * (thing is not None)
        for name, metric in self._metrics().items():
            if not str(name).isidentifier():
                raise InputError(f"A metric's name must be one word, not {name!r}.")
            found += [("eval.metrics", name, metric)] * (not isinstance(metric, str))
        for key, _, thing in (each for each in found if not callable(each[2])):
            wanted = (
                "a module, or a function that builds one"
                if key == "model.factory"
                else "a function"
            )
            raise InputError(
                f"{ARGUMENTS[key]}= should be {wanted}, and is of type {type(thing).__name__}. "
                'Keys go among the other arguments, as in "model=cnn".'
            )
        return {(key, GIVEN + name): thing for key, name, thing in found}

    def _metrics(self) -> Mapping[str, Callable[..., Any] | str]:
        if hasattr(self.metrics, "items"):
            return dict(self.metrics.items())
        listed = self.metrics if isinstance(self.metrics, list | tuple) else [self.metrics]
        named = {
            each if isinstance(each, str) else _name(each): each
            for each in listed
            if each is not None
        }
        if self.metrics is not None and len(named) < len(listed):
            raise InputError("Two metrics have the same name. Pass a dict, with a name for each.")
        return named


def _name(thing: Any) -> str:
    thing = getattr(thing, "func", thing)  # of functools.partial
    name = (
        type(thing).__name__
        if isinstance(thing, nn.Module)
        else getattr(thing, "__name__", type(thing).__name__)
    )
    return re.sub(r"\W", "", name)
