"""Return against environment steps: RPO beside no reuse, naive reuse and PPO, each tuned."""

from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from centralized import rpo
from centralized.rpo.actor_critic import ActorCritic, Settings
from centralized.rpo.agent import RPOSettings
from experiments.recipes.rpo.ppo import PPO
from experiments.recipes.rpo.replay import gymnasium_returns
from experiments.recipes.searching import Axis, Point, geometric, widening_search
from fedlab.composing.recipes import OwnFile, RecipeConfig
from fedlab.config.schema import Count, Device, OneOrMore, Positive, Section
from fedlab.core import saving
from fedlab.core.findings import Table
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.recipe import Outcome, Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.report import plots
from fedlab.support import extras
from fedlab.support.errors import InputError, RunError, describe
from fedlab.support.user_code import load_function

_ENVIRONMENTS = {"pendulum": rpo.Pendulum, "cart_pole": rpo.CartPoleSwingUp, "arm": rpo.TwoLinkArm}
OURS, NAIVE = "RPO", "Naive reuse"
_ARMS: dict[str, dict[str, Any]] = {
    OURS: {},
    "No reuse": {"n_epochs": 1},
    NAIVE: {"importance": False, "kl_coef": 0},
    "PPO": {},
}
_SCORINGS, _EPISODES = 10, 128


class Options(RPOSettings):
    steps: Count = 102_400
    rate_factors: Annotated[tuple[Positive, ...], Field(min_length=1), OneOrMore] = (0.25, 1, 4, 16)
    tuning_repeats: Count = 3
    repeats: Count = 5
    baselines: bool = True


class DataKeys(Section):
    environment: Literal["pendulum", "cart_pole", "arm"] = "pendulum"
    factory: OwnFile = None


class PolicyOptimisation(Recipe):
    class Keys(RecipeConfig):
        method: Options
        data: DataKeys
        device: Device = "cpu"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        if config.data.factory:
            self.note_unused("data.factory names the environment", "data.environment")
        self.replays = config.data.environment == "pendulum" and not config.data.factory
        if self.replays and not find_spec("gymnasium"):
            self.replays = False
            command = extras.install_command("gymnasium")
            self.notes.append(f"To confirm the policies in gymnasium: {command}")
        try:
            _agent(config.as_dict(), OURS, 1, 0).evaluate(_EPISODES)
        except RunError as error:
            raise InputError(str(error)) from None

    def run(self, work: Work) -> Outcome:
        options, plain = self.config.method, self.config.as_dict()
        arms = list(_ARMS)[: None if options.baselines else 1]

        def job(arm: str, rate: float, *purpose: str | int, replay: bool = False) -> Any:
            seed = Stream.of(self.config.seed).child(*purpose).seed()
            return partial(train, plain, arm, rate, seed, replay)

        def told(name: tuple[str, float, int], run: dict[str, Any]) -> str | None:
            (arm, factor, repeat), (first, *_, last) = name, run["returns"]
            rate = f"{factor * options.learning_rate:g}"
            return None if repeat else f"{arm} at the rate {rate}, return {first:.4g} to {last:.4g}"

        def losses(arm: str, points: list[Point]) -> list[float]:
            seeds = range(options.tuning_repeats)
            jobs = {(arm, r, n): job(arm, r, "tuning", n) for (r,) in points for n in seeds}
            done = work.parts("Tuning", jobs, told)
            for (rate,) in points:
                areas[arm, rate] = np.mean([np.mean(done[arm, rate, n]["returns"]) for n in seeds])
            return [-areas[arm, rate] for (rate,) in points]

        factors = options.rate_factors
        axis = geometric(factors) if self.config.protocol > 1 else Axis(factors)
        areas: dict[tuple[str, float], Any] = {}  # the mean return over training
        best = dict.fromkeys(arms, factors[0])
        for arm in arms if len(axis.start) > 1 else ():
            found = widening_search(partial(losses, arm), axis)
            (best[arm],) = found.best
            if found.unfinished:
                self.notes.append(f"{arm} is not tuned: its best rate is the last that was tried.")
        repeats = range(options.repeats)
        finals = work.parts(
            "Fresh seeds",
            {
                (a, n): job(a, best[a], "final", n, replay=self.replays)
                for a in arms
                for n in repeats
            },
        )
        runs = {arm: [finals[arm, n] for n in repeats] for arm in arms}
        if errors := [run["error"] for run in runs[OURS] if run["error"]]:
            raise RunError(errors[0])
        saving.save(work.folder / "model.safetensors", "policy", runs[OURS][0]["agent"])
        return self._outcome(work, runs, best, areas)

    def _outcome(
        self, work: Work, runs: dict[str, list[Any]], best: dict[str, float], areas: dict[Any, Any]
    ) -> Outcome:
        options, steps = self.config.method, runs[OURS][0]["steps"]
        returns = {arm: np.array([run["returns"] for run in own]) for arm, own in runs.items()}
        moves = {arm: np.array([run["kl"] for run in own]) for arm, own in runs.items()}
        for count, value in zip(steps[:-1], np.median(returns[OURS], 0)):
            work.record({"steps": count, "return": value})
        metrics = {"return": np.median(returns[OURS][:, -1]), "largest_kl": moves[OURS].max()}
        columns = ["Method", "Learning rate", "Last return", "Mean over training", "Largest KL"]
        rows = []
        for arm, own in runs.items():
            scores = (returns[arm][:, -1], returns[arm].mean(1))
            rate = f"{best[arm] * options.learning_rate:g}"
            rows.append([arm, rate, *map(_spread, scores), _spread(moves[arm].max(1), ".3g")])
            rows[-1] += [_spread([run["gymnasium"] for run in own])] if self.replays else []
            if stopped := sum(bool(run["error"]) for run in own):
                self.notes.append(f"{stopped} runs of {arm} diverged, and keep their last score.")
        if self.replays:
            columns.append("In gymnasium")
            metrics["gymnasium_return"] = np.median([run["gymnasium"] for run in runs[OURS]])
        tables = [Table("Medians and ranges over seeds", columns, rows)]
        if areas:
            tried = sorted({rate for _, rate in areas})
            rates = [f"{rate * options.learning_rate:g}" for rate in tried]
            cells = {key: f"{area:.4g}" for key, area in areas.items()}
            rows = [[arm, *(cells.get((arm, rate), "") for rate in tried)] for arm in runs]
            tables.append(Table("Tuning: mean return by learning rate", ["Method", *rates], rows))
        windows = (1 + np.arange(moves[OURS].shape[1])) * options.horizon * options.n_envs
        charts = {
            "Return": plots.bands(
                "environment steps",
                "return",
                {a: (steps, y) for a, y in returns.items()},
                robust=True,
            ),
            "How far one window moves the policy": plots.bands(
                "environment steps",
                "KL",
                {a: (windows, y.clip(1e-6)) for a, y in moves.items()},
                robust=True,
                yscale="log",
            ),
        }
        text = (
            f"{steps[-1]:,} steps, and {options.repeats} seeds that tuning did not use. A return "
            f"is the deterministic policy's mean over {_EPISODES} episodes. The saved policy is "
            "RPO's first."
        )
        return Outcome(text, metrics, tables, charts)


