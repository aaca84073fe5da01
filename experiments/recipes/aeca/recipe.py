"""AECA beside five other detectors, on texts of known, planted or unknown membership."""

import logging
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from centralized.aeca import METHODS, Detector, FrequencyTable, evaluate
from centralized.aeca.detector import LEAST_TOKENS
from centralized.aeca.evaluation import threshold, threshold_rank
from centralized.aeca.statistics import Settings
from centralized.language import LanguageModel
from centralized.language.loading import require_fit
from experiments.recipes.aeca import planting, texts
from experiments.recipes.aeca.texts import Texts
from experiments.recipes.pretrained import PretrainedKeys, PretrainedRecipe, chunks, load_model
from fedlab import ranking
from fedlab.config.schema import Count, Inside, Positive, Section
from fedlab.errors import InputError, listing
from fedlab.findings import Table
from fedlab.models.hub import Source, bars_on_a_terminal_only
from fedlab.randomness import Stream
from fedlab.recipes.recipe import Outcome
from fedlab.recipes.work import Work
from fedlab.report import plots
from fedlab.runs.result import Predictions
from fedlab.spreadsheets import csv_text

log = logging.getLogger("fedlab")
_TITLES = ("AECA", "Loss", "zlib", "Min-K%", "Min-K%++", "DC-PDD", "std(S) alone", "-std(L) alone")
_TEXTS_IN_A_PART, _TUNED = 64, "fine_tuned"


class Options(Settings):
    fpr: Inside = 0.05
    max_tokens: Count | None = None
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
        own = options.model_dump(include={*Settings.model_fields, "max_tokens", "batch_size"})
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
            self._unlabelled(scores)
            if self.texts.members is None
            else self._labelled(scores, before)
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
            outcome.tables.append(self._flagged(scores))
        self.detector.save(work.folder / "model.safetensors")
        work.write("scores.csv", csv_text([list(columns), *zip(*columns.values())]))
        return outcome

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        found = texts.read_texts(file, config.data, notes := list[str]())
        model = load_model(config, folder / _TUNED if _plants(config) else None)
        with warnings.catch_warnings(record=True, action="always") as caught:
            detector = Detector.load(folder / "model.safetensors", model)
            scores = detector.score(found.texts)
        for note in [*notes, *(each.message for each in caught or ())]:
            log.warning("%s", note)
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
        most, lengths = self.config.method.max_tokens, [len(model.encode(t)) for t in found.texts]
        if cut := sum(length > (most or length) for length in lengths):
            self.notes.append(f"{cut} texts are cut to {most} tokens.")
        read = np.minimum(lengths, most or max(lengths))
        what = f"Set method.max_tokens to cut long texts. Text {found.names[read.argmax()]}"
        require_fit(model.model, int(read.max()), what)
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
        tokens = [model.encode(text)[: options.max_tokens] for text in members]
        settings = (options.epochs, options.learning_rate, options.batch_size)
        planting.fine_tune(model.model, tokens, *settings, self.stream.child("training").seed())
        with bars_on_a_terminal_only():
            model.model.save_pretrained(folder)
            model.tokenizer.save_pretrained(folder)

    def _scores(self, work: Work, stage: str, own: list[str]) -> dict[str, Any]:
        done = self.each(work, stage, self.detector.score, chunks(own, _TEXTS_IN_A_PART))
        return {name: np.concatenate([part[name] for part in done.values()]) for name in METHODS}

    def _labelled(self, scores: dict[str, Any], before: dict[str, Any] | None) -> Outcome:
        options, members, seed = self.config.method, self.texts.members, self.config.seed
        assert members is not None
        rule = {}
        if options.date:
            silent = [float(str(options.date) not in text) for text in self.texts.texts]
            rule = {f"Does not mention {options.date}": np.array(silent)}
        titled = dict(zip(_TITLES, scores.values())) | rule
        found = evaluate(titled, members, options.fpr, seed)
        columns = [
            "Detector",
            "AUROC",
            "Minus AECA's",
            f"Found at {100 * options.fpr:g}% false positives",
        ]
        rows = [
            [name, f"{e.auroc:.3f}", f"{e.minus_first:+.3f}" * (name != "AECA"), f"{e.tpr:.3f}"]
            for name, e in found.items()
        ]
        metrics = {"auroc": found["AECA"].auroc.value, "tpr": found["AECA"].tpr.value}
        origin = "by the file's labels"
        if before:
            earlier = evaluate(
                dict(zip(_TITLES, before.values())) | rule, members, options.fpr, seed
            )
            columns.append("AUROC before fine-tuning")
            rows = [[*row, f"{e.auroc:.3f}"] for row, e in zip(rows, earlier.values())]
            metrics["auroc_before"] = earlier["AECA"].auroc.value
            origin = f"a random half, on which it is fine-tuned for {options.epochs} epochs"
        text = (
            f"{self.config.model.source} on {len(members):,} texts, with {members.sum():,} "
            f"members: {origin}. No setting is tuned on them. Intervals are 95%, by a paired "
            "bootstrap."
        )
        groups = {"members": scores["aeca"][members], "non-members": scores["aeca"][~members]}
        charts = {"ROC": _roc(titled, members), "AECA's scores": _histogram(groups)}
        return Outcome(text, metrics, [Table("Detection", columns, rows)], charts)

    def _unlabelled(self, scores: dict[str, Any]) -> Outcome:
        own, found = scores["aeca"], self.texts
        rows = [
            [str(found.names[i]), f"{own[i]:.3f}", found.texts[i][:80]]
            for i in np.argsort(-own)[:10]
        ]
        text = (
            f"{self.config.model.source} on {len(own):,} texts; scores.csv has them all. A score "
            "is evidence about a collection, and no proof that one text was trained on."
        )
        tables = [Table("The highest scores", ["Row", "AECA", "Text"], rows)]
        return Outcome(
            text, {"mean_score": own.mean()}, tables, {"AECA's scores": _histogram({"texts": own})}
        )

    def _flagged(self, scores: dict[str, Any]) -> Table:
        members = self.texts.members
        groups: Any = (
            {"texts": slice(None)}
            if members is None
            else {"members": members, "non-members": ~members}
        )
        rows = [
            [
                title,
                f"{limit:.4g}",
                *(f"{np.mean(scores[name][g] > limit):.3f}" for g in groups.values()),
            ]
            for title, (name, limit) in zip(_TITLES, self.detector.thresholds.items())
        ]
        title = f"Flagged, by thresholds for {100 * self.config.method.fpr:g}% false positives"
        return Table(title, ["Detector", "Threshold", *(f"Of the {name}" for name in groups)], rows)


def _plants(config: Any) -> bool:
    return not config.data.path if config.method.plant is None else config.method.plant


@plots.as_svg
def _roc(scores: dict[str, Any], members: Any) -> Axes:
    axes = plots.new_axes("false positives", "true positives", whole_numbers=False)
    for name, own in scores.items():
        if not name.endswith("alone"):
            axes.plot(*ranking.roc(own, members), label=name, lw=2 if name == "AECA" else 1)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.legend(fontsize=8, loc="lower right")
    return axes


@plots.as_svg
def _histogram(groups: dict[str, Any]) -> Axes:
    axes = plots.new_axes("score", "texts", whole_numbers=False)
    bins = np.histogram_bin_edges(np.concatenate(list(groups.values())), 30).tolist()
    for name, own in groups.items():
        axes.hist(own, bins, alpha=0.55, label=name)
    axes.legend(fontsize=8)
    return axes
