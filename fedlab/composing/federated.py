"""Composes Hydra's defaults, a saved config and the overrides, and checks the result."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf
from pydantic import ValidationError, create_model
from pydantic.fields import FieldInfo

from fedlab.config import catalog, overrides
from fedlab.config.code import code_references, file_places
from fedlab.config.overrides import flatten
from fedlab.config.schema import Config, Partition
from fedlab.data.keys import SampleData
from fedlab.method.lookup import Method, find_method
from fedlab.support.errors import InputError, listing, suggest
from fedlab.support.user_code import ARGUMENTS, is_given
from fedlab.tasks.lookup import task_class
from fedlab.training.rates import default_rate

# In a group's file, but not the user's to set.
_NOT_KEYS = {
    "method": (
        "about",
        "title",
        "strategy",
        "client",
        "on_tables",
        "claims",
        "baseline_for",
        "pools",
        "trains_privately",
    )
}
_NEVER_MEANT_FOR_ANOTHER = ("name", "path", "members")  # they are what a choice consists of
_PATH_KEYS = ("path", "test_file", "schema", "weights", "federation")
_SHARED_BY_CHOICES = {
    *(f"data.{name}" for name in SampleData.model_fields),
    *(f"partition.{name}" for name in Partition.model_fields),
}


def compose(arguments: Iterable[str], saved: Mapping[str, Any] | None = None) -> Config:
    """The checked config for KEY=VALUE `arguments`, laid over a `saved` one if that is given."""
    texts = overrides.split(arguments)
    values = dict(flatten(saved or {}))
    if catalog.is_single_node(name := method_named(texts, values)):
        raise InputError(f"method={name} runs on one machine, and this is for federated methods.")
    in_file = dict(values)
    tree = deepcopy(_defaults(_take_choices(texts, values)))
    choices = {group: tree[group]["name"] for group in catalog.GROUPS}
    factory = texts.get("method.factory", values.get("method.factory"))
    method = find_method(choices["method"], factory and overrides.unquoted(str(factory)))
    _require_one_task(choices, method.client.task)
    schema = _schema(method, **choices)
    keys = overrides.keys_of(schema)
    for group in catalog.GROUPS:
        del keys[f"{group}.name"]

    for key in [*values, *texts]:
        if key not in keys or (key == "protocol" and key in texts):
            del keys["protocol"]
            raise overrides.unknown_key(key, keys, choices)
    typed = {key: overrides.parse_value(key, text, keys[key]) for key, text in texts.items()}
    defaults = deepcopy(tree)
    for key, value in [*values.items(), *flatten(typed)]:
        _assign(tree, defaults, key, value)
    _settle_the_rate(tree, defaults, in_file, dict(flatten(typed)))
    _anchor_paths(tree)
    _fix_the_horizon(tree)

    try:
        config = schema.model_validate(tree)
    except ValidationError as error:
        raise explain(error, keys, choices) from None
    _reject_ambiguous_saved_keys(config, in_file, {*values, *texts, *dict(flatten(typed))})
    _refuse_idle_attack_keys(config, defaults)
    _refuse_splitting_own_files(config)
    _refuse_sending_objects(config)
    _refuse_simulating_on_real_nodes(config)
    if getattr(config.data, "is_text", False) and config.model.name != "pretrained":
        raise InputError(
            "Texts need a model with a tokenizer. Add model=pretrained and its name, as in "
            "model.source=sentence-transformers/all-MiniLM-L6-v2."
        )
    return config


def method_named(texts: Mapping[str, str], saved: Mapping[str, Any]) -> Any:
    return texts.get("method", saved.get("method.name") or saved.get("method"))


def changed_keys(config: Config) -> set[str]:
    """The keys whose values are not their defaults."""
    choices = tuple(f"{group}={getattr(config, group).name}" for group in catalog.GROUPS)
    defaults = dict(flatten(_defaults(choices)))
    rate = {"lr": defaults["train.lr"]}
    defaults["train.lr"] = _under_the_model(rate, config.model.as_dict())["lr"]
    for group, section in (("method", config.method), ("model", config.model)):
        fields = type(section).model_fields.items()
        defaults |= {
            f"{group}.{k}": field.default for k, field in fields if not field.is_required()
        }
    return {key for key, value in flatten(config.as_dict()) if defaults.get(key, value) != value}


def _take_choices(texts: dict[str, str], saved: dict[str, Any]) -> tuple[str, ...]:
    """Removes the `group=name` choices from both mappings and returns them for Hydra."""
    choices = []
    for group in catalog.GROUPS:
        earlier = saved.pop(f"{group}.name", None) or saved.pop(group, None)
        name = texts.pop(group, earlier)
        if earlier not in (None, name):  # the saved keys belong to the choice that is replaced
            for key in [key for key in saved if key.startswith(f"{group}.")]:
                if key not in _SHARED_BY_CHOICES:
                    del saved[key]
            if group == "method" and saved.get("attack.eps", 0) is None:
                del saved["attack.eps"]  # so that the new method can bring its radius
            if group == "model" and earlier in catalog.names(group):  # and a model its optimizer
                for key, default in flatten(_defaults((f"model={earlier}",))["train"], "train."):
                    if key in saved and saved[key] == default:
                        del saved[key]
        if name is None:
            continue
        if name not in (known := catalog.names(group)):
            raise InputError(
                f"Unknown {group} '{name}'.{suggest(str(name), known)} "
                f"The choices are {listing(known, 30)}."
            )
        choices.append(f"{group}={name}")
    return tuple(choices)


def _require_one_task(choices: dict[str, str], task: str | None) -> None:
    """Raise unless the data and the model suit the method's task."""
    tests = {"data": task_class(task).takes, "model": lambda model: model.task == task}
    for group, fits in tests.items():
        if not fits(catalog.class_of(group, choices[group], task)):
            fitting = [name for name, each in catalog.classes_of(group, task).items() if fits(each)]
            raise InputError(
                f"{group}={choices[group]} does not go with method={choices['method']}, which "
                f"takes {listing(fitting)}."
            )


