"""Finds a method's two halves through its config file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import create_model

from fedlab.config import catalog
from fedlab.config.catalog import import_ours, load_class
from fedlab.config.schema import Choice, Section
from fedlab.method.client import Client
from fedlab.method.strategy import Strategy
from fedlab.models.build import members_of
from fedlab.setup import Setup
from fedlab.support.errors import InputError, describe
from fedlab.support.user_code import load_function


@dataclass(frozen=True)
class Method:
    """A federated method.

    Args:
        strategy: Its server half, a subclass of `Strategy`.
        client: Its client half, a subclass of `Client`.
    """

    strategy: type[Strategy]
    client: type[Client]

    def for_run(self, setup: Setup) -> "Method":
        """Return the form of the method that suits the run's data."""
        return self

    def halves(self, setup: Setup) -> tuple[Strategy, Client]:
        if (form := self.for_run(setup)) is not self:
            return form.halves(setup)
        config = setup.config
        if self.client.needs_classes and not setup.classes:
            raise InputError(
                f"method={config.method.name} is for classification, and the labels are numbers to "
                "predict. If they are classes, set data.task=classification."
                if setup.task.name == "regression"
                else f"method={config.method.name} is for classification, not {setup.task.name}."
            )
        if (
            len(set(getattr(config.model, "lora", None) or ())) > 1
            and not self.strategy.mixes_ranks
        ):
            raise InputError(
                f"method={config.method.name} needs one rank in model.lora. A list of them is for "
                "method=flex_lora."
            )
        client = self.client(setup)
        strategy = self.strategy(replace(setup, is_private=client.is_private))
        is_warm = any(member.has_own_start for member in members_of(config.model))
        if config.engine == "deploy" and is_warm:
            first = setup.architectures[0]
            is_partly_sent = client.adapts and not strategy.model.keys() >= first.weights.keys()
            if is_partly_sent or client.personal_weights(client.initial_state(first)):
                raise InputError(
                    "On real nodes, model.weights reaches only the weights that the server sends, "
                    "and this method has personal ones. Load them in the function that builds the "
                    "model."
                )
        return strategy, client

    def schema(self, is_custom: bool) -> type[Choice]:
        """The `method.*` keys: those that either half declares in its `Options`."""
        fields: dict[str, Any] = {
            name: (field.annotation, field)
            for options in self._options()
            for name, field in options.model_fields.items()
        }
        if taken := sorted(fields.keys() & {"name", "factory"}):
            raise InputError(f"method.{taken[0]} is fedlab's own key. Rename that option.")
        fields |= {"factory": (str, ...)} if is_custom else {}
        return create_model("MethodOptions", __base__=Choice, **fields)

    def _options(self) -> list[type[Section]]:
        return [self.strategy.Options, self.client.Options]


@dataclass(frozen=True)
class _TwoForms(Method):
    on_tables: Method  # whose client has `serves(setup)`

    def for_run(self, setup: Setup) -> Method:
        return self.on_tables if getattr(self.on_tables.client, "serves")(setup) else self  # noqa: B009

    def _options(self) -> list[type[Section]]:
        return [*self.on_tables._options(), *super()._options()]


def find_method(name: str, factory: str | None = None) -> Method:
    if name != "custom":
        entry = catalog.entry("method", name)
        halves = load_class(entry["strategy"]), load_class(entry["client"])
        if other := entry.get("on_tables"):
            return _TwoForms(
                *halves, Method(*(load_class(other[n]) for n in ("strategy", "client")))
            )
        return Method(*halves)
    if not isinstance(factory, str):
        raise InputError("method=custom needs method.factory=my_file.py:build.")
    for package in ("clients", "strategies"):  # before the file's own folder joins the path
        import_ours(package)
    build = load_function("method.factory", str(Path(factory).expanduser().absolute()))
    try:
        method = build()
    except Exception as error:
        raise InputError(
            f"method.factory: {Path(factory).name}() raised {describe(error)}"
        ) from error
    built = (method.strategy, method.client) if isinstance(method, Method) else (None, None)
    for half, base in zip(built, (Strategy, Client)):
        if not (isinstance(half, type) and issubclass(half, base)):
            raise InputError(
                f"method.factory: {Path(factory).name}() should return fedlab.methods.Method("
                "strategy, client), with a subclass of Strategy and one of Client."
            )
        if missing := sorted(getattr(half, "__abstractmethods__", ())):
            raise InputError(f"method.factory: {half.__name__} should define {missing[0]}.")
        if not issubclass(getattr(half, "Options"), Section):  # noqa: B009
            raise InputError(f"{half.__name__}.Options should extend fedlab.methods.Options.")
    return method


def method_of(options: Choice) -> Method:
    return find_method(options.name, getattr(options, "factory", None))


def client_of(setup: Setup) -> Client:
    return method_of(setup.config.method).for_run(setup).client(setup)
