"""A warm start must not score the weights on samples that they were trained on."""

from pathlib import Path

import numpy as np
import pandas
import pytest
import torch

import fedlab
from fedlab.runs import handed_out
from tests.own_work import work

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
Y = (X[:, 0] > 0) * 1
SEEN, UNKNOWN = "trained on some of this run's test samples", "cannot tell.*check_warm_start=false"


def run(*keys, **objects):
    model = [] if "model" in objects else ["model=linear"]
    return fedlab.run("rounds=1", "clients=2", *model, *keys, quiet=True, **objects)


def file_of(name, rows, **columns):
    if name.endswith(".npz"):
        np.savez(name, x=X[rows], y=Y[rows])
        return "data=file", f"data.path={name}"
    table = pandas.DataFrame(X[rows].astype(float), columns=list("abcd"))
    table.assign(y=Y[rows], **columns).to_csv(name, index=False)
    return "data=file", f"data.path={name}", "data.label=y"


def arrays(rows):
    return torch.tensor(X[rows]), torch.tensor(Y[rows])


@pytest.mark.parametrize("first", ["a.csv", "a.npz"])
@pytest.mark.parametrize("second", ["b.csv", "b.npz"])
def test_another_file_is_refused_only_if_it_shares_samples(first, second):
    run(*file_of(first, slice(150)), "out=first")
    with pytest.raises(fedlab.InputError, match=SEEN):
        run(*file_of(second, slice(100, 300)), "model.weights=first")
    notes = run(*file_of(second, slice(150, 300)), "model.weights=first").summary["notes"]
    assert "weights" not in " ".join(notes)


def test_a_file_that_has_grown_since_is_refused_unless_the_user_vouches():
    run(*file_of("a.csv", slice(150)), "out=first")
    keys = *file_of("a.csv", slice(300)), "model.weights=first"
    with pytest.raises(fedlab.InputError, match=UNKNOWN):
        run(*keys)
    assert run(*keys, "eval.check_warm_start=false").summary["status"] == "completed"


def test_later_visits_of_the_same_patients_are_refused():
    patients = [f"p{row % 50}" for row in range(150)]
    run(*file_of("a.csv", slice(150), patient_id=patients), "out=first")
    with pytest.raises(fedlab.InputError, match=SEEN):
        run(*file_of("b.csv", slice(150, 300), patient_id=patients), "model.weights=first")


def test_rows_that_are_equal_by_nature_are_no_overlap():
    for seed, name in enumerate(("a.npz", "b.npz")):
        traits = np.random.default_rng(seed).integers(3, size=(300, 6))
        np.savez(name, x=traits[:, :5].astype(float), y=traits[:, 5])
    run("data=file", "data.path=a.npz", "out=first")
    assert run("data=file", "data.path=b.npz", "model.weights=first").summary["rounds"] == 1


def test_the_run_before_the_last_counts_too():
    run(*file_of("a.npz", slice(150)), "out=first")
    run(*file_of("b.npz", slice(150, 300)), "model.weights=first", "out=second")
    handed_out._samples.clear()  # as in another program
    with pytest.raises(fedlab.InputError, match=f"first, which {SEEN}"):
        run(*file_of("c.npz", slice(50, 150)), "model.weights=second")


def test_objects_are_remembered_by_their_program_alone():
    module = torch.nn.Linear(4, 2)
    module.load_state_dict(run("out=first", model=module, data=arrays(slice(150))).state_dict())
    with pytest.raises(fedlab.InputError, match=SEEN):
        run(model=module, data=work.Items(list(zip(*arrays(slice(100, 300))))))
    with pytest.raises(fedlab.InputError, match=SEEN):
        run(*file_of("b.npz", slice(100, 300)), model=module)
    later = run(model=module, data=arrays(slice(150, 300)))
    handed_out._samples.clear()  # as in another program
    with pytest.raises(fedlab.InputError, match=UNKNOWN):
        run(model=module, data=arrays(slice(150, 300)))
    assert later.summary["status"] == "completed"


def test_the_code_of_an_earlier_run_is_not_run():
    Path("old.py").write_text(
        "import pathlib, torch\npathlib.Path('ran').touch()\n"
        "def data():\n    return torch.randn(60, 4), torch.arange(60) % 2"
    )
    run("data=custom", "data.factory=old.py:data", "out=first")
    Path("ran").unlink()
    with pytest.raises(fedlab.InputError, match=UNKNOWN):
        run(*file_of("b.npz", slice(300)), "model.weights=first")
    assert not Path("ran").exists()
