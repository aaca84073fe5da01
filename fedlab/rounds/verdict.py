"""Whether a run's model beats the trivial predictor, and the likely cause if it does not."""

import math
from dataclasses import dataclass

from fedlab.core.metrics import PARTIAL, Metrics
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData
from fedlab.models.build import members_of
from fedlab.pieces.privacy import ClientPrivacy
from fedlab.setup import Setup
from fedlab.support import units

_ERRORS = 2  # a lead is clear if it exceeds this many standard errors
# A model that knows nothing makes the test labels this many times likelier than their own shares
# do in at most one of as many runs (Markov's inequality).
_LIKELIER = 40
_RANKED = ("auroc", "c_index", "client_c_index", "dice", "truthfulness")
_LEAST_LEAD = 0.01  # for a score with no error
_FEWEST = 10  # test samples, to trust a lead in a loss that has no standard error
_BLOWN_UP = 3  # times the loss of a blind guess
_LARGE_INPUT, _SMALL_SPREAD = 100, 0.01  # of the size or the range, beyond which scaling matters


@dataclass(frozen=True)
class Verdict:
    learnt: bool | None = None  # None if the scores do not say
    note: str | None = None


def judge(
    rows: list[Metrics],
    samples: int,
    setup: Setup,
    data: FederatedData | Census,
    *,
    personalised: bool,
) -> Verdict:
    """Hold the last round's scores, taken on `samples` samples, against the trivial predictor's."""
    row = rows[-1] if rows else {}
    scores = _plainly_named(row)
    learnt, found = _compare(row, samples, personalised)
    if learnt is False:
        cause = _likely_cause(rows, scores, setup, data)
        return Verdict(False, f"The model learnt nothing that the test can show: {found}. {cause}")
    # Samples of one patient may all be right or wrong together, and then count as one.
    size = data.group_size
    if learnt and size > 1 and not _compare(row, samples, personalised, size)[0]:
        return Verdict(
            None,
            f"The model's lead over the trivial predictor may be chance: the {samples:,} test "
            f"samples come in groups, and may be worth only {samples / size:.0f} independent ones.",
        )
    if setup.classes and scores.get("loss", 0) > _BLOWN_UP * (blind := _blind_loss(setup)):
        return Verdict(
            learnt,
            f"The model's probabilities are far off: its loss is {units.number(scores['loss'])}, "
            f"and that of a blind guess {blind:.2f}. {_likely_cause(rows, scores, setup, data)}",
        )
    return Verdict(learnt, f"Do not judge this model by its accuracy: {found}." if found else None)


def scale_of_inputs(setup: Setup, data: FederatedData | Census) -> str | None:
    """Return a sentence on inputs that are far from the size that a network expects, if they are.

    It gives a power of ten, because the extreme itself is one sample's value.
    """
    if setup.profile or any(each.takes_indices for each in setup.architectures):
        return None
    low, high = data.value_range()
    advice = "Scale them to about [0, 1], or to a mean of 0 and a deviation of 1."
    if (size := max(abs(low), abs(high))) >= _LARGE_INPUT:
        power = 10 ** math.floor(math.log10(size))
        return f"The likely cause is unscaled inputs, which reach {power:,} or more. {advice}"
    if 0 < high - low < _SMALL_SPREAD:
        return f"The likely cause is unscaled inputs, which span under {_SMALL_SPREAD}. {advice}"
    return None


def _plainly_named(row: Metrics) -> Metrics:
    return {name.removeprefix(PARTIAL): value for name, value in row.items()}


