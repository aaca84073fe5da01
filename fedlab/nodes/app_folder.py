"""A config as a Flower app: its files, and the config read back from them on any machine."""

import io
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from fedlab.config import catalog
from fedlab.config.code import file_places
from fedlab.config.files import read_config
from fedlab.config.schema import Config
from fedlab.data.keys import FileData, TaskKeys
from fedlab.readers.files import require_path
from fedlab.support.errors import InputError, listing
from fedlab.support.user_code import sources_of
from fedlab.wire import private

CONFIG, SCHEMA, USER_CODE = "config.yaml", "schema.yaml", "user_code"
_MODULE = '''"""The method, data and model in config.yaml, as a Flower app."""

from pathlib import Path

from fedlab.flower import apps_in

apps = apps_in(Path(__file__).parent)
server = apps[0]
client = apps[1]
'''
# Flower takes only declared keys after `flwr run -c`. An empty one changes nothing.
_RUN_CONFIG = dict.fromkeys(("keys", "rounds", "seed", "out", "run-name"), "")
_NOT_KEYS = ("keys", "run-name", "submitted", "submission", "results")


def app_files(config: Config, run_config: Mapping[str, str] | None = None) -> dict[str, bytes]:
    """The user's code files travel inside, and the public schema. Data never does."""
    require_fit_for_nodes(config)
    settings, files = config.as_dict(), {}
    if schema := settings["data"].get("schema"):
        require_path(Path(schema))
        settings["data"]["schema"], files[SCHEMA] = SCHEMA, Path(schema).read_bytes()
    settings["deploy"] |= {"federation": None, "connection": None}
    settings["ray"]["address"] = None
    folders: list[Path] = []
    for holder, index in file_places(settings):
        file, _, function = holder[index].rpartition(":")
        path = Path(file)
        folders += [path.parent] * (path.parent not in folders)
        inside = f"{USER_CODE}/{folders.index(path.parent)}"
        holder[index] = f"{inside}/{path.name}:{function}"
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
        CONFIG: yaml.safe_dump(settings, sort_keys=False, allow_unicode=True),
    }
    return files | {name: text.encode() for name, text in texts.items()}


def require_fit_for_nodes(config: Config) -> None:
    """Refuse at once what nodes with files of their own would."""
    if config.data_is_on_nodes and catalog.pools(config.method.name):
        raise InputError(f"method={config.method.name} needs all samples in one place.")
    if config.data_is_on_nodes and isinstance(config.data, TaskKeys):
        config.data.require_stated("On real nodes")
    if not (config.data_is_on_nodes and isinstance(data := config.data, FileData)):
        return
    if data.test_file:
        raise InputError(
            "data.test_file is a path on this machine, and each node reads files of its own. Leave "
            "it out. A node's owner names its test file as test_file in its site.json, or as "
            "test-file in its node config."
        )
    has_no_names = data.task not in ("auto", "classification") or data.is_text
    has_no_names &= not data.label  # arrays, or texts to model
    hides_sites = config.sums_securely or (config.privacy.name != "none" and config.protocol > 1)
    if hides_sites and not (data.schema or has_no_names):
        from fedlab.data.public_schema import HELP

        raise InputError(
            f"{HELP}\n\nArrays with numbers to predict need data.task=regression alone."
        )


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
    settings = read_config(folder / CONFIG)
    for holder, index in file_places(settings):
        holder[index] = str(folder.absolute() / holder[index])
    if isinstance(data := settings.get("data"), dict) and data.get("schema"):
        data["schema"] = str(folder.absolute() / data["schema"])
    return settings


def keys_in(run_config: Mapping[str, Any]) -> list[str]:
    """Flower's run config as KEY=VALUE arguments."""
    try:
        keys = shlex.split(str(run_config.get("keys", "")))
    except ValueError as error:
        raise InputError(f"Cannot read keys={run_config['keys']}: {error}.") from None
    named = {key: value for key, value in run_config.items() if key not in _NOT_KEYS}
    return [*keys, *(f"{key}={value}" for key, value in named.items() if value != "")]
