"""The ClientApp of a node that loads its own run. Heavy imports wait for the first message."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp

from fedlab.nodes.handlers import serving
from fedlab.wire import ray_guard


def node_app(
    folder: Path | None, keys: Sequence[str] | None, mods: Sequence[Any] = ()
) -> ClientApp:
    """The run is the config in an app's `folder`, with `keys` or else those of the run config."""
    return serving(partial(_respond, folder, keys), mods)


def _respond(
    folder: Path | None,
    keys: Sequence[str] | None,
    kind: str,
    content: RecordDict,
    context: Context,
) -> RecordDict:
    ray_guard.return_home()
    from fedlab.nodes.app_folder import keys_in, read_settings
    from fedlab.nodes.node import node_for
    from fedlab.nodes.secure_sums import take_step

    if kind == "secure":  # which needs neither the data nor the model
        return take_step(content, context)
    keys = keys_in(context.run_config) if keys is None else list(keys)
    node = node_for(read_settings(folder), keys, content.get("config", {}), context)
    return node.answer(kind, content, context)
