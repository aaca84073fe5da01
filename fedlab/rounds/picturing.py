"""The pictures of a run's latest evaluation."""

import numpy as np

from fedlab.core.pictures import Picture
from fedlab.engines.local import LocalEngine
from fedlab.method.client import Client
from fedlab.rounds.federation import Federation
from fedlab.tasks.pooling import pictures
from fedlab.wire.exchange import Request

_MOST_SAMPLES, _MOST_CLIENTS = 100_000, 10_000


def pictures_of(federation: Federation, server_round: int) -> dict[str, Picture]:
    """Real nodes add nothing to what they have sent. A simulation looks at its test set again."""
    setup, engine, totals = federation.setup, federation.engine, federation.server.evaluated
    found = pictures(setup.task.measures, totals) if totals else {}
    further = setup.task.pictured(setup.may_show_samples)
    # A method that scores in its own way may not predict by its `predictor`.
    if engine.is_remote or not further or type(federation.client).evaluate is not Client.evaluate:
        return found
    sizes = setup.sizes["test"]
    clients = np.flatnonzero((sizes > 0) & (sizes.cumsum() - sizes < _MOST_SAMPLES))[:_MOST_CLIENTS]
    viewer = (
        engine
        if isinstance(engine, LocalEngine)
        else LocalEngine(federation.client, federation.data, trains=False)
    )
    viewer.states = engine.states
    try:
        replies, stats = viewer.exchange(
            Request("picture", server_round, clients, federation.strategy.for_evaluation, 0)
        )
        shown = sum(int(reply.examples.sum()) for reply in replies)
    finally:
        if viewer is not engine:
            viewer.close()
    part = f" ({shown:,} of the test samples)" * bool(shown < sizes.sum())
    more = pictures(further, stats.totals)
    return found | {title + part: each for title, each in more.items() if title not in found}
