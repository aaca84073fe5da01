"""What a node has spent of its patients' privacy, over all runs, and the secret of its noise.

A reply's secret follows from the node's key and from all that the reply depends on. So a round
that is asked again after a crash gives the same reply, which tells nothing new and costs nothing.
Any other question gets other noise, and is paid for before the work begins.
"""

import hashlib
import hmac
import json
import secrets
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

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


class Ledger:
    def __init__(self, folder: Path, budget: Budget | None) -> None:
        self._folder, self._budget = folder, budget

    def entries(self) -> list[dict[str, Any]]:
        try:
            return [
                each | {"steps": Steps(*each["steps"])}
                for each in journal.read(self._folder / LEDGER)
            ]
        except (ValueError, LookupError, TypeError):
            raise Refusal(f"Its record of privacy, {LEDGER}, is damaged. Restore it.") from None

    def spent(self, delta: float, more: Iterable[Steps] = ()) -> float:
        history = _merged([*(entry["steps"] for entry in self.entries()), *more])
        is_open = any(not each.noise for each in history)
        return float("inf") if is_open else accounting.epsilon(history, delta)

    def require_room(self, steps: Steps) -> None:
        if not (budget := self._budget):
            return
        history = _merged([*(entry["steps"] for entry in self.entries()), steps])
        if (
            all(each.noise for each in history)
            and accounting.renyi_epsilon(history, budget.delta) <= budget.epsilon
        ):
            return  # which is quicker to see
        if (after := self.spent(budget.delta, [steps])) > budget.epsilon:
            raise Refusal(
                f"Its policy's budget is an epsilon of {budget.epsilon:g} at delta="
                f"{budget.delta:g}. It has spent {self.spent(budget.delta):.3g}, and this would "
                f"make it {after:.3g}. Use a smaller privacy.epsilon, more noise or fewer rounds."
            )

    def keyed(self, content: bytes) -> bytes:
        """Return a hash that nobody can work out without the node's secret."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._folder / f".{LEDGER}.lock"):
            if not (key := self._folder / _KEY).exists():
                atomic.write(key, secrets.token_bytes(32), private=True)
        return hmac.digest(key.read_bytes(), content, "sha256")

    def charge(
        self, run: str, server_round: int, question: bytes, steps: Steps, most_rounds: int | None
    ) -> tuple[bytes, int]:
        """Return the secret for one reply, and how many rounds of the run are then paid for."""
        secret = self.keyed(f"{run} {server_round} ".encode() + question)
        with FileLock(self._folder / f".{LEDGER}.lock"):
            name = hashlib.sha256(secret).hexdigest()[:32]
            paid = {entry["reply"] for entry in self.entries() if entry["run"] == run}
            if name not in paid:
                if most_rounds and len(paid) >= most_rounds:
                    raise Refusal(
                        f"It has spent this run's privacy.epsilon, in {len(paid)} rounds."
                    )
                self.require_room(steps)
                entry = {"run": run, "round": server_round, "reply": name, "steps": steps}
                journal.append(self._folder / LEDGER, entry)
        return secret, len(paid | {name})


def _merged(history: Iterable[Steps]) -> tuple[Steps, ...]:
    counts = Counter[tuple[float, float]]()
    for noise, rate, number in history:
        counts[noise, rate] += number
    return tuple(Steps(*kind, number) for kind, number in sorted(counts.items()) if number)


@dataclass(frozen=True)
class Account:
    """A run's draws on a ledger. `data` is what identifies the node's rows, for JSON to hold."""

    ledger: Ledger
    config: Config
    rows: int
    data: Any

    @property
    def _plan(self) -> Steps:
        keys: Any = self.config.privacy
        plan: Steps = keys.plan(self.config.train, self.rows)
        return plan._replace(noise=0.0) if keys.seeded else plan  # known noise hides nothing

    def require_room_for_the_run(self) -> None:
        self.ledger.require_room(self._plan._replace(number=self._plan.number * self.config.rounds))

    def charge(
        self, run: str, server_round: int, received: "Broadcast", state: "Tensors"
    ) -> tuple[bytes, int]:
        config, keys = self.config, self.config.privacy.as_dict()
        files = (Path(each[at].rpartition(":")[0]) for each, at in file_places(config.as_dict()))
        code = [source.read_bytes().hex() for file in files for source in sources_of(file)]
        personal = {name: value.rows for name, value in received.personal.items()}
        tensors = [each for group in (received.shared, personal, state) for each in group.items()]
        shapes = [[name, str(value.dtype), *value.shape] for name, value in tensors]
        about = [VERSION, version("torch"), self.data, deciding_settings(config), code, shapes]
        digest = hashlib.sha256(json.dumps([about, self._plan], sort_keys=True).encode())
        for _, value in tensors:
            digest.update(value.contiguous().numpy(force=True).tobytes())
        if config.device != "cpu":  # which may not repeat a reply to the bit
            digest.update(secrets.token_bytes(16))
        return self.ledger.charge(run, server_round, digest.digest(), self._plan, keys["rounds"])
