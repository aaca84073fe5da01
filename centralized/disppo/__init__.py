"""DisPPO: PPO for language models, with a critic that predicts the return's quantiles."""

from centralized.disppo.config import DisPPOConfig
from centralized.disppo.critic import Critic
from centralized.disppo.evaluation import Evaluation, evaluate
from centralized.disppo.losses import quantile_huber_loss
from centralized.disppo.returns import gae, lambda_targets, project_quantiles
from centralized.disppo.rewards import MathReward, SQLExecutionReward
from centralized.disppo.trainer import DisPPOTrainer, train
from centralized.language.passing import pass_at_k

__all__ = [
    "Critic",
    "DisPPOConfig",
    "DisPPOTrainer",
    "Evaluation",
    "MathReward",
    "SQLExecutionReward",
    "evaluate",
    "gae",
    "lambda_targets",
    "pass_at_k",
    "project_quantiles",
    "quantile_huber_loss",
    "train",
]
