"""DeFacto's tables and charts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from centralized.defacto import measure
from centralized.defacto.boxes import LEAST_IOU
from centralized.defacto.photos import Photo
from centralized.defacto.variants import COUNTERFACTUAL, POSITIVE, RANDOM, VARIANTS, Variant
from experiments.recipes.defacto import pictures
from experiments.recipes.defacto.arms import ARMS, OURS, PLAIN, REINFORCED
from experiments.recipes.post_training import figures
from experiments.recipes.post_training.recipe import START
from fedlab.core.findings import Table
from fedlab.core.intervals import estimate
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.support.spreadsheets import csv_text

# A title, the score of a row that it averages, and the variant of those rows.
_MAIN = {
    "Accuracy": ("right", POSITIVE),
    "Right and grounded": ("consistent", POSITIVE),
    "Abstains, evidence masked": ("abstains", COUNTERFACTUAL),
    "Abstains, random mask": ("abstains", RANDOM),
    "Reward": ("reward", None),
}
_FURTHER = {
    "Well formed": ("well_formed", None),
    "Abstains, intact": ("abstains", POSITIVE),
    "Right, random mask": ("right", RANDOM),
    "Right, evidence masked": ("right", COUNTERFACTUAL),
}
_BOXES = {"Mean IoU": "iou", "AP50": "ap50", "AP75": "ap75", "mAP": "map"}
_CASES = ["Right, grounded", "Right, not grounded", "Wrong, grounded", "Wrong, not grounded"]
_HEADLINE = ("accuracy", "abstention", "false_abstention", "consistency", "map", "reward")
_SCORES = ("right", "abstains", "well_formed", "iou", "reward")
_DRAWN = 4


class Results:
    """`found` has a part for each arm and seed, and `tests` the rows of each seed.

    `image_of` gives the copies of an image one key. Questions and images are shown only under
    `shows_samples`.
    """

    def __init__(
        self,
        found: Mapping[str, Sequence[Any]],
        tests: Mapping[int, Sequence[Variant]],
        image_of: Mapping[Photo, str],
        shows_samples: bool,
    ) -> None:
        self._image_of, self._shows_samples = image_of, shows_samples
        self.found, self.tests = {arm: found[arm] for arm in ARMS if arm in found}, tests
        self.measured = {
            arm: [measure(rows, part["responses"]) for rows, part in zip(tests.values(), parts)]
            for arm, parts in self.found.items()
        }

    def outcome(self, about: str, notes: list[str]) -> Outcome:
        over = "the test images, for one training" if len(self.tests) == 1 else "the seeds"
        text = (
            f"{about} Responses are greedy. An answer is grounded if its boxes have an IoU above "
            f"0.5 with the evidence, and the reward is at most 3. Intervals are 95%, over {over}."
        )
        gains = (self.units(OURS, *own) - self.units(START, *own) for own in _MAIN.values())
        gain = ["DeFacto minus the start", *(figures.shown(each, "+.3f") for each in gains)]
        tables = [
            self._table("Held-out questions", _MAIN, gain),
            self._boxes(),
            self._cases(),
            self._table("Further figures", _FURTHER),
        ]
        metrics = {name: v for name in _HEADLINE if not np.isnan(v := self._mean(OURS, name))}
        metrics["start_reward"] = self._mean(START, "reward")
        notes += self._cautions()
        return Outcome(text, metrics, tables, self._charts())

    def units(self, arm: str, score: str, kind: str | None) -> Any:
        """The questions on one image are not independent, so an image is the unit."""
        sums = []
        for rows, evaluation in zip(self.tests.values(), self.measured[arm]):
            photos = [row.example.photo for row in rows]
            keys = [self._image_of.get(photo, photo.checksum) for photo in photos]
            _, images = np.unique(keys, return_inverse=True)
            counts = np.array([kind in (None, row["variant"]) for row in rows])
            scores = [
                row["right"] and row["iou"] > LEAST_IOU if score == "consistent" else row[score]
                for row in evaluation.rows
            ]
            sums.append([np.bincount(images, own) for own in (counts * scores, counts)])
        return figures.units(*np.swapaxes(sums, 0, 1))

    def answers_csv(self, lines_before: int | None) -> str:
        """`lines_before` is the number of lines that precede the test's in evidence.jsonl."""
        records: list[dict[str, Any]] = []
        for arm, evaluations in self.measured.items():
            for (seed, rows), evaluation in zip(self.tests.items(), evaluations):
                numbers = np.cumsum([row["variant"] == POSITIVE for row in rows]).tolist()
                for row, own, number in zip(rows, evaluation.rows, numbers):
                    record = {
                        "arm": arm,
                        "seed": seed,
                        "image": pictures.name_of(row.example.photo),
                    }
                    if lines_before is not None:
                        record["evidence_line"] = lines_before + number
                    if self._shows_samples:
                        record["question"] = row.example.question
                        record["answers"] = " | ".join(row["answer"])
                    record |= {"variant": row["variant"], "response": own["response"]}
                    records.append(record | {name: f"{own[name]:.6g}" for name in _SCORES})
        return csv_text([list(records[0]), *(list(each.values()) for each in records)])

    def _mean(self, arm: str, name: str) -> float:
        return float(np.mean([getattr(each, name) for each in self.measured[arm]]))

    def _table(self, title: str, columns: Mapping[str, Any], *more: list[str]) -> Table:
        """The plain question asks for no box, no tag and no abstention."""
        rows = [
            [ARMS[arm].title]
            + [
                "" if arm == PLAIN and own[0] != "right" else figures.shown(self.units(arm, *own))
                for own in columns.values()
            ]
            for arm in self.measured
        ]
        return Table(title, ["Arm", *columns], [*rows, *more])

    def _boxes(self) -> Table:
        rows = [
            [ARMS[arm].title]
            + [estimate([getattr(each, name) for each in own], ".3f") for name in _BOXES.values()]
            for arm, own in self.measured.items()
            if arm != PLAIN
        ]
        return Table("Boxes on intact images", ["Arm", *_BOXES], rows)

    def _cases(self) -> Table:
        rows = [
            [ARMS[arm].title, *(f"{sum(e.table[case] for e in own):,}" for case in own[0].table)]
            for arm, own in self.measured.items()
            if arm != PLAIN
        ]
        return Table("Intact images of all seeds, by answer and evidence", ["Arm", *_CASES], rows)

    def _drawn_examples(self) -> dict[str, str]:
        rows, charts = next(iter(self.tests.values())), {}
        responses = {ARMS[arm].title: self.found[arm][0]["responses"] for arm in (START, OURS)}
        places = [n - 1 for n, row in enumerate(rows) if row["variant"] == COUNTERFACTUAL]
        firsts = {rows[place].example.photo: place for place in reversed(places)}
        chosen = [*dict.fromkeys([*sorted(firsts.values()), *places])][:_DRAWN]
        for number, place in enumerate(chosen, 1):
            own, example = slice(place, place + len(VARIANTS)), rows[place].example
            title = f"{number}. {example.question[:100]} ({example.answers[0][:30]})"
            charts[title] = pictures.cited(rows[own], {k: v[own] for k, v in responses.items()})
        return charts

    def _charts(self) -> dict[str, str]:
        charts = self._drawn_examples() if self._shows_samples else {}
        shares = {
            ARMS[arm].title: [self._mean(arm, name) for name in _HEADLINE[:3]]
            for arm in self.measured
            if arm != PLAIN
        }
        histories = {
            ARMS[arm].title: [part["history"] for part in parts]
            for arm, parts in self.found.items()
            if arm in REINFORCED
        }
        charts["Answering and abstaining"] = pictures.shares(shares)
        title = "Reward in training, on each arm's own variants"
        return charts | {title: figures.training_curves(histories, "reward", "reward")}

    def _cautions(self) -> list[str]:
        notes = []
        if np.isnan(self._mean(OURS, "abstention")):
            notes.append("No test example has room for a random mask, so abstention is not scored.")
        if self._mean(START, "ap50") == 0:
            notes.append(
                "The start draws no held-out box with an IoU of 0.5, below which a box earns "
                "nothing. Raise method.warm_start."
            )
        if (formed := self._mean(OURS, "well_formed")) < 0.95:
            notes.append(
                f"{1 - formed:.0%} of DeFacto's responses are not well formed. See in answers.csv "
                "whether method.max_tokens cuts them."
            )
        if self._mean(OURS, "false_abstention") > 0.5:
            notes.append(
                "DeFacto abstains under most random masks too, so its abstentions do not show that "
                "it misses the evidence."
            )
        return notes
