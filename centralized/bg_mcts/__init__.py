"""BG-MCTS: a tree search that starts wide, and turns deep as its budget of tokens runs out."""

from centralized.bg_mcts.scorers import RewardModel
from centralized.bg_mcts.searching import Result, search
from centralized.bg_mcts.solving import solve
from centralized.bg_mcts.tree import Node, Step

__all__ = ["Node", "Result", "RewardModel", "Step", "search", "solve"]
