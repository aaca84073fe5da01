"""The folder of a run under differential privacy.

The secret behind the noise is never stored, so each resume draws noise that is independent of all
earlier noise. A round that is done twice is therefore paid for twice, if its first weights were
given out.
"""

from contextlib import suppress
from pathlib import Path

from fedlab.rounds.federation import Federation
from fedlab.runs.checkpoints import Checkpoints
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import count_rows, read_rows
from fedlab.support import atomic, stored_json
from fedlab.support.errors import InputError

_SECRET = "privacy/secret"


def hide_states(folder: Path, has_personal_models: bool) -> None:
    """Keeps the clients' states and personal models, which have no noise, from other users."""
    for name in ("checkpoint", "personal") if has_personal_models else ("checkpoint",):
        (folder / name).mkdir(0o700, exist_ok=True)
        (folder / name).chmod(0o700)
    for states in folder.glob("checkpoint/states-*"):  # those that release 0.1.0 created
        states.chmod(0o600)


def erase_secrets(folder: Path) -> None:
    """Removes the secret that release 0.1.0 stored in every checkpoint."""
    checkpoints = Checkpoints(folder, private=True)
    atomic.remove_leftovers(checkpoints.folder)
    for each in checkpoints.rounds():  # oldest first, since saving prunes the old ones
        checkpoint, path = checkpoints.read(each), checkpoints.path(each)
        if checkpoint and _SECRET in checkpoint.tensors:
            hide_states(folder, (folder / "personal").exists())
            del checkpoint.tensors[_SECRET]
            checkpoints.save(checkpoint)
        elif not checkpoint and not path.with_suffix(".parity").exists():
            atomic.write(path, b"", private=True)  # its secret may have outlasted the damage


def erase_secrets_below(parent: Path) -> None:
    """Does so for each private run of release 0.1.0 in `parent` that no process is working on."""
    for folder in (RunFolder(path.parent) for path in parent.glob("*/config.yaml")):
        with suppress(InputError):
            config = folder.read_config()
            if config["protocol"] == 1 and config.get("privacy", {}).get("name") == "dp":
                with folder.locked():
                    erase_secrets(folder.path)


class Ledger:
    """privacy.json: the last round whose weights were given out, and how many were repeated.

    Weights are given out when a model is saved, or sent to real nodes. A run without privacy, or
    one whose noise follows from its seed, needs no ledger.
    """

    def __init__(self, folder: RunFolder, federation: Federation, done: int) -> None:
        config, privacy = federation.setup.config, federation.privacy
        self._path = folder.path / "privacy.json"
        # A real node that protects its records counts for itself, and repeats a round exactly.
        is_counted = config.protects_records and federation.engine.is_remote
        self._privacy = None if is_counted or getattr(config.privacy, "seeded", True) else privacy
        if self._privacy is None:
            return
        try:
            released, repeated = stored_json.read(self._path, _counts)
        except InputError:
            released, repeated = _upper_bounds(folder, federation.engine.is_remote)
        self._privacy.repeated = repeated + max(0, released - done)
        self.release(min(released, done))
        if self._privacy.repeated:
            federation.notes.append(
                f"epsilon also counts {self._privacy.repeated} rounds that were repeated with new "
                "noise after their weights had been given out."
            )

    def release(self, server_round: int) -> None:
        """Call this before the weights of the round leave the process."""
        if self._privacy:
            counts = {"released": server_round, "repeated": self._privacy.repeated}
            stored_json.write(self._path, counts)


def _counts(released: int, repeated: int) -> tuple[int, int]:
    return int(released), int(repeated)


def _upper_bounds(folder: RunFolder, deployed: bool) -> tuple[int, int]:
    """Return the counts that a lost ledger held at most, judging by the record of rounds."""
    rows = read_rows(folder.path, count_rows(folder.path))
    repeated = int(max((row.get("repeated_rounds", 0) for row in rows), default=0))
    if deployed:  # a round reaches the nodes before it is recorded
        return len(rows) + bool(folder.read_summary() and not folder.is_complete()), repeated
    return len(rows) if (folder.path / "model.safetensors").exists() else 0, repeated
