"""Runs tasks on a report, each after those that it needs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from centralized.arguments import require
from centralized.cyberteam.findings import GIVEN, Answer, Finding
from centralized.cyberteam.hunt import Hunt
from centralized.cyberteam.knowledge import KnowledgeBase
from centralized.cyberteam.modules.kinds import EXACT, MODULES
from centralized.cyberteam.modules.offline import CONFIDENCE, Offline
from centralized.cyberteam.modules.prompted import Prompted
from centralized.cyberteam.tasks.step import Step
from centralized.cyberteam.tasks.table import TASKS, in_order, number_of
from centralized.language.chat_model import ChatModel
from fedlab.config.schema import BelowOne
from fedlab.support.errors import InputError, listing

Modules = Mapping[str, str | Callable[..., Any]]


class Workflow:
    """Runs CyberTeam's tasks on a threat report.

    `llm` is anything that `ChatModel` takes, or None to work offline. `modules` maps a module's
    name to what implements it: "offline", "model" or a function. By default a model implements all
    but REX and MATH. Offline, a technique is inferred only with at least this `confidence`.
    """

    def __init__(
        self,
        llm: Any,
        knowledge_base: KnowledgeBase,
        modules: Modules | None = None,
        *,
        confidence: float = CONFIDENCE,
    ) -> None:
        require(BelowOne, confidence=confidence)
        if not isinstance(knowledge_base, KnowledgeBase):
            raise InputError("knowledge_base should be KnowledgeBase.load(...), or its sample().")
        chosen = {name: "offline" if llm is None or name in EXACT else "model" for name in MODULES}
        for name, by in (modules or {}).items():
            if name not in MODULES:
                raise InputError(f"There is no module {name}. There are {listing(MODULES, 9)}.")
            if not (callable(by) or by == "offline" or (by == "model" and llm is not None)):
                raise InputError(f'{name} takes "offline", a function, or with an llm "model".')
        self.knowledge_base, self._offline = knowledge_base, Offline(knowledge_base, confidence)
        doers: dict[str, Any] = {"offline": self._offline}
        if llm is not None:
            doers["model"] = Prompted(ChatModel.of(llm), self._offline)
        self._modules = {
            name: ("custom", by) if callable(by) else (by, getattr(doers[by], name.lower()))
            for name, by in {**chosen, **(modules or {})}.items()
        }

    def run(
        self,
        report: str,
        tasks: Iterable[int | str] | int | str | None = None,
        given: Mapping[int, Answer | Iterable[str]] | None = None,
    ) -> Hunt:
        """Run `tasks`, by default all, and the tasks that they need.

        An answer in `given`, or a list of its values, replaces that task's result. Use it for an
        analyst's correction, or for an oracle.
        """
        if not isinstance(report, str) or not report.strip():
            raise InputError("A report should be a text that is not empty.")
        tasks = [tasks] if isinstance(tasks, int | str) else tasks
        wanted = TASKS if tasks is None else [number_of(task) for task in tasks]
        known = {number_of(task): _answer(own) for task, own in (given or {}).items()}
        needs = {number: () if number in known else task.needs for number, task in TASKS.items()}
        answers: dict[int, Answer] = {}
        for number in in_order(wanted, needs):
            answers[number] = known.get(number) or self._do(number, report, answers)
        return Hunt(report, answers)

    def _do(self, number: int, report: str, answers: Mapping[int, Answer]) -> Answer:
        task = TASKS[number]
        modules = {name: self._modules[name] for name in task.modules}
        needed = {need: answers[need] for need in task.needs}
        step = Step(report, self.knowledge_base, self._offline.names, modules, needed)
        findings, summary = task.work(step)
        return Answer(tuple(findings), summary, tuple(step.trace))


def _answer(given: Answer | Iterable[str]) -> Answer:
    if isinstance(given, Answer):
        return given
    values = [given] if isinstance(given, str) else given
    return Answer(tuple(Finding(value, value, GIVEN) for value in values))
