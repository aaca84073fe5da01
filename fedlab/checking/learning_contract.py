"""The first contract of `fedlab check`: training keeps what it changes, and lowers the loss."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from fedlab.core.payload import Broadcast, Tensors
from fedlab.core.randomness import Stream
from fedlab.method.client import Update
from fedlab.rounds.federation import SCHEDULER, Federation
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Model
from fedlab.support.errors import RunError, listing
from fedlab.training.cohort import READ_BATCH, Batch, Cohort

# A method that overshoots or warms up at first gets further rounds to show its progress.
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 12
_KEEP_STATE = "return it, as in Update(scalars, arrays, state=state)"


def require_learning(federation: Federation, play: Callable[[int], object]) -> None:
    """Raise RunError unless the federation learns. Its test split must be its training split.

    `play` runs one round.
    """
    before = {name: value.clone() for name, value in federation.snapshot().items()}
    dropped, first = _watch_states(federation), dict[str, float]()
    with suppress(Exception):  # no run scores a method before its first round, so that may fail
        first = _losses(federation, 0)
    for server_round in range(1, _MOST_ROUNDS + 1):
        play(server_round)
        if dropped:
            raise RunError(
                f"train changed {listing(sorted(dropped), 3)} in its state; {_KEEP_STATE}"
            )
        if first and server_round < _FEWEST_ROUNDS:
            continue
        last = _losses(federation, server_round)
        first = last | first
        stuck = [whose for whose, loss in last.items() if not loss < first[whose]]
        unchanged = _unchanged(federation, before)
        if server_round >= _FEWEST_ROUNDS and not (stuck or unchanged):
            return
    if unchanged:
        raise RunError(unchanged)
    whose = stuck[0]
    raise RunError(
        f"the loss of {whose} on the training samples went from {first[whose]:.4g} to "
        f"{last[whose]:.4g} in {_MOST_ROUNDS} rounds; check the signs of the loss and the steps, "
        "and train.lr"
    )


def _watch_states(federation: Federation) -> set[str]:
    """Return a set that collects the entries that `train` changes in place and does not return."""
    client, dropped = federation.client, set[str]()
    train = client.train

    def watched(cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        given = {name: value.clone() for name, value in state.items()}
        update = train(cohort, received, state)
        left_out = (given.keys() & state.keys()) - update.state.keys()
        dropped.update(name for name in left_out if not torch.equal(given[name], state[name]))
        return update

    client.train = watched  # type: ignore[method-assign]
    return dropped


def _unchanged(federation: Federation, before: Tensors) -> str | None:
    after = {n: v for n, v in federation.snapshot().items() if not n.startswith(f"{SCHEDULER}/")}
    changed = [name for name, value in after.items() if not torch.equal(value, before[name])]
    if not changed:
        return "nothing changed"
    has_states = any(table.initial for table in federation.engine.states)
    if has_states and not any(name.startswith("clients/") for name in changed):
        return f"no client's state ever changed; {_KEEP_STATE}"
    return None


def _losses(federation: Federation, server_round: int) -> dict[str, float]:
    """Return the losses as fedlab scores them, whatever the method reports as its own."""
    task, losses = federation.setup.task, {}
    if not task.is_iterative:
        return {}
    scores = federation.evaluate(server_round)[0]
    if (loss := scores.get("own_loss", scores.get("loss"))) is not None:
        losses["the predictions"] = loss
    architecture, weights = federation.client.averaged, federation.strategy.model
    if federation.personalised and weights.keys() >= architecture.weights.keys():
        shards, network = federation.data.splits["train"], PlainNetwork(architecture, "")
        rows = np.random.default_rng(0).permutation(len(shards.y))[:READ_BATCH]
        model = Model(network, {n: weights[n][None] for n in architecture.weights}, Stream.of(0))
        with torch.no_grad():
            x, y = shards.gather(rows[None])
            batch = Batch(
                x, y, x.new_full(y.shape[:2], 1 / len(rows)), torch.tensor([len(rows)]), model.noise
            )
            losses["the global model"] = float(task.training_loss(model.outputs(x), batch))
    return losses
