"""Damaged files and a full disk."""

import json
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedlab
from fedlab.runs.checkpoints import Checkpoint, Checkpoints
from fedlab.runs.history import History, read_rows
from fedlab.support import atomic, parity
from tests.helpers import blobs, contents, rows_of, saved

pytestmark = pytest.mark.usefixtures("no_charts", "no_drawing")
# Few clients take part in a round, so the last two checkpoints share most states.
KEYS = ("method=local", "model=linear", "fraction=0.2", "workers=1")


def flip(path, position, bits=1):
    content = bytearray(Path(path).read_bytes())
    content[position] ^= bits
    with Path(path).open("rb+") as file:  # truncating a file is slow
        file.write(content)


def wipe(path):
    Path(path).write_bytes(bytes(Path(path).stat().st_size))


@pytest.fixture
def run():
    keys = (*KEYS, *saved(blobs([6] * 10)))
    fedlab.run(*keys, "rounds=6", "out=straight")
    return fedlab.run(*keys, "rounds=4", "out=run")


def kept_rounds(run):
    """Extends the run. A round that was not repeated still has its seconds."""
    result = fedlab.resume("run", "rounds=6")
    assert rows_of("run") == rows_of("straight")
    assert contents("run/personal") == contents("straight/personal")
    kept = sum(old == new for old, new in zip(run.history, result.history))
    return kept, " ".join(result.summary["notes"])


def slot_of(shared):
    """The first byte of a state that both checkpoints name, or the latest alone."""
    older, latest = (Checkpoints(Path("run")).read(n).tensors for n in (3, 4))
    slots = latest["states/0/slots"]
    width = sum(v.nbytes for name, v in latest.items() if "/initial/" in name)
    return int(slots[((slots == older["states/0/slots"]) == shared) & (slots >= 0)][0]) * width


@given(st.binary(min_size=1, max_size=200), st.integers(0, 199), st.integers(1, 255))
def test_parity_repairs_any_byte_and_never_gives_other_content(content, position, bits):
    def flipped(data):
        return bytes(b ^ bits * (n == position % len(data)) for n, b in enumerate(data))

    spare = parity.file_parity(content)
    assert parity.repaired_file(flipped(content), spare) == content
    assert parity.repaired_file(content[:-1], spare) == content
    assert parity.repaired_file(flipped(content), flipped(spare)) in (None, content)


