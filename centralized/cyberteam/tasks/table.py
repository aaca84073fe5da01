"""The tasks' names, modules and metrics, which are the paper's, and their order, which is ours."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter
from types import MappingProxyType
from typing import Any

from centralized.cyberteam.prose import key_of
from centralized.cyberteam.tasks import attribution, behaviour, prioritisation, response
from centralized.cyberteam.tasks.step import Result, Step
from fedlab.support.errors import InputError, suggest


@dataclass(frozen=True)
class Task:
    number: int
    name: str
    stage: str
    modules: tuple[str, ...]
    metric: str
    needs: tuple[int, ...]
    work: Callable[[Step], Result] = field(repr=False)


_A, _B, _R = attribution, behaviour, response
_TRACE, _FIELD, _ADVICE = "SPA NER SUM", "SUM CLS", "RAG SUM"
_STAGES: dict[str, list[tuple[str, str, str, Iterable[int], Any]]] = {
    "Attribution": [
        ("Malware Identification", "NER SUM", "F1", [], _A.malware),
        ("Signature Matching", "NER SIM", "F1", [1], _A.signatures),
        ("Temporal Pattern Matching", "REX", "Sim", [], _A.times),
        ("Affiliation Linking", "NER MAP", "F1", [], _A.affiliations),
        ("Geographic Analysis", "NER SIM", "F1", [], _A.geography),
        ("Victimology Profiling", "NER REX", "F1", [], _A.victims),
        ("Infrastructure Extraction", "NER REX SUM", "F1", [], _A.infrastructure),
        ("Actor Identification", "NER RAG MAP", "F1", range(1, 8), _A.actors),
        ("Campaign Correlation", "NER MAP", "F1", [7, 8], _A.campaigns),
    ],
    "Behaviour": [
        ("File System Activity Detection", _TRACE, "Sim", [1, 7], _B.file_activity),
        ("Network Behavior Profiling", _TRACE, "Sim", [1, 7], _B.network_behaviour),
        ("Credential Access Detection", _TRACE, "Sim", [1, 7], _B.credential_access),
        ("Execution Context Analysis", _TRACE, "Sim", [1, 7], _B.execution_context),
        ("Command & Script Analysis", _TRACE, "F1", [13], _B.commands),
        ("Privilege Escalation Inference", _TRACE, "Sim", [13, 14], _B.privilege_escalation),
        ("Evasion Behavior Detection", _TRACE, "Sim", [13, 14], _B.evasion),
        ("Event Sequence Reconstruction", "SUM", "Sim", [3, *range(10, 17)], _B.event_sequence),
        ("TTP Extraction", "RAG MAP", "F1", [17], _B.techniques),
    ],
    "Prioritisation": [
        *(
            (name, _FIELD, "Acc", [18], partial(prioritisation.classify, number))
            for number, name in {
                19: "Attack Vector Classification",
                20: "Attack Complexity Classification",
                21: "Privileges Requirement Detection",
                22: "User Interaction Categorization",
                23: "Attack Scope Detection",
                24: "Impact Level Classification",
            }.items()
        ),
        ("Severity Scoring", "SUM MATH", "Dist", range(19, 25), prioritisation.severity),
    ],
    "Response": [
        ("Playbook Recommendation", _ADVICE, "Hit", [18, 25], _R.playbook),
        ("Security Control Adjustment", _ADVICE, "Sim", [7, 26], _R.controls),
        ("Patch Code Generation", _ADVICE, "Pass", [25], _R.patch),
        ("Patch Tool Suggestion", _ADVICE, "Hit", [25], _R.patch_tools),
        ("Advisory Correlation", _ADVICE, "Hit", [9, 25], _R.advisories),
    ],
}
TASKS: Mapping[int, Task] = MappingProxyType(
    {
        number: Task(number, name, stage, tuple(modules.split()), metric, tuple(needs), work)
        for number, (stage, (name, modules, metric, needs, work)) in enumerate(
            ((stage, row) for stage, rows in _STAGES.items() for row in rows), 1
        )
    }
)
_NUMBERS = {key_of(name): n for n, task in TASKS.items() for name in (task.name, str(n))}


def number_of(task: Any) -> int:
    """Return the number of a task that is given by its number or its name."""
    if (number := _NUMBERS.get(key_of(str(task)))) is None or str(task).startswith("-"):
        hint = suggest(str(task), [each.name.lower() for each in TASKS.values()])
        raise InputError(f"There is no task {task!r}: give a number from 1 to 30, or a name.{hint}")
    return number


def in_order(wanted: Iterable[int], needs: Mapping[int, Iterable[int]]) -> list[int]:
    """Sort `wanted` and the tasks that they need, by dependency and then by number."""
    graph, waiting = dict[int, Iterable[int]](), list(wanted)
    while waiting:
        if (number := waiting.pop()) not in graph:
            graph[number] = needs[number]
            waiting += needs[number]
    sorter, order, ready = TopologicalSorter(graph), list[int](), list[int]()
    try:
        sorter.prepare()
    except CycleError as error:
        raise InputError(f"The tasks {error.args[1]} need each other in a circle.") from None
    while ready := sorted([*ready, *sorter.get_ready()]):
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order
