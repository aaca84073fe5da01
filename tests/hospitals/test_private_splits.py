"""Under privacy, one more unit leaves all others on their side and with their client."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fedlab
from fedlab import InputError
from fedlab.composing.federated import compose
from fedlab.readers.dataset import OwnData
from fedlab.tasks.lookup import load_data
from tests.helpers import saved

pytestmark = pytest.mark.usefixtures("no_charts")
SCHEMA = """\
classes: [0, 1]
columns: {dose: {range: [0, 9]}, age: {range: [0, 9]}, ward: {categories: [a, east, west]}}
"""
TABLE = ("data=file", "data.path=t.csv", "data.label=y", "data.schema=schema.yaml", "model=linear")
RECORDS, SEEDED = "privacy=records", "privacy.seeded=true"


def rows(count=200, seed=0, **columns):
    rng = np.random.default_rng(seed)
    drawn = {"dose": rng.uniform(0, 9, count).round(3), "age": rng.uniform(0, 9, count).round(3)}
    drawn |= {"ward": rng.choice(["east", "west"], count), "y": rng.integers(0, 2, count)}
    return pd.DataFrame(drawn | {"site": rng.choice(["p", "q"], count), "remark": 1} | columns)


def load(table, *keys, own=None):
    Path("schema.yaml").write_text(SCHEMA)
    table.to_csv("t.csv", index=False)
    return load_data(compose([*TABLE, *keys]), own)


def places(data):
    """Count each sample with its side and its client."""
    found = Counter()
    for split, shards in data.splits.items():
        owners = np.repeat(data.clients, shards.sizes)
        samples = zip(owners, map(tuple, shards.x.tolist()), shards.y.tolist())
        found.update((split, *each) for each in samples)
    return found


def moved(table, more, *keys, at=0, sides=("train", "val", "test")):
    """Return how many of the table's rows lose their place when `more` are put in among them."""
    before = places(load(table, *keys))
    after = places(load(pd.concat([table[:at], more, table[at:]]), *keys))
    return sum(count for place, count in (before - after).items() if place[0] in sides)


CLIENTS = [
    "data.client=site",
    "partition=iid clients=3",
    "partition=dirichlet clients=3",
    "partition=classes clients=2",
    "partition=quantity clients=3",
]


