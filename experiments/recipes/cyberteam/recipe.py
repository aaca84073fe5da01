"""CyberTeam on reports: their findings, and with labels the benchmark beside its baselines."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from centralized.arguments import defaults_of
from centralized.cyberteam import (
    MODULES,
    STRATEGIES,
    TASKS,
    Hunt,
    KnowledgeBase,
    Workflow,
    evaluate,
)
from centralized.cyberteam.modules.kinds import EXACT
from centralized.cyberteam.tasks.table import number_of
from centralized.language import ChatModel, Server
from experiments.recipes.cyberteam import inputs, pictures
from experiments.recipes.cyberteam.benchmark import Benchmark, confidence_of
from experiments.recipes.cyberteam.folds import Fold
from experiments.recipes.cyberteam.outputs import write_findings
from experiments.recipes.cyberteam.results import LEAST_GROUPS
from experiments.recipes.pretrained import (
    PretrainedKeys,
    PretrainedRecipe,
    ServedKeys,
    first_request,
    source_of,
)
from experiments.recipes.samples import ReportKeys, may_show_samples
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import BelowOne, Count, Section
from fedlab.jobs.recipes.notes import logged_notes
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.models.hub import Source
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError, listing

_SHOWN = 5  # inputs of a benchmark, in findings.html
_INVENTED = (
    "The reports, the knowledge base and the labels are invented and model-labelled, and were "
    "written together with the offline rules. They show the workflow, and measure nothing."
)
_NO_ATTACK = (
    "Without knowledge.attack, ATT&CK's techniques, software and actors were not searched for."
)
_OF_A_MODEL = ("method.max_tokens", "method.modules", "method.strategies")
_OF_LABELS = (
    *("method.strategies", "method.baselines", "method.folds", "method.sub_techniques"),
    *("encoder.source", "verifier.factory", "data.responses", "report.samples"),
)


class Options(Section):
    tasks: list[str] = Field(default_factory=list)
    modules: list[str] = Field(default_factory=lambda: [n for n in MODULES if n not in EXACT])
    strategies: list[str] = Field(default_factory=lambda: [*STRATEGIES])
    max_tokens: Count = defaults_of(ChatModel).max_tokens
    confidence: BelowOne = defaults_of(evaluate).confidence
    baselines: bool = True
    folds: Count = Field(5, ge=2)
    sub_techniques: bool = defaults_of(evaluate).sub_techniques


class ModelKeys(ServedKeys):
    source: Source = None


class EncoderKeys(Section):
    source: Source = None
    layer: Count | None = None


class VerifierKeys(Section):
    factory: OwnFile = None


class Hunting(PretrainedRecipe):
    writes = ("findings.html", "findings.json", "findings.csv", "answers.jsonl")

    class Keys(PretrainedKeys):
        method: Options
        data: inputs.DataKeys
        knowledge: inputs.KnowledgeKeys
        model: ModelKeys
        encoder: EncoderKeys
        verifier: VerifierKeys
        report: ReportKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        data, options, notes = config.data, config.method, self.notes
        self.tasks = sorted(set(map(number_of, options.tasks))) or None
        strategies = _among(options.strategies, STRATEGIES, "method.strategies")
        self.by_model = _among(options.modules, MODULES, "method.modules")
        self.modules = {name: "model" if name in self.by_model else "offline" for name in MODULES}
        self.caveat = "" if data.path else _INVENTED
        notes += filter(None, [self.caveat])
        self.inputs = (
            inputs.read_inputs(Path(data.path), data.sheet, notes, data.encoding)
            if data.path
            else inputs.samples()
        )
        self.knowledge = inputs.read_knowledge(config, not data.path, notes)
        self.benchmark = None
        if records := self.inputs.records:
            self.benchmark = Benchmark(config, records, self.tasks, self.knowledge, notes)
        else:
            self.note_unused("there are no labels", *_OF_LABELS)
        self._require_attack()
        if not config.encoder.source:
            self.note_unused("there is no encoder.source", "encoder.layer")
        self.llm = self._llm()
        if self.benchmark and self.llm:
            self.benchmark.add_model(self.llm, strategies, self.modules)
            if not config.model.server:
                self.benchmark.require_room(self.model)

    def run(self, work: Work) -> Outcome:
        return self._measure(work, self.benchmark) if self.benchmark else self._hunt(work)

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        """Read new reports with the run's model, its knowledge base and all of its labels."""
        with logged_notes() as notes:
            found, recipe = inputs.read_inputs(file, None, notes, config.data.encoding), cls(config)
            knowledge = recipe.knowledge
            if config.protocol == 1:
                notes += filter(None, [recipe.caveat])
            elif not config.data.path:  # the invented knowledge is not for a user's reports
                knowledge = inputs.read_knowledge(config, False, notes)
                inputs.require_attack(knowledge, [8, 18])
            if not knowledge.of("technique"):
                notes.append(_NO_ATTACK)
        reports = found.reports or {each.id: each.input for each in found.records}
        labelled = recipe.inputs.records if config.data.path or config.protocol == 1 else []
        knowledge = Fold([], labelled, knowledge).knowledge
        workflow = recipe._workflow(knowledge)
        hunts = [workflow.run(text, [8, 25]) for text in reports.values()]
        details = {
            "vector": [hunt.vector or "" for hunt in hunts],
            "basis": [hunt.score_basis for hunt in hunts],
            "techniques": [" ".join(hunt.techniques) for hunt in hunts],
            "stated_techniques": [" ".join(hunt.stated_techniques) for hunt in hunts],
            "inferred_techniques": [" ".join(hunt.inferred_techniques) for hunt in hunts],
            "actors": [", ".join(hunt.actors) for hunt in hunts],
        }
        scores = np.array(["" if hunt.score is None else str(hunt.score) for hunt in hunts])
        return Predictions(list(reports), scores, details=details)

    def _require_attack(self) -> None:
        """Raise if a task needs ATT&CK. Labelled sentences can replace it for task 18."""
        records = self.inputs.records
        tasks = {*(self.tasks or {each.task for each in records} or TASKS)}
        if records and Fold([], records, self.knowledge).knowledge.sentences:
            tasks.discard(18)
        inputs.require_attack(self.knowledge, tasks)
        if not (records or self.knowledge.of("technique")):
            self.notes.append(_NO_ATTACK)

    def _llm(self) -> ChatModel | None:
        keys, most = self.config.model, self.config.method.max_tokens
        if not keys.server:
            self.note_unused("there is no model.server", "model.requests")
            if not keys.source:
                self.note_unused("there is no model.source", *_OF_A_MODEL)
            return ChatModel(self.model, most) if keys.source else None
        server = Server(keys.server, source_of(self.config))
        with first_request():
            server.reply("Say OK.", max_tokens=most)
        return ChatModel(server, most)

    def _parts(
        self, work: Work, stage: str, jobs: Mapping[Any, Callable[[], Any]]
    ) -> dict[Any, Any]:
        return self.parts(work, stage, jobs) if self.llm else work.parts_here(stage, jobs)

    def _workflow(self, knowledge: KnowledgeBase) -> Workflow:
        modules = self.modules if self.llm else None
        return Workflow(self.llm, knowledge, modules, confidence=confidence_of(self.config))

    def _by(self) -> str:
        names = listing(self.by_model, 9) or "no module"
        return f"with {self.config.model.source} as {names}" if self.llm else "offline"

    def _hunt(self, work: Work) -> Outcome:
        workflow = self._workflow(self.knowledge)

        def hunt(text: str) -> dict[str, Any]:
            return workflow.run(text, self.tasks).as_dict()

        reports = list(self.inputs.reports.items())[: self.config.data.inputs]
        done = self._parts(work, "Reports", {name: partial(hunt, text) for name, text in reports})
        hunts = {name: Hunt.from_dict(own) for name, own in done.items()}
        text = (
            f"{len(hunts)} report{'s' * (len(hunts) > 1)}, read {self._by()}. findings.html shows "
            "each finding with its evidence."
        )
        count = sum(len(answer.findings) for own in hunts.values() for answer in own.values())
        table = write_findings(work, hunts, " ".join(self.notes))
        return Outcome(text, {"findings": count}, [table], pictures.of_hunts(hunts, self.knowledge))

    def _measure(self, work: Work, benchmark: Benchmark) -> Outcome:
        named = self.inputs.reports or {f"Record {r.id}": r.input for r in benchmark.records}
        shown = dict(list(named.items())[: _SHOWN if may_show_samples(self.config) else 0])
        results, found = benchmark.run(work, partial(self._parts, work), set(shown.values()))
        hunts = {name: found[text] for name, text in shown.items() if text in found}
        intervals = "Intervals are 95%, from resampling the groups."
        text = (
            f"{len({(r.group, r.input) for r in benchmark.records}):,} inputs in "
            f"{results.groups:,} groups, read {self._by()}. Labels and shots come from the groups "
            "of other folds only. A missing answer counts as wrong, and an input with nothing to "
            "find counts only towards false alarms. "
            f"{intervals if results.groups >= LEAST_GROUPS else 'They are too few for intervals.'} "
        )
        hidden = "With report.samples=true, findings.html shows some inputs with their evidence."
        text += (
            f"findings.html shows {len(hunts)} of them with their evidence." if shown else hidden
        )
        charts = pictures.of_results(results)
        if self.inputs.reports:
            charts |= pictures.of_hunts(hunts, self.knowledge)
        findings = write_findings(work, hunts, self.caveat if shown else hidden)
        tables = [*results.tables(), findings] if hunts else results.tables()
        return Outcome(text, results.metrics(), tables, charts)


def _among(names: list[str], known: Iterable[str], key: str) -> list[str]:
    """Check `names` against `known`, ignoring case, and return them in the order of `known`."""
    given = [name.lower() for name in names]
    if wrong := [name for name in given if name not in map(str.lower, known)]:
        raise InputError(f"{key} has {wrong[0]}, and takes {listing(known, 9)}.")
    return [name for name in known if name.lower() in given]
