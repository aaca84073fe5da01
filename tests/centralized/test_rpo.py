import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal

from centralized.rpo import RPO, CartPoleSwingUp, Pendulum, TwoLinkArm, rpo_loss
from centralized.rpo.rollouts import Window, episode_returns, roll
from fedlab import InputError, RunError
from tests.helpers import gap

SMALL = {"horizon": 8, "n_envs": 4, "hidden": (8,), "critic_epochs": 2}


class Slider:
    """x' = x + a / 5, and the reward is -x'^2. Past 1.5 the episode is over."""

    action_size, episode_length = 1, 10

    def reset(self, n):
        return 2 * torch.rand(n, 1) - 1

    def step(self, state, action):
        state = state + action / 5
        return state, -state[:, 0].square(), state[:, 0].abs() > 1.5

    def observe(self, state):
        return state


def test_the_pendulum_is_gymnasiums():
    theirs, rng = gymnasium.make("Pendulum-v1").unwrapped, np.random.default_rng(0)
    theirs.reset(seed=0)
    state = torch.tensor(theirs.state)[None]
    for step in range(200):
        action = np.clip(np.sign(theirs.state[1]) + rng.normal(size=1) / 3, -1, 1)  # to top speed
        observation, reward, *_ = theirs.step(2 * action)
        state, ours, _ = Pendulum().step(state, torch.tensor(action)[None])
        assert ours.item() == pytest.approx(reward, abs=1e-6), step
        np.testing.assert_allclose(Pendulum().observe(state)[0], observation / [1, 1, 4], atol=1e-5)


def test_the_cart_and_pole_are_gymnasiums():
    theirs, rng = gymnasium.make("CartPole-v1").unwrapped, np.random.default_rng(0)
    theirs.reset(seed=0)
    theirs.tau, theirs.kinematics_integrator = 0.04, "semi-implicit euler"
    theirs.x_threshold = theirs.theta_threshold_radians = np.inf
    theirs.state = np.array([0.1, 0, 3, 0.2])
    state = torch.tensor(theirs.state)[None]
    for push in rng.integers(2, size=60):
        theirs.step(int(push))
        state, *_ = CartPoleSwingUp().step(state, torch.tensor([[2.0 * push - 1]]))
        np.testing.assert_allclose(state[0], theirs.state, atol=1e-8)


@given(st.lists(st.floats(-3, 3), min_size=6, max_size=6))
def test_the_arm_obeys_lagranges_equations(values):
    angles, rates, torque = torch.tensor(values, dtype=torch.float64).split(2)

    def masses(q):
        return (0.5 * torch.stack([q.cumsum(0).sin(), -q.cumsum(0).cos()], 1)).cumsum(0)

    def lagrangian(q, v):
        return (torch.func.jacrev(masses)(q) @ v).square().sum() / 2 - 9.8 * masses(q)[:, 1].sum()

    mixed, inertia = torch.func.jacrev(torch.func.grad(lagrangian, 1), (0, 1))(angles, rates)
    forces = torque + torch.func.grad(lagrangian)(angles, rates) - mixed @ rates
    found = TwoLinkArm().accelerations(torch.cat([angles, rates])[None], torque[None])
    torch.testing.assert_close(found[0], torch.linalg.solve(inertia, forces))
    torch.testing.assert_close(TwoLinkArm().hand(angles[None])[0], masses(angles)[1])


@given(st.lists(st.sampled_from(["on", "time-out", "terminated"]), min_size=1, max_size=7))
def test_returns_equal_their_sums_over_each_episode(events):
    steps, gamma, mix = len(events), 0.9, 0.7
    rewards, values = np.sin(np.arange(steps) + 1), np.cos(np.arange(steps)) + 2
    dead = np.array([event == "terminated" for event in events])
    cut = np.array([event != "on" for event in events[:-1]] + [True])
    r, v, terminated, cuts = (torch.tensor(each)[:, None] for each in (rewards, values, dead, cut))
    window = Window(r, [], r, r, terminated, cuts, r, r)

    def n_step(start, end):
        last = gamma ** (end + 1 - start) * values[end] * (not dead[end])
        return sum(gamma ** (t - start) * rewards[t] for t in range(start, end + 1)) + last

    ends, expected = [t + cut[t:].argmax() for t in range(steps)], []
    for start, end in enumerate(ends):
        shorter = sum((1 - mix) * mix ** (t - start) * n_step(start, t) for t in range(start, end))
        expected.append(shorter + mix ** (end - start) * n_step(start, end))
    np.testing.assert_allclose(window.lambda_returns(v, gamma, mix)[:, 0], expected)
    total = sum(n_step(t, ends[t]) for t in range(steps) if t == 0 or cut[t - 1])
    assert window.objective(v, gamma).item() == pytest.approx(total / steps)


