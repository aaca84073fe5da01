"""Which node gets children next."""

import math
from typing import Literal

from centralized.bg_mcts.tree import Node
from fedlab.config.schema import Count, NonNegative, Section, Whole

Policy = Literal["bg", "puct", "repeated", "greedy"]


class Settings(Section):
    k: Count = 2
    c: NonNegative = math.sqrt(2)
    kappa: NonNegative = 1
    lam: NonNegative = 1
    anneal: bool = True
    widen: bool = True
    reconsider: bool = False
    reserve: Whole | None = None  # in tokens; None follows the steps' mean cost

    def plain(self) -> "Settings":
        """PUCT, which does not know its budget."""
        return self.model_copy(update={"kappa": 0, "anneal": False, "widen": False})

    def is_open(self, node: Node) -> bool:
        return self.reconsider or not node.step.is_last


def child_scores(parent: Node, rho: float, answer_depth: float, settings: Settings) -> list[float]:
    """The subtree's mean of Q + kappa (1 - rho) d / d_ans, plus rho c P sqrt(ln(m_p) / m_s)."""
    bonus = settings.kappa * (1 - rho) / answer_depth
    priors = [math.exp(child.score) for child in parent.children]
    weight = (rho if settings.anneal else 1) * settings.c / sum(priors)
    return [
        (child.score_sum + bonus * child.progress_sum) / child.size
        + weight * prior * math.sqrt(math.log(parent.size) / child.size)
        for child, prior in zip(parent.children, priors)
    ]


def widening_score(parent: Node, rho: float, settings: Settings) -> float:
    """The mean of the children's Q, plus lambda rho times its variance."""
    scores = [child.score for child in parent.children]
    mean = sum(scores) / len(scores)
    return mean + settings.lam * rho * sum((each - mean) ** 2 for each in scores) / len(scores)


def select(root: Node, rho: float, answer_depth: float, settings: Settings) -> Node:
    """A leaf, or a node where a new child promises more than any that it has."""
    node = root
    while node.children:
        scored = zip(child_scores(node, rho, answer_depth, settings), node.children)
        candidates = [(score, child) for score, child in scored if settings.is_open(child)]
        if not candidates:
            break
        best, child = max(candidates, key=lambda pair: pair[0])
        if settings.widen and widening_score(node, rho, settings) >= best:
            break
        node = child
    return node
