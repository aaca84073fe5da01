"""The files that come with the package."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml


@cache
def bundled(name: str) -> Any:
    content = (Path(__file__).with_name("data") / f"{name}.yaml").read_bytes()
    return yaml.load(content, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)


def commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]
