"""fedlab's two halves of a method, with Flower's own loop and one of Flower's mods.

fedlab flower examples/own_app --nodes 4
"""

from flwr.app import ArrayRecord, Context
from flwr.clientapp.mod import arrays_size_mod
from flwr.serverapp import Grid, ServerApp

import fedlab.flower

KEYS = ("method=rfl", "partition=classes")

client = fedlab.flower.client_app(*KEYS, mods=[arrays_size_mod])
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    rounds = int(context.run_config["rounds"])
    strategy = fedlab.flower.strategy(grid, *KEYS)
    result = strategy.start(grid, ArrayRecord(), rounds)
    print(f"accuracy {result.evaluate_metrics_clientapp[rounds]['accuracy']}")