def test_an_episodes_end_resets_its_copy_and_cuts_the_graph():
    actor, state = RPO(Slider(), **SMALL).actor, torch.tensor([[0.0], [0.0], [9.0]])
    window = roll(Slider(), actor, state, torch.tensor([0, 8, 0]), 4)
    assert window.cut.T.tolist() == [[0, 0, 0, 1], [0, 1, 0, 1], [1, 0, 0, 1]]
    assert window.terminated.nonzero().tolist() == [[0, 2]]
    assert window.ages.tolist() == [4, 2, 3]
    assert window.after[0, 2] > 8 > 1 > window.observations[1, 2]
    (slopes,) = torch.autograd.grad(window.rewards[-1].sum(), window.draws[0])
    assert (slopes[:, 0] != 0).tolist() == [True, False, False]


def test_an_evaluation_stops_counting_at_a_termination():
    returns = episode_returns(Slider(), torch.ones_like, torch.tensor([[1.2], [-1.0]]))
    assert returns.tolist() == pytest.approx([-(1.4**2) - 1.6**2, -3.4])


def test_the_loss_by_hand():
    mean, sigma = (torch.tensor([[value]], requires_grad=True) for value in (0.5, 2.0))
    u, g = torch.tensor([[1.5]]), torch.tensor([[3.0]])
    rpo_loss(Normal(mean, sigma), Normal(0.0, 1.0), u, g, kl_coef=0.25, ent_coef=0.1).backward()
    ratio = np.exp(-(0.5**2) / 2 + 1.5**2 / 2) / 2
    assert mean.grad.item() == pytest.approx(-ratio * 3 + 0.25 * 0.5 / 4)
    assert sigma.grad.item() == pytest.approx(
        -ratio * 3 * 0.5 + 0.25 * (1 / 2 - 1.25 / 8) - 0.1 / 2
    )


def test_it_learns_the_known_optimum_and_reuse_gets_there_sooner():
    starts = torch.linspace(-1, 1, 41)[:, None]
    best = -sum((starts.abs() - step / 5).clamp(min=0).square() for step in range(1, 11)).mean()
    regrets = []
    for epochs in (5, 1):
        agent = RPO(Slider(), horizon=8, n_envs=16, critic_epochs=4, n_epochs=epochs).learn(
            128 * 15
        )
        regrets.append(best - episode_returns(Slider(), agent.predict, starts).mean())
    assert 0 <= regrets[0] < 0.05 < regrets[1]


@pytest.mark.parametrize("env", [Pendulum(), CartPoleSwingUp(), TwoLinkArm()], ids=type)
def test_a_loaded_agent_goes_on_to_the_bit_and_leaves_the_global_generator_alone(env):
    before, straight = torch.get_rng_state(), RPO(env, seed=3, **SMALL).learn(128)
    RPO(env, seed=3, **SMALL).learn(64).save("agent.safetensors")
    resumed = RPO.load("agent.safetensors", env).learn(64)
    assert gap(resumed.actor.state_dict(), straight.actor.state_dict()) == 0
    assert resumed.history == straight.history
    assert resumed.history != RPO(env, seed=4, **SMALL).learn(128).history
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(InputError, match="other observations"):
        RPO.load("agent.safetensors", Slider())


def test_predictions_keep_their_inputs_form():
    agent = RPO(TwoLinkArm(), **SMALL)
    assert agent.predict(np.zeros(10)).shape == (2,)
    assert agent.predict(torch.full((7, 10), 1e4), deterministic=False).abs().max() <= 1
    with pytest.raises(InputError, match="10 finite numbers"):
        agent.predict(np.zeros(3))


def altered(change):
    return type("Altered", (Slider,), {"step": lambda _, s, a: change(*Slider().step(s, a), s)})()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (gymnasium.make("Pendulum-v1"), {}, "can only evaluate"),
        (object(), {}, "no action_size"),
        (altered(lambda s, r, t, _: (s, r.detach(), t)), {}, "rewards have no gradient"),
        (altered(lambda s, r, t, _: (s.detach(), r, t)), {}, "next states .* no gradient"),
        (altered(lambda s, r, t, _: (s, r[:, None], t)), {}, "reward should give a tensor \\[n\\]"),
        (altered(lambda s, r, t, _: (s, r.sqrt(), t)), {}, "NaN"),
        (altered(lambda s, r, t, _: (s, r, t.float())), {}, "Boolean"),
        (altered(lambda s, r, t, old: (old.copy_(s), r, t)), {}, "leave its state alone"),
        (altered(lambda s, r, t, _: (s, r)), {}, "raised ValueError"),
        (Slider(), {"n_epoch": 3}, "Did you mean n_epochs"),
        (Slider(), {"gamma": 1.5}, "Bad value for gamma"),
        (Slider(), {"device": "cuda:99"}, "no such GPU"),
    ],
)
def test_bad_input_is_named(env, options, message):
    with pytest.raises(InputError, match=message):
        RPO(env, **options)


def test_a_simulator_that_blows_up_stops_learning_before_the_policy_is_spoilt():
    agent = RPO(altered(lambda s, r, t, _: (1e4 * s, r, t & False)), **SMALL)
    with pytest.raises(RunError, match="not finite"):
        agent.learn(64)
    assert all(weight.isfinite().all() for weight in agent.actor.parameters())
