"""Filler rows, and rows in other orders."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from centralized.ha_imvc import HAIMVC, make_missing
from centralized.ha_imvc.fillers import find_fillers
from centralized.ha_imvc.matching import find_ids
from centralized.ha_imvc.views import read_views
from fedlab import InputError

RNG, CLASSES = np.random.default_rng(0), np.arange(150) % 3
WHOLE = [5 + 3 * np.eye(3, d)[CLASSES] + RNG.standard_normal((150, d)) / 2 for d in (6, 4)]
VIEWS = make_missing(WHOLE, 0.3, random_state=0)
FILLERS = {
    "zeros": lambda x: 0.0,
    "a code": lambda x: -999,
    "a half": lambda x: 0.5,
    "the mean": lambda x: np.nanmean(x, 0),
    "the median": lambda x: np.nanmedian(x, 0).round(1),
    "two codes": lambda x: np.where(np.arange(len(x)) % 2, 0, -1)[:, None],
    "the class's mean": lambda x: np.array([np.nanmean(x[c::3], 0) for c in range(3)])[CLASSES],
}
RAW = {
    "scores from 1 to 5": RNG.integers(1, 6, (150, 3)),
    "flags": RNG.random((150, 12)) < 0.5,
    "counts": RNG.poisson(1.5, (150, 8)),
    "two columns": RNG.standard_normal((150, 2)),
}


def model(**options):
    return HAIMVC(3, max_iter=1, random_state=0, **options)


def filled(x, how):
    return np.where(np.isnan(x), FILLERS[how](x), x)


@pytest.fixture(scope="module")
def with_nan():
    return model().fit(VIEWS)


@pytest.mark.parametrize("how", FILLERS)
def test_fillers_are_refused_until_they_are_called_missing_and_then_equal_nan(with_nan, how):
    views = [filled(x, how) for x in VIEWS]
    for call in (model().fit, with_nan.predict):
        with pytest.raises(InputError, match=r"view 0 has \d+ rows of .*filler_rows=missing"):
            call(views)
    fitted = model(filler_rows="missing").fit(views)
    np.testing.assert_array_equal(fitted.embedding_, with_nan.embedding_)
    fitted.save("model.safetensors")
    few = HAIMVC.load("model.safetensors").predict([x[:9] for x in views])
    assert few.tolist() == with_nan.labels_[:9].tolist()


def test_rows_that_are_called_observed_are_kept():
    fitted = model(filler_rows="observed").fit([filled(x, "zeros") for x in VIEWS])
    assert (fitted.sample_weights_ == 1).all()


def test_one_new_sample_with_zeros_is_refused_though_the_fit_had_none(with_nan):
    with pytest.raises(InputError, match="view 1 has 1 rows of"):
        with_nan.predict([WHOLE[0][:1], np.zeros((1, 4))])


@pytest.mark.parametrize("how", ["zeros", "a code", "the mean"])
@pytest.mark.parametrize("kind", RAW)
def test_fillers_are_found_in_coarse_and_narrow_views(kind, how):
    gaps = np.arange(150) % 4 == 0
    x = filled(np.where(gaps[:, None], np.nan, RAW[kind]), how)
    np.testing.assert_array_equal(find_fillers(read_views([x, WHOLE[0]], None))[0], x[:1])


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_repeat_by_nature_are_no_fillers(seed):
    rng = np.random.default_rng(seed)
    levels = np.eye(5)[rng.choice(5, 900, p=[0.6, 0.2, 0.1, 0.07, 0.03])]
    views = [
        *(rng.random((900, d)) < p for d, p in ((2, 0.5), (4, 0.1), (30, 0.05), (200, 0.02))),
        *(rng.poisson(mean, (900, d)) for mean, d in ((0.3, 1), (2, 1), (0.3, 6), (20, 2))),
        *(levels, levels[:, 1:], rng.integers(1, 6, (900, 3))),
        rng.normal(50, 15, (900, 1)).round(),
        rng.standard_normal((900, 3)).round(1),
        rng.standard_normal((9, 5))[rng.integers(0, 9, 900)],  # a row for each hospital
    ]
    assert [len(own) for own in find_fillers(read_views(views, None))] == [0] * len(views)


@pytest.mark.parametrize("name", ["iris", "wine", "digits", "breast_cancer", "diabetes"])
def test_scikit_learns_tables_hold_no_fillers_even_with_copies_of_a_sample(name):
    x = getattr(datasets, f"load_{name}")().data
    views = np.array_split(np.vstack([x, x[[0] * 30]]), 2, axis=1)
    assert not any(map(len, find_fillers(read_views(views, None))))


def frames(ids, columns=("patient", "patient")):
    """The second is shuffled, and has no rows for its missing samples."""
    a, b = (pd.DataFrame(x).add_prefix("x") for x in VIEWS)
    b = b.assign(**{columns[1]: ids}).dropna().sample(frac=1, random_state=0)
    return [a.assign(**{columns[0]: ids}), b.reset_index(drop=True)]


@pytest.mark.parametrize(
    ("ids", "columns"),
    [
        ([f"P{n:03}" for n in range(150)], ("patient", "patient")),
        (np.arange(150), ("patient", "Subject ID")),
        (7 * np.arange(150.0) + 1000, ("nummer", "nummer")),
        ([f"TCGA-{n}" for n in range(150)], ("barcode", "Unnamed: 0")),
    ],
)
def test_frames_are_matched_by_their_identifiers(with_nan, ids, columns):
    fitted = model().fit(views := frames(ids, columns))
    np.testing.assert_allclose(fitted.embedding_, with_nan.embedding_, atol=1e-9)
    assert fitted.samples_ == [str(each).removesuffix(".0") for each in ids]
    fitted.save("model.safetensors")
    again = HAIMVC.load("model.safetensors").predict([views[0][::-1], views[1]])
    assert again.tolist() == fitted.labels_[::-1].tolist()


def test_frames_that_cannot_be_matched_are_refused():
    with pytest.raises(InputError, match="in view 0 it is missing or repeated"):
        model().fit(frames(np.arange(150) // 2))
    a, b = frames([f"P{n:03}" for n in range(150)])
    with pytest.raises(InputError, match="Spell them alike"):
        model().fit([a, b.assign(patient=b.patient.str.lower())])
    with pytest.raises(InputError, match="no mask fits"):
        model().fit([a, b], mask=np.ones((150, 2)))


def test_a_row_number_yields_to_an_identifier_and_two_identifiers_must_agree():
    up, other = list(range(40)), RNG.permutation(40).tolist()
    tables = {"a": {"id": up, "patient": up}, "b": {"id": up, "patient": other}}
    assert find_ids(tables, "") == {"a": "patient", "b": "patient"}
    tables = {
        "a": {"sample": [100 + n for n in up], "patient": up},
        "b": {"sample": [100 + n for n in up], "patient": other},
    }
    with pytest.raises(InputError, match="pair the views' rows differently"):
        find_ids(tables, "")


def test_measurements_are_not_taken_for_identifiers():
    def table():
        ranks = {f"rank {n}": RNG.permutation(60) for n in range(5)}
        days = [f"2024-03-{day:02}" for day in RNG.integers(1, 29, 60)]
        assay = {"batch_id": RNG.integers(1, 13, 60), "case": RNG.integers(0, 2, 60), "day": days}
        return ranks | assay | {"age": RNG.integers(20, 80, 60), "sex": RNG.choice(["f", "m"], 60)}

    assert find_ids({"a": table(), "b": table()}, "") == {}
    incomes = {name: {"income": RNG.choice(400, 60, replace=False)} for name in "ab"}
    assert find_ids(incomes, "") == {}
