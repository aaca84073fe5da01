"""`compare --select`: the choice among settings, on validation scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fedlab.config import catalog
from fedlab.core.metrics import HIGHER_IS_BETTER, bare_name
from fedlab.support.errors import InputError, listing, suggest
from fedlab.sweeps.grouping import TUNED, Group, identity, matches
from fedlab.sweeps.labels import label

_NEVER_TUNED = ("method.name", "method.factory", "protocol")
_VALIDATION = ("val_", "partial_val_")
_OWN_TEST_SETS = ("fashion_mnist", "mnist", "cifar10")  # no seed validates on a row of these


def select(
    groups: list[Group], metric: str, direction: str | None, tuned: Sequence[str], notes: list[str]
) -> list[Group]:
    """Return one group for each set of rivals, which are groups that differ in `tuned` keys."""
    if not metric.startswith(_VALIDATION):
        raise InputError(f"--select {metric} would tune on test data. Use val_{metric}.")
    for pattern in set(tuned) - set(TUNED):
        if not any(matches(key, [pattern]) for group in groups for key in group.settings):
            raise InputError(
                f"--tune {pattern} matches no key.{suggest(pattern, groups[0].settings)}"
            )
    rivals = defaultdict(list)
    for group in groups:
        _require_metric(group, metric)
        fixed = {
            k: v for k, v in group.settings.items() if k in _NEVER_TUNED or not matches(k, tuned)
        }
        if not group.failed and not group.unfinished:
            rivals[identity(fixed)].append(group)
    if barred := [label(g, groups) for g in groups if g.failed or g.unfinished]:
        why = "These settings did not complete on every seed, so they cannot be selected"
        notes.append(f"{why}: {listing(barred)}.")
    if not rivals:
        raise InputError(notes[-1])
    sign = 1 if _higher_is_better(groups, metric, direction) else -1
    choices = [_choose(each, metric, sign) for each in rivals.values()]
    counts = listing((f"{_method_of(each[0])}: {len(each)}" for each in rivals.values()), 30)
    notes.append(
        f"Settings were chosen by the {'highest' if sign > 0 else 'lowest'} {metric}, each seed's "
        f"without seeing its test rows. The numbers of settings tried were {counts}."
    )
    if edges := [e for each, chosen in zip(rivals.values(), choices) for e in _edges(each, chosen)]:
        notes.append(
            "These chosen values lie at the edge of their grids, so a better one may lie beyond: "
            f"{listing(dict.fromkeys(edges), 100)}."
        )
    return [_merged(chosen, groups, notes) for chosen in choices]


def _edges(rivals: list[Group], chosen: dict[int, Group]) -> Iterator[str]:
    """Yield the chosen numbers that are the least or the most of those tried. 0 is no edge."""
    for winner in chosen.values():
        for key, value in winner.settings.items():
            tried = {g.settings[key] for g in rivals if type(g.settings.get(key)) in (int, float)}
            if value and len(tried) > 1 and value in (min(tried), max(tried)):
                yield f"{_method_of(winner)} {key}={value}"


def _require_metric(group: Group, metric: str) -> None:
    if group.has(metric):
        return
    names = [name for name in group.first.metrics if name.startswith(_VALIDATION)]
    advice = f"They have {listing(names)}." if names else "Run with data.validation=0.2."
    if not names and catalog.is_single_node(group.settings["method.name"]):
        advice = "That method reports no validation score, so leave out --select."
    raise InputError(f"The runs of {group.settings['method.name']} have no {metric}. {advice}")


def _higher_is_better(groups: list[Group], metric: str, direction: str | None) -> bool:
    if direction not in (None, "min", "max"):
        raise InputError(f"--direction should be min or max, not {direction}.")
    name = metric.removeprefix("partial_").removeprefix("val_")
    known = [group.first.summary.get("higher_is_better", {}) for group in groups]
    declared = (own.get(metric, own.get(bare_name(metric))) for own in known)
    given = None if direction is None else direction == "max"
    answers = {HIGHER_IS_BETTER.get(name), given, *declared} - {None}
    if not answers:
        raise InputError(
            f"It is not known whether a high or a low {metric} is better. Add --direction max or "
            f"--direction min, or declare it in your strategy: higher_is_better = "
            f'{{"{metric}": False}}.'
        )
    if len(answers) > 1:
        culprit = f"--direction {direction} contradicts" if direction else "These runs disagree on"
        raise InputError(f"{culprit} the declared direction of {metric}.")
    return bool(answers.pop())


def _choose(rivals: list[Group], metric: str, sign: int) -> dict[int, Group]:
    """Return the best rival for each seed.

    One seed's validation rows are another's test rows, unless both have the same test set. Only
    such seeds choose together, by their mean.
    """
    together = defaultdict(list)
    for seed in sorted({seed for group in rivals for seed in group.runs}):
        together[_test_set_of(rivals, seed)].append(seed)
    chosen: dict[int, Group] = {}
    for seeds in together.values():
        present = [group for group in rivals if group.runs.keys() & seeds]
        shared = [seed for seed in seeds if all(seed in group.runs for group in present)]
        if not shared:
            raise _no_shared_seed(rivals)
        best = present[int(np.argmax([sign * g.scores(metric, shared).mean() for g in present]))]
        chosen |= {seed: best for seed in seeds if seed in best.runs}
    if not set.intersection(*(set(group.runs) for group in rivals)):
        raise _no_shared_seed(rivals)
    return dict(sorted(chosen.items()))


def _no_shared_seed(rivals: list[Group]) -> InputError:
    name = _method_of(rivals[0])
    return InputError(f"The settings of {name} share no seed, so none can be called the best.")


def _test_set_of(rivals: list[Group], seed: int) -> str:
    if all(group.settings.get("data.name") in _OWN_TEST_SETS for group in rivals):
        return "the data's own"
    first, *others = (group.held_out[seed] for group in rivals if seed in group.runs)
    if not all(first.has_samples_of(other) or first.split == other.split for other in others):
        raise InputError(
            f"The settings of {_method_of(rivals[0])} have different test rows on seed {seed}, so "
            "one's validation rows may be another's test rows. Tune no key that changes the split. "
            "If some runs are from release 0.1.0, run the sweep again with all of its values."
        )
    return first.digest or first.split


def _merged(chosen: dict[int, Group], everyone: list[Group], notes: list[str]) -> Group:
    """A key on which the seeds' choices differ gets all their values, with commas between."""
    winners = [group for group in everyone if any(group is each for each in chosen.values())]
    settings = {}
    for key in dict.fromkeys(key for group in winners for key in group.settings):
        values = {identity(g.settings.get(key)): g.settings.get(key) for g in winners}
        texts = (each if isinstance(each, str) else text for text, each in values.items())
        settings[key] = ",".join(texts) if len(values) > 1 else winners[0].settings.get(key)
    if len(winners) > 1:
        seeds = (listing((str(s) for s, g in chosen.items() if g is own), 30) for own in winners)
        each = (f"{label(own, everyone)} by seed {named}" for own, named in zip(winners, seeds))
        notes.append(f"The seeds chose different settings: {'; '.join(each)}.")
    runs = {seed: group.runs[seed] for seed, group in chosen.items()}
    return Group(settings, runs, {seed: group.held_out[seed] for seed, group in chosen.items()})


def _method_of(group: Group) -> str:
    own = group.settings.get("method.factory", "").rpartition("@")[0].replace(".py:build", "")
    return own or group.settings["method.name"]
