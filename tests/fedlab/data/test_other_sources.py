"""Folders of images and of .npz files, the two further skews, and Flower Datasets."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import fedlab
from fedlab.composing.federated import compose
from fedlab.readers import image_folders
from fedlab.tasks.lookup import load_data
from tests.helpers import blobs, saved
from tests.nodes import own_files

PIXELS = (load_digits().images[:24] * 15).astype(np.uint8)


def loaded(*keys):
    return load_data(compose(keys))


def write_images(place):
    for index, pixels in enumerate(PIXELS):
        path = Path("images", place(index), f"{index:02}.PNG")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    Path("images/.DS_Store").write_bytes(b"\0")
    return "data=file", "data.path=images"


@pytest.mark.parametrize("layout", ["{client}/{split}/{label}", "{split}/{client}/{label}"])
def test_folders_give_clients_splits_and_classes(layout):
    def place(i):
        return layout.format(
            client="ab"[i // 8 % 2], split="Test" if i > 15 else "train", label=(2, 10)[i % 2]
        )

    data = loaded(*write_images(place))
    assert (data.classes, data.clients, data.sizes["test"].tolist()) == (
        ["2", "10"],
        ["a", "b"],
        [8, 0],
    )
    train = data.splits["train"]
    found = {(255 * x).round().byte().numpy().tobytes(): int(y) for x, y in zip(train.x, train.y)}
    assert found == {pixels.tobytes(): i % 2 for i, pixels in enumerate(PIXELS[:16])}


def test_deep_coloured_and_turned_images_read_as_they_look():
    Image.fromarray(PIXELS[0].astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(PIXELS[0]).convert("RGBA").save("colour.png")
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save("turned.png", exif=exif)
    x = image_folders.read_images(["deep.png", "colour.png", "turned.png"], None, None)
    assert x.shape == (3, 3, 8, 8)
    assert (x == PIXELS[0]).all()


def test_images_of_other_sizes_need_a_size_and_a_damaged_one_is_named(monkeypatch):
    keys = (*write_images(lambda i: "ab"[i % 2]), "clients=2")
    Image.new("L", (20, 12)).save("images/a/wide.jpg")
    with pytest.raises(fedlab.InputError, match=r"wide.jpg is 20x12. Set data.image_size"):
        loaded(*keys)
    assert loaded(*keys, "data.image_size=4").input_shape == (1, 4, 4)
    with pytest.raises(fedlab.InputError, match="a smaller data"):
        loaded(*keys, "data.image_size=99999")
    Path("images/a/wide.jpg").write_bytes(b"no")
    with pytest.raises(fedlab.InputError, match=r"Cannot read the image .*wide.jpg"):
        loaded(*keys)


@pytest.mark.parametrize("kind", ["classes", "values"])
def test_an_npz_for_each_client_equals_one_of_all(kind):
    whole = loaded("data=file", *own_files(kind))
    parts = loaded("data=file", "data.path=data")
    assert (parts.clients, parts.fingerprint()) == (whole.clients, whole.fingerprint())
    assert bool(parts.classes) == (kind == "classes")


def label_skew(data):
    counts = data.splits["train"].class_counts(len(data.classes))
    return (
        abs(counts / counts.sum(0) - (counts.sum(1) / counts.sum())[:, None]).sum(0)
        @ counts.sum(0)
        / counts.sum()
        / 2
    )


def test_quantity_skew_follows_the_dirichlet_law_and_leaves_classes_even():
    keys = (
        *saved(blobs([6000])),
        "partition=quantity",
        "partition.alpha=2",
        "clients=100",
        "partition.min_size=3",
    )
    data = loaded(*keys)
    spare = data.sizes["train"] - 3
    assert spare.min() >= 0
    assert spare.std() / spare.mean() == pytest.approx((99 / 201) ** 0.5, rel=0.2)
    assert label_skew(data) < 0.1


@pytest.mark.parametrize(("strength", "low", "high"), [(1, 2.2, 3), (0.5, 1, 1.6), (0, 0, 0.3)])
def test_feature_skew_shifts_training_and_test_inputs_alike_and_no_label(strength, low, high):
    rng = np.random.default_rng(0)
    y, hidden = rng.integers(3, size=6000), rng.standard_normal(6000)
    x = np.stack([hidden, 100 * hidden, y], 1) + 0.05 * rng.standard_normal((6000, 3))
    data = loaded(
        *saved({"x": x, "y": y}),
        "partition=features",
        "clients=4",
        f"partition.strength={strength}",
    )
    train, test = (
        np.array([float(b[:, 0].mean()) for b in s.x.split(s.sizes.tolist())])
        for s in data.splits.values()
    )
    assert low < np.ptp(train) < high  # a normal's outer quartiles are 2.54 apart
    assert test == pytest.approx(train, abs=0.2)
    assert label_skew(data) < 0.01


def test_a_flower_partitioner_deals_the_samples():
    pytest.importorskip("flwr_datasets")
    text = (
        "PathologicalPartitioner(num_classes_per_partition=2, class_assignment_mode=deterministic)"
    )
    data = loaded("partition=flower", f"partition.partitioner={text}", "clients=3")
    held = [np.flatnonzero(column).tolist() for column in data.splits["train"].class_counts(10).T]
    assert held == [[0, 1], [1, 2], [2, 3]]
    assert any("to no client" in note for note in data.notes)
    with pytest.raises(fedlab.InputError, match="alpha"):
        loaded("partition=flower", "partition.partitioner=DirichletPartitioner")


def test_a_flower_data_set_reads_as_its_folder_of_images_does(monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").absolute())
    keys = write_images(lambda i: f"{'test' if i > 15 else 'train'}/{'ab'[i % 2]}")
    theirs = loaded("data=flower", "data.dataset=images", "clients=2")
    assert theirs.fingerprint() == loaded(*keys, "clients=2").fingerprint()
    (splits := datasets.load_dataset("images")).save_to_disk("both")
    splits["train"].save_to_disk("one")
    both, one = (loaded("data=flower", f"data.dataset={n}", "clients=2") for n in ("both", "one"))
    assert both.fingerprint() == theirs.fingerprint()
    assert sum(sizes.sum() for sizes in one.sizes.values()) == len(splits["train"])
