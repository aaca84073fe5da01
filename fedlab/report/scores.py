"""A run's scores as the terminal and the report show them: each beside its baseline."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from fedlab.core.metrics import SCORES, split_name
from fedlab.support import units

_HEADLINES = (
    *("accuracy", "rmse", "dice", "truthfulness", "perplexity", "c_index", "client_c_index"),
    *("auroc", "loss", "own_loss", "noisy_accuracy", "noisy_loss"),
)
_LOUD = 0.2  # of a noisy loss, or of half the range of an accuracy
_SHOWN_BESIDE = re.compile(r"baseline_(\w+?)(_low|_high|_se)?|(balanced_accuracy|noisy_\w+)_se")


def headline(metrics: Collection[str]) -> str | None:
    """Return the name of the score by which a run is judged first, if it has been scored."""
    names = (prefix + name for name in _HEADLINES for prefix in ("", "partial_"))
    return next((name for name in names if name in metrics), None)


def stands_beside(name: str, metrics: Collection[str]) -> bool:
    """Return whether a metric is the baseline or the error of another."""
    prefix, bare = split_name(name)
    found = _SHOWN_BESIDE.fullmatch(bare)
    return found is not None and (
        name in SCORES or any(prefix + str(g) in metrics for g in found.groups())
    )


def baseline_text(metrics: Mapping[str, float], name: str) -> str:
    """Return the trivial predictor's value for a score, in words, or else any noise that it has."""
    if split_name(name)[1].startswith("noisy_") and f"{name}_se" in metrics:
        return f"the noise has a deviation of {units.number(metrics[f'{name}_se'])}"
    baseline = "baseline_".join(split_name(name))
    ends = [metrics[key] for end in ("", "_low", "_high") if (key := baseline + end) in metrics]
    return "trivial predictor: " + " to ".join(map(units.number, ends)) if ends else ""


def score_lines(summary: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return each metric's name, its value, and what a reader should see beside it."""
    metrics, lines = summary["metrics"], []
    for name, value in metrics.items():
        if stands_beside(name, metrics):
            continue
        beside = baseline_text(metrics, name)
        if name.removeprefix("partial_") == "robust_accuracy":
            beside = summary["attack"] or ""
        elif name == headline(metrics) and summary.get("learnt") is False:
            beside = "; ".join(filter(None, [beside, "the model learnt nothing"]))
        lines.append((name, units.number(value), beside))
    return lines


def explanations(summary: Mapping[str, Any]) -> list[str]:
    """Return sentences that say what the scores stand for."""
    metrics, sentences = summary["metrics"], []
    if baseline := summary.get("baseline"):
        sentences.append(f"The trivial predictor is {baseline}.")
    sentences += summary.get("explanations", [])
    if any(split_name(name)[0].endswith("unseen_") for name in metrics):
        sentences.append(
            "An unseen_ score is of the clients that never trained, and a seen_ one of the rest."
        )
    if summary.get("personalised") and any("global_" in split_name(n)[0] for n in metrics):
        sentences.append(
            "A global_ score is of the server's model, before a client makes it its own."
        )
    if noisy := "noisy_" in (first := headline(metrics) or ""):
        sentences.append("A noisy_ score has noise that protects the held-out samples.")
        sentences += ["Each one's loss counts up to privacy.score_clip."] * first.endswith("loss")
        if metrics[f"{first}_se"] > _LOUD * (metrics[first] if first.endswith("loss") else 0.5):
            sentences.append(
                "That noise is too large for the score to say much. Score less often with "
                "eval.every=0, or hold out more samples."
            )
    if any(name.startswith("partial_") for name in metrics):
        sentences.append("A partial_ score lacks the samples that some clients did not report on.")
    if any(name.endswith("baseline_accuracy_low") for name in metrics):
        sentences.append(
            "Some nodes keep their small class counts, so its score is a range, and there is no "
            "balanced accuracy over all samples."
        )
    if (files := summary.get("epsilon_covers")) is not None:
        covered = (
            " and ".join([", ".join(files[:-1]), files[-1]])
            if files
            else "the values of the shared weights"
        )
        rest = "The run's notes give the scores' own epsilon." if noisy else "It covers no score."
        sentences.append(f"epsilon covers {covered}, and no other file. {rest}")
    return sentences
