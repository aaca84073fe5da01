"""Claims about BG-MCTS's budget and its selection, on a simulator."""

import math
from typing import Any

import numpy as np

from centralized.bg_mcts import Node, Result, Step, search
from centralized.bg_mcts.selection import Settings, child_scores, select, widening_score
from centralized.bg_mcts.tree import Path
from experiments.recipes.bg_mcts.simulator import Simulator, is_right, simulate
from fedlab.config.schema import Count, Seed
from fedlab.support.errors import RunError
from fedlab.verify import Evidence, claim, main

_POLICIES = ("bg", "puct", "repeated", "greedy")


def _parents(result: Result) -> list[int]:
    places: Any = {node: place for place, node in enumerate([result.root, *result.nodes])}
    return [places[node.parent] for node in result.nodes]


def _subtree(node: Node) -> list[Node]:
    return [node, *(each for child in node.children for each in _subtree(child))]


@claim("theorem")
def never_overspends(seed: Seed = 0, most: Count = 150) -> Evidence:
    """With steps of any length, none included, no policy spends more than its budget, for any
    budget from 1 up. What it reports is what was generated.
    """
    rng = np.random.default_rng(seed)

    def excess(budget: int, policy: Any, keeps_its_cap: bool) -> int:
        spent = []

        def expand(path: Path, max_tokens: int) -> Step:
            tokens = min(int(rng.integers(25)), max_tokens if keeps_its_cap else 25)
            spent.append(max(1, tokens))
            return Step("", [0] * tokens, rng.random() < 0.2)

        try:
            reported = search(expand, lambda _: rng.random(), budget, policy).tokens
        except RunError:  # which is how the search meets a step that is too long
            reported = sum(spent)
        return max(0, sum(spent) - budget) + abs(reported - sum(spent))

    measured, control = (
        [
            max(excess(budget, policy, keeps) for budget in range(1, most + 1))
            for policy in _POLICIES
        ]
        for keeps in (True, False)
    )
    return Evidence(
        "tokens too many",
        measured,
        high=0,
        control=min(control),
        control_name="an expander that ignores its cap",
        at=_POLICIES,
    )


def _textbook_puct(world: Simulator, steps: int) -> list[int]:
    """Each node's parent, by a PUCT that shares no code with the search."""
    paths: list[list[Step]] = [[]]
    parents, scores, visits, totals = [-1], [0.0], [1], [0.0]
    while len(paths) <= steps:
        way = [0]
        while children := [n for n, parent in enumerate(parents) if parent == way[-1]]:
            priors = np.exp([scores[n] for n in children])
            values = {
                n: totals[n] / visits[n] + p * math.sqrt(2 * math.log(visits[way[-1]]) / visits[n])
                for n, p in zip(children, priors / priors.sum())
                if not paths[n][-1].is_answer
            }
            if not values:
                break
            way.append(max(values, key=values.__getitem__))
        for _ in range(1 if children else 2):
            paths.append([*paths[way[-1]], world.expand(paths[way[-1]], world.step_tokens)])
            parents.append(way[-1])
            scores.append(score := world.score(paths[-1]))
            visits.append(1)
            totals.append(score)
            for n in way:
                visits[n], totals[n] = visits[n] + 1, totals[n] + score
    return parents[1 : steps + 1]


@claim("theorem")
def reduces_to_puct(seed: Seed = 0, steps: Count = 120) -> Evidence:
    """With its three budget terms and its reserve off, it expands what a separate PUCT does."""
    expected = _textbook_puct(Simulator(np.random.default_rng(seed)), steps)
    off, live = (
        np.not_equal(_parents(simulate(seed, 20 * steps, reserve=0, **own)), expected).sum()
        for own in ({"anneal": False, "kappa": 0, "widen": False}, {"widen": False})
    )
    return Evidence("differing expansions", off, high=0, control=live, control_name="the live rho")


@claim("theorem")
def depth_wins_at_the_end(seed: Seed = 0) -> Evidence:
    """With no budget left, exploration and the variance bonus vanish. Of two unfinished chains with
    equal Q, that of three steps leads that of one by kappa / d_ans.
    """
    q, root, other = np.random.default_rng(seed).uniform(0.2, 0.8), Node(Step("")), Node(Step(""))
    Node(Step(""), q, root)
    Node(Step(""), q, Node(Step(""), q, Node(Step(""), q, root)))
    for score in (q - 0.2, q + 0.2):
        Node(Step(""), score, other)

    def errors(settings: Settings) -> list[float]:
        shallow, deep = child_scores(root, 0, 4, settings)
        return [abs(deep - shallow - 1 / 4), abs(widening_score(other, 0, settings) - q)]

    return Evidence(
        "error",
        errors(Settings()),
        high=1e-12,
        control=errors(Settings(kappa=0)),
        control_name="kappa = 0, which gives a tie",
        at=["lead", "widening"],
    )


@claim("theorem")
def sums_equal_a_recount(seed: Seed = 0) -> Evidence:
    """Two sums for each subtree give the score that a recount of its shaped values does, after
    every step of a search.
    """
    grown, gaps = simulate(seed, 1200), []
    copies = {grown.root: Node(Step(""))}
    for made in grown.nodes:
        copies[made] = Node(made.step, made.score, copies[made.parent or grown.root], made.rho)
        for parent in (node for node in copies.values() if node.children):
            scores = child_scores(parent, made.rho, 8, Settings(c=0))
            for score, child in zip(scores, parent.children):
                q, rho, d = np.transpose(
                    [(n.score, n.rho, n.depth * (not n.step.is_answer)) for n in _subtree(child)]
                )
                gaps.append([abs(score - np.mean(q + (1 - r) * d / 8)) for r in (made.rho, rho)])
    recounted, stored = np.max(gaps, 0)
    return Evidence(
        "largest difference",
        recounted,
        high=1e-12,
        control=stored,
        control_name="values shaped once, when their node was made",
    )


@claim("theorem")
def two_fresh_leaves_are_not_widened(seed: Seed = 0, draws: Count = 1000) -> Evidence:
    """At lambda = 1, two new children that differ never get a third: their variance is gap^2 / 4,
    and the better leads their mean by gap / 2.
    """

    def share(lam: float) -> float:
        widened, settings = 0, Settings(lam=lam, c=0, kappa=0)
        for first, second, rho in np.random.default_rng(seed).random((draws, 3)):
            root = Node(Step(""))
            for score in (first, second):
                Node(Step(""), score, root)
            widened += select(root, rho, 1, settings) is root
        return widened / draws

    return Evidence(
        "share widened", share(1), high=0, control=share(20), control_name="lambda = 20"
    )


@claim("empirical")
def beats_searches_that_only_stop(seed: Seed = 0, runs: Count = 300) -> Evidence:
    """On the simulator at 600 tokens and without a reserve, as in the paper, its accuracy is at
    least 0.7, and 0.3 above those of repeated sampling and of plain MCTS with the same c.
    """

    def accuracy(**settings: Any) -> float:
        results = (simulate([seed, run], 600, reserve=0, **settings) for run in range(runs))
        return float(np.mean([is_right(result.answer) for result in results]))

    others = np.array([0, accuracy(policy="puct"), accuracy(policy="repeated")])
    return Evidence(
        "accuracy",
        accuracy() - others,
        low=[0.7, 0.3, 0.3],
        control=accuracy(anneal=False, kappa=0) - others,
        control_name="exploration that does not fade, and no depth bonus",
        at=["BG-MCTS", "minus MCTS", "minus repeated sampling"],
    )


if __name__ == "__main__":
    main(__file__)
