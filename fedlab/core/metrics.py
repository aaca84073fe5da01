"""The names of fedlab's own metrics, and which end of each score is the better one."""

import re

Metrics = dict[str, int | float]

HIGHER_IS_BETTER = {
    **{f"{kind}accuracy": True for kind in ("", "client_", "robust_", "balanced_")},
    "r2": True,
    "loss": False,
    "rmse": False,
    "mae": False,
    "backdoor_success": False,
    "noisy_accuracy": True,
    "noisy_balanced_accuracy": True,
    "noisy_loss": False,
}
_SCORES = (
    *(*HIGHER_IS_BETTER, "balanced_accuracy_se", "baseline_balanced_accuracy", "baseline_rmse"),
    *("baseline_accuracy", "baseline_accuracy_low", "baseline_accuracy_high", "baseline_loss"),
    *("noisy_accuracy_se", "noisy_balanced_accuracy_se", "noisy_loss_se"),
)
PARTIAL = "partial_"  # begins the name of a score that lacks some of the samples
SCORES = frozenset(a + b + score for a in ("", PARTIAL) for b in ("", "val_") for score in _SCORES)
# A method's metric of such a name would be printed and compared as if it were ours.
RESERVED_METRICS = SCORES | {
    *("round", "seconds", "bytes_up", "bytes_down", "eval_bytes_down", "train_loss"),
    *("failed_clients", "unscored_clients", "dropped_clients", "unattacked_samples"),
    *("skipped_rounds", "worst_loss", "simulated_seconds", "late_clients", "mean_staleness"),
}
_PREFIXES = re.compile(r"(partial_)?(seen_|unseen_|global_)?(val_)?")


def split_name(name: str) -> tuple[str, str]:
    """Return the prefixes that say which samples a score rests on, and the score's own name."""
    prefixes = _PREFIXES.match(name)
    assert prefixes is not None
    return prefixes[0], name[prefixes.end() :]


def bare_name(name: str) -> str:
    return split_name(name)[1]


def with_prefix(prefix: str, name: str) -> str:
    """Return a score's name with a prefix such as val_, which goes after any partial_."""
    return (PARTIAL if name.startswith(PARTIAL) else "") + prefix + name.removeprefix(PARTIAL)
