"""Every method that can use a GPU, on a real one and against the CPU. `make gpu` runs these."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import fedlab
from centralized.training import Policy
from fedlab.core.workers import repeatable_arithmetic
from tests.centralized import test_training as training
from tests.experiments.recipes import test_defacto as defacto
from tests.experiments.recipes import test_post_training as post_training
from tests.experiments.recipes import test_pretrained as pretrained
from tests.fedlab.engines.test_device import CASES, keys_of, outcome
from tests.helpers import OTHER_METHODS, RECIPES, gap

GPU = os.environ.get("FEDLAB_TEST_GPU", "cuda")  # `cpu` tries these tests themselves
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_drawing")]


@pytest.mark.parametrize("case", [*CASES, *OTHER_METHODS])
def test_a_federated_method_gives_the_cpus_result(case, caplog):
    with repeatable_arithmetic():
        assert gap(outcome(GPU, keys_of(case)), outcome("cpu", keys_of(case))) < 1e-7
    assert "ran alone" not in caplog.text


@pytest.mark.parametrize("case", ["rfl", "fal", "normalised_convolutions"])
def test_float32_repeats_to_the_bit(case):
    with repeatable_arithmetic():
        first, second = (outcome(GPU, [*keys_of(case), "dtype=float32"]) for _ in range(2))
    assert gap(first, second) == 0


def single_node(method, device):
    Path("t.txt").write_text(
        "\n".join(map(" ".join, np.random.default_rng(0).choice(["abc", "fed", "XYZ"], (40, 30))))
    )
    records = [{"input": f"text {n}", "label": n % 2} for n in range(10)]
    keys = {
        "slash": ["data.graphs=12", "method.tuning_share=0.5"],
        "aeca": [pretrained.write_lines("t.jsonl", records), "data.reference=t.txt"],
        "salaad": ["data.path=t.txt"],
    }.get(method, [])
    if method in RECIPES:
        return fedlab.run(*RECIPES[method], *keys, f"device={device}", "workers=1")
    return pretrained.run(method, *keys, f"device={device}", "dtype=float32")


@pytest.mark.parametrize("method", ["rpo", "salaad", "slash", "belief_dynamics", "aeca", "keyvt"])
def test_a_single_node_method_gives_the_cpus_figures(method):
    (expected := single_node(method, "cpu")).folder.rename("on_cpu")
    assert single_node(method, GPU).metrics == pytest.approx(expected.metrics, rel=0.02, abs=1e-3)


@pytest.mark.parametrize("kind", ["sft", "dpo"])
def test_fine_tuning_gives_the_cpus_weights(kind):
    training.fresh().save("start")
    for out, device in (("expected", "cpu"), ("found", GPU)):
        training.trained(kind, out, 3, Policy("start", device=device, dtype="float32"))
    expected, found = (
        torch.nn.utils.parameters_to_vector(Policy(folder, device="cpu").model.parameters())
        for folder in ("expected/model", "found/model")
    )
    start = torch.nn.utils.parameters_to_vector(Policy("start", device="cpu").model.parameters())
    assert (found - expected).norm() < 0.05 * (expected - start).norm()


@pytest.mark.parametrize("method", ["truthrl", "diverse_failure", "disppo", "defacto"])
def test_a_method_that_samples_runs_to_its_end(method):
    """A GPU draws other samples from the same seed, so no figure can be compared."""
    own = ["method.critic_warmup=0"] * (method == "disppo")
    keys = defacto.on_a_file() if method == "defacto" else post_training.on_a_file(method, *own)
    assert fedlab.run(*keys, f"device={GPU}").summary["status"] == "completed"
