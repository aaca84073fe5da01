"""BG-MCTS beside searches that use the budget only to stop: on a simulator, or on problems."""

import threading
import warnings
from collections import Counter
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np

from centralized.arguments import defaults_of
from centralized.bg_mcts import Node, RewardModel, solve
from centralized.bg_mcts.selection import Settings
from centralized.bg_mcts.solving import INSTRUCTION, NO_SCORER, OPENING, prompt_for
from centralized.bg_mcts.steps import RETHINK
from centralized.language import Server
from centralized.language.answers import final_answer
from centralized.language.equality import same_answer, unified
from experiments.recipes.bg_mcts import problems, records, simulator
from experiments.recipes.bg_mcts.records import MCTS, OURS, POLICIES, REPEATED, VOTE, Record
from experiments.recipes.pretrained import (
    PretrainedKeys,
    PretrainedRecipe,
    ServedKeys,
    first_request,
    source_of,
)
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, OneOrMore, Positive, Section, Share
from fedlab.core.findings import Table
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.models.hub import Source
from fedlab.models.loading import require_room
from fedlab.support import stored_json
from fedlab.support.errors import InputError
from fedlab.support.units import counted
from fedlab.support.user_code import load_function

_SIMULATED_BUDGETS, _BUDGETS = (200, 400, 600, 900, 1200), (400,)
_EXPLORATIONS = (0, 0.1, 0.2, 0.35, 0.5, 0.7, 1, 2**0.5, 2)
_ABLATIONS: dict[str, dict[str, Any]] = {
    "Without the fading exploration": {"anneal": False},
    "Without the depth bonus": {"kappa": 0},
    "Without widening": {"widen": False},
}
_SOLVE = defaults_of(solve)
_SCORER = defaults_of(RewardModel)


class Sampling(Section):
    temperature: Positive = _SOLVE.temperature
    top_p: Share = _SOLVE.top_p
    step_tokens: Count = _SOLVE.step_tokens
    instruction: str = INSTRUCTION


class Options(Settings, Sampling):
    budgets: Annotated[tuple[Count, ...], OneOrMore] = ()
    baselines: bool = True


class ModelKeys(ServedKeys):
    tokenizer: Source = None


class ScorerKeys(Section):
    source: Source = None
    offset: float = _SCORER.offset
    scale: Positive = _SCORER.scale
    factory: OwnFile = None