@settings(max_examples=25, deadline=None)
@given(
    st.integers(0, 99),
    st.sampled_from(CLIENTS),
    st.sampled_from(["measured", "coarse", "patients"]),
    st.sampled_from(["a", "east"]),
    st.integers(0, 200),
)
def test_one_more_unit_moves_no_other(seed, clients, kind, ward, at):
    table, keys = rows(seed=seed), [RECORDS, "data.validation=0.2", *clients.split()]
    if kind == "coarse":  # many equal rows, with either label
        table[["dose", "age"]] = 4 * (table[["dose", "age"]] > 7)
    more = table[-3 if kind == "patients" else -1 :].assign(ward=ward, remark="seen")
    if kind == "patients":
        table["who"], more["who"] = table.site + (table.index // 3).astype(str), "new"
        more["site"] = "p"
        keys.append("data.group=who")
    assert moved(table, more, *keys, f"seed={seed}", at=at) == 0


@pytest.mark.parametrize("clients", CLIENTS[:3])
def test_as_a_control_the_usual_split_moves_many(clients):
    more = rows(1, 7, remark="seen")
    assert moved(rows(), more, RECORDS, SEEDED, *clients.split()) > 20


def test_one_more_client_moves_no_other_clients_row():
    more, keys = rows(30, 7, site="a", remark="seen", ward="a"), ("privacy=dp", "data.client=site")
    assert moved(rows(), more, *keys) == 0
    assert moved(rows(), more, *keys, SEEDED) > 20


def test_equal_arrays_with_other_labels_do_not_take_each_others_places():
    Path("schema.yaml").write_text("classes: [0, 1]")
    y = np.random.default_rng(0).integers(0, 2, 101)

    def found(first):
        data = saved({"x": np.ones((101 - first, 2)), "y": y[first:]})
        return places(load_data(compose([*data, RECORDS, "data.schema=schema.yaml", "clients=2"])))

    assert not found(1) - found(0)


def test_the_shares_are_the_stated_ones_also_where_rows_are_equal_by_nature():
    data = load(rows(6000, dose=1, age=2), RECORDS, "clients=3", "data.validation=0.25")
    for split, share in {"train": 0.6, "val": 0.2, "test": 0.2}.items():
        assert data.sizes[split] == pytest.approx([2000 * share] * 3, rel=0.2)


def test_a_partition_by_classes_still_gives_each_client_its_own():
    data = load(rows(), RECORDS, "partition=classes", "partition.per_client=1", "clients=2")
    for shards in data.splits.values():
        assert sorted((shards.class_counts(2) > 0).tolist()) == [[False, True], [True, False]]


def test_copies_and_patients_stay_on_one_side_and_with_one_client():
    copied = places(load(pd.concat([rows()] * 3), RECORDS, "privacy.score_noise=1"))
    assert list(copied.values()) == [3] * 200
    who = np.arange(200) // 4
    data = load(rows(age=who / 10, who=who), RECORDS, "data.group=who", "data.validation=0.2")
    assert len({(split, client, x[1]) for split, client, x, _ in places(data)}) == 50


def test_a_training_row_takes_its_copy_out_of_an_exact_score_and_not_out_of_a_noisy_one():
    rows(100, 1).to_csv("held.csv", index=False)
    keys, noisy = (RECORDS, "data.test_file=held.csv"), "privacy.score_noise=1"
    assert moved(rows(), rows(100, 1)[:1], *keys) == 1
    assert moved(rows(), rows(100, 1)[:1], *keys, noisy) == 0
    with pytest.raises(InputError, match="100 test samples, 9 are copies"):
        load(pd.concat([rows(), rows(100, 1)[:9]]), *keys, noisy)


@pytest.mark.parametrize("seeded", [(), (SEEDED,)])
def test_a_patient_at_two_sites_is_refused(seeded):
    keys, table = (RECORDS, "data.client=site", "data.group=who", *seeded), rows()
    table["who"] = table.site + (table.index // 4).astype(str)
    assert load(table, *keys).clients == ["p", "q"]
    table.loc[(table.site == "q").idxmax(), "who"] = table.who[table.site == "p"].iloc[0]
    with pytest.raises(InputError, match="same who occurs at several clients"):
        load(table, *keys)


def test_copies_without_a_patient_are_pointed_out_and_refused_if_they_leave_no_test():
    notes = load(pd.concat([rows()] * 3), RECORDS).notes
    assert any("400 samples equal" in n and "Epsilon is for one sample" in n for n in notes)
    rows()[:50].to_csv("held.csv", index=False)
    with pytest.raises(InputError, match=r"50 are copies.*name their patient in data\.group"):
        load(rows(), RECORDS, "data.test_file=held.csv")


def test_a_group_that_was_only_found_decides_nothing():
    unique = rows(patient_id=np.arange(200))
    assert places(load(unique, RECORDS)) == places(load(rows(), RECORDS))
    with pytest.raises(InputError, match=r"the same patient_id.*stated in data\.group"):
        load(rows(patient_id=np.arange(200) // 2), RECORDS)


@pytest.mark.parametrize(
    "key", ["data.time=day", "data.max_train=50", "data.max_test=9", "partition=features"]
)
def test_quotas_and_cuts_are_refused(key):
    with pytest.raises(InputError, match="no sample may decide where another one goes"):
        load(rows(day=np.arange(200)), RECORDS, key)
    assert load(rows(day=np.arange(200)), RECORDS, SEEDED, key).sizes["train"].sum()


def test_a_node_holds_out_no_row_just_because_it_has_no_other():
    def tested(*keys):
        own, some = OwnData(Path("t.csv"), 0, 2), ("clients=2", "data.test=0.001", *keys)
        data = load(rows(20), *some, own=own)
        return 20 - data.sizes["train"].sum()

    assert (tested(RECORDS), tested(RECORDS, SEEDED)) == (0, 1)


@pytest.mark.parametrize("privacy", ["records", "dp"])
def test_a_client_that_has_nothing_to_train_on_does_not_stop_a_run(privacy):
    keys = (f"privacy={privacy}", "data.client=site")
    assert 0 in load(rows(60, site=np.arange(60)), *keys).sizes["train"]
    result = fedlab.run(*TABLE, *keys, "rounds=2", "out=run", quiet=True)
    assert np.isfinite([result.metrics["loss"], result.metrics["epsilon"]]).all()


class Items(torch.utils.data.Dataset):
    def __init__(self, x, noise=None):
        self.x, self.noise = torch.as_tensor(x, dtype=torch.float32), noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index] + (self.noise.normal() if self.noise else 0), index % 2


def test_a_dataset_whose_items_have_no_place_of_their_own_needs_a_test_set():
    def run(data, *keys, **more):
        keys += (
            "data.task=classification",
            "data.classes=2",
            "clients=2",
            "model=linear",
            "rounds=1",
        )
        return fedlab.run(RECORDS, *keys, data=data, quiet=True, **more)

    rng = np.random.default_rng(0)
    series, apart = rng.normal(size=90), rng.normal(size=(80, 8))
    windows = Items(np.lib.stride_tricks.sliding_window_view(series, 8).copy())
    for data, cause in ((windows, "overlapping windows"), (Items(apart, rng), "drawn at random")):
        with pytest.raises(InputError, match=cause):
            run(data)
        assert run(data, test=Items(rng.normal(size=(20, 8)))).metrics["epsilon"] > 0
    assert run(Items(apart)).metrics["epsilon"] > 0
