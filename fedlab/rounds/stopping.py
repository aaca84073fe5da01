"""Early stopping: which round is best on the validation samples, and when to give up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedlab.core.metrics import HIGHER_IS_BETTER, PARTIAL, Metrics
from fedlab.rounds.federation import Federation
from fedlab.support.errors import InputError, listing, suggest
from fedlab.training.attacks import Attack


@dataclass(frozen=True)
class Stopping:
    metric: str
    higher_is_better: bool
    patience: int | None

    @classmethod
    def of(cls, federation: Federation) -> "Stopping | None":
        setup, config = federation.setup, federation.setup.config
        if not (metric := config.stop.watched):
            return None
        if "val" not in setup.sizes or not config.eval.every:
            raise InputError(
                "Early stopping needs validation scores as the run goes. Set data.validation, such "
                "as to 0.2, and keep eval.every above 0."
            )
        if federation.privacy:
            raise InputError(
                "Early stopping chooses the model by exact validation scores, which epsilon does "
                "not cover. Leave out the stop keys under privacy."
            )
        if federation.engine.is_remote and federation.personalised:
            raise InputError(
                "Real nodes keep their latest personal models only, so they cannot go back to the "
                "best round. Leave out the stop keys."
            )
        known = _directions(federation)
        if metric not in known:
            raise InputError(
                f"stop.metric={metric} is no score of this run with a known direction."
                f"{suggest(metric, known)} These are: {listing(known, 12)}. Add a score with "
                "eval.metrics, or give yours the attribute higher_is_better."
            )
        return cls(metric, known[metric], config.stop.patience)

    def best_round(self, rows: Sequence[Metrics]) -> int | None:
        """Return the first of the best rounds. One in which a client failed to answer is none."""
        scores = {
            server_round: row.get(self.metric, row.get(PARTIAL + self.metric))
            for server_round, row in enumerate(rows, 1)
            if "unscored_clients" not in row
        }
        sign = 1 if self.higher_is_better else -1
        signed = {place: sign * score for place, score in scores.items() if score is not None}
        return max(signed, key=signed.__getitem__, default=None)

    def has_run_out(self, rows: Sequence[Metrics]) -> bool:
        """Return whether the latest score comes `patience` rounds or more after the best."""
        if not (self.patience and rows and {self.metric, PARTIAL + self.metric} & rows[-1].keys()):
            return False
        return len(rows) - (self.best_round(rows) or len(rows)) >= self.patience


def _directions(federation: Federation) -> Mapping[str, bool]:
    setup = federation.setup
    names = [
        *setup.task.summed_scores,
        *["robust_accuracy"] * bool(Attack.for_scoring(setup.config)),
    ]
    ours = {name: HIGHER_IS_BETTER[name] for name in names} | setup.directions
    return {
        f"val_{name}": higher for name, higher in ours.items()
    } | federation.strategy.higher_is_better