class Searching(PretrainedRecipe):
    writes = ("answers.jsonl",)

    class Keys(PretrainedKeys):
        method: Options
        data: problems.DataKeys
        model: ModelKeys
        scorer: ScorerKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options, self.stream = config.method, Stream.of(config.seed)
        default = _BUDGETS if config.data.path else _SIMULATED_BUDGETS
        self.budgets = sorted(set(options.budgets or default))
        self.settings = options.model_dump(include=set(Settings.model_fields))
        self.arms: dict[str, dict[str, Any]] = {
            arm: {"policy": policy}
            for arm, policy in POLICIES.items()
            if options.baselines or arm == OURS
        }
        if not config.data.path:
            sections: Any = {"method": Sampling, "model": ModelKeys, "scorer": ScorerKeys}
            unused = [f"{name}.{key}" for name, own in sections.items() for key in own.model_fields]
            self.note_unused("the simulator runs, without data.path", "data.problems", *unused)
            if options.reconsider:
                raise InputError("method.reconsider needs data.path: a simulated answer is final.")
            return
        self.note_unused("they are the simulator's", "data.runs", "data.noise")
        rng = self.stream.child("data").generator()
        self.problems = problems.read_problems(config.data, rng, self.notes)
        self.scorer, self._scoring = self._scorer(), threading.Lock()
        if config.model.server:
            self._ask_the_server()
            return
        self.note_unused("there is no model.server", "model.tokenizer", "model.requests")
        for each in self.problems:
            prompt = self.model.encode(prompt_for(self.model, each.question, options.instruction))
            require_room(self.model.model, len(prompt) + 1, f"The prompt for row {each.row}")

    @cached_property
    def model(self) -> Any:
        keys = self.config.model
        if keys.server:
            return Server(keys.server, source_of(self.config), keys.tokenizer)
        return super().model

    def run(self, work: Work) -> Outcome:
        return self._solve_all(work) if self.config.data.path else self._simulate_all(work)

    def _scorer(self) -> Any:
        config, keys = self.config, self.config.scorer
        if keys.source and keys.factory:
            raise InputError("Give scorer.source or scorer.factory, not both.")
        if keys.source:
            placing = {"device": config.device, "dtype": config.dtype}
            return RewardModel(keys.source, offset=keys.offset, scale=keys.scale, **placing)
        if not keys.factory:
            self.notes.append(f"{NO_SCORER} See scorer.source and scorer.factory.")
            return None
        if not callable(scorer := load_function("scorer.factory", keys.factory)()):
            raise InputError("scorer.factory should return a function (question, solution).")
        return scorer

    def _ask_the_server(self) -> None:
        if not self.config.model.tokenizer:
            self.notes.append("Without model.tokenizer the prompts have no chat template.")
        with first_request():
            choice, _ = self.model.complete(OPENING, max_tokens=1, logprobs=1)
        if self.scorer is None and choice["text"] and not choice.get("logprobs"):
            raise InputError("The server gives no log-probabilities. Name a scorer.source.")

    def _simulate_all(self, work: Work) -> Outcome:
        data, tables = self.config.data, []
        cells = {(arm, b): own for arm, own in self.arms.items() for b in self.budgets}

        def run_all(stage: str, own: dict[Any, Any]) -> dict[Any, list[Record]]:
            first = (self.stream.child(stage).seed(), data.runs, data.noise)
            jobs = {n: partial(_simulate, *first, n[1], self.settings | own[n]) for n in own}
            return work.parts(stage, jobs)

        if self.config.method.baselines:
            tuned = [(arm, b) for arm in (OURS, MCTS) for b in self.budgets]
            tried = run_all(
                "Tuning", {(*n, c): cells[n] | {"c": c} for n in tuned for c in _EXPLORATIONS}
            )
            best = {
                n: max(_EXPLORATIONS, key=lambda c: (sum(r["right"] for r in tried[*n, c]), c))
                for n in tuned
            }
            cells |= {
                (f"{arm}, c tuned", b): cells[arm, b] | {"c": best[arm, b]} for arm, b in best
            }
            cells |= {(arm, b): own for arm, own in _ABLATIONS.items() for b in self.budgets}
            rows = [[arm, *(f"{best[arm, b]:.2g}" for b in self.budgets)] for arm in (OURS, MCTS)]
            tables.append(
                Table("c, tuned on other runs", ["Search", *map(str, self.budgets)], rows)
            )
        text = (
            f"A simulator, {data.runs} runs for each figure. An answer takes 8 steps of 20 tokens, "
            "each of which stays right with probability 0.8. The scorer gives 0.7 to a right path "
            f"and 0.3 to a wrong one, with noise of {data.noise:g}. This tests the mechanism only."
        )
        outcome = records.outcome_of(run_all("Searches", cells), text)
        outcome.tables.extend(tables)
        return outcome

    def _solve_all(self, work: Work) -> Outcome:
        keys, cells = self.config, [(arm, budget) for arm in self.arms for budget in self.budgets]
        jobs = {
            (*cell, each.row): partial(self._solve, *cell, each)
            for each in self.problems
            for cell in cells
        }
        with noting_warnings(self.notes):
            warnings.filterwarnings("ignore", NO_SCORER)  # it is a note already
            done = self.parts(work, "Searches", jobs)
        found = {cell: [done[*cell, each.row] for each in self.problems] for cell in cells}
        lines = (
            {"row": row, "search": arm, "budget": budget}
            | {name: record[name] for name in ("answer", "expected", "tokens", "solution")}
            for (arm, budget, row), record in done.items()
        )
        work.write("answers.jsonl", stored_json.lines(lines))
        if has_answers := self.problems[0].answer is not None:
            found |= {
                (VOTE, budget): [record | {"right": record["vote_is_right"]} for record in own]
                for (arm, budget), own in found.items()
                if arm == REPEATED
            }
        if np.mean([record["answered"] for record in found[OURS, self.budgets[-1]]]) < 0.5:
            self.notes.append("Most searches found no answer: see method.budgets, method.reserve.")
        scorer = keys.scorer.source or (keys.scorer.factory and "scorer.factory")
        text = (
            f"{keys.model.source} on {counted(len(self.problems), 'problem')}, scored by "
            f"{scorer or 'its own confidence'}. A search without an answer counts as wrong."
        )
        return records.outcome_of(found, text, has_answers)

    def _score(self, question: str, solution: str) -> float:
        with self._scoring:  # the searches on a server run side by side
            return self.scorer(question, solution)

    def _solve(self, arm: str, budget: int, problem: problems.Problem) -> Record:
        options = self.config.method.model_dump(include=set(Sampling.model_fields))
        options |= self.settings | self.arms[arm]
        seed = self.stream.child("search").child(problem.row).seed()
        scorer = self.scorer and self._score
        result = solve(self.model, problem.question, budget, scorer, seed=seed, **options)

        def answer_in(node: Node) -> str | None:
            return final_answer(OPENING + node.text.rpartition(RETHINK)[2])

        def is_right(node: Node) -> bool:
            return problem.answer is not None and same_answer(answer_in(node), problem.answer)

        answers = sorted((n for n in result.nodes if n.step.is_answer), key=lambda n: -n.score)
        # A tie goes to the higher score.
        votes = Counter(unified(map(answer_in, answers), problem.answer)).most_common(1)
        return records.record_of(result, is_right, problem is self.problems[0]) | {
            "answer": result.best and unified([answer_in(result.best)])[0],
            "expected": problem.answer and str(problem.answer),
            "solution": result.best and OPENING + result.best.text,
            "vote_is_right": bool(votes) and votes[0][0] == problem.answer,
        }


def _simulate(seed: int, runs: int, noise: float, budget: int, settings: Any) -> list[Record]:
    results = (simulator.simulate([seed, run], budget, noise, **settings) for run in range(runs))
    return [
        records.record_of(result, lambda node: simulator.is_right(node.step.text), not run)
        for run, result in enumerate(results)
    ]
