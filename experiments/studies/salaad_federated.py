"""The table and the picture on federated SALAAD in docs/methods/salaad.md.

python -m experiments.studies.salaad_federated

Each way of getting a small model has six settings. One is chosen for all budgets, on the validation
images of a seed of its own. How a FedAvg model is cut is chosen there for each budget anew.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from centralized.salaad import load_model, model_bytes, shrink
from experiments.recipes.salaad.post_hoc import decomposed, pruned
from experiments.studies.study import FOLDER, interval, run_or_resume
from fedlab.composing.federated import compose
from fedlab.core.intervals import half_width
from fedlab.core.workers import available_cores
from fedlab.rounds.federation import Federation

_SETTING = (
    "data=fashion_mnist data.max_train=12000 data.validation=0.2 clients=10 partition=dirichlet "
    "rounds=60 train.batch_size=50"
)
_WIDTH, _BUDGETS = 256, (0.05, 0.1, 0.15, 0.2)
_TUNING_SEED, _SEEDS = 100, range(5)
_OURS, _SMALLER = "Federated SALAAD, one run", "A narrower FedAvg model, one run each"
_CUTS = {"FedAvg, then pruned": pruned, "FedAvg, then low-rank plus sparse": decomposed}
_RATES = (0.05, 0.1, 0.2)
_DENSE = [f"train.lr={lr} train.weight_decay={d}" for lr, d in product(_RATES, (0, 0.005))]
_SETTINGS = {
    "salaad_federated": [f"train.lr={lr} method.pull={p}" for lr, p in product(_RATES, (0.1, 0.3))],
    "fedavg": _DENSE,
    "narrow": _DENSE,
}
Scores = dict[tuple[str, float, str], float]  # by arm, budget and the way of cutting


def _trained(keys: str, width: int, seed: int, split: str) -> tuple[Any, nn.Module, Any]:
    own = f"{keys} model.hidden=[{width}] seed={seed}"
    run = run_or_resume(every := f"{_SETTING} {own}".split(), FOLDER / "salaad-federated" / own)
    assert run is not None
    federation = Federation.assemble(compose(every))
    (module := federation.setup.architectures[0].copy_module()).load_state_dict(run.state_dict())
    return run, module, federation.data.splits[split]


@torch.no_grad()
def _accuracy(model: nn.Module, shards: Any) -> float:
    return float((model.eval()(shards.x).argmax(1) == shards.y).double().mean())


def _scores(kind: str, setting: str, seed: int, split: str, ways: Any = None) -> Scores:
    """`ways` limits the cuts that are scored."""
    torch.set_num_threads(1)
    found = Scores()
    if kind == "narrow":
        for budget in _BUDGETS:  # its bytes are in proportion to its width
            _, module, shards = _trained(setting, int(budget * _WIDTH), seed, split)
            found[_SMALLER, budget, ""] = _accuracy(module, shards)
        return found
    run, module, shards = _trained(f"method={kind} {setting}", _WIDTH, seed, split)
    if kind == "salaad_federated":
        whole = load_model(module, run.folder / "salaad.safetensors")
        found = {(_OURS, b, ""): _accuracy(shrink(whole, b, kappa=0), shards) for b in _BUDGETS}
        return found | {(_OURS, 1, ""): _accuracy(module, shards)}
    for arm, cut in _CUTS.items():
        found[arm, 1, ""] = _accuracy(module, shards)
        for budget in _BUDGETS if ways is None or any(way[0] == arm for way in ways) else ():
            for way, model in cut(module, None, int(budget * model_bytes(module))):
                found[arm, budget, way] = _accuracy(model, shards)
    return found


def main() -> None:
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        jobs = {
            (kind, setting): pool.submit(_scores, kind, setting, _TUNING_SEED, "val")
            for kind, settings in _SETTINGS.items()
            for setting in settings
        }
        best: dict[str, tuple[float, str, str, list[Any]]] = {}
        for (kind, setting), job in jobs.items():
            tried = job.result()
            for arm in dict.fromkeys(arm for arm, _, _ in tried):
                ranked = sorted((way for way in tried if way[0] == arm), key=tried.__getitem__)
                ways = sorted({way[1]: way for way in ranked}.values())  # each budget's best
                score = float(np.mean([tried[way] for way in ways if way[1] < 1]))
                print(f"    {arm}, {setting}: {score:.4f}", flush=True)
                best[arm] = max(best.get(arm, (0, "", "", [])), (score, kind, setting, ways))
        table = {}
        for arm, (_, kind, setting, ways) in best.items():  # in turn, since two may share runs
            own = [pool.submit(_scores, kind, setting, seed, "test", ways) for seed in _SEEDS]
            table[arm] = {way[1]: [job.result()[way] for job in own] for way in ways}
    print("| | Chosen | " + " | ".join(f"{b:.0%}" for b in (*_BUDGETS, 1)) + " |")
    for arm, cells in table.items():
        print(f"| {arm} | {best[arm][2]} | " + " | ".join(map(interval, cells.values())) + " |")
    _plot(table).savefig(picture := FOLDER / "salaad-federated.png")
    print(f"Picture: {picture}")


def _plot(table: dict[str, dict[float, list[float]]]) -> Figure:
    axes = (figure := Figure((6, 3.6), 110, layout="constrained")).subplots()
    for arm, cells in table.items():
        scores = 100 * np.array(list(cells.values())).T
        sizes = 100 * np.array(list(cells))
        axes.errorbar(sizes, scores.mean(0), half_width(scores), marker="o", label=arm, capsize=2)
    axes.set(xscale="log", xlabel="Size, % of the dense model's bytes", ylabel="Test accuracy, %")
    axes.set_xticks(ticks := [100 * b for b in (*_BUDGETS, 1)], [f"{tick:g}" for tick in ticks])
    axes.legend(fontsize=8)
    return figure


if __name__ == "__main__":
    main()
