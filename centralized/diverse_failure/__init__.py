"""Rewards that spread a model's errors, so that a vote among its samples is right more often."""

from centralized.diverse_failure.answers import extract_answer, extract_mistake
from centralized.diverse_failure.chances import vote_accuracy
from centralized.diverse_failure.metrics import Scores, score_answers
from centralized.diverse_failure.refinement import Refined, refine
from centralized.diverse_failure.rewards import AntiVoteReward, DiverseFailureReward
from centralized.diverse_failure.sampling import evaluate, solve
from centralized.diverse_failure.training import train
from centralized.diverse_failure.voting import anti_vote, majority_vote

__all__ = [
    "AntiVoteReward",
    "DiverseFailureReward",
    "Refined",
    "Scores",
    "anti_vote",
    "evaluate",
    "extract_answer",
    "extract_mistake",
    "majority_vote",
    "refine",
    "score_answers",
    "solve",
    "train",
    "vote_accuracy",
]
