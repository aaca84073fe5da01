"""All that a user's program may rely on. As a script, it rewrites the lists in its page."""

import argparse
import inspect
import pkgutil
import re
import textwrap
from importlib import import_module
from pathlib import Path
from typing import get_origin

from fedlab.cli.arguments import build_parser
from fedlab.composing.recipes import recipe_for
from fedlab.config import catalog, overrides
from fedlab.config.schema import Config
from fedlab.method.lookup import find_method

PAGE = Path(__file__).parents[2] / "docs" / "interface.md"
LISTS = re.compile(r"(?<=```text\n)[^`]*(?=```)")
OURS = ("fedlab", "strategies", "clients", "centralized", "experiments")

OPERATORS = ("__call__", "__getitem__")
# Public classes have these for fedlab's own use.
INTERNAL = {
    "Broadcast": "wire_bytes",
    "Client": "disclosure evaluate idle_keys inspect require_consent",
    "Method": "halves schema",
    "FeatureTerm": "load",
    "Batch": "shares sizes first",
    "Cohort": "seed data network without_test epoch_rows step_plans",
    "Model": "activated all_weights counts network noise tape training variants",
    "Section": "as_dict",
    "Replies": "finite only summed wire_bytes",
    "Span": "meets",
    "CFLMonitor": "charts_",
    "HAIMVC": "columns_ edge_means_ factors_ fillers_ first_anchors_ ids_ mean_completeness_ "
    "means_ projection_",
    "Ragged": "__getitem__ owners",
    "Strategy": "assess comparable saved_model",
    "Architecture": "aliases copy_module differentiable draws_globally features frozen_checksum "
    "frozen_sketch gradient_hooks has_dropout logits min_batch moving never_negative notes "
    "probabilities require_frozen_unchanged signature state_dict takes_indices takes_tokens "
    "with_frozen",
    "Setup": "architecture_ids clients_of frozen_sketch given is_private may_show_samples notes "
    "profile require_everyone require_input_gradients signature task",
    "Objective": "term loss shortcut transforms",
    "Update": "as_replies",
    "KnowledgeBase": "current entries find name_of of revoked sentences vectors without",
    "DisPPOConfig": "as_dict of sequences",
    "Critic": "forward",
    "FrequencyTable": "is_uniform tokenizer",
    "MathReward": "check_rows",
    "SQLExecutionReward": "check_rows database expected",
    "VisionModel": "features generate grid inputs next_logits of prompt require_plain",
    "ChatModel": "choose of",
    "LanguageModel": "answered arguments endings logits of opening plain",
    "Server": "chat complete most_tokens reply",
    "TwoLinkArm": "accelerations hand",
    "SparseLowRankLinear": "extra_repr of",
    "Policy": "only_gpu completion encode endings of prompt require_room template_options",
}
# Users get these and never make them, so their constructors are free to change.
RECEIVED = {
    *("Comparison", "Predictions", "Result", "Batch", "Cohort", "Model", "Replies", "Stability"),
    *("Evaluation", "Diagnostics", "Node", "DetectionReport", "Hunt", "Response", "Refined"),
    *("Scores", "CurvatureReport", "Sample", "Trained", "Critic", "SparseLowRankLinear"),
    *("KnowledgeBase", "FrequencyTable", "Readings", "Stream"),
    *("Architecture", "Objective", "Setup"),
}
# Attributes that only the source shows. Those of estimators, which end in _, are found there too.
ATTRIBUTES = {
    "Client": "averaged needs_classes options setup",
    "AuxiliaryModel": "architecture",
    "Strategy": "averaged averages higher_is_better model needs_everyone options setup state",
    "LanguageModel": "model tokenizer",
    "Policy": "model processor tokenizer",
    "RPO": "history",
    "Environment": "action_size episode_length",
}


def commands(parser=None):
    parser, words = parser or build_parser(), []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (line for each in action.choices.values() for line in commands(each))
        elif action.dest != "help":
            words.append("/".join(action.option_strings) or action.metavar.replace(" ", ""))
    if words:
        yield " ".join([parser.prog, *words])


