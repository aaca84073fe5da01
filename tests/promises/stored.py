"""What users store. Each `store_*` writes files and returns figures that its `open_*` must give.

`python -m tests.promises.stored` archives them all under this release's version. An archive is
never written again.
"""

import json
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file

import fedlab
from centralized.modular_experts import ExpertMixture
from centralized.multitask import SharedRepresentationRegressor
from fedlab.core import saving
from fedlab.deploy import submit
from fedlab.deploy.machine import flower_command
from fedlab.deploy.prepare import prepare
from fedlab.nodes.sites import Site, sites_in
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import versions
from fedlab.verify import verify
from tests.helpers import METHODS, OTHER_METHODS, RECIPES, rows_of
from tests.nodes import NAMES, Network, own_files
from tests.promises import stored_objects

ARCHIVES = Path(__file__).with_name("releases")
TABLE = ("data=file", "data.path=patients.csv", "data.label=diagnosis", "data.client=hospital")
SMALL = (*TABLE, "model=mlp", "model.hidden=[4]")
RUNS = {
    **{name: (*METHODS[name], *SMALL) for name in ("scaffold", "fml", "moreau", "zo")},
    "rfl": ("method=rfl", "method.rules=8", *SMALL, "train.optimizer=adam", "train.lr=0.01"),
    "pieces": (
        *("method=fedadam", "privacy=dp", "privacy.seeded=true", "compression=topk", *SMALL),
    ),
    "digits": ("model=linear", "partition=dirichlet", "clients=3", "data.max_train=90"),
    "multitask": OTHER_METHODS["multitask"],
    "experts": (
        *OTHER_METHODS["modular_experts"],
        *("data=text", "data.path=texts", "model.order=2", "method.hidden=4"),
    ),
    "cfl_federated": OTHER_METHODS["cfl_federated"],
}


def write_inputs():
    rng, lines = np.random.default_rng(0), ["hospital,age,dose,ward,diagnosis"]
    for n in range(90):
        age, dose = rng.integers(20, 80), round(rng.normal(), 2)
        diagnosis = "ill" if dose + (age - 50) / 20 > 0 else "well"
        lines.append(f"{'ABC'[n % 3]},{age},{dose if n % 17 else ''},{'xy'[n % 2]},{diagnosis}")
    Path("patients.csv").write_text("\n".join(lines) + "\n")
    Path("texts").mkdir()
    for name in ("abcd", "cdef"):
        Path("texts", f"{name}.txt").write_text("".join(rng.choice([*name, " "], 1000)))


def moved(name):
    return [key for key in RUNS[name] if key.startswith("data.path=")]


def store_runs():
    """The figures are those of runs that were never stopped."""
    figures = {}
    for name, keys in RUNS.items():
        keys = (*keys, "dtype=float64", "workers=1")
        fedlab.run(*keys, "rounds=2", f"out=runs/{name}")
        with tempfile.TemporaryDirectory() as other:
            fedlab.run(*keys, "rounds=4", f"out={other}/run")
            figures[name] = end_of(Path(other, "run"))
    return figures


def open_runs():
    return {
        name: end_of(fedlab.resume(f"runs/{name}", "rounds=4", *moved(name)).folder)
        for name in RUNS
    }


def end_of(folder):
    files = [*folder.glob("model.safetensors"), *sorted(folder.glob("personal/*"))]
    sizes = [float(w.double().norm()) for file in files for w in load_file(file).values()]
    return {"metrics": rows_of(folder)[-1], "weights": sizes}


def store_models():
    return open_models()


def open_models():
    regressor = SharedRepresentationRegressor.from_run("runs/multitask")
    return {
        "global": fedlab.predict("runs/scaffold", "patients.csv").probabilities[:5],
        "personal": fedlab.predict("runs/fml", "patients.csv", client="B").probabilities[:5],
        "coefficients": regressor.coef_[0],
        "mixture": ExpertMixture("runs/experts").loss("abc def fed cab bad deaf"),
    }


SWEEP = (*SMALL, "dtype=float64", "method=fedavg,local", "seed=0,1", "rounds=1", "out=sweep")


def store_sweep():
    fedlab.sweep(*SWEEP)
    return open_sweep()


def open_sweep():
    """Run again, it finds its finished runs."""
    before = sorted(Path("sweep").glob("*/summary.json"))
    for path in before:  # other libraries would make it run anew
        summary = json.loads(path.read_text())
        summary["versions"] = versions() | {"fedlab": summary["versions"]["fedlab"]}
        path.write_text(json.dumps(summary))
    assert sorted(each.folder.name for each in fedlab.sweep(*SWEEP)) == [
        each.parent.name for each in before
    ]
    with tempfile.TemporaryDirectory() as out:
        rows = fedlab.compare("sweep", metric="loss", out=Path(out, "table")).rows
    return [{key: each for key, each in row.items() if "seconds" not in key} for row in rows]


