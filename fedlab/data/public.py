"""The public data sets, and where each is found."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from fedlab.data.keys import HeldOutData, SampleData
from fedlab.readers import cifar
from fedlab.readers.dataset import Dataset, Samples
from fedlab.readers.download import RemoteFile, cache_folder, fetch
from fedlab.readers.idx import read_idx_folder
from fedlab.support.errors import InputError

_DIGIT_NAMES = [str(digit) for digit in range(10)]


class Digits(HeldOutData):
    is_public = True

    def read(self) -> Dataset:
        from sklearn import datasets

        digits = datasets.load_digits()
        samples = Samples(digits.images[:, None], digits.target.astype(np.int64))
        return Dataset(samples, None, _DIGIT_NAMES, scale=16)


@dataclass(frozen=True)
class Source:
    name: str
    classes: list[str]
    read: Callable[[Path], tuple[Samples, Samples]]
    mirrors: tuple[str, ...]
    files: tuple[RemoteFile, ...]
    system_folder: Path | None = None  # where Debian's package puts it

    def load(self, path: str | None = None) -> Dataset:
        """Read `path`, or else the system's package, or else the cache, downloading if need be."""
        if path is not None:
            location = Path(path)
            if not location.exists():
                raise InputError(f"data.path={path} does not exist.")
            if location.is_file() and self.read is read_idx_folder:
                location = location.parent
        elif self.system_folder and self.system_folder.is_dir():
            location = self.system_folder
        else:
            location = cache_folder() / self.name
            for file in self.files:
                fetch(file, self.mirrors, location)
        train, test = self.read(location)
        largest = max(train.y.max(initial=0), test.y.max(initial=0))
        if largest >= len(self.classes):
            raise InputError(f"{location} is not {self.name}: it has a label {largest}.")
        return Dataset(train, test, self.classes, scale=255)


class PublicData(SampleData):
    is_public = True
    source: ClassVar[Source]

    path: str | None

    def read(self) -> Dataset:
        return self.source.load(self.path)


def _idx_files(*digests: str) -> tuple[RemoteFile, ...]:
    stems = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
    return tuple(RemoteFile(f"{stem}-ubyte.gz", digest) for stem, digest in zip(stems, digests))


class FashionMnist(PublicData):
    source = Source(
        "fashion_mnist",
        [
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ],
        read_idx_folder,
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        _idx_files(  # the makers publish MD5 sums only
            "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "md5:25c81989df183df01b3e8a0aad5dffbe",
            "md5:bef4ecab320f06d8554ea6380940ec79",
            "md5:bb300cfdad3c16e7a12a480ee83cd310",
        ),
        Path("/usr/share/datasets/fashion-mnist"),
    )


class Mnist(PublicData):
    source = Source(
        "mnist",
        _DIGIT_NAMES,
        read_idx_folder,
        (
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
        ),
        _idx_files(
            "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    )


class Cifar10(PublicData):
    source = Source(
        "cifar10",
        ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
        cifar.read_cifar,
        ("https://www.cs.toronto.edu/~kriz/",),
        (
            RemoteFile(
                cifar.ARCHIVE,
                "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            ),
        ),
    )
