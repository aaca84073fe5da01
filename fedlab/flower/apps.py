"""Ready-made ServerApps, ClientApps and strategies. Heavy imports wait for the first message."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedlab.flower import ray_guard
from fedlab.flower.handlers import serving

if TYPE_CHECKING:
    from flwr.serverapp.strategy import Strategy

    from fedlab.flower.node import Node


def client_app(*overrides: str, mods: Sequence[Any] = ()) -> ClientApp:
    """The client half of a method, as in `client_app("method=rfl")`.

    A node is the client of its `partition-id`, among `num-partitions`.
    """
    _guard_flwr_run()
    return serving(partial(_node, None, overrides), mods)


def strategy(grid: Grid, *overrides: str) -> Strategy:
    """The server half, for nodes that run `client_app` with the same keys. It waits for them.

    Call its `start(grid, ArrayRecord(), num_rounds)`; an empty record means its own first weights.
    """
    from fedlab.flower.serve import strategy_for

    return strategy_for(grid, overrides)


def apps_in(folder: str | os.PathLike[str] | None) -> tuple[ServerApp, ClientApp]:
    """Both apps of a folder from `fedlab app`; of the default config for None."""
    _guard_flwr_run()
    root, server = None if folder is None else Path(folder), ServerApp()

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        from fedlab.flower.serve import serve

        serve(root, grid, context)

    return server, serving(partial(_node, root, None))


def _node(
    folder: Path | None, overrides: Sequence[str] | None, content: RecordDict, context: Context
) -> Node:
    ray_guard.return_home()
    from fedlab.flower.app_folder import keys_in, read_settings
    from fedlab.flower.node import node_for

    keys = keys_in(context.run_config) if overrides is None else list(overrides)
    return node_for(read_settings(folder), keys, content.get("config", {}), context)


def _guard_flwr_run() -> None:
    """Under `flwr run`, Flower loads the app and then starts Ray, in one process."""
    if Path(sys.argv[0]).stem == "flwr-simulation":
        ray_guard.leave_home(loopback=True)
