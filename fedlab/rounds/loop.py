"""The round loop, which every method shares."""

import time
from collections.abc import Callable, Iterator

from fedlab.core.metrics import Metrics
from fedlab.rounds.federation import Federation


def play_rounds(
    federation: Federation, first: int, release: Callable[[int], None]
) -> Iterator[tuple[Metrics, list[float | None]]]:
    """Run the rounds from `first` on. After each, yield its metrics and any scores by client.

    `release(round)` is called before that round's weights leave this machine.
    """
    config, clock = federation.setup.config, time.perf_counter()
    for server_round in range(first, config.rounds + 1):
        metrics, client_scores = federation.train(server_round), list[float | None]()
        if federation.engine.is_remote:
            release(server_round)
        if federation.scheduler.evaluates_after(server_round):
            scores, client_scores = federation.evaluate(server_round)
            metrics = scores | {name: v for name, v in metrics.items() if name not in scores}
        # From row to row, so that recording and checkpoints are counted too.
        before, clock = clock, time.perf_counter()
        yield {"round": server_round, "seconds": round(clock - before, 6), **metrics}, client_scores
