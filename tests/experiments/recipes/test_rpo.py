from pathlib import Path

import numpy as np
import pytest
import torch

import fedlab
from centralized.rpo import RPO, Pendulum
from centralized.rpo.actor_critic import Settings
from centralized.rpo.rollouts import episode_returns
from experiments.recipes.rpo import recipe
from experiments.recipes.rpo.ppo import PPO
from experiments.recipes.rpo.replay import gymnasium_returns
from fedlab.support.user_code import load_function
from tests.helpers import RECIPES

SLIDER = f"{Path(__file__).parents[2] / 'centralized' / 'test_rpo.py'}:Slider"


def test_a_users_environment_runs_with_every_baseline_and_its_policy_loads(no_drawing):
    keys = dict(key.split("=") for key in RECIPES["rpo"][:-2]) | {"method.rate_factors": "[1,4]"}
    result = fedlab.run(*map("=".join, keys.items()), f"data.factory={SLIDER}", "workers=1")
    finals, tuning = (table["rows"] for table in result.summary["tables"])
    assert [row[0] for row in finals] == ["RPO", "No reuse", "Naive reuse", "PPO"]
    rates = result.summary["tables"][1]["columns"][1:]
    for final, (_, *cells) in zip(finals, tuning):
        scores = {rate: float(cell) for rate, cell in zip(rates, cells) if cell}
        assert scores[final[1]] == max(scores.values())
        assert final[1] in list(scores)[1:-1]
    agent = RPO.load(result.folder / "model.safetensors", load_function("", SLIDER)())
    assert agent.num_timesteps == 64
    assert f"{agent.evaluate(128, agent.seed).mean():.4g}" in finals[0][2]


@pytest.mark.parametrize(("peak", "shown"), [(256, "0.512"), (1 / 16, "0.000125"), (4, "0.008")])
def test_the_search_goes_past_the_given_rates_to_the_best(peak, shown, monkeypatch, no_drawing):
    def train(config, arm, rate, seed, replay):
        returns = [-abs(np.log(rate / peak))] * 2
        return {"steps": [0, 1], "returns": returns, "error": None, "kl": [1.0], "agent": {}}

    monkeypatch.setattr(recipe, "train", train)
    result = fedlab.run("method=rpo", f"data.factory={SLIDER}", "method.repeats=1", "workers=1")
    assert [row[1] for row in result.summary["tables"][0]["rows"]] == [shown] * 4


def test_small_returns_keep_their_digits(no_drawing):
    Path("env.py").write_text(
        "from centralized.rpo import Pendulum\n"
        "class Faint(Pendulum):\n"
        "    episode_length = 4\n"
        "    def step(self, state, action):\n"
        "        state, reward, ended = super().step(state, action)\n"
        "        return state, reward / 1e4, ended\n"
    )
    keys = ("data.factory=env.py:Faint", "method.baselines=false", "workers=1")
    result = fedlab.run(*RECIPES["rpo"][:-2], *keys)
    shown = float(result.summary["tables"][0]["rows"][0][2].split()[0])
    assert -0.01 < shown == pytest.approx(result.metrics["return"], rel=1e-3)


def test_ppo_learns_without_the_simulators_gradients():
    env, starts = load_function("", SLIDER)(), torch.linspace(-1, 1, 41)[:, None]
    agent = PPO(env, Settings(horizon=10, n_envs=32, critic_epochs=8), 0, "cpu")
    before = episode_returns(env, agent.predict, starts).mean()
    assert before < -2 < -0.6 < episode_returns(env, agent.learn(3200).predict, starts).mean()


def test_the_replay_in_gymnasium_gives_our_returns_from_its_starts():
    agent, rngs = RPO(Pendulum()), (np.random.default_rng(7 + n) for n in range(3))
    starts = torch.tensor(np.array([rng.uniform([-np.pi, -1], [np.pi, 1]) for rng in rngs]))
    ours = episode_returns(Pendulum(), lambda x: agent.predict(x).double(), starts)
    np.testing.assert_allclose(gymnasium_returns(agent, 3, 7), ours, rtol=1e-3)


def test_an_environment_without_gradients_is_refused_before_any_work():
    Path("env.py").write_text("import gymnasium\nbuild = lambda: gymnasium.make('Pendulum-v1')")
    with pytest.raises(fedlab.InputError, match="can only evaluate"):
        fedlab.run("method=rpo", "data.factory=env.py:build", "out=run")
    assert not Path("run").exists()


def test_an_environment_that_overflows_within_an_episode_is_refused_before_any_work():
    Path("env.py").write_text(
        "from centralized.rpo import Pendulum\n"
        "class Unstable(Pendulum):\n"
        "    def step(self, state, action):\n"
        "        state = 9 * state + action\n"
        "        return state, -state[:, 0].square(), state[:, 0].abs() < 0\n"
    )
    with pytest.raises(fedlab.InputError, match="NaN or infinity in 128 of 128 episodes"):
        fedlab.run("method=rpo", "data.factory=env.py:Unstable", "out=run")
    assert not Path("run").exists()
