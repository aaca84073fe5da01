import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from fedlab import InputError
from fedlab.composing.federated import compose
from fedlab.readers.dataset import OwnData
from fedlab.tasks.lookup import load_data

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
    data = load(
        {"a.txt": "repeated" * 50 + PLAIN, "b/one.md": CAFE, "b/deep/two": PLAIN[::-1], **junk}
    )
    assert data.clients == ["a", "b"]
    content = b"repeated" + PLAIN.encode()
    expected = {content[i : i + 8] for i in range(0, len(content) - 7, 8)}
    assert sorted(row for rows in sequences(data, 0).values() for row in rows) == sorted(expected)


@pytest.mark.parametrize(
    "content",
    [
        *(CAFE.encode(name) for name in ("utf-8-sig", "utf-16")),
        *(CAFE.replace("\n", ending) for ending in ("\r\n", "\r")),
        unicodedata.normalize("NFD", CAFE),
    ],
)
def test_text_as_people_save_it(content):
    clean = load({"a.txt": CAFE, "b.txt": PLAIN})
    data = load({"a.txt": content})
    assert data.fingerprint() == clean.fingerprint()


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
    monkeypatch.setattr("fedlab.readers.corpora._PACKAGE_LISTS", tmp_path)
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


def passage(seed, size=2000):
    return random.Random(seed).randbytes(size // 2).hex()


@pytest.mark.parametrize("length", [8, 31, 64])
@pytest.mark.parametrize("where", ["one file", "revisions", "another client"])
def test_no_held_out_sequence_is_part_of_a_passage_that_is_trained_on(length, where):
    copies = ["!" * n + passage(0) for n in range(4)]
    files = {
        "one file": {"b/all.txt": "".join(copies)},
        "revisions": {f"b/{n}.txt": f"{t[:700]}edit{n}{t[700:]}" for n, t in enumerate(copies)},
        "another client": {"b/all.txt": copies[1] + passage(2), "c.txt": copies[2] + passage(3)},
    }[where]
    data = load({"a.txt": passage(1), **files}, f"data.length={length}")
    trained = np.zeros(2000, bool)
    for row in data.splits["train"].x.tolist():
        if (at := passage(0).find(bytes(row).decode())) >= 0:
            trained[at : at + length] = True
    held = [bytes(row).decode() for s in ("gate", "test") for row in data.splits[s].x.tolist()]
    places = [at for row in held if (at := passage(0).find(row)) >= 0]
    # Under a run of 32 tokens, or 64 across clients, an overlap counts as chance.
    run = 64 if where == "another client" else 32
    assert sum(trained[at : at + length].sum() for at in places) <= run * max(1, len(places) // 4)
    assert trained.mean() > 0.6


def test_whole_documents_are_held_out():
    files = {f"b/{n}.txt": f"{n:02}" + passage(n, 62) for n in range(80)}
    found = sequences(load({"a.txt": PLAIN, **files}, "data.length=16"), 1)
    for text in files.values():
        assert sum(any(row in text.encode() for row in rows) for rows in found.values()) == 1
    assert [len(rows) for rows in found.values()] == pytest.approx([240, 40, 40], abs=36)


@pytest.mark.parametrize("seed", range(4))
def test_a_simulated_client_with_few_documents_still_has_every_split(seed):
    files = {f"b/{n}.txt": passage(n, 16) for n in range(8)}
    found = sequences(load({"a.txt": PLAIN, **files}, "data.length=16", f"seed={seed}"), 1)
    assert all(found.values())


def test_nodes_put_a_document_that_they_share_on_one_side():
    documents = [f"{n:03}" + passage(n, 62)[:61] for n in range(300)]
    keys = ["method=modular_experts", "data=text", "engine=deploy", "clients=2", "data.length=64"]
    found = []
    for node, own in enumerate((documents[:200], documents[:49:-1])):
        Path(str(node)).mkdir()
        for n, text in enumerate(own):
            Path(f"{node}/{n}.txt").write_text(text)
        found.append(sequences(load_data(compose(keys), OwnData(Path(str(node)), node, 2)), node))
    sides = [{*found[0][split], *found[1][split]} for split in ("train", "gate", "test")]
    assert sum(map(len, sides)) == len(set.union(*sides)) == 300


def test_other_encodings_are_named_for_all_files_or_for_one():
    clean = load({"a.txt": CAFE, "b.txt": "é" + PLAIN})
    with pytest.raises(InputError, match=r"a\.txt, line 1 is not UTF-8.*data\.encoding"):
        load({"a.txt": CAFE.encode("cp1252")})
    assert load({}, "data.encoding=[a.txt:cp1252]").fingerprint() == clean.fingerprint()
    both = load({"b.txt": ("é" + PLAIN).encode("cp1252")}, "data.encoding=cp1252")
    assert both.fingerprint() == clean.fingerprint()
