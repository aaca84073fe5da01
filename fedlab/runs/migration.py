"""The config of a run that release 0.1.0 stored, in today's keys."""

import re
from collections.abc import Callable
from typing import Any


def migrated(config: dict[str, Any], summary: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if "protocol" in config:
        return config
    # That release read a file as Windows-1252 if it was not UTF-8, and named it in a note.
    notes = "\n".join(summary().get("notes", ()))
    names = ", ".join(re.findall(r"read as Windows-1252: (.*)\.", notes))
    if names and isinstance(data := config.get("data"), dict):
        is_whole = not re.search(r" and \d+ more", names)
        entries = [f"{name}:windows-1252" for name in dict.fromkeys(names.split(", "))]
        encoding = f"[{','.join(entries)}]" if is_whole else "windows-1252"
        config = config | {"data": data | {"encoding": encoding}}
    if isinstance(model := config.get("model"), dict) and model.get("name") == "pretrained":
        config = config | {"model": model | {"lora": None}}  # it trained all weights
    if isinstance(method := config.get("method"), dict) and method.get("name") == "fal_zo":
        config = config | {"method": method | {"perturb": "weights"}}
    return config | {"protocol": 1}
