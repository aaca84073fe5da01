"""AECA beside five other detectors, on texts of known, planted or unknown membership."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from centralized.aeca import METHODS, Detector, FrequencyTable
from centralized.aeca.detector import LEAST_TOKENS
from centralized.aeca.evaluation import threshold, threshold_rank
from centralized.aeca.statistics import Settings
from centralized.language import LanguageModel
from experiments.recipes.aeca import planting, report, texts
from experiments.recipes.aeca.texts import Texts
from experiments.recipes.pretrained import PretrainedKeys, PretrainedRecipe, chunks, load_model
from fedlab.config.schema import Count, Inside, Positive, Section
from fedlab.errors import InputError, listing
from fedlab.models.hub import Source, bars_on_a_terminal_only
from fedlab.models.loading import require_room
from fedlab.randomness import Stream
from fedlab.recipes.notes import logged_notes
from fedlab.recipes.recipe import Outcome
from fedlab.recipes.work import Work
from fedlab.runs.result import Predictions
from fedlab.spreadsheets import csv_text

_TEXTS_IN_A_PART, _TUNED = 64, "fine_tuned"


class Options(Settings):
    fpr: Inside = 0.05
    max_length: Count | None = None
    batch_size: Count = 8
    date: Count | None = None
    plant: bool | None = None  # by default only without data.path
    epochs: Count = 3
    learning_rate: Positive = 5e-5


class ModelKeys(Section):
    source: Source = "distilbert/distilgpt2"


class Detection(PretrainedRecipe):
    writes = ("scores.csv", _TUNED)

    class Keys(PretrainedKeys):
        method: Options
        data: texts.DataKeys
        model: ModelKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        keys, options, self.stream = config.data, config.method, Stream.of(config.seed)
        reference, rng = (
            texts.read_reference(keys, self.notes),
            self.stream.child("data").generator(),
        )
        if keys.path:
            found, others = texts.read_texts(Path(keys.path), keys, self.notes, True), list[str]()
        else:
            found, others = texts.from_the_manual(rng)
        known = keys.nonmembers and texts.read_texts(Path(keys.nonmembers), keys, self.notes)
        self.texts, self.known = self._usable(found), known and self._usable(known).texts
        if self.known:
            threshold_rank(len(self.known), options.fpr)
        if _plants(config):
            self._plant(others, rng)
        else:
            self.note_unused("nothing is planted", "method.epochs", "method.learning_rate")
        if self.texts.members is not None and len(set(self.texts.members)) < 2:
            raise InputError("The labels should name both members (1) and non-members (0).")
        table = FrequencyTable.from_texts(self.model, reference + others)
        if not table.counts.any():
            self.notes.append("Without data.reference all tokens are equally rare: an ablation.")
        own = options.model_dump(include={*Settings.model_fields, "max_length", "batch_size"})
        self.detector = Detector(self.model, table, progress=False, **own)

    def run(self, work: Work) -> Outcome:
        before, options = None, self.config.method
        if _plants(self.config):
            before = self._scores(work, "Before fine-tuning", self.texts.texts)
            self.parts(work, "Fine-tuning", {"all": partial(self._fine_tune, work.folder / _TUNED)})
            del self.model, self.detector.model
            self.model = self.detector.model = load_model(self.config, work.folder / _TUNED)
        scores = self._scores(work, "Scoring", self.texts.texts)
        columns = {"row": self.texts.names} | {name: own.tolist() for name, own in scores.items()}
        outcome = (
            report.unlabelled(self.config, self.texts, scores)
            if self.texts.members is None
            else report.labelled(self.config, self.texts, scores, before)
        )
        if self.texts.members is not None:
            columns["member"] = self.texts.members.astype(int).tolist()
        if self.known:
            known = self._scores(work, "Known non-members", self.known)
            limits = self.detector.thresholds = {
                m: threshold(known[m], options.fpr) for m in METHODS
            }
            columns["flagged"] = (scores["aeca"] > limits["aeca"]).astype(int).tolist()
            outcome.metrics["flagged"] = np.mean(columns["flagged"])
            outcome.tables.append(report.flagged(self.config, self.texts, limits, scores))
        self.detector.save(work.folder / "model.safetensors")
        work.write("scores.csv", csv_text([list(columns), *zip(*columns.values())]))
        return outcome

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        with logged_notes() as notes:
            found = texts.read_texts(file, config.data, notes)
            model = load_model(config, folder / _TUNED if _plants(config) else None)
            detector = Detector.load(folder / "model.safetensors", model)
            scores = detector.score(found.texts)
        values: Any = scores["aeca"]
        if detector.thresholds:
            cases = [np.isnan(values), values > detector.thresholds["aeca"]]
            values = np.select(cases, ["too short", "flagged"], "not flagged")
        details = {name: own.tolist() for name, own in scores.items()}
        return Predictions(
            found.names, values, details=details | {"cut": scores.truncated.tolist()}
        )

    def _usable(self, found: Texts) -> Texts:
        model: LanguageModel = self.model
        most, lengths = self.config.method.max_length, [len(model.encode(t)) for t in found.texts]
        if cut := sum(length > (most or length) for length in lengths):
            self.notes.append(f"{cut} texts are cut to {most} tokens.")
        read = np.minimum(lengths, most or max(lengths))
        what = f"Set method.max_length to cut long texts. Text {found.names[read.argmax()]}"
        require_room(model.model, int(read.max()), what)
        if short := [name for name, n in zip(found.names, read) if n < LEAST_TOKENS]:
            if len(short) == len(read):
                raise InputError(f"No text has the {LEAST_TOKENS} tokens that a score needs.")
            self.notes.append(f"Texts {listing(short)} have under 3 tokens, and are left out.")
        return found[np.flatnonzero(read >= LEAST_TOKENS)]

    def _plant(self, reference: list[str], rng: np.random.Generator) -> None:
        """Labelled members go to the reference, and a random half of the rest becomes members."""
        found = self.texts
        if found.members is not None:
            reference += found[np.flatnonzero(found.members)].texts
            found = found[np.flatnonzero(~found.members)]
        found = found[sorted({text: n for n, text in enumerate(found.texts)}.values())]  # no twins
        self.texts = Texts(found.names, found.texts, rng.permutation(len(found.texts)) % 2 == 1)

    def _fine_tune(self, folder: Path) -> None:
        options, model = self.config.method, self.model
        members = self.texts[np.flatnonzero(self.texts.members)].texts  # type: ignore[arg-type]
        tokens = [model.encode(text)[: options.max_length] for text in members]
        settings = (options.epochs, options.learning_rate, options.batch_size)
        planting.fine_tune(model.model, tokens, *settings, self.stream.child("training").seed())
        with bars_on_a_terminal_only():
            model.model.save_pretrained(folder)
            model.tokenizer.save_pretrained(folder)

    def _scores(self, work: Work, stage: str, own: list[str]) -> dict[str, Any]:
        done = self.each(work, stage, self.detector.score, chunks(own, _TEXTS_IN_A_PART))
        return {name: np.concatenate([part[name] for part in done.values()]) for name in METHODS}


def _plants(config: Any) -> bool:
    return not config.data.path if config.method.plant is None else config.method.plant
