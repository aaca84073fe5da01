"""`fedlab app`: checks a config, and writes it as a Flower app."""

import shlex
from pathlib import Path

from fedlab.composing.federated import compose
from fedlab.config.files import read_keys
from fedlab.nodes.app_folder import app_files, bundle_of, write_files
from fedlab.rounds.federation import Federation
from fedlab.support.errors import InputError


def export_app(folder: Path, overrides: list[str], file: str | None) -> str:
    """Returns the commands that run it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and nothing is overwritten.")
    config = compose([*overrides, "engine=local"], read_keys(Path(file)) if file else None)
    if config.out is not None:  # Flower runs the server in a folder of its own choosing
        config = config.model_copy(update={"out": str(Path(config.out).expanduser().absolute())})
    if not config.data_is_on_nodes:
        Federation.assemble(config)
    bundle_of(files := app_files(config))
    write_files(folder, files)
    here = shlex.quote(str(folder))
    if config.data_is_on_nodes:
        return f"Each node reads its own data. Run it with:\n  flwr run {here} CONNECTION --stream"
    return f"Run it with:\n  flwr run {here} --stream"
