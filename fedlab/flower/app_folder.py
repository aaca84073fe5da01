"""A config as a Flower app: its files, and the config read back from them on any machine."""

import io
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from fedlab.config.files import read_config
from fedlab.config.schema import Config
from fedlab.errors import InputError, listing
from fedlab.flower import private
from fedlab.user_code import sources_of

_CONFIG = "config.yaml"
_MODULE = '''"""The method, data and model in config.yaml, as a Flower app."""

from pathlib import Path

from fedlab.flower import apps_in

apps = apps_in(Path(__file__).parent)
server = apps[0]
client = apps[1]
'''
# Flower takes only declared keys after `flwr run -c`. An empty one changes nothing.
_RUN_CONFIG = dict.fromkeys(("keys", "rounds", "seed", "out", "run-name"), "")
_NOT_KEYS = ("keys", "run-name", "submitted")


def app_files(config: Config, run_config: Mapping[str, str] | None = None) -> dict[str, bytes]:
    """The user's model and method files travel inside. Data never does."""
    settings, files = config.as_dict(), {}
    settings["deploy"] |= {"federation": None, "connection": None}
    settings["ray"]["address"] = None
    folders: list[Path] = []
    for section in _with_factories(settings):
        file, _, function = section["factory"].rpartition(":")
        path = Path(file)
        folders += [path.parent] * (path.parent not in folders)
        inside = f"user_code/{folders.index(path.parent)}"
        section["factory"] = f"{inside}/{path.name}:{function}"
        for source in sources_of(path):
            files[f"{inside}/{source.relative_to(path.parent).as_posix()}"] = source.read_bytes()
    app = {
        "publisher": "fedlab",
        "components": {"serverapp": "fedlab_app:server", "clientapp": "fedlab_app:client"},
        "config": {**_RUN_CONFIG, **(run_config or {})},
    }
    # No dependencies: fedlab is installed where the app runs, and Flower would install them anew.
    project = {"name": "fedlab-app", "version": "1.0.0", "dependencies": []}
    project |= {"description": f"{config.method.name} on {config.data.name}", "license": ""}
    texts = {
        "pyproject.toml": tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}),
        "fedlab_app.py": _MODULE,
        _CONFIG: yaml.safe_dump(settings, sort_keys=False, allow_unicode=True),
    }
    return files | {name: text.encode() for name, text in texts.items()}


def bundle_of(files: dict[str, bytes]) -> bytes:
    """What travels to a SuperLink. Flower drops some files from it without a word."""
    try:
        bundle = private.build_bundle(files)
    except ValueError as error:
        raise InputError(f"Flower cannot pack your code: {error}") from None
    if dropped := sorted(files.keys() - set(zipfile.ZipFile(io.BytesIO(bundle)).namelist())):
        raise InputError(f"Flower leaves files with these names out of an app: {listing(dropped)}.")
    return bundle


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def read_settings(folder: Path | None) -> dict[str, Any]:
    if folder is None:
        return {}
    settings = read_config(folder / _CONFIG)
    for section in _with_factories(settings):
        section["factory"] = str(folder.absolute() / section["factory"])
    return settings


def keys_in(run_config: Mapping[str, Any]) -> list[str]:
    """Flower's run config as KEY=VALUE arguments."""
    try:
        keys = shlex.split(str(run_config.get("keys", "")))
    except ValueError as error:
        raise InputError(f"Cannot read keys={run_config['keys']}: {error}.") from None
    named = {key: value for key, value in run_config.items() if key not in _NOT_KEYS}
    return [*keys, *(f"{key}={value}" for key, value in named.items() if value != "")]


def _with_factories(settings: dict[str, Any]) -> list[dict[str, Any]]:
    model = settings.get("model")
    sections = [model, *model.get("members", ())] if isinstance(model, dict) else []
    return [
        s for s in (*sections, settings.get("method")) if isinstance(s, dict) and "factory" in s
    ]
