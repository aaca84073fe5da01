"""A run that needs a library which is not there names its extra, and starts no work."""

import tomllib
from pathlib import Path

import pytest

import fedlab
from fedlab.support import extras
from tests.helpers import PRETRAINED
from tests.pretrained import folder_of, language_model, vision_model

TINY = "model.source=tiny"
NEEDS = [
    ("rdkit", f"method=slash {TINY} data.path=molecules.csv data.question=Polar?"),
    ("ot", f"method=keyvt {TINY} {' '.join(PRETRAINED['keyvt'])}"),
    ("flwr_datasets", "partition=flower partition.partitioner=IidPartitioner"),
    ("datasets", "data=flower data.dataset=some/name"),
    ("ray", "engine=ray"),
    ("transformers", "method=modular_experts model=pretrained model.source=some/name"),
    ("transformers", "method=salaad model.source=some/name"),
    ("transformers", "method=cyberteam model.source=some/name"),
    *(("transformers", f"method={name}") for name in ("slash", "belief_dynamics", "aeca", "keyvt")),
    *(("trl", f"method={name}") for name in ("truthrl", "diverse_failure", "disppo", "defacto")),
]


@pytest.mark.parametrize(("library", "keys"), NEEDS)
def test_a_missing_library_is_named_before_any_work(monkeypatch, library, keys):
    if TINY in keys:
        folder_of(vision_model("idefics3") if "keyvt" in keys else language_model("llama"))
    Path("molecules.csv").write_text("smiles,answer\nCCO,1\nCCC,0\n")
    find = extras.find_spec
    monkeypatch.setattr(extras, "find_spec", lambda name: None if name == library else find(name))
    with pytest.raises(fedlab.InputError) as caught:
        fedlab.run(*keys.split(), "workers=1", "out=run")
    assert extras.install_command(library) in str(caught.value)
    assert not Path("run").exists()


def test_each_named_extra_is_declared():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert set(extras.EXTRAS.values()) <= set(project["optional-dependencies"])
