"""Ready-made ServerApps, ClientApps and strategies. Heavy imports wait for the first message."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedlab.nodes.apps import node_app
from fedlab.wire import ray_guard

if TYPE_CHECKING:
    from flwr.serverapp.strategy import Strategy


def client_app(*overrides: str, mods: Sequence[Any] = ()) -> ClientApp:
    """The client half of a method, as in `client_app("method=rfl")`.

    A node is the client of its `partition-id`, among `num-partitions`.
    """
    _guard_flwr_run()
    return node_app(None, overrides, mods)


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

    return server, node_app(root, None)


def _guard_flwr_run() -> None:
    """Under `flwr run`, Flower loads the app and then starts Ray, in one process."""
    if Path(sys.argv[0]).stem == "flwr-simulation":
        ray_guard.leave_home(loopback=True)
