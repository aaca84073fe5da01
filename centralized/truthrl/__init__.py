"""TruthRL: GRPO with a reward that puts an abstention between a right and a wrong answer."""

from centralized.truthrl.answering import evaluate, probe_knowledge
from centralized.truthrl.judges import AliasJudge, LLMJudge
from centralized.truthrl.metrics import Scores, truthfulness
from centralized.truthrl.reward import TernaryReward
from centralized.truthrl.training import train

__all__ = [
    "AliasJudge",
    "LLMJudge",
    "Scores",
    "TernaryReward",
    "evaluate",
    "probe_knowledge",
    "train",
    "truthfulness",
]
