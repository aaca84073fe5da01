"""SecAgg+ itself, on plain vectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedlab.core.disclosure import Refusal
from fedlab.wire.secure import words
from fedlab.wire.secure.party import Party
from fedlab.wire.secure.rounds import answer_step
from fedlab.wire.secure.summing import Unfinished, secure_sum

STEPS = ("share", "mask", "unmask")


class Group:
    """`leaving` maps a client to the first step that it no longer answers."""

    def __init__(self, vectors, threshold, leaving=None, neighbours=20):
        self.vectors, self.leaving, self.seen = vectors, leaving or {}, {s: {} for s in STEPS}
        self.terms = {"cohort": len(vectors), "threshold": threshold}
        self.parties = [Party(client=n, **self.terms) for n in range(len(vectors))]
        self.layout, self.neighbours = (
            {"x": words.Entry(vectors[0].shape, "float64", False)},
            neighbours,
        )
        self.tamper = lambda step, client, answer: answer

    def ask(self, step, questions, check):
        for client, question in questions.items():
            if (
                step not in STEPS[STEPS.index(self.leaving.get(client, step)) :]
                or client not in self.leaving
            ):
                question = (
                    {"layout": self.layout, "letters": question} if step == "mask" else question
                )
                parts = {"x": words.encoded(self.vectors[client], False, len(self.vectors))}
                answer = answer_step(self.parties[client], step, question, parts)
                check(client, answer := self.tamper(step, client, answer))
                self.seen[step][client] = answer.copy()
                yield client, answer

    def sum(self, **more):
        keys = {party.client: party.keys() for party in self.parties}
        size, options = self.vectors[0].size, self.terms | {"neighbours": self.neighbours}
        total, survivors = secure_sum(keys, size, self.ask, **options, **more)
        return words.decoded(total, self.layout)["x"], survivors


@given(st.lists(st.sampled_from([None, None, *STEPS]), min_size=2, max_size=6), st.integers(0, 99))
def test_the_sum_is_of_those_who_uploaded_or_is_refused(fates, seed):
    vectors = np.random.default_rng(seed).normal(0, 100, (len(fates), 7))
    leaving, threshold = {n: fate for n, fate in enumerate(fates) if fate}, len(fates) // 2 + 1
    group = Group(vectors, threshold, leaving)
    if len(fates) - len(leaving) < threshold:
        with pytest.raises(Unfinished):
            group.sum()
        return
    total, survivors = group.sum()
    assert survivors == [n for n, fate in enumerate(fates) if fate in (None, "unmask")]
    assert abs(total - vectors[survivors].sum(0)).max() < 1e-8


def test_a_large_cohort_talks_to_few_neighbours_and_survives_dropouts():
    vectors = np.random.default_rng(0).normal(size=(30, 5))
    group = Group(vectors, 16, {3: "share", 11: "mask", 12: "unmask"}, neighbours=8)
    total, survivors = group.sum()
    assert {len(letters) for letters in group.seen["share"].values()} == {9}
    assert len(survivors) == 28
    assert abs(total - vectors[survivors].sum(0)).max() < 1e-8


def test_a_masked_upload_looks_like_uniform_noise_and_a_plain_one_does_not():
    def uniformity(upload):
        return stats.chisquare(np.bincount(upload.view(np.uint8), minlength=256)).pvalue

    vectors = np.random.default_rng(0).normal(0, 0.1, (3, 20_000))
    (group := Group(vectors, 2)).sum()
    for vector, upload in zip(vectors, group.seen["mask"].values()):
        assert uniformity(words.encoded(vector, False, 3)) < 1e-100
        assert uniformity(upload) > 1e-7
        assert abs(np.corrcoef(upload.view(np.int64), vector)[0, 1]) < 0.045


def test_no_client_reveals_both_shares_of_another():
    (group := Group(np.ones((5, 3)), 3)).sum()
    party = group.parties[0]
    assert party.unmask([0, 1, 2, 3, 4]) == group.seen["unmask"][0]  # a lost answer is repeated
    with pytest.raises(Refusal, match="in two ways"):
        party.unmask([0, 1, 2, 3])


@pytest.mark.parametrize("survivors", [[0, 1], [0, 0, 0], [0, 7, 8], [1, 2, 3]])
def test_a_client_unmasks_nothing_below_the_threshold(survivors):
    with pytest.raises(Unfinished):
        (group := Group(np.ones((5, 3)), 3)).sum(quorum=6)
    group = Group(np.ones((5, 3)), 3, dict.fromkeys(range(5), "unmask"))
    with pytest.raises(Unfinished):
        group.sum()
    with pytest.raises(Refusal, match="needs 3"):
        group.parties[0].unmask(survivors)


def test_a_wrong_share_is_noticed():
    group = Group(np.ones((3, 3)), 2)
    group.tamper = lambda step, c, answer: (
        answer | {1: "0" * 32} if (step, c) == ("unmask", 0) else answer
    )
    with pytest.raises(Unfinished, match="wrong share"):
        group.sum()


@given(st.lists(st.floats(-1e15, 1e15), min_size=1, max_size=5))
def test_wide_numbers_add_up_however_large_or_small(values):
    total = np.sum([words.encoded(np.array(v), True, 5) for v in values], 0, np.uint64)
    found = words.decoded(total, {"x": words.Entry((), "float64", True)})["x"]
    assert found == pytest.approx(sum(values), abs=1e-11 + 1e-15 * max(map(abs, values)))


@pytest.mark.parametrize("value", [1e9, np.inf, np.nan])
def test_a_number_that_would_wrap_around_is_refused(value):
    with pytest.raises(Refusal, match="too large"):
        words.encoded(np.array([0, value]), False, 3)
