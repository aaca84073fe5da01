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
    for split, prefix in (("test", ""), ("val", "val_")):
        samples = tally.scalar(f"{split}/samples")
        if not samples.sum():
            continue
        correct, total = tally.scalar(f"{split}/correct"), samples.sum()
        scores = {
            "accuracy": correct.sum() / total,
            "client_accuracy": (correct / samples)[samples > 0].mean(),
        }
        if f"{split}/robust" in tally.scalar_names:
            scores["robust_accuracy"] = tally.scalar(f"{split}/robust").sum() / total
        scores["loss"] = tally.scalar(f"{split}/loss").sum() / total
        metrics |= {prefix + name: float(value) for name, value in scores.items()}
    if blind := int(tally.scalar("test/blind").sum()):
        metrics["unattacked_samples"] = blind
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
