"""Config files on disk."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from fedlab.config.schema import Section
from fedlab.support.errors import InputError


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, whose first value YAML would silently drop."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is set twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _TextLoader(_StrictLoader):
    """Keeps yes, no and 007 as the texts that they are."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


def read_config(path: Path, as_typed: bool = False, example: str = "rounds: 5") -> dict[str, Any]:
    try:
        loader = _TextLoader if as_typed else _StrictLoader
        content = yaml.load(path.read_bytes(), loader)  # from bytes, it detects UTF-16
    except OSError as error:
        raise InputError(
            f"Cannot read the {'' if as_typed else 'config '}file {path}: {error.strerror}."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold keys and values, such as '{example}'.")
    return content


def read_keys(path: Path) -> dict[str, Any]:
    """A config file for a new run, which does not take over an earlier run's protocol."""
    return {key: value for key, value in read_config(path).items() if key != "protocol"}


def config_text(config: Section) -> str:
    """The config as YAML, without `out`: a run folder may be moved, and a repeat needs its own."""
    content = config.as_dict() | {"out": None}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
