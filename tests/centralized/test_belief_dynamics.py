import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit

from centralized.belief_dynamics import (
    BeliefFit,
    BeliefGrid,
    Item,
    SteeringVector,
    Task,
    fit_beliefs,
    measure,
    steer,
    steering_vector,
)
from centralized.belief_dynamics.grid import draw_contexts, question_key, shuffled
from fedlab import InputError
from tests.pretrained import ARCHITECTURES, hooks_on, language_model, log_probs

N, M = (each.ravel() for each in np.meshgrid([0, 1, 2, 4, 8, 16, 32], np.linspace(-2, 2, 7)))
ITEMS = [Item(f"q{n}", *[("Y", "N"), ("N", "Y")][n % 2]) for n in range(12)]
VECTOR = SteeringVector(torch.linspace(-1, 1, 16), 1)


def table(z, draws=0):
    y = np.random.default_rng(0).binomial(draws, expit(z)) / draws if draws else expit(z)
    return {"shots": N, "magnitude": M, "probability": y}


@pytest.mark.parametrize("name", [*ARCHITECTURES, "bloom"])
def test_the_vector_is_the_mean_difference_of_states_and_steering_adds_it(name):
    model, pairs = language_model(name), [("a long one Y", "short N"), ("b Y", "b is N")]

    def states(text):
        output = model.model(torch.tensor([model.encode(text)]), output_hidden_states=True)
        return output.hidden_states[2][0].detach()

    expected = sum(states(first)[-1] - states(second)[-1] for first, second in pairs) / 2
    model = type(model)(type(model.model)(model.model.config).eval(), model.tokenizer)
    model.model.load_state_dict(language_model(name).model.state_dict())  # with no recorder's hooks
    vector = steering_vector(model, pairs, 1, batch_size=3)
    torch.testing.assert_close(vector.direction, expected, atol=1e-4, rtol=0)
    blocks = next(m for m in model.model.modules() if isinstance(m, torch.nn.ModuleList))
    seen = []
    with blocks[2].register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        model.logits([[4, 5, 6]], 1)
        with steer(model, vector, -1.5):
            model.logits([[4, 5, 6]], 1)
    torch.testing.assert_close(seen[1], seen[0] - 1.5 * vector.direction)
    assert hooks_on(model) == 0


def test_no_hook_survives_an_error():
    model = language_model("llama")
    before = hooks_on(model)
    with pytest.raises(InputError, match="16 numbers"):  # noqa: SIM117
        with steer(model, SteeringVector(torch.ones(5), 0), 1):
            model.logits([[3]], 1)
    with pytest.raises(InputError, match="no layer 3"):
        steering_vector(model, [("a", "b")], 3)
    assert hooks_on(model) == before


def test_each_cell_of_the_grid_is_the_steered_models_log_odds():
    model, task = language_model("llama"), Task(ITEMS[:8], ITEMS[8:])
    grid = measure(model, task, VECTOR, (0, 1, 4), (-1, 0.5), contexts=2, queries=2)
    context = draw_contexts(task, 4, 2, 2, 0)[1]
    query = context.queries[0]
    for row, shots in enumerate((0, 1, 4)):
        prompt = "".join(f"Q: {q}\nA: {a}\n\n" for q, a, _ in context.examples[:shots])
        texts = (f"{prompt}Q: {query.question}\nA: {answer}" for answer in query[1:])
        with steer(model, VECTOR, 0.5):
            yes, no = (log_probs(model, model.encode(text))[-1] for text in texts)
        assert grid.log_odds[row, 1, 1, 0] == pytest.approx(float(yes - no), abs=1e-4)
    grid.save("grid")
    assert BeliefGrid.load("grid").log_odds.tolist() == grid.log_odds.tolist()


def test_examples_are_balanced_apart_from_the_queries_and_fit_the_context():
    lopsided = ITEMS + [Item(f"r{n}", "Y", "N") for n in range(9)]
    answers = [item.matching for item in shuffled(lopsided, np.random.default_rng(0))]
    assert [set(pair) for pair in zip(answers[::2], answers[1::2])] == [{"Y", "N"}] * 6
    with pytest.raises(InputError, match="both a demonstration and a query"):
        measure(language_model("gpt2"), Task(ITEMS, ITEMS[:4]), VECTOR)
    wordy = [item._replace(question=item.question * 200) for item in ITEMS[:4]]
    with pytest.raises(InputError, match="A prompt of 4 shots has"):
        measure(language_model("gpt2"), Task(wordy, ITEMS[4:]), VECTOR, (0, 4))