def keys():
    yield f"every federated method: {leaves(Config, but=catalog.GROUPS)}"
    for group in catalog.GROUPS[1:]:
        schemas = catalog.classes_of(group)
        yield from (f"{group}={name}: {leaves(each)}" for name, each in schemas.items())
    for name in catalog.names("model"):
        for task in catalog.entry("model", name).get("for_tasks", ()):
            yield f"model={name}, for {task}: {leaves(catalog.class_of('model', name, task))}"
    for name in catalog.names("method"):
        if catalog.is_single_node(name):
            own = leaves(recipe_for(name).Keys)
        else:
            own = "factory" if name == "custom" else leaves(find_method(name).schema(False))
        yield f"method={name}: {own}"


def leaves(schema, but=()):
    found = [
        key
        for key in overrides.keys_of(schema)
        if key.split(".")[0] not in ("name", "protocol", *but)
    ]
    return " ".join(key for key in found if not any(k.startswith(f"{key}.") for k in found))


def public_modules():
    names = ["fedlab", "fedlab.methods", "fedlab.flower", "fedlab.verify"]
    for package in ("strategies", "clients", "centralized"):
        found = pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
        names += sorted(module.name for module in found)
    names.append("experiments.recipes.salaad.stored")
    return [module for module in map(import_module, names) if getattr(module, "__all__", None)]


def names():
    for module in public_modules():
        yield module.__name__
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value):
                own = (f"{each}{signature(getattr(value, each))}" for each in value.__all__)
                yield f"  {name}{' .'.join(['', *own])}"
            elif get_origin(value):  # a type, for annotations
                yield f"  {name}"
            elif not inspect.isclass(value):
                yield f"  {name}{signature(value) if callable(value) else ''}"
            elif issubclass(value, Exception) or module.__name__.startswith(("strat", "clients")):
                yield f"  {name}"  # a method's half is made by fedlab, and extended by users
            else:
                made = "" if name in RECEIVED else signature(value)
                yield f"  {name}{made}{' .'.join(['', *members(value)])}"


def signature(function):
    parameters = [
        each.replace(annotation=each.empty, default=default_of(each))
        for name, each in inspect.signature(function).parameters.items()
        if name not in ("self", "cls") and not name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


class Verbatim(str):
    __repr__ = str.__str__


def default_of(parameter):
    value = parameter.default
    is_plain = isinstance(value, int | float | str | tuple | None) and len(repr(value)) <= 40
    return value if is_plain or value is parameter.empty else Verbatim("...")


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in OURS]
    hidden = {name for base in own for name in INTERNAL.get(base.__name__, "").split()}
    fields = [*getattr(kind, "__dataclass_fields__", ()), *getattr(kind, "_fields", ())]
    if kind.__name__ in RECEIVED:
        yield from (name for name in fields if name not in hidden and not name.startswith("_"))
    source = "".join(map(inspect.getsource, own))
    for name in ATTRIBUTES.get(kind.__name__, "").split():
        if re.search(rf"self\.{name}\b|^    {name}:", source, re.MULTILINE):
            yield name
    yield from sorted(set(re.findall(r"self\.([a-z]\w*_)\b(?!\()", source)) - {*dir(kind), *hidden})
    found = {n for base in own for n in vars(base) if n[0] != "_" or n in OPERATORS}
    for name in sorted(found - hidden - set(fields)):
        member = inspect.getattr_static(kind, name)
        if name.startswith(("model_", "set_")) and name.endswith(("_request", "_post_init")):
            continue  # scikit-learn's and pydantic's
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield name + signature(getattr(kind, name))
        elif hasattr(member, "__get__"):
            yield name


def lists():
    def wrapped(line):
        return textwrap.fill(line, 100, subsequent_indent=" " * 8, break_on_hyphens=False) + "\n"

    return ["".join(map(wrapped, lines())) for lines in (commands, keys, names)]


if __name__ == "__main__":
    found = iter(lists())
    PAGE.write_text(LISTS.sub(lambda _: next(found), PAGE.read_text()))
