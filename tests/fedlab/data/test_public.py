import gzip
import hashlib
import io
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fedlab
from fedlab.data.public import Cifar10, FashionMnist, Mnist
from fedlab.readers.download import RemoteFile

RNG = np.random.default_rng(0)
LABELS = np.arange(30, dtype=np.uint8) % 10
GREY, COLOUR = (RNG.integers(256, size=(30, *s), dtype=np.uint8) for s in ((28, 28), (3, 32, 32)))
IMAGES = {"mnist": GREY[:, None], "fashion_mnist": GREY[:, None], "cifar10": COLOUR}
SETS = {each.source.name: each for each in (FashionMnist, Mnist, Cifar10)}


def load_public(name, path):
    return SETS[name].source.load(path)


def idx_files():
    files = {}
    for split, rows in (("train", slice(20)), ("t10k", slice(20, 30))):
        for kind, array in (("images", GREY[rows]), ("labels", LABELS[rows])):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            files[f"{split}-{kind}-idx{array.ndim}-ubyte"] = header + array.tobytes()
    return files


def cifar_files():
    records = np.hstack([LABELS[:, None], COLOUR.reshape(30, -1)])
    files = {f"data_batch_{n + 1}.bin": records[4 * n : 4 * n + 4].tobytes() for n in range(5)}
    files["test_batch.bin"] = records[20:].tobytes()
    return {f"cifar-10-batches-bin/{name}": content for name, content in files.items()}


def published(name):
    if name != "cifar10":
        return {f"{file}.gz": gzip.compress(content) for file, content in idx_files().items()}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for file, content in cifar_files().items():
            member = tarfile.TarInfo(file)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return {"cifar-10-binary.tar.gz": packed.getvalue()}


def write(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


def assert_is_ours(dataset, name):
    np.testing.assert_array_equal(np.concatenate([dataset.train.x, dataset.test.x]), IMAGES[name])
    assert [dataset.train.y.tolist(), dataset.test.y.tolist()] == [[*LABELS[:20]], [*LABELS[20:]]]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Points a data set at two folders of a loopback server, and returns the list of requests."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if Path("flaky").exists() and requests.count(self.path) == 1:
                self.send_error(503)
            elif Path("flaky").exists() and requests.count(self.path) == 2:
                self.send_response(200)  # and then the connection breaks
                self.send_header("Content-Length", "1000")
                self.end_headers()
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))

    def serve(name):
        files, source = published(name), SETS[name].source
        write("site/second", files)
        remote = []
        for file in source.files:
            algorithm = file.digest.partition(":")[0]
            digest = hashlib.new(algorithm, files[file.name]).hexdigest()
            remote.append(RemoteFile(file.name, f"{algorithm}:{digest}"))
        mirrors = tuple(f"http://127.0.0.1:{server.server_port}/{n}/" for n in ("first", "second"))
        monkeypatch.setattr(
            SETS[name], "source", replace(source, mirrors=mirrors, files=remote, system_folder=None)
        )
        return requests

    yield serve
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", SETS)
def test_a_download_falls_back_to_the_next_mirror_and_is_cached(mirror, name):
    requests = mirror(name)
    assert_is_ours(load_public(name, None), name)
    assert len(requests) == (3 + 1) * len(SETS[name].source.files)
    result = fedlab.run(f"data={name}", "model=cnn", "clients=2", "rounds=1")
    assert sum(client["train"] for client in result.summary["clients"]) == 20
    assert len(requests) == (3 + 1) * len(SETS[name].source.files)


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror):
    mirror("cifar10")
    write("site/second", {"cifar-10-binary.tar.gz": b"<html>Please log in</html>"})
    with pytest.raises(fedlab.InputError, match=r"404.*does not match.*data\.path"):
        load_public("cifar10", None)
    assert not list(Path("cache/cifar10").iterdir())


def test_a_download_is_retried_after_an_error_and_a_broken_connection(mirror):
    requests = mirror("cifar10")
    write("site/first", published("cifar10"))
    Path("flaky").touch()
    assert_is_ours(load_public("cifar10", None), "cifar10")
    assert requests == ["/first/cifar-10-binary.tar.gz"] * 3


def test_a_damaged_cache_is_mended(mirror):
    mirror("mnist")
    write("cache/mnist", {"train-labels-idx1-ubyte.gz": b"half"})
    assert_is_ours(load_public("mnist", None), "mnist")


def test_the_system_package_is_used_before_any_download(mirror, monkeypatch):
    requests = mirror("fashion_mnist")
    write("system", published("fashion_mnist"))
    source = replace(SETS["fashion_mnist"].source, system_folder=Path("system"))
    monkeypatch.setattr(SETS["fashion_mnist"], "source", source)
    assert_is_ours(load_public("fashion_mnist", None), "fashion_mnist")
    assert not requests


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name,
        lambda name: f"{name}.gz",  # unpacked by a browser
        lambda name: name.replace("-idx", ".idx"),
        lambda name: f"MNIST/raw/{name}",
        lambda name: f"{name}/{name}",
    ],
)
def test_idx_files_as_people_have_them(rename):
    write("mine", {rename(name): content for name, content in idx_files().items()})
    assert_is_ours(load_public("mnist", "mine"), "mnist")


def test_two_data_sets_in_one_folder_are_not_guessed_between():
    write("mine/MNIST/raw", idx_files())
    write("mine/FashionMNIST/raw", idx_files())
    with pytest.raises(fedlab.InputError, match="several data sets"):
        load_public("mnist", "mine")


@pytest.mark.parametrize(
    "path", ["packed", "packed/cifar-10-binary.tar.gz", "unpacked", "unpacked/cifar-10-batches-bin"]
)
def test_cifar_as_people_have_it(path):
    write("packed", published("cifar10"))
    write("unpacked", cifar_files())
    assert_is_ours(load_public("cifar10", path), "cifar10")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("mnist", {}, "does not exist"),
        ("mnist", {"other": b""}, "has no file train-images"),
        ("mnist", {k: v[:-1] for k, v in idx_files().items()}, "is damaged"),
        ("mnist", {k: v[:-9] for k, v in published("mnist").items()}, "Cannot read"),
        ("mnist", dict.fromkeys(idx_files(), b"<html>"), "not an IDX file"),
        ("cifar10", {"data_batch_1": b"pickle"}, "the Python version is pickled"),
        ("cifar10", {k: v[:-1] for k, v in cifar_files().items()}, "cut short"),
        ("cifar10", {k: v[:9000] for k, v in published("cifar10").items()}, "Cannot read"),
    ],
)
def test_bad_files_are_named(name, files, message):
    write("mine", files)
    with pytest.raises(fedlab.InputError, match=message):
        load_public(name, "mine")


@pytest.mark.skipif(
    not SETS["fashion_mnist"].source.system_folder.is_dir(), reason="needs dataset-fashion-mnist"
)
def test_debians_fashion_mnist():
    dataset = load_public("fashion_mnist", None)
    assert np.bincount(dataset.train.y).tolist() == [6000] * 10
    assert dataset.test.x.shape == (10_000, 1, 28, 28)
    assert dataset.train.x.mean() / dataset.scale == pytest.approx(0.2860, abs=1e-4)
