import numpy as np
import pytest
from sklearn.datasets import load_digits

from fedlab import InputError
from fedlab.composing.federated import compose
from fedlab.tasks.lookup import load_data
from tests.helpers import saved


def load(*keys):
    return load_data(compose(keys))


def numbered(count, **arrays):
    """Each sample's input is its own row number."""
    return saved({"x": np.arange(count), "y": np.arange(count) % 5, **arrays})


def rows(data, split):
    return data.splits[split].x[:, 0].int().tolist()


@pytest.mark.parametrize("partition", ["iid", "dirichlet", "classes"])
def test_the_splits_are_disjoint_and_complete_and_keep_their_labels(partition):
    data = load(*numbered(500), f"partition={partition}", "data.validation=0.25")
    assert sorted(row for split in data.splits for row in rows(data, split)) == list(range(500))
    assert len(rows(data, "test")) == 100
    assert len(rows(data, "val")) == pytest.approx(100, abs=5)
    for split, shards in data.splits.items():
        assert shards.y.tolist() == [row % 5 for row in rows(data, split)]


def test_a_clients_test_samples_are_of_its_own_classes():
    data = load("partition=classes", "partition.per_client=2")
    train, test = (data.splits[split].class_counts(10) for split in ("train", "test"))
    assert ((train > 0) == (test > 0)).all()


def test_one_sample_of_a_class_and_a_client_of_one_sample():
    data = load(*numbered(5, y=[0, 0, 0, 1, 1], client=list("aaaab")), "data.test=0.25")
    assert [data.splits[split].sizes.tolist() for split in ("train", "test")] == [[3, 1], [1, 0]]
    assert not set(rows(data, "train")) & set(rows(data, "test"))
    assert data.notes == [
        "These clients have no test samples, and no score: b.",
        "No score says anything of these classes, which have no test sample: 0.",
    ]


def test_data_that_names_its_clients_is_split_that_way():
    keys = numbered(6, client=[10, 2, 10, 2, 2, 7], x_test=[9], y_test=[0])
    data = load(*keys)
    assert (data.clients, data.partition) == (["2", "7", "10"], "natural")
    assert (rows(data, "train"), data.splits["train"].sizes.tolist()) == (
        [1, 3, 4, 5, 0, 2],
        [3, 1, 2],
    )
    with pytest.raises(InputError, match="the data names 3 clients"):
        load(*keys, "clients=2")
    assert load(*keys, "clients=2", "partition=iid").splits["train"].sizes.tolist() == [3, 3]


@pytest.mark.parametrize(("classes", "each"), [(100, 10), (41, 5), (10, 4), (2, 2)])
def test_the_clients_hold_all_classes_between_them(classes, each):
    keys = (*numbered(2000, y=np.arange(2000) % classes), "partition=classes")
    train, test = (shards.class_counts(classes) for shards in load(*keys).splits.values())
    assert (train > 0).sum(0).tolist() == [each] * 10
    assert train.any(1).all()
    assert test.sum() == pytest.approx(400, abs=classes / 2)


def test_too_few_classes_for_each_client_are_refused():
    with pytest.raises(InputError, match=r"hold only 4 of the 5 classes\. Raise it to 3"):
        load(*numbered(100), "clients=2", "partition=classes", "partition.per_client=2")


def test_the_partition_seed_alone_decides_the_split():
    first, same, other = (
        load(*keys).fingerprint()
        for keys in (["seed=1"], ["seed=2", "partition.seed=1"], ["seed=2"])
    )
    assert first == same != other


def test_digits_are_scaled_pooled_and_cut_down():
    whole = load("data.pool=2", "dtype=float64")
    total = sum(float(shards.x.sum()) for shards in whole.splits.values())
    assert whole.input_shape == (1, 4, 4)
    assert total == pytest.approx(load_digits().data.sum() / 16 / 4)
    small = load("data.max_train=100", "data.max_test=30")
    assert [int(shards.sizes.sum()) for shards in small.splits.values()] == [100, 30]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("clients=1500", "more than the 1438 training samples"),
        ("clients=100000000000", "more than the 1797 samples"),
        ("partition=natural", "needs data that names its clients"),
        ("data.pool=3", "sides it divides"),
        ("data.validation=0.0001", r"Raise data\.validation"),
        ("data.test=0.0001", r"Raise data\.test"),
    ],
)
def test_an_impossible_split_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load(keys)
