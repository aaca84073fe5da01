from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import fedlab
from experiments.recipes.stackelberg import tasks, training
from experiments.recipes.stackelberg.training import ARMS, FASTER_HEAD, SHARED, Training
from fedlab.composing.recipes import compose_any, recipe_for
from tests.helpers import RECIPES
from tests.tables import as_csv, one_file

DIABETES = tasks.bundled(0)["diabetes, own units"]


def test_the_grids_values_are_the_discounted_sums_of_its_walk():
    task, values = tasks.grid_walk(1), torch.zeros(256, 1)
    after = torch.cdist(task.x_next, task.x).argmin(1)
    for _ in range(200):
        values = (
            (task.rewards + 0.9 * values[after]).view(64, 4).mean(1).repeat_interleave(4)[:, None]
        )
    torch.testing.assert_close(values, task.y, atol=1e-4, rtol=0)


def test_a_start_does_not_depend_on_its_company():
    together, alone = (
        training.train(DIABETES, ARMS[FASTER_HEAD], (0.003, 0.01), Training(steps=20), 0, starts)
        for starts in ([0, 1, 2], [2])
    )
    torch.testing.assert_close(together[..., 2:], alone, rtol=1e-4, atol=0)


def test_the_search_finds_the_best_shared_rate_of_the_whole_grid():
    options, rates = Training(steps=15, tuning_repeats=2, repeats=2), 10 ** (np.arange(-32, 13) / 8)
    scores = [
        float(training.train(DIABETES, ARMS[SHARED], (r, r), options, 0, [0, 1])[-1, 0].mean())
        for r in rates
    ]
    best = rates[np.argmin(scores)]
    assert training.tuned(DIABETES, SHARED, options, 0)["rates"] == pytest.approx((best, best))


@pytest.mark.parametrize(
    ("inputs", "targets", "arm"), [(1e-3, 1, "Faster body"), (1, 1e4, FASTER_HEAD)]
)
def test_the_search_follows_the_bodys_rate_out_of_the_first_grid(inputs, targets, arm):
    """Small inputs call for a high rate in the body, and large targets for a low one."""
    task = replace(DIABETES, x=inputs * DIABETES.x, scale=targets)
    options = Training(steps=8, tuning_repeats=1, repeats=1)
    wide, narrow = (training.tuned(task, arm, options, 0, widen) for widen in (True, False))
    assert not 1e-4 <= wide["rates"][0] <= 32
    bodies, heads, scores = np.array(wide["tried"]).T
    assert bodies.min() < wide["rates"][0] < bodies.max()
    assert heads.min() < wide["rates"][1] < heads.max()
    assert scores.min() < min(score for *_, score in narrow["tried"])


def test_a_users_table_is_tuned_for_and_each_arm_keeps_to_its_rates(no_drawing):
    one_file()
    keys = ("data.path=all.csv", "data.label=stay", "data.ignore=[outcome]", "workers=1")
    result = fedlab.run(*RECIPES["stackelberg"], *keys)
    rows = {row[0]: row[1:] for row in result.summary["tables"][1]["rows"]}
    ratios = [float(rows[arm][1]) / float(rows[arm][0]) for arm in list(ARMS)[:3]]
    assert ratios[1] > ratios[0] == 1 > ratios[2]
    assert result.metrics["objective"] < 0.5  # that of predicting the mean
    assert float(rows[SHARED][2].split()[0]) == round(result.metrics["shared_objective"], 4)


def test_a_huge_objective_is_a_divergence_and_no_result(monkeypatch):
    tuned = training.tuned

    def diverging(*arguments):
        found = tuned(*arguments)
        return found | {"scores": found["scores"] + 1e12}

    monkeypatch.setattr(training, "tuned", diverging)
    with pytest.raises(fedlab.RunError, match="tuned rates diverge"):
        fedlab.run(*RECIPES["stackelberg"], "workers=1")


def own_task(*keys):
    config = compose_any(["method=stackelberg", "data.path=own.csv", "data.label=y", *keys])
    return recipe_for("stackelberg")(config).tasks["your data"]


def test_a_users_table_is_read_and_split_as_for_the_federated_methods():
    """The target is the same in all five rows of a ward, so it shows where each ward went."""
    rng = np.random.default_rng(0)
    wards = np.repeat(rng.standard_normal(30).round(4), 5)
    rows = [[f"Бокс {n // 5}", rng.standard_normal(), y] for n, y in enumerate(wards.tolist())]
    for row in rows[:130:10]:
        row[1] = -999
    text = as_csv(rows, ["ward", "dose", "y"])
    Path("own.csv").write_bytes(text.partition("\n")[2].encode("cp1251"))
    keys = ("data.encoding=windows-1251", "data.columns=[ward,dose,y]", "data.missing_codes=[-999]")
    task = own_task(*keys, "data.group=ward")
    sides = [y.flatten().tolist() for y in (task.y, *(y for _, y in task.held_out))]
    assert (len(sides), sum(map(len, sides))) == (3, 150)
    assert sum(len(set(side)) for side in sides) == 30
    assert len(task.x[:, 0].round(decimals=1).unique()) > 20  # -999 would squeeze the doses

    Path("later.csv").write_bytes(b"".join(Path("own.csv").read_bytes().splitlines(True)[130:]))
    Path("own.csv").write_bytes(b"".join(Path("own.csv").read_bytes().splitlines(True)[:130]))
    task = own_task(
        *keys, "data.group=ward", "data.test_file=later.csv", "method.tune_on=objective"
    )
    assert [len(task.y), *(len(y) for _, y in task.held_out)] == [130, 20]


@pytest.mark.parametrize("name", ["diabetes, own units", "grid values"])
def test_the_rates_follow_the_validation_targets_and_no_test_target(name):
    task, options = tasks.bundled(0, True)[name], Training(steps=10, tuning_repeats=1, repeats=1)

    def rates(spoilt=None):
        own = task
        if spoilt is not None and name == "grid values":
            own = replace(task, y=task.y.where(~task.held_out[spoilt][:, None], -task.y))
        elif spoilt is not None:
            held_out = [(x, -y if n == spoilt else y) for n, (x, y) in enumerate(task.held_out)]
            own = replace(task, held_out=held_out)
        return training.tuned(own, SHARED, options, 0)["rates"]

    assert rates(0) == rates() != rates(1)


def test_a_result_is_shown_as_soon_as_its_part_is_done(no_drawing):
    log = (fedlab.run(*RECIPES["stackelberg"], "workers=1").folder / "run.log").read_text()
    assert log.count("So far: diabetes, own units, ") == len(ARMS)
