from pathlib import Path

import numpy as np
import pytest

from fedlab import InputError
from fedlab.composing.federated import compose
from fedlab.tasks.lookup import load_data
from tests.helpers import saved

X = np.arange(24).reshape(6, 4) * 10
Y = np.array([0, 1, 2, 2, 1, 0])
CLEAN = {"x": X, "y": Y, "x_test": X[:3], "y_test": Y[:3]}


def load(arrays):
    return load_data(compose([*saved(arrays), "clients=1"]))


def with_labels(y):
    return CLEAN | {"y": y, "y_test": y[:3]}


@pytest.mark.parametrize(
    "arrays",
    [
        CLEAN,
        *(CLEAN | {"x": X.astype(dtype)} for dtype in ("uint8", "float16", ">f8", "float32")),
        CLEAN | {"x": np.asfortranarray(X)},
        {"X_train": X, "y_train": Y, "X_test": X[:3], "Y_test": Y[:3]},
        {"train_x": X, "train_y": Y, "test_x": X[:3], "test_y": Y[:3]},
        *(with_labels(y) for y in (Y * 1.0, Y[:, None], np.eye(3)[Y], Y.astype("uint8"), Y - 1)),
        with_labels(np.array(["ant", "bee ", " cat"])[Y]),
        with_labels(np.array([b"ant", b"bee", b"cat"])[Y]),
    ],
)
def test_ordinary_ways_of_saving_give_the_same_unscaled_data(arrays):
    data = load(arrays)
    assert data.splits["train"].x.tolist() == X.tolist()
    assert [shards.y.tolist() for shards in data.splits.values()] == [Y.tolist(), [0, 1, 2]]


def test_renumbered_labels_and_unused_arrays_are_reported():
    data = load(with_labels(np.array([-1, 5, 10])[Y]) | {"clients": Y})
    assert data.classes == ["-1", "5", "10"]
    assert data.notes == [
        "The array 'clients' in data.npz is unused. Did you mean client?",
        "The model's outputs stand for the labels -1, 5, 10, in this order.",
    ]


def test_a_class_that_only_the_test_set_has_still_counts():
    data = load(CLEAN | {"y_test": [0, 1, 3]})
    assert (len(data.classes), data.splits["test"].y.tolist()) == (4, [0, 1, 3])
    assert data.notes[0] == "These classes have test samples but no training samples: 3."
    assert data.notes[1].endswith("which have no test sample: 2.")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": X, "y": Y}, "no array named x; it holds features, y"),
        ({"x": X, "y": Y, "x_test": X}, "no array named y_test"),
        (CLEAN | {"X": X}, "two arrays stand for x"),
        (CLEAN | {"y": Y[:5]}, "one entry for each of 6 samples"),
        (CLEAN | {"client": Y[:5]}, "client has shape"),
        (CLEAN | {"x_test": X[:3, :2]}, r"shape \(4,\), one of x_test \(2,\)"),
        (CLEAN | {"x": np.where(X == 90, np.nan, X)}, r"x\[2, 1\] is nan"),
        (CLEAN | {"x": X * 1e300}, "too large for float32"),
        (CLEAN | {"x": X.astype(str)}, "should hold real numbers"),
        (CLEAN | {"x": X[:0], "y": Y[:0]}, "holds no samples"),
        (CLEAN | {"y": np.where(Y == 2, np.nan, Y)}, r"y\[2\] is nan"),
        (with_labels(np.array(["a", "b", ""])[Y]), r"y\[2\] is missing"),
        (CLEAN | {"y": Y.astype(str)}, "text and the other numbers"),
        (with_labels(Y * 0), "at least two classes"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(arrays, message):
    with pytest.raises(InputError, match=message):
        load(arrays)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_objects_are_never_unpickled():
    with pytest.raises(InputError, match="holds Python objects"):
        load(CLEAN | {"y": np.array([Trap()] * 6)})
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:300], "cut short"),
        (lambda content: b"x,y\n1,2\n", r"not an \.npz file"),
        (lambda content: content[:250] + b"\xff" * 8 + content[258:], "x is damaged"),
    ],
)
def test_a_damaged_file(damage, message):
    keys = saved(CLEAN)
    Path("data.npz").write_bytes(damage(Path("data.npz").read_bytes()))
    with pytest.raises(InputError, match=message):
        load_data(compose(keys))


def test_a_missing_file_names_its_nearest_neighbour():
    saved(CLEAN)
    with pytest.raises(
        InputError, match=r"date\.npz: no such file or folder\. Did you mean data\.npz"
    ):
        load_data(compose(["data=file", "data.path=date.npz"]))


def test_labels_with_fractions_mean_regression_unless_the_user_says_otherwise():
    keys = [*saved(CLEAN | {"y": Y / 2}), "clients=1"]
    data = load_data(compose(keys))
    assert (data.classes, "this is regression" in data.notes[0]) == ([], True)
    with pytest.raises(InputError, match=r"y\[1\] is 0.5"):
        load_data(compose([*keys, "data.task=classification"]))