@pytest.mark.parametrize("bits", [2, 0x80])
def test_a_checkpoint_outlasts_damage_to_each_of_its_bytes(bits, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    checkpoints, weights = Checkpoints(Path()), torch.arange(3.0)
    checkpoints.save(Checkpoint(7, {"w": weights}, {"data": "1"}))
    whole = (path := checkpoints.path(7)).read_bytes()
    for position in range(len(whole)):
        flip(path, position, bits)
        found = checkpoints.read(7)
        assert (found.origin, found.tensors["w"].tolist()) == ({"data": "1"}, [0, 1, 2])


def test_the_record_outlasts_damage_to_each_byte_of_either_copy():
    rows = [{"round": n, "seconds": 0.25, "bytes_up": 1, "bytes_down": 2} for n in (1, 2)]
    with History(Path(), rows[:1]) as history:
        for row in rows[1:]:
            history.append(row)
    for path in (Path("metrics.jsonl"), Path(".metrics.backup")):
        whole = path.read_bytes()
        for position in range(len(whole)):
            for bits in (1, whole[position] ^ ord("\n")):
                flip(path, position, bits)
                assert read_rows(Path(), 2) == rows
                flip(path, position, bits)


def test_one_byte_in_each_file_at_once_costs_no_round(run, capsys):
    flip("run/checkpoint/states-0.bin", slot_of(shared=True) + 5)
    flip("run/checkpoint/round-000004.safetensors", -20)
    flip("run/metrics.jsonl", Path("run/metrics.jsonl").read_text().index('"loss": ') + 11)
    kept, notes = kept_rounds(run)
    assert kept == 4
    assert "round 1 is restored from its backup" in notes
    assert " ".join(capsys.readouterr().err.split()).count("is repaired") == 2


@pytest.mark.parametrize(
    ("lost", "kept", "message"),
    [
        (["round-000004.safetensors"], 3, "000004.safetensors is damaged. Round 4 is repeated"),
        (["round-000004.safetensors", "round-000003.safetensors"], 0, "Rounds 1 to 4 are"),
        (["states-0.bin"], 0, "states-0.bin is damaged. Rounds 1 to 4 are repeated"),
    ],
)
def test_what_is_beyond_repair_is_repeated(run, lost, kept, message):
    for name in lost:
        wipe(f"run/checkpoint/{name}")
    found, notes = kept_rounds(run)
    assert (found, message in notes) == (kept, True)


@pytest.mark.parametrize(("shared", "kept"), [(False, 3), (True, 0)])
def test_a_folder_without_parity_falls_back_as_far_as_it_must(run, shared, kept):
    flip("run/checkpoint/states-0.bin", slot_of(shared))
    Path("run/checkpoint/states-0.parity").unlink()
    assert kept_rounds(run)[0] == kept


def test_a_record_without_a_backup_is_restored_from_tensorboard_or_has_a_gap(run):
    Path("run/.metrics.backup").unlink()
    flip("run/metrics.jsonl", 0)
    shutil.copytree("run", "bare", ignore=shutil.ignore_patterns("tensorboard"))
    assert fedlab.resume("run").history[0] == pytest.approx(run.history[0], rel=1e-6)
    assert rows_of("run")[1:] == rows_of("straight")[1:4]
    result = fedlab.resume("bare", "rounds=6")
    assert "round 1 is lost" in " ".join(result.summary["notes"])
    assert (result.history[1:4], rows_of("bare")[4:]) == (run.history[1:], rows_of("straight")[4:])


@pytest.fixture
def recipe():
    rng, classes = np.random.default_rng(0), np.arange(60) % 3
    a, b = (np.eye(3)[classes] + 0.5 * rng.standard_normal((60, 3)) for _ in range(2))
    np.savez("views.npz", a=a, b=b, y=classes)
    keys = ("method=ha_imvc", "data.path=views.npz", "method.repeats=2", "method.baselines=false")
    return (*keys, "workers=1")


def test_a_recipe_repeats_a_damaged_part_alone(recipe):
    first = fedlab.run(*recipe, "out=run")
    Path("run/summary.json").write_text(json.dumps(first.summary | {"status": "running"}))
    damaged, *others = sorted(Path("run/checkpoint").glob("part-*"))
    flip(damaged, -1)
    before = [path.stat().st_mtime_ns for path in others]
    assert fedlab.resume("run").metrics == first.metrics
    assert [path.stat().st_mtime_ns for path in others] == before != []
    assert f"{damaged.name} is damaged, so that part" in Path("run/run.log").read_text()


@contextmanager
def disk_full_from(monkeypatch, name):
    """From the first write of a file with this name on, no file of the process can grow."""
    limits, replacing = resource.getrlimit(resource.RLIMIT_FSIZE), atomic.replacing

    def filling(target, **options):
        if name in target.name:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        return replacing(target, **options)

    try:
        with monkeypatch.context() as patch:
            patch.setattr(atomic, "replacing", filling)
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["round-000002", "client-3", "report.html", "part-", "the page"])
def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(
    name, recipe, monkeypatch, capsys
):
    keys = recipe if name in ("part-", "the page") else (*KEYS, *saved(blobs([6] * 5)), "rounds=4")
    fedlab.run(*keys, "out=straight")
    with (
        pytest.raises(fedlab.RunError, match=r"Cannot write run/\S+: .* fedlab resume run"),
        disk_full_from(monkeypatch, name.replace("the page", "report.html")),
    ):
        fedlab.run(*keys, "out=run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], "disk may be full" in summary["error"]) == ("failed", True)
    assert "Traceback" not in capsys.readouterr().err
    fedlab.resume("run")
    assert rows_of("run") == rows_of("straight")


def test_a_disk_that_is_full_from_the_start_is_named(monkeypatch, capsys):
    with (
        pytest.raises(fedlab.RunError, match=r"Cannot write run/config.yaml: .* run again"),
        disk_full_from(monkeypatch, "config.yaml"),
    ):
        fedlab.run("rounds=1", "out=run")
    assert fedlab.run("rounds=1", "out=run").summary["status"] == "completed"
