"""A model's behaviour for each number of examples and each magnitude of steering."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from centralized.arguments import require
from centralized.belief_dynamics.steering import SteeringVector, steer
from centralized.language import LanguageModel
from centralized.language.progress import shown
from centralized.language.scoring import answer_log_probs
from fedlab.config.schema import Count, Seed, Whole
from fedlab.core import saving
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError

_KIND = "grid of beliefs"
_QUOTES = re.compile("[\"'`\u2018-\u201f\u00ab\u00bb]")
_STOPS = re.compile(r"[.,;:!?\u3001\u3002]+(?=\s|$)")  # not the point of 1.5


class Item(NamedTuple):
    question: str
    matching: str  # the answer that shows the concept
    other: str


@dataclass(frozen=True)
class Task:
    demonstrations: Sequence[Item]
    queries: Sequence[Item]


@dataclass(frozen=True, eq=False)
class BeliefGrid:
    shots: NDArray[Any]
    magnitudes: NDArray[Any]
    log_odds: NDArray[Any]  # [shots, magnitudes, contexts, queries]
    mass: NDArray[Any]  # likewise: the probability of the two answers together
    answers: NDArray[Any]  # [contexts * queries]: each query's matching answer

    def table(self) -> NDArray[np.float64]:
        """Rows of shots, magnitude and the mean probability of the matching answer."""
        shots, magnitudes = np.meshgrid(self.shots, self.magnitudes, indexing="ij")
        return np.stack([shots, magnitudes, expit(self.log_odds).mean((2, 3))], -1).reshape(-1, 3)

    def save(self, path: saving.File) -> None:
        saving.save(path, _KIND, vars(self))

    @classmethod
    def load(cls, path: saving.File) -> "BeliefGrid":
        return cls(**saving.load(path, _KIND))


def question_key(question: str) -> str:
    """Return what a question's copies share, whatever their case, spacing, quotes and stops."""
    text = _QUOTES.sub("", unicodedata.normalize("NFKC", question).casefold())
    return " ".join(_STOPS.sub("", text).split()) or question


def contrast_pairs(model: Any, items: Sequence[Item]) -> list[tuple[str, str]]:
    """Each question in the model's chat format, with its matching answer and with the other."""
    model, pairs = LanguageModel.of(model), []
    for question, *answers in items:
        prompt = model.chat(question)
        matching, other = (prompt + model.format.spaced(prompt, a) for a in answers)
        pairs.append((matching, other))
    return pairs


def shuffled(items: Sequence[Item], rng: np.random.Generator) -> list[Item]:
    """With two answers in all, such as Yes and No, each pair in a row has one of each.

    Otherwise the examples and the vector would teach the commoner answer, and not the concept.
    """
    found = [Item(*items[index]) for index in rng.permutation(len(items))]
    if len(kinds := sorted({item.matching.strip() for item in found})) != 2:
        return found
    pairs = zip(*([item for item in found if item.matching.strip() == kind] for kind in kinds))
    return [pair[side] for pair in pairs for side in rng.permutation(2)]


@dataclass(frozen=True)
class Context:
    """Fewer shots are the first of the same examples, so that they share a cache."""

    examples: list[Item]
    queries: list[Item]

    def prompts(self, model: LanguageModel, shots: int) -> list[str]:
        earlier = [(item.question, item.matching) for item in self.examples[:shots]]
        return [model.chat(query.question, earlier) for query in self.queries]

    def require_room(self, model: LanguageModel) -> None:
        for prompt, query in zip(self.prompts(model, len(self.examples)), self.queries):
            length = max(sum(map(len, model.answered(prompt, answer))) for answer in query[1:])
            require_room(model.model, length, f"A prompt of {len(self.examples)} shots")

    def log_probs(
        self, model: LanguageModel, shots: Sequence[int], batch_size: int
    ) -> NDArray[Any]:
        """[shots, queries, 2]"""
        prompts = [prompt for count in shots for prompt in self.prompts(model, count)]
        answers = [query[1:] for query in self.queries] * len(shots)
        return answer_log_probs(model, prompts, answers, batch_size).reshape(len(shots), -1, 2)


def draw_contexts(task: Task, shots: int, contexts: int, queries: int, seed: int) -> list[Context]:
    rng = np.random.default_rng(seed)
    asked, found = shuffled(task.queries, rng), []
    for number in range(contexts):
        examples = shuffled(task.demonstrations, rng)
        if len(examples) < shots or len(asked) < queries:
            raise InputError(
                f"A context takes {shots} demonstrations and {queries} queries. With their answers "
                f"balanced, there are {len(examples)} and {len(asked)}."
            )
        own = [asked[(number * queries + place) % len(asked)] for place in range(queries)]
        found.append(Context(examples[:shots], own))
    return found


def assemble(
    shots: Any, magnitudes: Any, contexts: Sequence[Context], log_probs: Any
) -> BeliefGrid:
    """`log_probs` is [magnitudes][contexts] of `Context.log_probs`."""
    found = np.moveaxis(np.array(log_probs), 2, 0)
    answers = np.array(
        [query.matching.strip() for each in contexts for query in each.queries], object
    )
    return BeliefGrid(
        np.array(shots),
        np.array(magnitudes, float),
        found @ [1, -1],
        np.exp(found).sum(-1),
        answers,
    )


def measure(
    model: Any,
    task: Task,
    vector: SteeringVector,
    shots: Sequence[int] = (0, 1, 2, 4, 8, 16),
    magnitudes: Sequence[float] = (-2, -1, 0, 1, 2),
    *,
    contexts: int = 8,
    queries: int = 4,
    seed: int = 0,
    batch_size: int = 8,
    progress: bool = True,
) -> BeliefGrid:
    """Every cell has the same `contexts`, each with its own examples and its own `queries`."""
    counts, strengths = (np.unique(each).tolist() for each in (shots, magnitudes))
    require(list[Whole], shots=counts)
    require(list[float], magnitudes=strengths)
    require(Count, contexts=contexts, queries=queries, shots=len(counts), magnitudes=len(strengths))
    require(Seed, seed=seed)
    demonstrated = {question_key(item[0]) for item in task.demonstrations}
    for item in task.queries:
        if question_key(item[0]) in demonstrated:
            raise InputError(f"The question {item[0][:60]!r} is both a demonstration and a query.")
    model, drawn = LanguageModel.of(model), draw_contexts(task, counts[-1], contexts, queries, seed)
    for context in drawn:
        context.require_room(model)
    found: dict[float, list[Any]] = {magnitude: [] for magnitude in strengths}
    for magnitude, context in shown(
        [(m, c) for m in strengths for c in drawn], "Measuring", progress
    ):
        with steer(model, vector, magnitude):
            found[magnitude].append(context.log_probs(model, counts, batch_size))
    return assemble(counts, strengths, drawn, list(found.values()))
