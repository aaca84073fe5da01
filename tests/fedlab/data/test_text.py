import random
import unicodedata
from pathlib import Path

import pytest

from fedlab import InputError
from fedlab.config.compose import compose
from fedlab.data.load import load_data

CAFE = "".join(f"Ligne {n}: un café très serré coûte {n * n} €\n" for n in range(40))
PLAIN = "".join(f"line {n} of {n**3}\n" for n in range(40))


def load(files, *keys):
    for name, content in files.items():
        Path("text", name).parent.mkdir(parents=True, exist_ok=True)
        Path("text", name).write_bytes(content.encode() if isinstance(content, str) else content)
    keys = ("method=modular_experts", "data=text", "data.path=text", "data.length=8", *keys)
    return load_data(compose(keys))


def sequences(data, client):
    return {
        split: [bytes(row) for row in shards.x.split(shards.sizes.tolist())[client].tolist()]
        for split, shards in data.splits.items()
    }


def test_files_and_subfolders_are_clients_and_no_sequence_is_in_two_splits():
    junk = {".DS_Store": b"\0\1", "b/.git/x": b"\0", "b/Thumbs.db": b"\0"}
    data = load({"a.txt": "repeated" * 50 + PLAIN, "b/one.md": CAFE, "b/deep/two": PLAIN, **junk})
    assert data.clients == ["a", "b"]
    content = b"repeated" + PLAIN.encode()
    expected = {content[i : i + 8] for i in range(0, len(content) - 7, 8)}
    assert sorted(row for rows in sequences(data, 0).values() for row in rows) == sorted(expected)


@pytest.mark.parametrize(
    "content",
    [
        *(CAFE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")),
        *(CAFE.replace("\n", ending) for ending in ("\r\n", "\r")),
        unicodedata.normalize("NFD", CAFE),
    ],
)
def test_text_as_people_save_it(content):
    clean = load({"a.txt": CAFE, "b.txt": PLAIN})
    data = load({"a.txt": content})
    assert data.fingerprint() == clean.fingerprint()
    assert bool(data.notes) == (content == CAFE.encode("cp1252"))


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ({}, [], "should be a folder"),
        ({"a.txt": PLAIN}, [], "has 1 clients"),
        ({"a.txt": PLAIN, "b.txt": "short"}, [], "client b has 0 distinct sequences"),
        ({"a.txt": PLAIN, "b.docx": b"PK\3\4\0\0"}, [], r"b\.docx is not plain text"),
        ({"a.txt": PLAIN, "a.md": CAFE}, [], "both be the client a"),
        ({"a.txt": PLAIN, "b.txt": CAFE}, ["clients=3"], "names its own 2 clients"),
        ({"a.txt": PLAIN, "b.txt": CAFE}, ["data.gate=0.6", "data.test=0.6"], "too few"),
    ],
)
def test_a_bad_folder_is_named(files, keys, message):
    with pytest.raises(InputError, match=message):
        load(files, *keys)


def test_fortunes_come_from_each_packages_own_list(monkeypatch, tmp_path):
    monkeypatch.setattr("fedlab.data.corpora._PACKAGE_LISTS", tmp_path)
    keys = ["method=modular_experts", "data=fortunes", "data.length=8"]
    with pytest.raises(InputError, match="apt install"):
        load_data(compose(keys))
    folder = tmp_path / "games" / "fortunes"
    (folder / "off").mkdir(parents=True)
    for package in ("fortunes", "fortunes-de", "fortunes-es", "fortunes-it"):
        files = [folder / package, folder / f"{package}.dat", folder / "off" / package]
        for file, mark in zip(files, (package[-2:], "!!", "!!")):
            file.write_text(
                "".join(f"{mark}  {n:02d}\n and the rest\n%\nshort\n%\n" for n in range(16))
            )
        (tmp_path / f"{package}.list").write_text("\n".join(map(str, [folder, *files])))
    found = sequences(load_data(compose(keys)), 0)
    assert sorted(row for rows in found.values() for row in rows) == [
        b"de %02d an" % n for n in range(16)
    ]


def test_passages_that_training_and_test_share_get_a_note():
    draft = random.Random(0).randbytes(1000).hex()
    files = {"a.txt": PLAIN, "b/draft.txt": draft}
    assert not load(files, "data.length=64").notes
    revisions = {f"b/revision{n}.txt": "!" * n + draft for n in (1, 2)}
    assert "word for word" in load(revisions, "data.length=64").notes[0]
