"""`report.alone`: each client's scores if it had trained on its own samples alone."""

import logging

from fedlab.composing.federated import compose
from fedlab.config import catalog
from fedlab.config.schema import Config
from fedlab.rounds.federation import Federation
from fedlab.rounds.loop import play_rounds
from fedlab.rounds.stopping import Stopping
from fedlab.support.errors import InputError

log = logging.getLogger(__name__)


def require_possible(federation: Federation) -> None:
    if federation.engine.is_remote or federation.client.task:
        raise InputError(
            "report.alone is for simulations of the general methods. Leave it out, run the "
            "baseline by itself, and set the two side by side with fedlab compare."
        )


def scores_alone(federation: Federation) -> dict[str, dict[int, float]]:
    """Every client trains in every round, with the run's model, keys and early stopping."""
    config = _config_for(federation.setup.config)
    log.info("Training each client alone, for the report.")
    is_pooled = catalog.pools(federation.setup.config.method.name)
    alone = Federation.assemble(config, data=None if is_pooled else federation.data)
    stopping, rows, found = Stopping.of(alone), [], {}
    try:
        for row, scores in play_rounds(alone, 1, lambda _: None):
            rows.append(row)
            if scores and (not stopping or stopping.best_round(rows) in (None, len(rows))):
                found = alone.scores_by_client(scores)
            if stopping and stopping.has_run_out(rows):
                break
    finally:
        alone.engine.close()
    trained = alone.setup.sizes["train"]
    return {name: {c: v for c, v in own.items() if trained[c]} for name, own in found.items()}


def _config_for(config: Config) -> Config:
    entries = {name: catalog.entry("method", name) for name in catalog.names("method")}
    name = next(n for n, each in entries.items() if each.get("baseline_for") == "personal models")
    plain = compose([f"method={name}"])
    taken = ("method", *catalog.PIECES, "clock", "faults", "fraction", "round", "engine")
    every = config.eval.every if config.stop.watched else 0
    scoring = config.eval.model_copy(update={"every": every, "attack": None})
    own = {"eval": scoring, "train": config.train.model_copy(update={"client_momentum": 0.0})}
    return config.model_copy(update={key: getattr(plain, key) for key in taken} | own)
