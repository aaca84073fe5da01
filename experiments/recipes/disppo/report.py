"""DisPPO's tables and charts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from centralized.disppo import DisPPOConfig, DisPPOTrainer, Evaluation
from centralized.disppo.problems import Problem
from centralized.training.completions import text_of
from experiments.recipes.disppo import planted
from experiments.recipes.post_training import figures
from experiments.recipes.post_training.recipe import START
from fedlab.core.findings import Table
from fedlab.core.intervals import estimate
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.report import plots
from fedlab.support.spreadsheets import csv_text

Found = Mapping[str, Sequence[Mapping[str, Any]]]  # by arm, a part for each seed
TITLES = {
    "disppo": "DisPPO",
    "ppo": "Scalar PPO",
    "grpo": "GRPO",
    "dapo": "DAPO",
    START: "The start",
}
_EXAMPLES, _MOST_LABELS = 12, 32


def outcome(
    opening: str,
    found: Found,
    laws: Found,
    test: Sequence[Problem],
    settings: DisPPOConfig,
    notes: list[str],
    shows_samples: bool,
) -> Outcome:
    samples = found[START][0]["sampled"]["correct"].shape[1]
    ks = sorted({*(2**n for n in range(samples.bit_length())), samples})
    columns = [*(f"pass@{k}" for k in ks), "Greedy"]
    scores = {
        arm: [*(_pass_at(found[arm], "sampled", k) for k in ks), _pass_at(found[arm], "greedy", 1)]
        for arm in TITLES
        if arm in found
    }
    rows = [[TITLES[arm], *map(figures.shown, own)] for arm, own in scores.items()]
    for arm, name in (("ppo", "scalar PPO"), (START, "the start")):
        gaps = np.subtract(scores["disppo"], scores[arm])
        rows.append([f"DisPPO minus {name}", *(figures.shown(gap, "+.3f") for gap in gaps)])
    tables = [Table("Test problems solved", ["Arm", *columns], rows)]
    metrics = {
        f"{'' if arm == 'disppo' else arm + '_'}pass_at_{ks[place]}": own[place].mean()
        for arm, own in scores.items()
        for place in ((0, len(ks) - 1) if arm == "disppo" else (0,))
    }
    histories = {TITLES[arm]: [p["history"] for p in found[arm]] for arm in scores if arm != START}
    curves = {TITLES[arm]: (ks, np.transpose(own[:-1])) for arm, own in scores.items()}
    charts = {
        "pass@k on the test problems": plots.bands("k", "pass@k", curves, xticks=ks),
        "Reward in training": figures.training_curves(histories, "reward", "reward"),
        "The critic's error, before it learns from the samples": _errors(histories, settings),
    }
    if laws:
        distances = {
            arm: np.array([planted.distances(p) for p in own]) for arm, own in laws.items()
        }
        cells = [
            [TITLES[arm], *(estimate(w, ".3f") for w in own.T)] for arm, own in distances.items()
        ]
        title = "Two prompts with one mean return: the critic's Wasserstein distance from each"
        tables.append(Table(title, ["Critic", "Always 0.5", "0 or 1, by a fair coin"], cells))
        metrics["two_peaks_distance"] = distances["disppo"][:, 1].mean()
        charts["Two prompts with one mean return, at the first seed"] = _laws(laws)
    if shows_samples:
        tables.append(_examples(found, test))
    for kind, (tokens, quantiles) in found["disppo"][0]["traces"].items():
        tokens = tokens if shows_samples else [""] * len(tokens)
        charts[f"The predicted return along a {kind} answer"] = _trace(tokens, quantiles)
    notes += _cautions(found)
    text = (
        f"{opening}, tested on {len(test):,} others with {samples} samples of each at temperature "
        "1. The arms share their start, problems, number of samples and learning rate, and none "
        f"is tuned. In PPO's first {settings.critic_warmup} steps only the critic learns. "
        f"{figures.about_intervals(len(found[START]))}"
    )
    return Outcome(text, metrics, tables, charts)


def traces(
    trainer: DisPPOTrainer, test: Sequence[Problem], sampled: Mapping[str, Any]
) -> dict[str, Any]:
    """The quantiles along the first right and the first wrong sample, of one problem if it can."""
    correct, policy, found = sampled["correct"], trainer.policy, {}
    place = int(np.argmax(correct.any(1).astype(int) + (correct.any(1) & ~correct.all(1))))
    for kind, chosen in (("right", correct[place]), ("wrong", ~correct[place])):
        if chosen.any():
            text = sampled["completions"][place][chosen.argmax()]
            tokens = policy.tokenizer.encode(text, add_special_tokens=False)
            tokens = tokens[: trainer.config.max_tokens - 1]
            quantiles = trainer.return_quantiles(test[place].row(policy)["prompt"], tokens)
            found[kind] = [policy.tokenizer.decode([token]) for token in tokens], quantiles.numpy()
    return found


def answers_csv(found: Found, tests: Sequence[Sequence[Problem]], seeds: Sequence[int]) -> str:
    rows = [
        [arm, seed, text_of(problem.question), problem.solution, kind, text, int(is_right)]
        for arm, parts in found.items()
        for seed, test, part in zip(seeds, tests, parts)
        for kind in ("greedy", "sampled")
        for problem, texts, marks in zip(test, part[kind]["completions"], part[kind]["correct"])
        for text, is_right in zip(texts, marks)
    ]
    return csv_text(
        [["arm", "seed", "question", "solution", "decoding", "reply", "correct"], *rows]
    )


def _pass_at(parts: Sequence[Mapping[str, Any]], kind: str, k: int) -> Any:
    return figures.units([Evaluation(**part[kind]).each_at(k) for part in parts])


def _examples(found: Found, test: Sequence[Problem]) -> Table:
    arms = (START, "ppo", "disppo")

    def reply(arm: str, place: int) -> str:
        own = found[arm][0]["sampled"]
        verdict = "right" if own["correct"][place, 0] else "wrong"
        return f"{own['completions'][place][0][:300]} ({verdict})"

    rows = [
        [text_of(each.question)[:200], each.solution[-300:], *(reply(arm, n) for arm in arms)]
        for n, each in enumerate(test[:_EXAMPLES])
    ]
    return Table(
        "The first test problems", ["Question", "Solution", *(TITLES[a] for a in arms)], rows
    )


def _errors(histories: Mapping[str, Any], settings: DisPPOConfig) -> str:
    """Beside a critic that reads nothing. A return of 0 or 1 has the variance p (1 - p)."""
    blind = [
        [row | {"value_error": row["reward"] * (1 - row["reward"])} for row in history]
        for history in histories[TITLES["disppo"]]
    ]
    more = {"The step's mean as V": blind} if (settings.gamma, settings.beta) == (1, 0) else {}
    return figures.training_curves({**histories, **more}, "value_error", "mean of (return - V)²")


def _cautions(found: Found) -> list[str]:
    notes, steps = [], [row for part in found["disppo"] for row in part["history"]]
    if not any(row["reward"] for row in steps):
        notes.append(
            "No sample was right in training, so nothing was learned: see method.warm_start."
        )
    for arm, parts in found.items():
        if (cut := np.mean([~part["sampled"]["ended"] for part in parts])) > 0.05:
            notes.append(f"{TITLES[arm]}: {cut:.0%} of the test's samples reach method.max_tokens.")
    return notes


@plots.as_svg
def _laws(laws: Found) -> Axes:
    axes = plots.new_axes("level", "return", whole_numbers=False)
    for name, label, colour in (("gamble", "0 or 1", "C0"), ("sure", "always 0.5", "C1")):
        law, own = planted.LAWS[name], laws["disppo"][0][name]
        edges = np.linspace(0, 1, len(law) + 1)
        axes.stairs(law, edges, baseline=None, color=colour, alpha=0.4, label=f"{label}: the truth")
        levels = (np.arange(len(own)) + 0.5) / len(own)
        axes.plot(levels, own, ".", color=colour, label=f"{label}: quantiles")
        axes.plot(0.5, laws["ppo"][0][name][0], "x", color=colour, ms=9, label=f"{label}: scalar")
    axes.legend(fontsize=8, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


@plots.as_svg
def _trace(tokens: Sequence[str], quantiles: Any) -> Axes:
    axes = plots.new_axes("after the token", "level")
    extent = (-0.5, len(quantiles) - 0.5, 0, 1)
    image = axes.imshow(
        quantiles.T,
        origin="lower",
        aspect="auto",
        extent=extent,
        vmin=0,
        vmax=1,
        interpolation="none",
    )
    axes.figure.colorbar(image, ax=axes, label="quantile of the return")
    if len(tokens) <= _MOST_LABELS:
        labels = ["".join(filter(str.isprintable, token))[:12] for token in tokens]
        turn = 90 * (len(tokens) > 6)
        axes.set_xticks(range(len(quantiles)), ["(prompt)", *labels], rotation=turn, fontsize=8)
    return axes
