"""With a method's central mechanism switched off, one of its tests has to fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.helpers import SINGLE_NODE

ROOT = Path(__file__).parents[1]
COPIED = ("fedlab", "strategies", "clients", "centralized", "experiments", "tests")

# method:mechanism = file, its text, the text without the mechanism, and the tests that must notice
MUTATIONS = {
    "rfl:rule_loss": (
        "clients/rfl.py",
        *("self.options.weight * rule_losses", "0 * rule_losses"),
        "strategies/test_rfl.py",
    ),
    "rfl:class_gating": (
        "strategies/rfl.py",
        *('self.options.ablation == "no_gating"', "True"),
        "strategies/test_rfl.py",
    ),
    "fal:attack": (
        "clients/fal.py",
        *("model(worst)", "model(batch.x)"),
        "clients/test_fal.py",
    ),
    "fal_moreau:pull": (
        "clients/fal_moreau.py",
        *("received.shared), self.options.rho", "received.shared), 0.0"),
        "clients/test_fal_moreau.py",
    ),
    "fal_zo:attack": (
        "clients/fal_zo.py",
        *('self.attack.perturb(batch.x, ascent, batch.rng.child("attack"))', "batch.x"),
        "clients/test_fal_zo.py",
    ),
    "modular_experts:adversary": (
        "strategies/modular_experts.py",
        *("options.adversary_lr * advantages", "0 * advantages"),
        "strategies/test_modular_experts.py",
    ),
    "modular_experts:mass_constraint": (
        "strategies/modular_experts.py",
        *("pressure * mass_gradients[name]", "0"),
        "strategies/test_modular_experts.py",
    ),
    "multitask:shared_step": (
        "strategies/multitask.py",
        *('self.options.step / state["sigma"] * slope', "0 * slope"),
        "centralized/test_multitask.py",
    ),
    "multitask:phase_two": (
        "strategies/multitask.py",
        *("slope += self.imbalance() @ representation / 2", "pass"),
        "centralized/test_multitask.py",
    ),
    "cfl:invariance": (
        "centralized/cfl/learner.py",
        *("self.invariance * standard.between", "0 * standard.between"),
        "centralized/test_cfl.py",
    ),
    "ha_imvc:hypergraph": (
        "centralized/ha_imvc/clusterer.py",
        *("strengths = self.lambda_graph,", "strengths = 0.0,"),
        "centralized/test_ha_imvc.py",
    ),
    "ha_imvc:view_weights": (
        "centralized/ha_imvc/clusterer.py",
        *("problem.view_weights = problem.fair_view_weights(codes)", "pass"),
        "centralized/test_ha_imvc.py",
    ),
    "stackelberg:fast_head": (
        "centralized/stackelberg/optimizer.py",
        *("3 * body_lr if head_lr is None else head_lr", "body_lr"),
        "centralized/test_stackelberg.py",
    ),
    "rpo:importance_weights": (
        "centralized/rpo/surrogate.py",
        *("weights * gains if importance else gains", "gains"),
        "centralized/test_rpo.py",
    ),
    "salaad:pull": (
        "centralized/salaad/optimizer.py",
        *("pull, alpha=self.rho", "pull, alpha=0"),
        "centralized/test_salaad.py",
    ),
    "slash:sharpening": (
        "centralized/slash/attention.py",
        *("= float(plan.gamma)", "= 1.0"),
        "centralized/test_slash.py",
    ),
    "belief_dynamics:steering": (
        "centralized/belief_dynamics/steering.py",
        *("(magnitude * vector.direction)", "(0 * vector.direction)"),
        "centralized/test_belief_dynamics.py",
    ),
    "aeca:filter": (
        "centralized/aeca/statistics.py",
        *("filtered(np.exp(tempered) * rarity)", "(np.exp(tempered) * rarity)"),
        "centralized/test_aeca.py",
    ),
    "bg_mcts:depth_bonus": (
        "centralized/bg_mcts/selection.py",
        *("settings.kappa * (1 - rho)", "0"),
        "centralized/test_bg_mcts.py",
    ),
    "bg_mcts:annealing": (
        "centralized/bg_mcts/selection.py",
        *("(rho if settings.anneal else 1)", "1"),
        "centralized/test_bg_mcts.py",
    ),
    "keyvt:moving_tokens": (
        "centralized/keyvt/tokens.py",
        *("optimizer.step()", "pass"),
        "centralized/test_keyvt.py",
    ),
    "truthrl:paid_abstention": (
        "centralized/truthrl/reward.py",
        *("float(correct), float(abstain),", "float(correct), float(wrong),"),
        "centralized/test_truthrl.py",
    ),
    "diverse_failure:collision_cost": (
        "centralized/diverse_failure/rewards.py",
        *("-self.alpha * sum(", "0 * sum("),
        "centralized/test_diverse_failure.py",
    ),
    "diverse_failure:anti_votes": (
        "centralized/diverse_failure/voting.py",
        *("count - anti_weight * anti[answer]", "count"),
        "centralized/test_diverse_failure.py",
    ),
    "disppo:quantile_levels": (
        "centralized/disppo/losses.py",
        *("torch.where(errors < 0, 1 - tau, tau)", "0.5"),
        "centralized/test_disppo_returns.py",
    ),
    "disppo:lambda_returns": (
        "centralized/disppo/returns.py",
        *("draws[:, :, 0] < lam", "draws[:, :, 0] < 0"),
        "centralized/test_disppo_returns.py",
    ),
    "defacto:counterfactual_mask": (
        "centralized/defacto/variants.py",
        *("return map(in_pixels, example.evidence)", "return ()"),
        "centralized/test_defacto.py",
    ),
    "defacto:evidence_reward": (
        "centralized/defacto/rewards.py",
        *("agreement(cited, wanted) - agreement(cited, unwanted)", "0.0"),
        "centralized/test_defacto.py",
    ),
    "cyberteam:dependencies": (
        "centralized/cyberteam/workflow.py",
        *("{need: answers[need] for", "{need: Answer() for"),
        "centralized/test_cyberteam_tasks.py",
    ),
}


def test_every_method_has_a_mutation_that_still_applies():
    methods = {name.partition(":")[0] for name in MUTATIONS}
    assert methods >= {"rfl", "fal", "modular_experts", "multitask", *SINGLE_NODE}
    for name, (file, text, _, tests) in MUTATIONS.items():
        assert (ROOT / file).read_text().count(text) == 1, name
        assert (ROOT / "tests" / tests).is_file(), name


@pytest.mark.matrix
@pytest.mark.parametrize(("file", "text", "without", "tests"), MUTATIONS.values(), ids=MUTATIONS)
def test_a_test_fails_without_the_mechanism(file, text, without, tests):
    for package in COPIED:
        shutil.copytree(ROOT / package, package)
    shutil.copy(ROOT / "pyproject.toml", ".")
    Path(file).write_text(Path(file).read_text().replace(text, without))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--exitfirst",
        "--junitxml=out.xml",
        f"tests/{tests}",
    ]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(Path.cwd())}
    )
    failed = ElementTree.parse("out.xml").find(".//testcase[failure]")
    assert failed is not None, done.stdout[-2000:]
    message = failed.find("failure").get("message")
    print(failed.get("name"))
    assert message.startswith(("assert", "AssertionError")), f"a crash, and no check: {message}"
