"""The keys of aggregator=secure, and what does not go with it."""

from typing import Annotated

from pydantic import Field

from fedlab.config.schema import Count
from fedlab.pieces.base import Piece
from fedlab.setup import Setup
from fedlab.support.errors import InputError, listing


class SecureSum(Piece):
    threshold: Annotated[Count, Field(ge=2)] | None
    neighbours: Annotated[Count, Field(ge=2, multiple_of=2)]
    holders: Annotated[Count, Field(ge=2)] | None

    def needed(self, cohort: int) -> int:
        """Never less than a majority, so that any two sums of one round share a client."""
        return max(self.threshold or 2, cohort // 2 + 1)

    def least_holders(self, setup: Setup) -> int:
        """Return how many clients of a round must hold a class for its mean to be summed."""
        return self.holders or self.threshold or (2 if setup.cohort_size == 2 else 3)

    def require_fit(self, setup: Setup) -> None:
        config = setup.config
        keys = [key for key in config.pieces if not key.startswith("train.")]
        keys += [f"clock={config.clock.name}"] * (config.clock.name != "none")
        keys += [f"faults.kind={config.faults.kind}"] * (
            config.faults.is_attack and not config.faults.poisons
        )
        keys += ["faults.boost"] * bool(config.faults.boost)
        keys += ["eval.unseen_clients"] * bool(config.eval.unseen_clients)
        keys += ["report.alone"] * config.report.alone
        if keys:
            raise InputError(
                f"{keys[0]} needs the replies of single clients, which aggregator=secure hides."
            )
        measures = (
            each for each in setup.task.measures if not (each.adds_up or each.stays_on_nodes)
        )
        if names := listing(name for each in measures for name in each.directions):
            raise InputError(
                f"The score {names} is no sum over clients, as aggregator=secure needs."
            )
        counts = {"train in a round": min(setup.cohort_size, int((setup.sizes["train"] > 0).sum()))}
        for split in setup.sizes.keys() & {"test", "val"}:
            counts[f"have {split} samples"] = int((setup.sizes[split] > 0).sum())
        for what, count in counts.items():
            if count < (needed := self.threshold or 2):
                raise InputError(f"A secure sum needs {needed} clients, and only {count} {what}.")
        if (self.holders or 0) > setup.cohort_size:
            raise InputError(
                f"aggregator.holders is more than the {setup.cohort_size} clients in a round."
            )
        if self.threshold and self.threshold < self.needed(setup.cohort_size):
            raise InputError(
                f"aggregator.threshold should be more than half of the {setup.cohort_size} clients "
                "in a round. Otherwise two groups could each unmask a sum."
            )

    def notes(self, setup: Setup) -> list[str]:
        if self.needed(setup.cohort_size) > 2:
            return []
        return [
            "A secure sum may hold only two clients here, and each of those could work out the "
            "other's update. With three or more clients, set aggregator.threshold=3."
        ]
