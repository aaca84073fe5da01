"""Two planted tasks: reversing four digits, and predicting a return with two peaks."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from centralized.disppo import DisPPOConfig, DisPPOTrainer
from centralized.disppo.problems import Problem
from centralized.training import Policy
from centralized.training.completions import text_of
from experiments.recipes.post_training.words import pretrain, word_policy
from fedlab.core.randomness import Stream

DIGITS, LENGTH, NOISE = "0123456789", 4, 0.3
SETTINGS = {
    "steps": 70,
    "critic_warmup": 10,
    "prompts": 8,
    "group_size": 8,
    "batch_size": 64,
    "epochs": 2,
    "learning_rate": 5e-4,
    "critic_learning_rate": 2e-3,
    "max_tokens": LENGTH + 1,
}
LAWS = {"sure": [0.5], "gamble": [0.0, 1.0]}  # the equally likely returns of each prompt
_WIDTH, _TESTS, _LESSONS, _LESSON_SIZE, _LESSON_RATE = 32, 250, 250, 64, 1e-2
_LAW_STEPS = 150


def reversals(seed: int) -> tuple[list[Problem], list[Problem]]:
    """All numbers of four digits: those to train on, and those to test on."""
    order = Stream.of(seed).child("numbers").generator().permutation(10**LENGTH)
    texts = [" ".join(f"{number:0{LENGTH}}") for number in order]
    problems = [Problem(text, text, {"answer": text[::-1]}, text[::-1]) for text in texts]
    return problems[_TESTS:], problems[:_TESTS]


def is_reversed(
    completions: Sequence[Any], answer: Sequence[str], ended: Sequence[bool], **_: Any
) -> list[float]:
    cases = zip(completions, answer, ended)
    return [float(is_whole and text_of(each) == right) for each, right, is_whole in cases]


def sloppy_start(problems: Sequence[Problem], seed: int) -> Policy:
    """It imitates answers with some random digits, of which (1 - 0.9 NOISE)^4 = 28% are right."""

    def draw(rng: np.random.Generator) -> list[tuple[str, str]]:
        chosen = [problems[n] for n in rng.integers(len(problems), size=_LESSON_SIZE)]
        right = np.array([problem.solution.split() for problem in chosen])
        shown = np.where(rng.random(right.shape) < NOISE, rng.choice([*DIGITS], right.shape), right)
        return [(text_of(problem.asked), " ".join(own)) for problem, own in zip(chosen, shown)]

    policy = word_policy(DIGITS, _WIDTH, seed)
    pretrain(policy, draw, _LESSONS, _LESSON_RATE, Stream.of(seed).child("lessons").generator())
    return policy


def gamble(prompts: Sequence[Any], **_: Any) -> list[float]:
    """The trainer seeds torch's generator for its rewards."""
    laws = [LAWS[text_of(prompt)] for prompt in prompts]
    return [law[int(torch.randint(len(law), ()))] for law in laws]


def learn_laws(seed: int, **changes: Any) -> dict[str, NDArray[Any]]:
    """What a critic predicts for each prompt, after the trainer's warm-up alone."""
    policy, steps = word_policy([*LAWS, *DIGITS], _WIDTH, seed), _LAW_STEPS
    own: dict[str, Any] = {
        "steps": steps,
        "critic_warmup": steps,
        "prompts": 64,
        "batch_size": 64,
        "max_tokens": 3,
    }
    own |= {"critic_learning_rate": 1e-3, "save_every": 0, "seed": seed}
    rows = [{"prompt": policy.prompt(name)} for name in LAWS]
    trainer = DisPPOTrainer(policy, None, gamble, rows, DisPPOConfig(**own | changes))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All .* within critic_warmup")
        trainer.train(folder)
    return {name: trainer.return_quantiles(name)[0].numpy() for name in LAWS}


def distances(laws: Mapping[str, NDArray[Any]]) -> list[float]:
    """In W1, from each prompt's true law."""
    from scipy.stats import wasserstein_distance

    return [wasserstein_distance(laws[name], LAWS[name]) for name in LAWS]
