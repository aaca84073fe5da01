"""With a method's central mechanism switched off, one of its tests has to fail."""

import inspect
import math
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import reduce, wraps
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import pytest

from centralized.cyberteam.workflow import Answer
from centralized.defacto.variants import COUNTERFACTUAL, POSITIVE
from tests.helpers import SINGLE_NODE, cases
from tests.own_work.reference import CASES

ROOT = Path(__file__).parents[1]


class Switch(NamedTuple):
    target: str  # module:function or module:Class.method
    off: Callable  # given the target, returns what takes its place
    test: str  # file::name under tests/. It takes no fixtures, and runs with its first parameters.
    parameters: dict | None = None  # or with these


def forcing(path, value):
    """During each call an argument, or an attribute of one such as `self.options.rho`, has this
    value. A function gives the value from the call's arguments.
    """
    argument, *attributes = path.split(".")

    def off(function):
        signature = inspect.signature(function)
        assert argument in signature.parameters, f"{function.__qualname__} takes no {argument}"

        @wraps(function)
        def forced(*args, **kwargs):
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            place, name = call.arguments, argument
            if attributes:  # through vars, as the owner may be frozen
                *owners, name = attributes
                place = vars(reduce(getattr, owners, place[argument]))
            assert name in place, f"there is no {path}"
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(place, name, value(**call.arguments) if callable(value) else value)
                return function(*call.args, **call.kwargs)

        return forced

    return off


def changing_result(change):
    return lambda function: lambda *args, **kwargs: change(function(*args, **kwargs))


