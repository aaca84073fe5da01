"""AECA beside five other detectors, on texts of known, planted or unknown membership."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from centralized.aeca import METHODS, Detector, FrequencyTable
from centralized.aeca.copies import once_each, originals
from centralized.aeca.detector import LEAST_TOKENS
from centralized.aeca.evaluation import threshold, threshold_rank
from centralized.aeca.statistics import NO_REFERENCE, Settings
from centralized.arguments import defaults_of
from centralized.language import LanguageModel
from experiments.recipes.aeca import planting, report, texts
from experiments.recipes.aeca.texts import Texts
from experiments.recipes.pretrained import PretrainedKeys, PretrainedRecipe, chunks, load_model
from experiments.recipes.samples import ReportKeys
from fedlab.config.schema import Count, Inside, Positive, Section
from fedlab.core import ranking
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.notes import logged_notes
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.models.hub import Source, bars_on_a_terminal_only
from fedlab.models.loading import require_room
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError, listing
from fedlab.support.spreadsheets import csv_text

_TEXTS_IN_A_PART, _TUNED = 64, "fine_tuned"
_LIBRARY = defaults_of(Detector)


_PASSAGES = {1: 256, 2: 128}  # by protocol, since a resume must score the same texts


class Options(Settings):
    fpr: Inside = defaults_of(Detector.calibrate).fpr
    max_length: Count | None = None
    batch_size: Count = _LIBRARY.batch_size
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
        report: ReportKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        keys, options, self.stream = config.data, config.method, Stream.of(config.seed)
        reference = texts.read_reference(keys, self.notes)
        rng = self.stream.child("data").generator()
        if keys.path:
            found, others = texts.read_texts(Path(keys.path), keys, self.notes, True), list[str]()
        else:
            found, others = texts.from_the_manual(rng, _PASSAGES[config.protocol])
        known = keys.nonmembers and texts.read_texts(Path(keys.nonmembers), keys, self.notes)
        self.texts, self.known = self._usable(found), self._usable(known).texts if known else []
        if config.protocol > 1:
            self._find_copies()
        if self.known:
            threshold_rank(len(self.known), options.fpr)
        if _plants(config):
            self._plant(others, rng)
        else:
            self.note_unused("nothing is planted", "method.epochs", "method.learning_rate")
        if self.texts.members is not None and len(set(self.texts.members)) < 2:
            raise InputError("The labels should name both members (1) and non-members (0).")
        table = FrequencyTable.from_texts(self.model, reference + others)
        self.about_reference = f"The reference has {table.counts.sum():,} tokens."
        if table.is_uniform:
            self.about_reference = (
                "There is no reference, so all tokens count as equally rare. Give data.reference "
                "or data.corpus for AECA and DC-PDD themselves."
            )
        own = options.model_dump(include={*Settings.model_fields, "max_length", "batch_size"})
        self.detector = Detector(self.model, table, progress=False, **own)

    def run(self, work: Work) -> Outcome:
        before, options = None, self.config.method
        if _plants(self.config):
            self.parts(work, "Fine-tuning", {"all": partial(self._fine_tune, work.folder / _TUNED)})
            self._switch_to(work.folder / _TUNED)
        scores = self._scores(work, "Scoring", self.texts.texts)
        if _plants(self.config):
            members = np.asarray(self.texts.members)
            (area,) = ranking.auroc(
                next(iter(scores.values())), members, np.ones((1, len(members)))
            )
            work.tell(f"AECA tells the planted members with an AUROC of {area:.3f}")
            self._switch_to(None)
            before = self._scores(work, "Before fine-tuning", self.texts.texts)
            self._switch_to(work.folder / _TUNED)
        columns = {"row": self.texts.names} | {name: own.tolist() for name, own in scores.items()}
        if self.texts.members is None:
            outcome = report.unlabelled(self.config, self.texts, scores)
        else:
            outcome = report.labelled(self.config, self.texts, scores, before)
            columns["member"] = self.texts.members.astype(int).tolist()
        ours = next(iter(scores))
        suffix = ours.removeprefix("aeca")
        if self.known:
            known = self._scores(work, "Known non-members", self.known)
            limits = self.detector.thresholds = {
                name: threshold(own, options.fpr) for name, own in known.items()
            }
            flags = scores[ours] > limits[ours]
            columns[f"flagged{suffix}"] = flags.astype(int).tolist()
            if len(unseen := self.texts.counted(without_known=True)):
                outcome.metrics["flagged"] = flags[unseen].mean()
            outcome.tables.append(report.flagged(self.config, self.texts, limits, scores))
        self.detector.save(work.folder / "model.safetensors")
        work.write("scores.csv", csv_text([list(columns), *zip(*columns.values())]))
        return replace(
            outcome,
            text=f"{outcome.text} {self.about_reference}",
            metrics={name + suffix: value for name, value in outcome.metrics.items()},
        )

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        with logged_notes() as notes:
            found = texts.read_texts(file, config.data, notes)
            model = load_model(config, folder / _TUNED if _plants(config) else None)
            detector = Detector.load(folder / "model.safetensors", model)
            scores = detector.score(found.texts)
        values: Any = scores[ours := detector.methods[0]]
        if detector.thresholds:
            cases = [np.isnan(values), values > detector.thresholds[ours]]
            values = np.select(cases, ["too short", "flagged"], "not flagged")
        details = dict(zip(_names(config, detector), (own.tolist() for own in scores.values())))
        return Predictions(
            found.names, values, details=details | {"cut": scores.truncated.tolist()}
        )

    def _switch_to(self, source: Path | None) -> None:
        del self.model, self.detector.model
        self.model = self.detector.model = load_model(self.config, source)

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

    def _find_copies(self) -> None:
        found, count = self.texts, len(self.known)
        known, own = np.split(originals([*self.known, *found.texts]), [count])
        self.known = [self.known[index] for index in once_each(known)]
        self.texts = found = replace(found, originals=own, is_known=np.isin(own, known))
        if copies := count - len(self.known) + len(own) - len(found.counted()):
            self.notes.append(f"{copies:,} texts are copies of others, and count once.")
        if shared := np.isin(own, known).sum():
            self.notes.append(
                f"{shared:,} texts are in data.nonmembers too. They set the thresholds, so they "
                "are not planted, and count in no share of flagged texts."
            )

    def _plant(self, reference: list[str], rng: np.random.Generator) -> None:
        """Labelled members go to the reference, and a random half of the rest becomes members.

        A copy of a member is itself a member, so each text takes part once.
        """
        found = self.texts
        members = np.zeros(len(found.texts), bool) if found.members is None else found.members
        reference += found[np.flatnonzero(members)].texts
        if found.originals is None:  # under protocol 1
            kept = sorted({found.texts[n]: n for n in np.flatnonzero(~members)}.values())
        else:
            trained_on = np.isin(found.originals, found.originals[members])
            kept = [n for n in found.counted(without_known=True) if not trained_on[n]]
        if len(kept) < 2:
            raise InputError("Planting needs two different texts whose membership is not known.")
        found = found[kept]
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
        parts = [{m.removesuffix(NO_REFERENCE): v for m, v in p.items()} for p in done.values()]
        return {
            name: np.concatenate([part[method] for part in parts])
            for method, name in zip(METHODS, _names(self.config, self.detector))
        }


def _names(config: Any, detector: Detector) -> tuple[str, ...]:
    return METHODS if config.protocol == 1 else detector.methods


def _plants(config: Any) -> bool:
    return not config.data.path if config.method.plant is None else config.method.plant