def train(config: dict[str, Any], arm: str, rate: float, seed: int, replay: bool) -> dict[str, Any]:
    agent, error = _agent(config, arm, rate, seed), None
    size = agent.settings.horizon * agent.settings.n_envs
    windows = -(-config["method"]["steps"] // size)
    marks = np.unique(np.ceil(np.linspace(0, windows, _SCORINGS + 1)).astype(int)) * size
    returns = [float(agent.evaluate(_EPISODES, seed).mean())]
    try:
        for mark in marks[1:].tolist():
            agent.learn(mark - agent.num_timesteps)
            returns.append(float(agent.evaluate(_EPISODES, seed).mean()))
    except RunError as caught:
        error = str(caught)
        returns += returns[-1:] * (len(marks) - len(returns))
    moves = [each["kl"] for each in agent.history]
    return {
        "steps": marks.tolist(),
        "returns": returns,
        "error": error,
        "kl": moves + [0.0] * (windows - len(moves)),
        "gymnasium": float(gymnasium_returns(agent, _EPISODES, seed % 2**31).mean())
        if replay
        else None,
        "agent": agent._content() if arm == OURS else None,
    }


def _agent(config: dict[str, Any], arm: str, rate: float, seed: int) -> ActorCritic:
    factory, schema = config["data"]["factory"], Settings if arm == "PPO" else RPOSettings
    build: Any = _ENVIRONMENTS[config["data"]["environment"]]
    build = load_function("data.factory", factory) if factory else build
    try:
        env = build()
    except Exception as error:
        raise InputError(f"data.factory raised {describe(error)}") from error
    settings = {name: config["method"][name] for name in schema.model_fields} | _ARMS[arm]
    settings["learning_rate"] *= rate
    if arm == "PPO":
        return PPO(env, Settings(**settings), seed, config["device"])
    return rpo.RPO(env, seed=seed, device=config["device"], **settings)


def _spread(values: Any, form: str = ".4g") -> str:
    """In significant digits, since an environment's rewards may have any size."""
    ends = f" ({np.min(values):{form}} to {np.max(values):{form}})" if len(values) > 1 else ""
    return f"{np.median(values):{form}}{ends}"
