import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.recipes.searching import Axis, geometric, widening_search

WHOLE_NUMBERS = Axis([-1, 0, 1], range(-9, -1), range(2, 10))


@given(st.integers(-8, 8), st.integers(-8, 8))
def test_it_finds_a_minimum_outside_the_first_grid_and_tries_each_point_once(a, b):
    asked = []

    def losses(points):
        asked.extend(points)
        return [(x - a) ** 2 + (y - b) ** 2 for x, y in points]

    found = widening_search(losses, WHOLE_NUMBERS, WHOLE_NUMBERS)
    assert (found.best, found.unfinished) == ((a, b), False)
    assert {(a - 1, b), (a + 1, b), (a, b - 1), (a, b + 1)} <= set(asked)
    assert len(set(asked)) == len(asked) == (abs(a) + 3) * (abs(b) + 3)


@pytest.mark.parametrize("diverged", [math.nan, math.inf])
def test_it_goes_down_while_every_rate_diverges(diverged):
    def losses(points):
        return [diverged if rate > 0.002 else -rate for (rate,) in points]

    assert widening_search(losses, geometric([10, 1])).best == pytest.approx((0.001,))


def test_a_plateau_ends_it_and_an_endless_slope_is_reported():
    flat = widening_search(lambda points: [-min(r, 16) for (r,) in points], geometric([1, 4]))
    assert (flat.best, list(flat.losses)) == ((16,), [(1,), (4,), (16,), (64,)])
    assert not flat.unfinished
    assert widening_search(lambda points: [-r for (r,) in points], geometric([1, 4])).unfinished


def test_a_single_value_is_not_widened():
    assert widening_search(lambda points: [1.0], geometric([3])) == ((3,), {(3,): 1}, False)