def store_recipes():
    """One is finished, and the other stopped after its first part."""
    finished = fedlab.run(*RECIPES["cfl"], "method.repeats=2", "workers=1", "out=runs/cfl")
    keys, save = (*RECIPES["stackelberg"], "workers=1"), saving.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with patch.object(saving, "save", save_and_stop), suppress(KeyboardInterrupt):
        fedlab.run(*keys, "out=runs/stackelberg")
    with tempfile.TemporaryDirectory() as other:
        return [finished.metrics, fedlab.run(*keys, f"out={other}/run").metrics]


def open_recipes():
    (part,) = Path("runs/stackelberg/checkpoint").glob("part-*")
    before = part.stat().st_mtime_ns
    figures = [fedlab.resume(f"runs/{name}").metrics for name in ("cfl", "stackelberg")]
    assert part.stat().st_mtime_ns == before
    return figures


def store_federation():
    """Its secrets and certificates keep their names alone."""
    prepare(Path("federation"), "north,south", "10.0.0.1", 9092, "{name}.npz")
    for file in Path("federation").rglob("*"):
        if file.suffix in (".key", ".pub", ".crt", ".token"):
            file.write_text("secret")
    return open_federation()


def open_federation():
    operator, sites = Site.read(Path("federation/operator")), sites_in(Path("federation"))
    words = [Path(word) for site in sites for word in flower_command(site)]
    return {
        "operator": [operator.address, operator.token()],
        "sites": [[s.label, s.address, s.listen, s.client, s.clients, s.data] for s in sites],
        "files": [word.relative_to(Path.cwd()).as_posix() for word in words if word.is_file()],
    }


DEPLOYED = (*METHODS["fml"], "data=file", "model=mlp", "model.hidden=[4]", "dtype=float64")


def store_deployment():
    """The server's folder, the nodes' states, and the submitter's note of the run's name."""
    with tempfile.TemporaryDirectory() as other, chdir(other):
        own_files()
        never_stopped = end_of_deployed_run()
    own_files()
    Network(*DEPLOYED).run_on_server("rounds=2")
    Path("submitted").mkdir()
    submit._remember(RunFolder(Path("submitted")), "served", 2**63 + 5)
    return {"submitted": ["served", 2**63 + 5], **never_stopped}


def open_deployment():
    first_round = Path("served/metrics.jsonl").read_text().splitlines()[0]  # with its seconds
    figures = end_of_deployed_run()
    assert Path("served/metrics.jsonl").read_text().startswith(first_round)
    return {"submitted": submit._recall(RunFolder(Path("submitted"))), **figures}


def end_of_deployed_run():
    network = Network(*DEPLOYED)
    folder = network.run_on_server("rounds=4").folder
    models = [load_file(network.model_of(client)) for client in range(len(NAMES))]
    return end_of(folder) | {"personal": [float(w.norm()) for m in models for w in m.values()]}


CLAIM = '''
from fedlab.verify import Evidence, claim

@claim("empirical")
def it_is_small(size: float = 0.25):
    """It is under a half."""
    return Evidence("size", size, high=0.5, control=1.0)
'''


def store_claims():
    Path("claims.py").write_text(CLAIM)
    return open_claims()


def open_claims():
    """Only users' programs read verify.json, so a new one must have all that the old one had."""
    with tempfile.TemporaryDirectory() as out:
        verify("claims.py", out=Path(out, "claims"), quiet=True)
        (record,) = json.loads(Path(out, "claims/verify.json").read_text())
    return {key: each for key, each in record.items() if key not in ("seconds", "format")}


KINDS = {
    name.removeprefix("store_"): (store, names[name.replace("store_", "open_")])
    for names in (dict(globals()), vars(stored_objects))
    for name, store in names.items()
    if name.startswith("store_")
}


def as_json(figures):
    return json.loads(json.dumps(figures, default=lambda each: each.tolist()))


def archive(target):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        figures = {name: as_json(store()) for name, (store, _) in KINDS.items()}
        Path("figures.json").write_text(json.dumps(figures, indent=1))
        with tarfile.open(target, "x:xz") as tar:
            for file in sorted(each for each in Path().rglob("*") if each.is_file()):
                if file.suffix in (".yaml", ".log", ".html"):  # as if made on another machine
                    file.write_text(file.read_text().replace(str(Path.cwd()), "/study"))
                tar.add(file, filter=lambda entry: entry.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with patch("matplotlib.figure.Figure.savefig", lambda _, to, **__: to.write(b"<svg/>")):
        archive(ARCHIVES.absolute() / f"{fedlab.__version__}.tar.xz")
