"""Brings a federation back to the latest checkpoint that is whole."""

from collections.abc import Callable
from pathlib import Path

from fedlab.config.schema import Config
from fedlab.engines.row_file import DamagedRows
from fedlab.jobs.federated.checkpointing import checkpoints_of
from fedlab.jobs.federated.origin import require_same_origin
from fedlab.rounds.federation import Federation
from fedlab.runs.checkpoints import Checkpoint, Checkpoints
from fedlab.support.errors import InputError, listing


def keep_states(federation: Federation, folder: Path) -> None:
    checkpoints = checkpoints_of(federation, folder)
    for number, table in enumerate(federation.engine.states):
        table.keep_in(checkpoints.states_file(number), checkpoints.private)


def restore(
    config: Config, folder: Path, assemble: Callable[[Config], Federation]
) -> tuple[Federation, int]:
    """Return the federation, and the number of rounds that it has behind it."""
    checkpoints, damage = Checkpoints(folder), list[str]()
    if config.rounds < (latest := max(checkpoints.rounds(), default=0)):
        raise InputError(f"rounds={config.rounds}, but the run has already done {latest}.")
    found = {each: checkpoints.read(each) for each in reversed(checkpoints.rounds())}
    federation, done = assemble(config), 0
    for server_round, checkpoint in found.items():
        if checkpoint is None:
            damage.append(f"{checkpoints.path(server_round)} is damaged")
            continue
        older = next((each for n, each in found.items() if each and n < server_round), None)
        try:
            _resume(federation, folder, checkpoint, older)
        except DamagedRows as error:
            damage.append(str(error))
            federation.engine.close()
            federation = assemble(config)  # the attempt has changed it
        else:
            done = server_round
            break
    if not done:
        keep_states(federation, folder)
    if damage:
        lost = f"Round {latest} is" if done + 1 == latest else f"Rounds {done + 1} to {latest} are"
        federation.notes.append(f"{listing(dict.fromkeys(damage))}. {lost} repeated.")
    return federation, done


def _resume(
    federation: Federation, folder: Path, checkpoint: Checkpoint, older: Checkpoint | None
) -> None:
    require_same_origin(checkpoint, federation)
    keep_states(federation, folder)
    federation.resume(checkpoint.tensors, older.tensors if older else {})
