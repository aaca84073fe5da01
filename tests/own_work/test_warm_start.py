"""A warm start must not score the weights on samples that they were trained on."""

from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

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


class Noisy(work.Items):
    def __init__(self, rows):
        self.items = list(zip(*arrays(rows)))

    def __getitem__(self, index):
        return self.items[index][0] + torch.randn(4), self.items[index][1]


def test_an_earlier_run_with_a_random_transform_counts_too():
    run("out=first", data=Noisy(slice(150)))
    with pytest.raises(fedlab.InputError, match=SEEN):
        run("model.weights=first", data=arrays(slice(50, 200)))


def test_personal_models_and_files_outside_their_run_are_checked():
    data = file_of("a.npz", slice(150))
    run(*data, "method=local", "out=first")
    with pytest.raises(fedlab.InputError, match=r"Name one, such as .*client-0"):
        run(*data, "model.weights=first")
    with pytest.raises(fedlab.InputError, match=rf"{SEEN}.*give partition\.seed=0\."):
        run(*data, "model.weights=first/personal/client-0.safetensors", "seed=1")
    Path("first/personal/client-0.safetensors").rename("best.safetensors")
    with pytest.raises(fedlab.InputError, match=UNKNOWN):
        run(*data, "model.weights=best.safetensors")


def test_a_trained_body_under_a_new_head_is_recognised_and_a_frozen_one_is_not():
    module, data = (
        nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 2)),
        arrays(slice(150)),
    )
    module[0].requires_grad_(False)
    module.load_state_dict(load_file(run(model=module, data=data).folder / "model.safetensors"))
    module[2].reset_parameters()
    with pytest.raises(fedlab.InputError, match=SEEN):
        run("seed=1", model=module, data=data)
    module[1].reset_parameters()
    assert run("seed=1", model=module, data=data).summary["status"] == "completed"


def test_columns_in_another_order_are_refused():
    run(*file_of("a.csv", slice(150)), "out=first")
    keys = file_of("b.csv", slice(150, 300))
    pandas.read_csv("b.csv").iloc[:, ::-1].to_csv("b.csv", index=False)
    with pytest.raises(fedlab.InputError, match="inputs in the order a, b, c"):
        run(*keys, "model.weights=first")
