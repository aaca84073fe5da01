import numpy as np
import pytest
import torch

import fedlab
from experiments.recipes.stackelberg import tasks, training
from experiments.recipes.stackelberg.training import ARMS, FASTER_HEAD, SHARED, Training
from tests.helpers import RECIPES
from tests.tables import one_file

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