def _compare(
    row: Metrics, samples: int, personalised: bool, group_size: float = 1
) -> tuple[bool | None, str]:
    """Return whether the model is clearly ahead, and the comparison in words if it needs saying."""
    scores, count = _plainly_named(row), samples / group_size  # of independent samples

    def beside(name: str) -> str:
        low = scores.get(f"baseline_{name}_low")
        baseline = scores[f"baseline_{name}" if low is None else f"baseline_{name}_high"]
        words = (name if name in row else PARTIAL + name).replace("_", " ")
        return (
            f"its {words} is {units.number(scores[name])} and the trivial "
            f"predictor's {'' if low is None else f'{units.number(low)} to '}"
            f"{units.number(baseline)}"
        )

    if "baseline_rmse" in scores:
        # By chance alone, a prediction explains about 1 / samples of the variance.
        share = min(_ERRORS**2 / count, 0.5)
        ahead = scores["rmse"] ** 2 < (1 - share) * scores["baseline_rmse"] ** 2
        return ahead, "" if ahead else beside("rmse")
    if (
        name := next((n for n in _RANKED if f"baseline_{n}" in scores), None)
    ) and "accuracy" not in scores:
        error = scores.get(f"baseline_{name}_se", _LEAST_LEAD / _ERRORS) * math.sqrt(group_size)
        ahead = scores[name] > scores[f"baseline_{name}"] + _ERRORS * error
        return ahead, "" if ahead else beside(name)
    if "accuracy" not in scores and "baseline_loss" in scores:
        ahead = scores["loss"] < 0.99 * scores["baseline_loss"]
        if ahead and count < _FEWEST:
            return None, ""
        return ahead, "" if ahead else beside("loss")
    high = scores.get("baseline_accuracy", scores.get("baseline_accuracy_high"))
    if high is None:
        return None, ""

    accuracy, rate = scores["accuracy"], (scores.get("baseline_accuracy_low", high) + high) / 2
    if accuracy > max(high, rate + _ERRORS * math.sqrt(rate * (1 - rate) / count)):
        return True, ""
    found = f"on {units.counted(samples, 'sample')}, {beside('accuracy')}"
    if "balanced_accuracy" not in scores:
        return False, found
    found += f"; {beside('balanced_accuracy')}"
    # A model that never answers with a rare class may still tell who is at risk.
    if count * (scores.get("baseline_loss", 0) - scores["loss"]) > math.log(_LIKELIER):
        return True, "" if accuracy > high else f"{found}; but {beside('loss')}"
    lead = scores["balanced_accuracy"] - scores["baseline_balanced_accuracy"]
    if lead <= _ERRORS * scores["balanced_accuracy_se"] * math.sqrt(group_size):
        return False, found
    if accuracy > high:
        return True, ""
    # Personal models can have that lead by guessing in their own clients' proportions.
    return None if personalised else True, found


def _likely_cause(
    rows: list[Metrics], scores: Metrics, setup: Setup, data: FederatedData | Census
) -> str:
    config, losses = setup.config, [row["train_loss"] for row in rows if "train_loss" in row]
    no_signal = "The inputs may say nothing about the target, or the test samples may be too few."
    if not losses or members_of(config.model)[0].task:  # train.* may not apply
        return f"{no_signal} More data or more rounds may help."
    if not config.train.lr:
        return "The cause is train.lr=0."
    if scale := scale_of_inputs(setup, data):
        return scale
    if config.faults.clients and config.aggregator.name == "mean":
        return "The likely cause is the wrong updates of faults.clients. Try aggregator=median."
    if isinstance(config.privacy, ClientPrivacy) and config.privacy.noise:
        return (
            "The likely cause is the privacy noise, which needs many clients in a round to average "
            "out. Try a lower privacy.clip, or more clients."
        )
    if config.protects_records and getattr(config.privacy, "noise") != 0:  # noqa: B009
        return (
            "The likely cause is the privacy noise, which needs large batches to average out. Try "
            "a larger train.batch_size, a lower train.lr, or a smaller model."
        )
    blind = _blind_loss(setup)
    if setup.classes:
        blown_up = max(losses) > _BLOWN_UP * blind
    else:  # train_loss may be in other units than the scores
        blown_up = scores.get("rmse", 0) > _BLOWN_UP * scores.get("baseline_rmse", 0) > 0
    if blown_up:
        return f"The likely cause is too large a step: try a train.lr below {config.train.lr:g}."
    if setup.classes and scores.get("loss", 0) > max(blind, 2 * losses[-1]):
        return f"It fits its training samples far better than new ones. {no_signal}"
    return f"{no_signal} Otherwise, try more rounds or another train.lr."


def _blind_loss(setup: Setup) -> float:
    """Return the cross-entropy of giving every class the same probability."""
    return math.log(max(len(setup.classes), 2))
