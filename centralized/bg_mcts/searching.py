"""The search, which knows a model only as a function that takes a step."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from centralized.arguments import require
from centralized.bg_mcts.selection import Policy, Settings, select
from centralized.bg_mcts.tree import Node, Path, Step
from fedlab.config.schema import Count, NonNegative, Whole
from fedlab.support.errors import InputError, RunError

Expand = Callable[[Path, int], Step]
Score = Callable[[Path], float]
_DEFAULTS = Settings()
RESERVED_STEPS = 10


@dataclass
class Result:
    root: Node = field(repr=False)
    nodes: list[Node] = field(default_factory=list, repr=False)  # in the order of their making
    best: Node | None = None  # the answer with the highest score
    tokens: int = 0
    scorer_calls: int = 0

    @property
    def answer(self) -> str | None:
        """The text of all steps to the best answer."""
        return self.best.text if self.best else None

    @property
    def trace(self) -> list[tuple[float, int, bool]]:
        return [(node.rho, node.depth, node.widened) for node in self.nodes]


def search(
    expand: Expand,
    score: Score,
    budget: int,
    policy: Policy = "bg",
    *,
    k: int = _DEFAULTS.k,
    c: float = _DEFAULTS.c,
    kappa: float = _DEFAULTS.kappa,
    lam: float = _DEFAULTS.lam,
    anneal: bool = _DEFAULTS.anneal,
    widen: bool = _DEFAULTS.widen,
    reconsider: bool = _DEFAULTS.reconsider,
    reserve: int | None = _DEFAULTS.reserve,
) -> Result:
    """Search a tree of reasoning steps for the best answer, within `budget` tokens.

    `expand(path, max_tokens)` samples the next step, and `score(path)` returns a number from 0 to
    1.

    If `expand` has a method `several(path, count, max_tokens)`, that samples up to `count`
    siblings at once, of `max_tokens` in all. If it has `close(path)`, which demands an answer for
    at most `expand.closing_tokens`, those are kept back until there is one.
    """
    require(Policy, policy=policy)
    require(Count, budget=budget, k=k)
    require(NonNegative, c=c, kappa=kappa, lam=lam)
    require(Whole | None, reserve=reserve)
    if not callable(expand) or not callable(score):
        raise InputError("search takes two functions: expand(path, max_tokens) and score(path).")
    switches = {"anneal": anneal, "widen": widen, "reconsider": reconsider}
    require(bool, **switches)
    settings = Settings(k=k, c=c, kappa=kappa, lam=lam, reserve=reserve, **switches)
    closing = getattr(expand, "closing_tokens", 0) if reserve is None else 0
    run = _Search(expand, score, int(budget), closing * (closing <= budget))
    if policy in ("repeated", "greedy"):
        run.sample_chains(once=policy == "greedy")
    else:
        run.grow_tree(settings if policy == "bg" else settings.plain())
    run.close()
    return run.result


class _Search:
    def __init__(self, expand: Expand, score: Score, budget: int, closing: int) -> None:
        self._expand, self._score, self._budget, self._closing = expand, score, budget, closing
        self.result = Result(Node(Step("")))
        self._answers = self._answer_depths = 0
        self._deepest = 1

    @property
    def left(self) -> int:
        return self._budget - self.result.tokens - self._closing * (not self.result.best)

    def grow_tree(self, settings: Settings) -> None:
        while self.left:
            mean_cost = self.result.tokens / max(1, len(self.result.nodes))
            reserve = RESERVED_STEPS * mean_cost if settings.reserve is None else settings.reserve
            if self.left <= reserve and not self.result.best:
                self._complete(self._most_promising(), scoring_steps=True)
                continue
            depth = self._answer_depths / self._answers if self._answers else self._deepest
            node = select(self.result.root, self.left / self._budget, depth, settings)
            self._add(node, 1 if node.children else settings.k, scoring_steps=True)

    def sample_chains(self, once: bool) -> None:
        while self.left and not (once and self.result.nodes):
            self._complete(self.result.root, scoring_steps=False)

    def close(self) -> None:
        """If no step has answered, demand an answer at the end of the longest path."""
        if self._closing and not self.result.best:
            node = max(self.result.nodes, key=lambda each: each.depth, default=self.result.root)
            self._keep(node, getattr(self._expand, "close")(node.path), True, 0, False)  # noqa: B009

    def _most_promising(self) -> Node:
        leaves = [n for n in self.result.nodes if not n.children and not n.step.is_last]
        return max(
            leaves, key=lambda n: n.score + n.progress / self._deepest, default=self.result.root
        )

    def _complete(self, node: Node, scoring_steps: bool) -> None:
        while self.left and not node.step.is_last:
            self._add(node, 1, scoring_steps)
            node = node.children[-1]

    def _add(self, parent: Node, count: int, scoring_steps: bool) -> None:
        path, before, rho = parent.path, len(parent.children), self.left / self._budget
        while self.left and (wanted := before + count - len(parent.children)) > 0:
            for step in self._steps(path, wanted):
                self._keep(parent, step, scoring_steps, rho, before > 0)

    def _keep(self, parent: Node, step: Step, is_scored: bool, rho: float, widened: bool) -> None:
        result = self.result
        score = self._scored([*parent.path, step]) if is_scored or step.is_answer else math.nan
        result.nodes.append(node := Node(step, score, parent, rho, widened))
        result.tokens += step.cost
        self._deepest = max(self._deepest, node.depth)
        if step.is_answer:
            self._answers += 1
            self._answer_depths += parent.progress + 1
            if not result.best or score > result.best.score:
                result.best = node

    def _steps(self, path: Path, count: int) -> list[Step]:
        several, given = getattr(self._expand, "several", None), list(path)
        steps = several(given, count, self.left) if several else [self._expand(given, self.left)]
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise RunError(f"expand should give a Step, not {str(steps)[1:-1][:80]}.")
        if (cost := sum(step.cost for step in steps)) > self.left:
            raise RunError(f"expand spent {cost:,} tokens, where max_tokens was {self.left:,}.")
        return steps

    def _scored(self, path: Path) -> float:
        self.result.scorer_calls += 1
        found: Any = self._score(path)
        if not hasattr(found, "__float__") or not 0 <= float(found) <= 1:
            raise RunError(f"A score should be a number from 0 to 1, not {found!r}.")
        return float(found)
