"""The best round's models, kept beside the checkpoints for early stopping."""

from collections.abc import Sequence
from pathlib import Path

from fedlab.core.metrics import Metrics
from fedlab.core.payload import Tensors
from fedlab.core.tensor_files import read_checked, write_checked
from fedlab.rounds.federation import Federation
from fedlab.rounds.stopping import Stopping
from fedlab.runs.checkpoints import Checkpoints
from fedlab.support.errors import RunError


def best_file(folder: Path, server_round: int) -> Path:
    return Checkpoints(folder).folder / f"best-{server_round:06d}.safetensors"


def read_best(folder: Path, server_round: int) -> Tensors | None:
    found = read_checked(best_file(folder, server_round))
    return found[0] if found else None


def keep_best(
    folder: Path, federation: Federation, stopping: Stopping, rows: Sequence[Metrics]
) -> None:
    """Store the latest round, which is the best. Call it while no checkpoint is being written."""
    path = best_file(folder, len(rows))
    path.parent.mkdir(exist_ok=True)
    write_checked(path, {name: v.clone() for name, v in federation.snapshot().items()}, {})
    # A resume from an older checkpoint needs the round that was best by then.
    earlier = (stopping.best_round(rows[:done]) for done in Checkpoints(folder).rounds())
    needed = {path, *(best_file(folder, each) for each in earlier if each)}
    for old in set(path.parent.glob("best-*.safetensors")) - needed:
        old.unlink()


def return_to_best(folder: Path, federation: Federation, server_round: int) -> None:
    if (snapshot := read_best(folder, server_round)) is None:
        raise RunError(
            f"{best_file(folder, server_round)} is missing or damaged. To get that model again, "
            f"start a new run from config.yaml with rounds={server_round}."
        )
    spent = federation.scheduler.snapshot()  # time and tasks are totals, as the bytes are
    federation.restore(snapshot | federation.engine.snapshot())  # real nodes cannot go back
    federation.scheduler.restore(spent)
