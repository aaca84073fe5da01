"""A question, searched on a model or a server."""

import warnings
from collections.abc import Callable
from typing import Any

from centralized.arguments import require
from centralized.bg_mcts.scorers import confidence
from centralized.bg_mcts.searching import Result, search
from centralized.bg_mcts.selection import Policy
from centralized.bg_mcts.steps import ModelSteps, Sampling, ServerSteps
from centralized.bg_mcts.tree import Path
from centralized.language import LanguageModel
from centralized.language.server import Server
from fedlab.config.schema import Count, Positive, Seed, Share
from fedlab.support.errors import InputError

Scorer = Callable[[str, str], float]  # of the question, and the solution so far
INSTRUCTION = (
    'Solve this in numbered steps, each on a new line that begins with "Step". '
    "End with the answer in \\boxed{}."
)
OPENING = "Step 1:"
NO_SCORER = "Without a scorer, steps are ranked by the model's confidence, which is a weak guide."


def prompt_for(model: LanguageModel | Server, question: str, instruction: str) -> str:
    text = model.chat(f"{instruction}\n\n{question}".strip())
    return text + model.format.spaced(text, OPENING)


def solve(
    model: Any,
    question: str,
    budget: int,
    scorer: Scorer | None = None,
    policy: Policy = "bg",
    *,
    temperature: float = 0.6,
    top_p: float = 1,
    step_tokens: int = 256,
    instruction: str = INSTRUCTION,
    seed: int = 0,
    **settings: Any,
) -> Result:
    """`model` is a `Server`, or what `LanguageModel` takes. `settings` are those of `search`.

    The steps follow "Step 1:", with which the prompt ends.
    """
    require(Count, budget=budget, step_tokens=step_tokens)
    require(Positive, temperature=temperature)  # or siblings would be twins
    require(Share, top_p=top_p)
    require(Seed, seed=seed)
    if not isinstance(question, str) or not question.strip():
        raise InputError(f"The question should be a text, not {question!r}.")
    if scorer is not None and not callable(scorer):
        raise InputError("The scorer should be a function (question, solution), or a RewardModel.")
    if scorer is None and policy != "greedy":
        warnings.warn(NO_SCORER, stacklevel=2)
    sampling = Sampling(0 if policy == "greedy" else temperature, top_p, step_tokens, seed)
    model = model if isinstance(model, Server) else LanguageModel.of(model)
    steps: Any = ServerSteps if isinstance(model, Server) else ModelSteps

    def score(path: Path) -> float:
        if scorer is None:
            return confidence(path)
        return scorer(question, OPENING + "".join(step.text for step in path))

    expand = steps(model, prompt_for(model, question, instruction), sampling)
    return search(expand, score, budget, policy, **settings)
