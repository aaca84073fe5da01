"""What a node has spent of its patients' privacy, over all runs, and the secret of its noise.

A reply's secret follows from the node's key and from all that the reply depends on. So a round
that is asked again after a crash gives the same reply, which tells nothing new and costs nothing.
Any other question gets other noise, and is paid for before the work begins.
"""

import hashlib
import hmac
import json
import math
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from filelock import FileLock

from fedlab.config.code import file_places
from fedlab.config.deciding import deciding_settings
from fedlab.config.schema import Config
from fedlab.core import accounting
from fedlab.core.accounting import Steps
from fedlab.core.disclosure import Refusal
from fedlab.nodes.policy import Budget
from fedlab.support import atomic, journal
from fedlab.support.user_code import sources_of
from fedlab.support.versions import VERSION

if TYPE_CHECKING:
    from fedlab.core.payload import Broadcast, Tensors

LEDGER = "privacy-spent.jsonl"
_KEY = "noise.key"
_SPLITS_APART = 2  # each doubles the work of accounting
Check = Callable[[list[Steps]], None]


class Draw(NamedTuple):
    """Steps on one side of one split of the node's data."""

    steps: Steps
    split: str = ""  # a digest of the rows and their sides
    is_held_out: bool = False


class Ledger:
    def __init__(self, folder: Path, budget: Budget | None) -> None:
        self._folder, self._budget = folder, budget

    def entries(self) -> list[dict[str, Any]]:
        try:
            return [
                each | {"draw": Draw(Steps(*each["steps"]), each["split"], each["held_out"])}
                for each in journal.read(self._folder / LEDGER)
            ]
        except (ValueError, LookupError, TypeError):
            raise Refusal(f"Its record of privacy, {LEDGER}, is damaged. Restore it.") from None

    def spent(self, delta: float, *more: Draw) -> float:
        return max(_epsilon(history, delta) for history in self._histories(more))

    def _histories(self, more: Iterable[Draw]) -> set[tuple[Steps, ...]]:
        """Return what any one patient may have been part of.

        A patient is on one side of a split. That is used for the latest few splits, and for
        earlier ones both sides count.
        """
        draws = [*(entry["draw"] for entry in self.entries()), *more]
        latest = list(dict.fromkeys(each.split for each in reversed(draws)))[:_SPLITS_APART]
        sides = (dict(zip(latest, own)) for own in product((False, True), repeat=len(latest)))
        return {
            accounting.merged(
                steps for steps, split, is_held in draws if side.get(split, is_held) == is_held
            )
            for side in sides
        }

    def require_room(self, *draws: Draw) -> None:
        if not (budget := self._budget):
            return
        if not all(_is_within(each, budget) for each in self._histories(draws)):
            raise Refusal(
                f"Its policy's budget is an epsilon of {budget.epsilon:g} at delta="
                f"{budget.delta:g}. It has spent {self.spent(budget.delta):.3g}, and this would "
                f"make it {self.spent(budget.delta, *draws):.3g}. Use a smaller privacy.epsilon, "
                "more noise, fewer rounds or a larger eval.every."
            )

    def keyed(self, content: bytes) -> bytes:
        """Return a hash that nobody can work out without the node's secret."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._folder / f".{LEDGER}.lock"):
            if not (key := self._folder / _KEY).exists():
                atomic.write(key, secrets.token_bytes(32), private=True)
        return hmac.digest(key.read_bytes(), content, "sha256")

    def charge(
        self, run: str, server_round: int, question: bytes, draw: Draw, check: Check
    ) -> tuple[bytes, int]:
        """Return the secret for one reply, and how many such replies of the run are then paid for.

        `check` gets their steps, and raises if the run's own target does not allow them.
        """
        secret = self.keyed(f"{run} {server_round} ".encode() + question)
        with FileLock(self._folder / f".{LEDGER}.lock"):
            name = hashlib.sha256(secret).hexdigest()[:32]
            paid = {
                entry["reply"]: entry["draw"].steps
                for entry in self.entries()
                if (entry["run"], entry["held_out"]) == (run, draw.is_held_out)
            }
            if name not in paid:
                check([*paid.values(), draw.steps])
                self.require_room(draw)
                entry = {"run": run, "round": server_round, "reply": name, "steps": draw.steps}
                sides = {"split": draw.split, "held_out": draw.is_held_out}
                journal.append(self._folder / LEDGER, entry | sides)
        return secret, len(paid.keys() | {name})


def _epsilon(history: tuple[Steps, ...], delta: float) -> float:
    return accounting.epsilon(history, delta) if all(each.noise for each in history) else math.inf


def _is_within(history: tuple[Steps, ...], budget: Budget) -> bool:
    bounds = accounting.renyi_epsilon, accounting.epsilon  # the first is quicker
    is_noisy = all(each.noise for each in history)
    return is_noisy and any(each(history, budget.delta) <= budget.epsilon for each in bounds)


@dataclass(frozen=True)
class Account:
    """A run's draws on a ledger. `data` is what identifies the node's rows, for JSON to hold."""

    ledger: Ledger
    config: Config
    rows: int
    split: str
    data: Any

    def _draw(self, is_held_out: bool, times: int = 1) -> Draw:
        keys: Any = self.config.privacy
        noise, rate, number = (
            (keys.noise_of_scores(self.config), 1, 1)
            if is_held_out
            else keys.plan(self.config.train, self.rows)
        )
        known = keys.seeded  # such noise hides nothing
        return Draw(Steps(0.0 if known else noise, rate, number * times), self.split, is_held_out)

    def require_room_for_the_run(self) -> None:
        keys: Any = self.config.privacy
        scorings = self._draw(True, keys.scorings(self.config))
        self.ledger.require_room(self._draw(False, self.config.rounds), scorings)

    def _check_rounds(self, paid: list[Steps]) -> None:
        if len(paid) > (most := self.config.privacy.as_dict()["rounds"] or math.inf):
            raise Refusal(f"It has spent this run's privacy.epsilon, in {most} rounds.")

    def _check_scorings(self, paid: list[Steps]) -> None:
        keys: Any = self.config.privacy
        if accounting.merged(paid)[0].noise < keys.least_score_noise():
            raise Refusal("It has spent this run's privacy.epsilon on its held-out samples.")

    def charge(
        self, kind: str, run: str, server_round: int, received: "Broadcast", state: "Tensors"
    ) -> tuple[bytes, int]:
        config, draw = self.config, self._draw(kind == "evaluate")
        files = (Path(each[at].rpartition(":")[0]) for each, at in file_places(config.as_dict()))
        code = [source.read_bytes().hex() for file in files for source in sources_of(file)]
        personal = {name: value.rows for name, value in received.personal.items()}
        tensors = [each for group in (received.shared, personal, state) for each in group.items()]
        shapes = [[name, str(value.dtype), *value.shape] for name, value in tensors]
        about = [VERSION, version("torch"), self.data, deciding_settings(config), code, shapes]
        digest = hashlib.sha256(json.dumps([about, draw], sort_keys=True).encode())
        for _, value in tensors:
            digest.update(value.contiguous().numpy(force=True).tobytes())
        if config.device != "cpu":  # which may not repeat a reply to the bit
            digest.update(secrets.token_bytes(16))
        check = self._check_scorings if draw.is_held_out else self._check_rounds
        return self.ledger.charge(run, server_round, digest.digest(), draw, check)
