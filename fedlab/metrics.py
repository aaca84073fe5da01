"""A round's metrics, pooled from the clients' scalars."""

from fedlab.exchange import Tally

Metrics = dict[str, int | float]


def training_metrics(tally: Tally) -> Metrics:
    metrics: Metrics = {"bytes_up": tally.bytes_up, "bytes_down": tally.bytes_down}
    weights = tally.scalar("num-examples")
    if weights.sum():
        metrics["train_loss"] = float(tally.scalar("loss") @ weights / weights.sum())
    for name in tally.scalar_names:
        kind, _, metric = name.partition("/")
        if kind == "total":
            metrics[metric] = int(tally.scalar(name).sum())
        elif kind == "peak":
            metrics[metric] = float(tally.scalar(name).max())
    if tally.failures:
        metrics["failed_clients"] = len(tally.failures)
    return metrics


def evaluation_metrics(tally: Tally) -> Metrics:
    metrics: Metrics = {}
    names = tally.scalar_names
    for split, prefix in (("test", ""), ("val", "val_")):
        samples = tally.scalar(f"{split}/samples")
        if not samples.sum():
            continue
        for name, metric in (("correct", "accuracy"), ("robust", "robust_accuracy"), ("loss",) * 2):
            if f"{split}/{name}" in names:
                total = tally.scalar(f"{split}/{name}").sum()
                metrics[prefix + metric] = float(total / samples.sum())
        each = tally.scalar(f"{split}/correct") / samples
        metrics[f"{prefix}client_accuracy"] = float(each[samples > 0].mean())
    metrics["eval_bytes_down"] = tally.bytes_down
    if tally.failures:
        metrics["unscored_clients"] = len(tally.failures)
    return metrics


def client_accuracies(tally: Tally, clients: int) -> list[float | None]:
    """Each client's test accuracy, or None if it has no test samples or did not answer."""
    accuracies: list[float | None] = [None] * clients
    scores = zip(tally.scalar("test/correct").tolist(), tally.scalar("test/samples").tolist())
    for client, (correct, samples) in zip(tally.clients, scores):
        if samples:
            accuracies[client] = correct / samples
    return accuracies
