"""Steps of reasoning, and the tree that holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    text: str
    token_ids: Sequence[int] = ()
    is_answer: bool = False
    tokens: int | None = None  # their number, where the ids are not known
    ended: bool = False  # nothing can follow, though it may be no answer
    log_prob: float | None = None  # the mean over its sampled tokens

    @property
    def cost(self) -> int:
        """At least 1, or empty steps would never use a budget up."""
        return max(1, len(self.token_ids), self.tokens or 0)

    @property
    def is_last(self) -> bool:
        return self.is_answer or self.ended


Path = Sequence[Step]


@dataclass(eq=False, repr=False)
class Node:
    step: Step
    score: float = 0  # NaN where the policy had no use for one
    parent: "Node | None" = None
    rho: float = 1  # the share of the budget that was left when its parent was chosen
    widened: bool = False  # whether it joined the children of an earlier choice
    children: "list[Node]" = field(default_factory=list)

    def __post_init__(self) -> None:
        above = self.parent
        self.depth: int = above.depth + 1 if above else 0
        # The depth that earns a bonus starts anew after an answer.
        self.progress: int = above.progress + 1 if above and not self.step.is_last else 0
        # Sums over the subtree, from which its shaped value follows at any rho.
        self.size, self.score_sum, self.progress_sum = 1, self.score, self.progress
        if above:
            above.children.append(self)
            for each in above.lineage():
                each.size += 1
                each.score_sum += self.score
                each.progress_sum += self.progress

    def __repr__(self) -> str:
        return f"Node({self.step.text!r}, score={self.score:.3g}, depth={self.depth})"

    def lineage(self) -> "Iterator[Node]":
        """Itself, and so on up to the root."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    @property
    def path(self) -> list[Step]:
        return [node.step for node in self.lineage() if node.parent][::-1]

    @property
    def text(self) -> str:
        return "".join(step.text for step in self.path)