SWITCHES = {
    "rfl:rule_loss": Switch(
        "clients.rfl:RFLClient.train",
        forcing("self.options.weight", 1e-30),
        "strategies/test_rfl.py::test_a_step_follows_the_written_loss",
    ),
    "rfl:class_gating": Switch(
        "strategies.rfl:RFL._gates",
        forcing("self.options.ablation", "no_gating"),
        "strategies/test_rfl.py::test_a_client_is_touched_only_by_its_own_classes_rules",
    ),
    "fal:attack": Switch(
        "clients.fal:FALClient.loss",
        forcing("self.attack.eps", 0),
        "clients/test_fal.py::test_logistic_regression_descends_the_closed_form_robust_loss",
    ),
    "fal_moreau:pull": Switch(
        "clients.fal_moreau:FALMoreauClient.train",
        forcing("self.options.rho", 0.0),
        "clients/test_fal_moreau.py::test_the_sgd_solver_follows_its_equations",
    ),
    "fal_zo:attack": Switch(
        "clients.fal_zo:FALZerothOrderClient.train",
        forcing("self.attack.eps", 0),
        "clients/test_fal_zo.py::test_with_many_directions_a_round_approaches_first_order",
    ),
    "modular_experts:adversary": Switch(
        "strategies.modular_experts:ModularExperts.aggregate",
        forcing("self.options.adversary_lr", 0),
        "strategies/test_modular_experts.py::test_rounds_follow_the_written_primal_dual",
    ),
    "modular_experts:mass_constraint": Switch(
        "strategies.modular_experts:value_and_gradient",
        changing_result(lambda mass: (mass[0], dict.fromkeys(mass[1], 0))),
        "strategies/test_modular_experts.py::test_rounds_follow_the_written_primal_dual",
    ),
    "multitask:shared_step": Switch(
        "strategies.multitask:Multitask._step",
        forcing("self.options.step", 0),
        "centralized/test_multitask.py::test_a_step_of_phase_two_is_autograds",
    ),
    "multitask:phase_two": Switch(
        "strategies.multitask:Multitask._step",
        forcing("self.options.phase_one", math.inf),
        "centralized/test_multitask.py::test_a_step_of_phase_two_is_autograds",
    ),
    "cfl:invariance": Switch(
        "centralized.cfl.learner:CausalFeatureLearner._solve",
        forcing("self.invariance", 0),
        "centralized/test_cfl.py::"
        "test_invariance_keeps_the_features_t2_quiet_at_a_new_operating_point",
    ),
    "ha_imvc:hypergraph": Switch(
        "centralized.ha_imvc.clusterer:HAIMVC._objective",
        forcing("self.lambda_graph", 0.0),
        "centralized/test_ha_imvc.py::"
        "test_the_steps_reach_the_minimum_of_the_objective_as_written_out",
    ),
    "ha_imvc:view_weights": Switch(
        "centralized.ha_imvc.clusterer:HAIMVC.fit",
        forcing("self.adaptive_views", False),
        "centralized/test_ha_imvc.py::"
        "test_a_view_of_noise_weighs_least_unless_the_weights_are_fixed",
    ),
    "stackelberg:fast_head": Switch(
        "centralized.stackelberg.optimizer:StackelbergOptimizer.__init__",
        forcing("head_lr", lambda body_lr, **_: body_lr),
        "centralized/test_stackelberg.py::test_a_step_by_hand_with_projections",
    ),
    "rpo:importance_weights": Switch(
        "centralized.rpo.surrogate:rpo_loss",
        forcing("importance", False),
        "centralized/test_rpo.py::test_the_loss_by_hand",
    ),
    "salaad:pull": Switch(
        "centralized.salaad.optimizer:SALAAD._pull",
        forcing("self.rho", 0),
        "centralized/test_salaad.py::"
        "test_the_steps_are_those_of_the_penalised_loss_and_of_admm_in_numpy",
    ),
    "slash:sharpening": Switch(
        "centralized.slash.attention:sharpened",
        forcing("gamma", 1.0),
        "centralized/test_slash.py::"
        "test_the_chosen_heads_get_the_edit_of_the_eager_models_attention",
    ),
    "belief_dynamics:steering": Switch(
        "centralized.belief_dynamics.steering:steer",
        forcing("magnitude", 0.0),
        "centralized/test_belief_dynamics.py::"
        "test_the_vector_is_the_mean_difference_of_states_and_steering_adds_it",
    ),
    "aeca:filter": Switch(
        "centralized.aeca.statistics:filtered",
        lambda _: lambda potential: potential,
        "centralized/test_aeca.py::test_one_padded_pass_gives_every_score_of_its_formula",
    ),
    "bg_mcts:depth_bonus": Switch(
        "centralized.bg_mcts.selection:child_scores",
        forcing("settings.kappa", 0),
        "centralized/test_bg_mcts.py::test_scores_by_hand",
    ),
    "bg_mcts:annealing": Switch(
        "centralized.bg_mcts.selection:child_scores",
        forcing("settings.anneal", False),
        "centralized/test_bg_mcts.py::test_scores_by_hand",
    ),
    "keyvt:moving_tokens": Switch(
        "centralized.keyvt.tokens:virtual_plan",
        forcing("steps", 0),
        "centralized/test_keyvt.py::"
        "test_tokens_in_a_narrow_cone_are_chosen_better_than_at_a_fixed_epsilon_or_unmoved",
    ),
    "truthrl:paid_abstention": Switch(
        "centralized.truthrl.reward:TernaryReward.__init__",
        forcing("abstain", lambda wrong, **_: wrong),
        "centralized/test_truthrl.py::test_the_reward_of_each_kind_of_reply",
    ),
    "diverse_failure:collision_cost": Switch(
        "centralized.diverse_failure.rewards:DiverseFailureReward._reward",
        forcing("others", lambda self, others, **_: others if self.mode == "vote" else []),
        "centralized/test_diverse_failure.py::test_the_rewards_by_hand",
    ),
    "diverse_failure:anti_votes": Switch(
        "centralized.diverse_failure.voting:leaders",
        forcing("anti_weight", 0),
        "centralized/test_diverse_failure.py::"
        "test_votes_count_canonical_answers_and_a_tie_goes_to_the_first",
    ),
    "disppo:quantile_levels": Switch(
        "centralized.disppo.losses:levels",
        changing_result(lambda levels: 0 * levels + 0.5),
        "centralized/test_disppo_returns.py::test_the_loss_is_the_pinball_loss_or_its_huber_form",
    ),
    "disppo:lambda_returns": Switch(
        "centralized.disppo.returns:lambda_targets",
        forcing("lam", 0),
        "centralized/test_disppo_returns.py::test_sampled_targets_have_the_law_of_the_mixture",
    ),
    "defacto:counterfactual_mask": Switch(
        "centralized.defacto.variants:Example.view",
        forcing("kind", lambda kind, **_: POSITIVE if kind == COUNTERFACTUAL else kind),
        "centralized/test_defacto.py::test_the_variants_differ_in_their_masks_alone",
    ),
    "defacto:evidence_reward": Switch(
        "centralized.defacto.rewards:agreement",
        changing_result(lambda _: 0.0),
        "centralized/test_defacto.py::test_the_evidence_reward_by_hand",
    ),
    "cyberteam:dependencies": Switch(
        "centralized.cyberteam.workflow:Workflow._do",
        forcing("answers", defaultdict(Answer)),
        "centralized/test_cyberteam_tasks.py::test_tasks_build_on_what_they_need",
    ),
}

