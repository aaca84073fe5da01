"""The shipped claims. The costly ones run smaller here than under `fedlab verify`."""

from importlib import import_module

import pytest

from fedlab.config import catalog
from fedlab.verify import verify
from tests.helpers import PRETRAINED

CONVEX = "repeats=1 samples=[25,400] radii=[0,0.1]"
SMALLER = {
    **dict.fromkeys(("stability_bound", "convex_gap_against_radius"), CONVEX),
    "slope_in_samples": "repeats=1 samples=[25,1600] radii=[0,0.1]",
    "network_gap_against_radius": "repeats=1 rounds=3",
    "stability_under_attack": "samples=[25,50]",
    **dict.fromkeys(("stability", "error_rate", "primal_dual_nears_the_saddle"), "repeats=1"),
    "gate_gap_falls_with_samples": "repeats=1 gate_samples=[8,512]",
    "gap_follows_the_gate_not_the_experts": "gate_widths=[2,8] orders=[2,6]",
    "gate_gap_against_its_size": "repeats=1 widths=[1,4]",
    "memory_is_linear": "samples=[1000,4000]",
    "limits_hold_on_new_rows": "repeats=5",
    "never_overspends": "most=50",
    "beats_searches_that_only_stop": "runs=100",
    "cheaper_than_random": "draws=2",
    "training_on_random_letters": "epochs=2",
}
# Left to `make matrix`: these, and what is no theorem outside the methods on pretrained models.
COSTLY = {
    *("converges_at_the_rate", "says_when_it_is_not_identified", "total_mass", "error_rate"),
    *("slope_in_samples", "stability", "class_gating", "primal_dual_nears_the_saddle"),
    *("stability_bound", "generalisation_bound", "local_least_squares", "solves_the_convex_case"),
}


def is_costly(method, name):
    module = import_module(catalog.entry("method", method)["claims"])
    is_theorem = getattr(module, name).claim.kind == "theorem"
    return name in COSTLY or not (is_theorem or method in PRETRAINED)


CLAIMS = [
    pytest.param(f"{method}:{name}", marks=[pytest.mark.matrix] * is_costly(method, name))
    for method, names in catalog.claims().items()
    for name in names
]


@pytest.mark.parametrize("claim", CLAIMS)
def test_it_holds_and_its_control_fails(claim):
    (record,) = verify(claim, *SMALLER.get(claim.partition(":")[2], "").split())
    assert record["passed"], record
