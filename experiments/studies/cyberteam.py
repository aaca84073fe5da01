"""The precision and recall of CyberTeam's inferred techniques, on whole texts.

    python -m experiments.studies.cyberteam TRAM.jsonl ATTACK_FOLDER CTI_BENCH.jsonl

Every second report, profile and description chose the default confidence. This scores the others.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from centralized.cyberteam import KnowledgeBase, Workflow
from centralized.cyberteam.facts import Example
from centralized.cyberteam.modules.offline import CONFIDENCE
from centralized.cyberteam.prose import sentences

_FOLDS, _RESAMPLES = 3, 2000
Text = tuple[str, set[str]]  # with its techniques


def rows_in(path: str | Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def mixed(report: list[Example], others: list[str], rng: np.random.Generator) -> Text:
    """Return a report's labelled sentences, shuffled among as many that have no label."""
    own = list(dict.fromkeys(each.text for each in report))
    lines = own + list(rng.choice(others, len(own)))
    return "\n\n".join(rng.permutation(lines)), {each.label for each in report}


def counts(workflow: Workflow, texts: list[Text], digits: int | None) -> Iterator[list[int]]:
    """Yield each text's right, inferred and labelled techniques. Stated ones count for neither."""
    for text, labels in texts:
        hunt = workflow.run(text, [18])
        stated, found = (
            {id[:digits] for id in each}
            for each in (hunt.stated_techniques, hunt.inferred_techniques)
        )
        wanted = {workflow.knowledge_base.current(id)[:digits] for id in labels} - stated
        yield [len(found & wanted), len(found - stated), len(wanted)]


def rates(table: list[list[int]]) -> str:
    """Return the precision and the recall, with 95% intervals from resampling the texts."""
    rows = np.array(table)
    sums = rows[np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))].sum(1)
    cells = []
    for column in (1, 2):
        low, high = np.quantile(sums[:, 0] / sums[:, column].clip(1), [0.025, 0.975])
        share = rows[:, 0].sum() / max(1, rows[:, column].sum())
        cells.append(f"{share:.2f} ({low:.2f} to {high:.2f})")
    return " | ".join([str(rows[:, 1].sum()), *cells])


def main(tram: str, attack: str, descriptions: str) -> None:
    plain, labelled = KnowledgeBase.load(attack), dict[str, list[Example]]()
    for row in rows_in(tram):
        labelled.setdefault(row["doc_title"], []).append(Example(row["text"], row["label"]))
    profiles = [row.get("description") for row in rows_in(Path(attack, "actor_profiles.jsonl"))]
    others = [s.of(text) for text in [*filter(None, profiles)][1::2] for s in sentences(text)]
    titles, rng = sorted(labelled)[1::2], np.random.default_rng(0)
    reports = {title: mixed(labelled[title], others, rng) for title in titles}
    whole = [(row["description"], set(row["techniques"])) for row in rows_in(descriptions)[1::2]]

    def taught(held: list[str]) -> KnowledgeBase:
        examples = tuple(each for own in labelled.values() for each in own)
        scored = (each.text for title in held for each in labelled[title])
        return plain + KnowledgeBase(sentences=examples).without(scored)

    folds = [titles[fold::_FOLDS] for fold in range(_FOLDS)]
    tasks: dict[str, Any] = {
        "TRAM's reports": ([(own, [reports[t] for t in own]) for own in folds], None),
        "CTI-Bench": ([([], whole)], 5),
    }
    print("| Texts | Labelled sentences | Confidence | Inferred | Precision | Recall |")
    for name, (parts, digits) in tasks.items():
        for has_examples, confidence in ((e, c) for e in (True, False) for c in (CONFIDENCE, 0)):
            table: list[list[int]] = []
            for held, texts in parts:
                knowledge = taught(held) if has_examples else plain
                table += counts(Workflow(None, knowledge, confidence=confidence), texts, digits)
            print(f"| {name} | {has_examples} | {confidence} | {rates(table)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
