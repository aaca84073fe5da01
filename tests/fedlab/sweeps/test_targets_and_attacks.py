"""The tables of costs to a target, and of defences against attacks."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fedlab
from fedlab import InputError
from fedlab.pieces.faults import faulty_clients
from tests.helpers import assemble
from tests.timing.test_clock import clock

pytestmark = pytest.mark.usefixtures("no_charts")
SMALL = ("model=linear", "data.max_train=300", "data.max_test=200", "train.lr=0.5", "workers=1")


def run(name, *keys):
    return fedlab.run(*SMALL, *keys, f"out=runs/{name}", quiet=True)


def cells_of(comparison):
    lines = [line for line in comparison.markdown.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header, row)) for row in rows}


def test_the_costs_to_a_target_are_those_up_to_its_first_round_and_need_every_seed():
    runs = [run(seed, "clock=institutions", "rounds=12", f"seed={seed}") for seed in (0, 1)]
    ends = [next(row for row in each.history if row["accuracy"] >= 0.5) for each in runs]
    (row,) = (found := fedlab.compare("runs", target=0.5)).rows
    assert 1 < row["rounds_to_target"] == np.mean([end["round"] for end in ends]) < 12
    assert row["simulated_seconds_to_target"] == np.mean([e["simulated_seconds"] for e in ends])
    assert row["bytes_to_target"] == row["rounds_to_target"] * 2 * ends[0]["bytes_up"]
    assert cells_of(found)["fedavg"]["Seeds that reach 0.5"] == "2 of 2"
    lucky = max(row["accuracy"] for each in runs for row in each.history)
    (row,) = fedlab.compare("runs", target=lucky).rows
    assert (row["reached"], row["rounds_to_target"]) == (1, None)
    (row,) = fedlab.compare("runs", metric="loss", target=runs[0].history[0]["loss"] + 1).rows
    assert row["rounds_to_target"] == 1
    with pytest.raises(InputError, match=r"0\.8 for 80%"):
        fedlab.compare("runs", target=80)


def test_a_defences_row_has_its_worst_attack_and_its_cost_and_hides_no_missing_run():
    attacks = {
        "none": [],
        **{k: [f"faults.kind={k}", "faults.clients=3"] for k in ("ipm", "labels")},
    }
    scores = {
        (rule, name): 100
        * run(f"{rule}-{name}", "rounds=4", f"aggregator={rule}", *keys).metrics["accuracy"]
        for rule in ("mean", "median")
        for name, keys in attacks.items()
    }
    table = cells_of(fedlab.compare("runs", attacks=True))
    for rule in ("mean", "median"):
        worst = min(("ipm", "labels"), key=lambda name: scores[rule, name])
        assert (
            table[f"fedavg aggregator={rule}"]["Worst case"]
            == f"{scores[rule, worst]:.2f} ({worst})"
        )
    cost = scores["median", "none"] - scores["mean", "none"]
    assert table["fedavg aggregator=median"]["Minus the plain mean"] == f"{cost:+.2f}"
    shutil.rmtree(Path("runs/mean-ipm"))
    row = cells_of(fedlab.compare("runs", attacks=True))["fedavg aggregator=mean"]
    assert (row["ipm"], row["Worst case"]) == ("no score", f"{row['labels']} (labels) or worse")
    with pytest.raises(InputError, match="would flatter"):
        fedlab.compare("runs", attacks=True, select="val_accuracy")


def test_attackers_who_are_always_late_are_no_evidence_of_robustness():
    slow = faulty_clients(assemble("faults.clients=2").setup)
    devices = clock([f"{client},{9 if client in slow else 0.001},99,99" for client in range(10)])
    result = run("late", *devices, "round.deadline=1", "rounds=2", "faults.clients=2")
    assert any(client["updates"] for client in result.summary["clients"])
    assert any("says nothing of robustness" in note for note in result.summary["notes"])
    row = cells_of(fedlab.compare("runs", attacks=True))["fedavg"]
    assert (row["flip"], row["Worst case"]) == ("no attacker took part", "unknown")


def test_asynchronous_rounds_are_not_subtracted_from_whole_ones():
    for method in ("fedavg", "fedprox", "fedbuff"):
        run(method, f"method={method}", "rounds=2")
    assert {r["setting"]: r["pairs"] for r in fedlab.compare("runs").rows} == {
        "fedavg": 0,
        "fedprox": 1,
        "fedbuff": 0,
    }
