"""The keys that name a user's code, as `my_file.py:name` or as an object given from Python."""

from collections.abc import Iterator
from typing import Any

from fedlab.support.user_code import is_given

_KEYS = ("model.factory", "method.factory", "data.factory", "train.loss", "train.update")


def code_places(settings: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each such key that is set, with a container and an index that hold its value."""
    for key in _KEYS:
        group, _, name = key.partition(".")
        section = settings.get(group)
        members = section.get("members") if isinstance(section, dict) else None
        for each in (section, *(members if isinstance(members, list) else ())):
            if isinstance(each, dict) and isinstance(each.get(name), str):
                yield key, each, name
    scoring = settings.get("eval")
    metrics = scoring.get("metrics") if isinstance(scoring, dict) else None
    for index, metric in enumerate(metrics if isinstance(metrics, list) else ()):
        if isinstance(metric, str) and ":" in metric:
            yield "eval.metrics", metrics, index


def code_references(settings: dict[str, Any]) -> list[tuple[str, str]]:
    return [(key, holder[index]) for key, holder, index in code_places(settings)]


def file_places(settings: dict[str, Any]) -> list[tuple[Any, Any]]:
    return [(holder, at) for _, holder, at in code_places(settings) if not is_given(holder[at])]