def test_a_noisy_fit_is_the_minimum_that_another_optimizer_finds():
    data = table(0.8 * M - 2 + 0.9 * N**0.6, draws=100)

    def loss(p):
        z = p[0] * M + p[1] + p[2] * N ** (1 - p[3])
        return np.mean(np.logaddexp(0, z) - data["probability"] * z)

    options = {"xatol": 1e-7, "fatol": 1e-14, "maxiter": 5000}
    expected = minimize(loss, [1, -1, 1, 0.5], method="Nelder-Mead", options=options).x
    fit = fit_beliefs(data)
    np.testing.assert_allclose([fit.a, fit.b, fit.gamma, fit.alpha], expected, atol=1e-4)
    assert fit.identified
    assert not fit.diagnostics().has_interaction
    assert fit.predict(3, fit.magnitude_for(3, 0.8)) == pytest.approx(0.8)
    assert fit.crossover(9) == 0
    fit.save("fit.json")
    assert BeliefFit.load("fit.json") == fit


@pytest.mark.parametrize(
    ("z", "reason"), [(0.8 * M, "The shots have no clear"), (N**0.5 - 2, "Steering has no clear")]
)
def test_a_missing_effect_is_not_identified(z, reason):
    with pytest.warns(UserWarning, match=reason):
        assert not fit_beliefs(table(z)).identified
    with pytest.warns(UserWarning, match="not identified"):
        assert not fit_beliefs(table(z, draws=200)).identified


def test_the_search_for_alpha_follows_evidence_that_outgrows_the_shots():
    fit = fit_beliefs(table(0.8 * M - 2 + 0.004 * N**1.8))
    assert (fit.alpha, fit.crossover(0)) == pytest.approx((-0.8, 500 ** (1 / 1.8)), abs=1e-3)
    assert any("alpha is below 0" in each for each in fit.diagnostics().cautions)


def test_an_alpha_beyond_the_widened_search_is_not_identified():
    with pytest.warns(UserWarning, match="do not settle alpha"):
        assert not fit_beliefs(table(0.8 * M - 2 + 4 * (N / 32) ** 6)).identified


def test_copies_of_a_tables_rows_narrow_no_interval():
    rows = np.column_stack(list(table(0.8 * M - 2 + 0.9 * N**0.6, draws=1000).values()))
    once, copied = (fit_beliefs(each).diagnostics() for each in (rows, np.tile(rows, (5, 1))))
    assert copied.margins == pytest.approx(once.margins, rel=1e-3)


@pytest.mark.parametrize("copy", ['say: "it\u2019s 1.5"', " SAY  It's 1.5.", "Say: \uff29t's 1.5?"])
def test_a_query_in_another_spelling_is_no_demonstration(copy):
    task = Task([*ITEMS[:4], Item("Say: it's 1.5", "Y", "N")], [*ITEMS[4:], Item(copy, "Y", "N")])
    with pytest.raises(InputError, match="both a demonstration and a query"):
        measure(language_model("gpt2"), task, VECTOR)


def test_questions_that_differ_in_a_sign_or_a_point_are_no_copies():
    assert len({*map(question_key, ["2+2?", "2-2?", "1.5?", "15?", "1 5?", "?", "!"])}) == 7


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (table(M) | {"probability": 100 * expit(M)}, "Row 1 is"),
        ({"shots": N}, "numeric columns"),
        ([(0, 0, 0.5), (1, 1, 0.5)], "at least 2 numbers of shots, 3 magnitudes"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(InputError, match=message):
        fit_beliefs(data)


def test_a_cells_trials_get_the_diagnostics_of_their_mean():
    rng, columns = np.random.default_rng(0), table(0.8 * M - 2 + 0.5 * N**0.6)
    means = np.column_stack(list(columns.values()))
    trials = np.repeat(means, 40, 0)
    trials[:, 2] = rng.random(len(trials)) < trials[:, 2]
    means[:, 2] = trials[:, 2].reshape(-1, 40).mean(1)
    ours, expected = (fit_beliefs(each).diagnostics() for each in (rng.permutation(trials), means))
    assert ours.interaction_share == pytest.approx(expected.interaction_share)
    assert ours.rmse == pytest.approx(expected.rmse, abs=1e-5)
    assert ours.r["Beliefs"] == pytest.approx(expected.r["Beliefs"], abs=1e-5)
