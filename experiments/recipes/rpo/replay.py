"""A pendulum policy in gymnasium's own Pendulum-v1."""

import numpy as np
from numpy.typing import NDArray

from centralized.rpo.actor_critic import ActorCritic


def gymnasium_returns(agent: ActorCritic, episodes: int, seed: int) -> NDArray[np.float64]:
    import gymnasium

    envs = gymnasium.make_vec("Pendulum-v1", episodes, "sync")
    (observations, _), returns, over = envs.reset(seed=seed), np.zeros(episodes), False
    while not over:
        observations, rewards, _, truncated, _ = envs.step(
            2 * agent.predict(observations / [1, 1, 4])
        )
        returns, over = returns + rewards, bool(truncated.all())
    envs.close()
    return returns