@contextmanager
def own_hydra() -> Iterator[None]:
    """The caller may be a Hydra app itself, and Hydra allows one instance at a time."""
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = callers_hydra


@cache
def _defaults(choices: tuple[str, ...]) -> dict[str, Any]:
    with own_hydra(), hydra.initialize_config_dir(str(catalog.CONFIG_DIR), version_base="1.3"):
        tree: Any = OmegaConf.to_container(hydra.compose("config", list(choices)), resolve=True)
    for group in catalog.GROUPS:
        hidden = _NOT_KEYS.get(group, ("about", "class", "for_tasks"))
        tree[group] = {key: value for key, value in tree[group].items() if key not in hidden}
    return tree


@lru_cache(maxsize=256)
def _schema(halves: Method, method: str, **choices: str) -> type[Config]:
    sections: dict[str, Any] = {
        group: (catalog.class_of(group, name, halves.client.task), ...)
        for group, name in choices.items()
    }
    sections["method"] = (halves.schema(method == "custom"), ...)
    return create_model("Config", __base__=Config, **sections)


def _assign(tree: dict[str, Any], defaults: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        defaults = defaults.get(section) or {}
        if not isinstance(tree.get(section), dict):  # switched off by null, and now on again
            tree[section] = deepcopy(defaults)
        tree = tree[section]
    tree[name] = value


def _settle_the_rate(
    tree: dict[str, Any], defaults: dict[str, Any], in_file: dict[str, Any], typed: dict[str, Any]
) -> None:
    """An unset rate follows the optimizer. So does a file's rate that is only the default of the
    file's own optimizer and model, once the command line replaces either.
    """
    train, usual = tree["train"], _under_the_model(defaults["train"], tree["model"])
    if not isinstance(train, dict) or not isinstance(train["optimizer"], str):
        return
    rate = typed.get("train.lr", in_file.get("train.lr"))
    if rate is not None and "train.lr" not in typed:
        model = in_file.get("model.name") or in_file.get("model")
        earlier = usual
        if model in catalog.names("model"):
            own = {
                k.removeprefix("model."): v for k, v in in_file.items() if k.startswith("model.")
            }
            earlier = _under_the_model(
                _defaults((f"model={model}",))["train"], own | {"name": model}
            )
        optimizer = in_file.get("train.optimizer", earlier["optimizer"])
        if (optimizer, earlier["lr"]) != (train["optimizer"], usual["lr"]):
            with suppress(InputError):  # the replaced optimizer need not be installed
                if rate == default_rate(str(optimizer), earlier["optimizer"], earlier["lr"]):
                    rate = None
    if rate is None:
        rate = default_rate(train["optimizer"], usual["optimizer"], usual["lr"])
    train["lr"] = rate


def _under_the_model(train: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
    return train | {"lr": catalog.class_of("model", model["name"]).usual_rate(model, train["lr"])}


def _anchor_paths(tree: dict[str, Any]) -> None:
    """Makes paths absolute, so that the saved config works from any folder."""
    members, places = tree["model"].get("members"), file_places(tree)
    sections = [tree[name] for name in ("data", "model", "clock", "deploy")]
    for section in [*sections, *(members if isinstance(members, list) else [])]:
        if isinstance(section, dict):
            places += [(section, key) for key in _PATH_KEYS if isinstance(section.get(key), str)]
    for holder, index in places:
        holder[index] = str(Path(holder[index]).expanduser().absolute())
    if isinstance(source := tree["model"].get("source"), str):  # folders, or names on a hub
        parts = [source] if Path(source).expanduser().is_dir() else source.split(",")
        paths = [Path(part.strip()).expanduser() for part in parts]
        tree["model"]["source"] = ",".join(
            str(path.absolute()) if path.is_dir() else part.strip()
            for part, path in zip(parts, paths)
        )


def _fix_the_horizon(tree: dict[str, Any]) -> None:
    """Saved with the run, so that extending it moves neither its schedule nor its noise."""
    train = tree["train"]
    if isinstance(train, dict) and train["schedule"] != "constant" and train["horizon"] is None:
        train["horizon"] = tree["rounds"] if isinstance(tree["rounds"], int) else None
    if (privacy := tree["privacy"]).get("epsilon") and privacy["rounds"] is None:
        privacy["rounds"] = tree["rounds"] if isinstance(tree["rounds"], int) else None


def explain(
    error: ValidationError, keys: dict[str, FieldInfo], choices: dict[str, str]
) -> InputError:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "extra_forbidden":
        return overrides.unknown_key(key, keys, choices)
    if key.startswith("attack.clip"):
        return InputError("attack.clip should be [lo,hi], null or auto.")
    if key.startswith("attack.eps"):
        return InputError("attack.eps should be a number that is 0 or more, null or auto.")
    if problem["type"] == "missing":
        group = key.partition(".")[0]
        return InputError(f"{group}={choices.get(group)} needs a value for {key}.")
    if problem["type"] == "value_error" and isinstance(problem["input"], dict):
        return InputError(f"{reason}.")
    if problem["type"] == "model_type" and (own := [k for k in keys if k.startswith(f"{key}.")]):
        reason = f"it is a group of keys, such as {own[0]}"
        reason += f"; did you mean {key}s?" * (f"{key}s" in keys)
    return InputError(f"Bad value for {key}: {problem['input']!r} ({reason}).")


def _reject_ambiguous_saved_keys(config: Config, in_file: dict[str, Any], used: set[str]) -> None:
    """Raise if the file sets a key of a replaced choice, and the new choice has one of that name.

    Two methods' `server_lr` may or may not mean the same, and only the user can say.
    """
    for key, value in in_file.items():
        group, _, name = key.partition(".")
        if group not in catalog.GROUPS or key in used or name in _NEVER_MEANT_FOR_ANOTHER:
            continue
        now = config.as_dict()[group]
        earlier = in_file.get(f"{group}.name") or in_file[group]
        if now.get(name, value) != value and value != _default_of(group, earlier, name):
            raise InputError(
                f"The config file's {key} is for {group}={earlier}, and {now['name']} has "
                f"a key of that name too. Give its value on the command line, as {key}=..."
            )


def _default_of(group: str, choice: str, name: str) -> Any:
    if choice == "custom" or choice not in catalog.names(group):
        return None
    section = (
        find_method(choice, None).schema(False)
        if group == "method"
        else catalog.class_of(group, choice)
    )
    declared = getattr(section.model_fields.get(name), "default", None)
    return _defaults((f"{group}={choice}",))[group].get(name, declared)


def _refuse_splitting_own_files(config: Config) -> None:
    if config.engine != "deploy" or not config.data_is_on_nodes:
        return
    keys = [f"data.{key}" for key in ("max_train", "max_test") if getattr(config.data, key, None)]
    keys += ["partition"] * (config.partition.name not in ("auto", "natural"))
    keys += ["eval.unseen_clients"] * bool(config.eval.unseen_clients)
    if keys:
        raise InputError(f"Each node reads its own file, whole. Leave out {listing(keys)}.")


def _refuse_simulating_on_real_nodes(config: Config) -> None:
    keys = [f"clock={config.clock.name}"] * (config.clock.name != "none")
    if config.round.invite > 1 and not keys:
        raise InputError(
            "round.invite keeps the fastest clients, so it needs a clock=phones or the like."
        )
    keys += [f"faults.kind={config.faults.kind}"] * config.faults.is_attack
    if keys and config.engine == "deploy":
        raise InputError(f"{keys[0]} exists in a simulation only, and not on real nodes.")


def _refuse_sending_objects(config: Config) -> None:
    for key, reference in code_references(config.as_dict()):
        if is_given(reference) and config.engine in ("ray", "deploy"):
            choice = f"{key.partition('.')[0]}=custom " * key.endswith(".factory")
            raise InputError(
                f"engine={config.engine} runs clients in other processes, which cannot reach the "
                f"object in {ARGUMENTS.get(key)}=. Put it in a file, and name it with "
                f"{choice}{key}=my_file.py:NAME."
            )


def _refuse_idle_attack_keys(config: Config, defaults: dict[str, Any]) -> None:
    scoring = config.eval.attack
    if scoring is None or scoring.eps is not None or config.attack.eps is not None:
        return
    if scoring.model_dump() != defaults["eval"]["attack"]:
        raise InputError("eval.attack.* has no effect without a radius. Set attack.eps too.")