_EQUAL = "own_work/test_equal_to_torch.py::"
_WEIGHTS = f"{_EQUAL}test_every_task_and_kind_of_code"
OWN_WORK = {
    "own_loss": Switch(
        "fedlab.training.own_loss:OwnLoss._of_stack",
        forcing("batch.counts", lambda batch, **_: 0 * batch.counts + batch.y.shape[1]),  # padding
        _WEIGHTS,
        {"case": CASES["weighted_loss"]},
    ),
    "cox": Switch(
        "fedlab.tasks.survival:Survival.batch_loss",
        forcing("logits", lambda logits, **_: -logits),
        _WEIGHTS,
        {"case": CASES["survival"]},
    ),
    "class_weights": Switch(
        "fedlab.tasks.labels:LabelTask.class_weights",
        changing_result(lambda weights: 0 * weights + 1),
        f"{_EQUAL}test_class_weights",
    ),
    "clipping": Switch(
        "fedlab.training.optimizers:_clipped", forcing("bound", 1e9), f"{_EQUAL}test_clipping"
    ),
    "local_steps": Switch(
        "fedlab.training.cohort:Cohort.steps",
        forcing("skip", 1),
        f"{_EQUAL}test_local_steps_go_on_through_the_samples_from_round_to_round",
    ),
    "corrections_in_a_loop": Switch(
        "fedlab.training.own_loop:_Steps.before",
        forcing("self._changes_gradients", False),
        f"{_EQUAL}test_a_plain_loop_under_a_method_equals_that_methods_own_training",
        {"method": "scaffold"},
    ),
    "fresh_module": Switch(
        "fedlab.training.fresh_modules:_is_plain",
        changing_result(lambda _: True),
        "own_work/test_pitfalls.py::test_nothing_that_a_loop_leaves_on_its_module_reaches_another_client",
        {"holds_a_list": True},
    ),
    "seeded_transforms": Switch(
        "fedlab.data.datasets.reader:ItemReader.read",
        forcing("seed", 0),
        "own_work/test_objects.py::test_each_round_and_client_draws_anew_and_the_next_batch_is_read_ahead",
    ),
    "copies_behind_a_transform": Switch(
        "fedlab.data.datasets.reader:ItemReader.seed_that_shows",
        changing_result(lambda _: None),
        "own_work/test_pitfalls.py::test_a_random_transform_does_not_hide_test_samples_that_are_trained_on",
    ),
    "warm_start": Switch(
        "fedlab.jobs.federated.warm_start:_count_known",
        changing_result(lambda _: 0),
        "own_work/test_warm_start.py::test_later_visits_of_the_same_patients_are_refused",
    ),
    "best_model": Switch(
        "fedlab.jobs.federated.job:return_to_best",
        lambda _: lambda *_: None,
        "own_work/test_controls.py::test_early_stopping_keeps_the_best_model",
    ),
    "unseen_clients": Switch(
        "fedlab.data.arrays:unseen_clients",
        changing_result(lambda clients: (clients + 1) % 3),
        "own_work/test_controls.py::test_unseen_clients_never_train_and_are_scored_apart",
    ),
    "spread_of_bins": Switch(
        "fedlab.scoring.ranking:_moments",
        changing_result(lambda moments: (*moments[:2], 0)),
        "own_work/test_scores.py::test_histograms_of_small_nodes_flatter_neither_area",
    ),
}


def noticing_test(switch):
    """Its module, the function, and the first of its parameters."""
    file, name = switch.test.split("::")
    module = import_module(f"tests.{file.removesuffix('.py').replace('/', '.')}")
    test, parameters = getattr(module, name), {}
    for mark in getattr(test, "pytestmark", ()):
        if mark.name == "parametrize":
            names, (first, *_) = mark.args
            parameters |= {names: first} if isinstance(names, str) else dict(zip(names, first))
    return module, test, switch.parameters or parameters


def switch_off(switch, patch, test_module):
    module, path = switch.target.split(":")
    owner, _, name = path.rpartition(".")
    owner = resolve_name(f"{module}:{owner}")
    original = getattr(owner, name)
    patch.setattr(owner, name, changed := switch.off(original))
    if original.__module__ == module and getattr(test_module, name, None) is original:
        patch.setattr(test_module, name, changed)


def test_every_method_has_a_switch_whose_target_and_test_exist():
    methods = {name.partition(":")[0] for name in SWITCHES}
    assert methods >= {"rfl", "fal", "modular_experts", "multitask", *SINGLE_NODE}
    for switch in (SWITCHES | OWN_WORK).values():
        module, test, parameters = noticing_test(switch)
        inspect.signature(test).bind(**parameters)
        with pytest.MonkeyPatch.context() as patch:
            switch_off(switch, patch, module)


@pytest.mark.parametrize("switch", cases(SWITCHES | OWN_WORK, *OWN_WORK))
def test_a_test_fails_without_the_mechanism(switch, monkeypatch, tmp_path_factory):
    module, test, parameters = noticing_test(switch)
    with pytest.MonkeyPatch.context() as patch:
        switch_off(switch, patch, module)
        with pytest.raises((AssertionError, pytest.fail.Exception)) as failure:
            test(**parameters)
    files = (Path(frame.filename) for frame in traceback.extract_tb(failure.tb))
    ours = [
        file for file in files if file.is_relative_to(ROOT) and "site-packages" not in file.parts
    ]
    assert ours[-1] == Path(module.__file__), f"a crash, and no check: {failure.value}"
    monkeypatch.chdir(tmp_path_factory.mktemp("again"))
    test(**parameters)  # so the switch was the cause
