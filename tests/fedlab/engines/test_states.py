import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedlab
from fedlab.engines.row_file import DamagedRows, RowFile
from fedlab.engines.states import StateTable
from tests.helpers import blobs, contents, gap, rows_of, saved, trained

INITIAL = {
    "weight": torch.tensor([[0.5, 1.5, 2.5]]),
    "flag": torch.tensor([True]),
    "steps": torch.tensor(7),
    "nothing": torch.zeros(0, 2),
}
ROW_BYTES, COUNT, EVERYONE = 21, 6, np.arange(6)
WRITES = st.tuples(
    st.lists(st.integers(0, COUNT - 1), min_size=1, unique=True),
    st.sets(st.sampled_from(list(INITIAL)), min_size=1) | st.just(set(INITIAL)),
)
FILES = itertools.count()


def table_in(path, held):
    table = StateTable(INITIAL, COUNT, held * ROW_BYTES)
    table.keep_in(path)
    return table


def require_equal(first, second):
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name], second[name]) for name in first)


@given(
    st.lists(WRITES | WRITES | st.just("save") | st.integers(0, COUNT), min_size=8, max_size=40),
    st.integers(0, COUNT),
)
def test_the_table_and_its_last_three_checkpoints_hold_what_was_written(actions, held):
    """A number is a kill, and a resume with room for that many rows."""
    table = table_in(path := Path(f"states-{next(FILES)}.bin"), held)
    truth = {name: torch.stack([value] * COUNT) for name, value in INITIAL.items()}
    kept = []
    for turn, action in enumerate(["save", *actions]):
        if action == "save":
            table.save()
            kept = [*kept[-2:], (table.index(), {n: v.clone() for n, v in truth.items()})]
        elif isinstance(action, int):
            kept = kept[-2:]
            (table := table_in(path, action)).resume(kept[-1][0], kept[0][0])
            truth = {name: value.clone() for name, value in kept[-1][1].items()}
        else:
            rows, generator = np.array(action[0]), torch.Generator().manual_seed(turn)
            changed = {
                name: (9 * torch.rand(truth[name][rows].shape, generator=generator) // 3).to(
                    truth[name]
                )
                for name in sorted(action[1])
            }
            table.write(rows, changed)
            for name, value in changed.items():
                truth[name][rows] = value
        require_equal(table.read(EVERYONE[::-1].copy()), {n: v.flip(0) for n, v in truth.items()})
        for index, then in kept:
            require_equal(StateTable.stored(index, path, INITIAL).read(EVERYONE), then)
    assert not path.exists() or path.stat().st_size <= 4 * COUNT * ROW_BYTES


@pytest.mark.parametrize("held", [0, COUNT])
@pytest.mark.parametrize("wrong", [{"steps": torch.ones(1)}, {"flag": torch.ones(1, 2).bool()}])
def test_a_state_that_changes_its_layout_is_refused(held, wrong):
    with pytest.raises(fedlab.RunError, match="another shape or type"):
        table_in(Path("states.bin"), held).write(np.array([2]), wrong)


@pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])
@pytest.mark.parametrize("method", ["method=rfl", "method=scaffold", "train.optimizer=adam"])
def test_the_budget_changes_no_bit(method, engine):
    keys = ("method=local", method, engine, *saved(blobs([9, 20, 3] * 4)), "fraction=0.5")
    whole, spilled = (trained(*keys, f"states.memory_mb={mb}", rounds=3) for mb in (1000, 0.012))
    assert gap(whole.snapshot(), spilled.snapshot()) == 0
    held = [value for table in spilled.engine.states for value in table._memory.values()]
    assert sum(value.nbytes for value in held) <= 12_000


KEYS = ("method=local", "model=mlp", "fraction=0.1", "eval.every=0")


@pytest.mark.usefixtures("no_charts")
@pytest.mark.parametrize("megabytes", [1000, 0.02])
def test_a_checkpoint_writes_only_the_states_that_changed(megabytes, monkeypatch):
    written, write = [], RowFile.write
    monkeypatch.setattr(
        RowFile,
        "write",
        lambda self, slots, rows: written.extend(slots) or write(self, slots, rows),
    )
    keys = (*KEYS, *saved(blobs([4] * 40)))
    fedlab.run(*keys, "rounds=3", f"states.memory_mb={megabytes}", "out=run")
    fedlab.resume("run", "rounds=5", "states.memory_mb=0.05")
    assert len(written) == 5 * 4
    model = Path("run/personal/client-0.safetensors").stat().st_size
    assert Path("run/checkpoint/round-000005.safetensors").stat().st_size < 3 * model
    fedlab.run(*keys, "rounds=5", "out=straight")
    assert contents("run/personal") == contents("straight/personal")
    assert rows_of("run")[3:] == rows_of("straight")[3:]


@pytest.mark.usefixtures("no_charts")
def test_an_architecture_without_clients_is_checkpointed():
    fedlab.run("method=local", *saved(blobs([4] * 3)), "rounds=1", "out=run")
    assert fedlab.resume("run", "rounds=2").summary["rounds"] == 2


def test_a_lost_file_stops_the_run_and_blames_no_client():
    federation = trained("method=local", *saved(blobs([4] * 4)), "states.memory_mb=0", rounds=1)
    federation.engine.states[0]._file.path.unlink()
    with pytest.raises(DamagedRows, match="is missing"):
        federation.train(2)
