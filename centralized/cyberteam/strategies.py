"""Open-ended prompting: the same model and the same questions, without modules or knowledge."""

from collections.abc import Mapping, Sequence
from typing import Any

from centralized.cyberteam.dataset import Record, gold_text
from centralized.cyberteam.modules.prompted import asked, quoted
from centralized.cyberteam.replies import items_in, score_in
from centralized.cyberteam.severity import METRICS, metrics_of
from centralized.cyberteam.tasks.table import TASKS
from centralized.language.chat_model import ChatModel

SHOTS = {"5_shot": 5, "10_shot": 10}
STRATEGIES = ("standard", "zero_shot", *SHOTS, "chain_of_thought", "tree_of_thought")
_SEVERITY = range(19, 26)  # one subject, which is thought about once
_ANGLES = ("what the text states", "what the attacker needs and gains", "what similar cases show")
_DEPTH = 2
_QUESTIONS = {
    1: "Which malware and attack tools are used?",
    2: "Which known threat groups use the same tools and techniques?",
    3: "When did the activity take place, and at what rhythm?",
    4: "Which state sponsors the attackers, or what is their motive?",
    5: "Which countries and regions are involved?",
    6: "Which sectors are the victims in?",
    7: "Which URLs, domains, IP addresses, emails, hashes and online services are used?",
    8: "Which threat actor is responsible?",
    9: "Which known campaigns is this related to?",
    10: "What happens to files?",
    11: "What network activity is there?",
    12: "How are credentials obtained or misused?",
    13: "How is code run, in which process and under which account?",
    14: "Which command lines are run?",
    15: "How are privileges raised?",
    16: "How are defences evaded?",
    17: "What happened, in order?",
    18: "Which MITRE ATT&CK techniques are used? Give their ids.",
    25: "What is the vulnerability's CVSS 3.1 base score, from 0 to 10?",
    26: "Which MITRE ATT&CK mitigations should the response begin with? Give their ids.",
    27: "Which security controls should be changed, and how?",
    28: "What code would patch the vulnerability?",
    29: "Which tools should apply the patch?",
    30: "Which CVEs' advisories apply? Give their ids.",
}
_FORMS = {
    "F1": "Reply with one item on each line, or with None.",
    "Hit": "Reply with one item on each line, the best first, or with None.",
    "Sim": "Reply in a few sentences, or with None.",
    "Dist": "Reply with the number only.",
    "Pass": "Reply with code only.",
}


class OpenEnded:
    """Every strategy ends in the same question, whose answer is read as the workflow reads it."""

    def __init__(self, model: ChatModel, strategy: str, examples: Sequence[Record] = ()) -> None:
        self._model, self._strategy = model, strategy
        self._examples: dict[int, dict[str, list[Record]]] = {}
        for each in examples:
            self._examples.setdefault(_subject(each.task), {}).setdefault(each.input, []).append(
                each
            )

    def shots(self, task: int) -> Mapping[str, list[Record]]:
        own = list(self._examples.get(_subject(task), {}).items())
        return dict(own[: SHOTS.get(self._strategy, 0)])

    def answer(self, report: str, task: int) -> Any:
        opening, metric = self._opening(report, task), TASKS[task].metric
        if metric == "Acc":
            keys = metrics_of(task)
            labels = (
                self._model.choose(f"{opening}\n\n{asked(k)}", METRICS[k].labels) for k in keys
            )
            return [f"{key}:{label[0]}" for key, label in zip(keys, labels) if label]
        reply = self._model(f"{opening}\n\n{_QUESTIONS[task]} {_FORMS[metric]}")
        if metric == "Dist":
            return score_in(reply)
        items = items_in(reply, at_commas=task != 14)
        if not items and not reply:
            return None  # silence does not say that there is nothing
        return items if metric in ("F1", "Hit") else reply if items else ""

    @property
    def replies_read(self) -> int:
        """The most replies that stand in one prompt, with its own."""
        tree = _DEPTH - 1 + len(_ANGLES)
        return {"chain_of_thought": 2, "tree_of_thought": tree}.get(self._strategy, 1)

    def context(self, report: str, task: int) -> str:
        """The report, after any worked examples."""
        shown = [
            "\n".join(
                [quoted(text), *(gold_text(each, _QUESTIONS.get(each.task, "")) for each in own)]
            )
            for text, own in self.shots(task).items()
        ]
        return "\n\n".join([*shown, quoted(report)])

    def _opening(self, report: str, task: int) -> str:
        opening = self.context(report, task)
        question = "How severe is the vulnerability, by each base metric of CVSS 3.1?"
        problem = f"{opening}\n\n{question if task in _SEVERITY else _QUESTIONS[task]}"
        if self._strategy == "chain_of_thought":
            return f"{opening}\n\nReasoning: {self._model(f'{problem} Think step by step.')}"
        if self._strategy == "tree_of_thought":
            return f"{opening}\n\nReasoning: {self._search(problem)}"
        return opening

    def _search(self, problem: str) -> str:
        """At each depth the model proposes a thought from each angle, and votes for one."""
        path: list[str] = []
        for _ in range(_DEPTH):
            state = f"{problem}\nReasoning so far: {' '.join(path) or 'none'}"
            thoughts = {
                str(number): self._model(f"{state}\nGive the next step, from {angle}.")
                for number, angle in enumerate(_ANGLES, 1)
            }
            ballot = "\n".join(f"{number}. {thought}" for number, thought in thoughts.items())
            vote = self._model.choose(f"{state}\n{ballot}\nWhich step is the best?", [*thoughts])
            path.append(thoughts[vote or "1"])
        return " ".join(path)


def _subject(task: int) -> int:
    return _SEVERITY[0] if task in _SEVERITY else task
