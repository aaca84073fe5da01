"""Loss against bytes: one SALAAD run beside post-hoc compression and smaller dense models."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from centralized.salaad import model_bytes, storage, surgery
from experiments.recipes.salaad.arms import MOST_EXPORT_LOSS, Options, Point, Trainer
from experiments.recipes.salaad.language import ModelKeys, Text, TextKeys
from experiments.recipes.salaad.post_hoc import POST_HOC
from experiments.recipes.salaad.stored import ALPHABET
from experiments.recipes.salaad.tuning import Tuning
from fedlab.composing.recipes import RecipeConfig
from fedlab.config.schema import Device
from fedlab.core import saving
from fedlab.core.devices import check_device
from fedlab.core.findings import Table
from fedlab.jobs.recipes.recipe import Outcome, Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.report import plots
from fedlab.support import stored_json, units
from fedlab.support.errors import InputError

_OURS, _SMALL = "SALAAD, one run", "A smaller dense model"
_NEW_RATES, _PRETRAINED_RATES = (5e-3, 1e-2), (1e-4,)


class ElasticCompression(Recipe):
    writes = (ALPHABET,)

    class Keys(RecipeConfig):
        method: Options
        data: TextKeys
        model: ModelKeys
        device: Device = "cpu"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options = config.method
        check_device(config.device)
        if config.data.path:
            self.note_unused("data.path names the text", "data.corpus")
        if config.model.source:
            self.note_unused("model.source names the model", "model.width", "model.layers")
        if options.steps < options.admm_every:
            raise InputError("method.steps should be at least method.admm_every.")
        text = Text.read(config.data, config.model, self.notes, config.protocol)
        self.trainer = Trainer(
            options, config.model, text, config.seed, config.device, config.protocol
        )
        model = self.trainer.new_model()
        layers = surgery.choose_layers(model, options.modules or None).values()
        self.dense_bytes = model_bytes(model)
        matrices = sum(layer.weight.nbytes for layer in layers)
        rest = self.dense_bytes - matrices
        self.budgets = [rest + int(share * matrices) for share in sorted(options.budgets)]
        if self.budgets[0] - rest < 4 * sum(len(surgery.matrix_of(layer)) for layer in layers):
            raise InputError(
                "The least of method.budgets leaves no room for one weight in each row."
            )
        self.rates = options.learning_rates or (
            _PRETRAINED_RATES if config.model.source else _NEW_RATES
        )

    def run(self, work: Work) -> Outcome:
        options, trainer = self.config.method, self.trainer
        tuning, widths = Tuning(work, trainer, self.rates, self.budgets), self._widths()
        tuning.start([("dense",), *(("small", w) for w in widths)] if options.baselines else [])
        ours, rate, rho = tuning.ours()
        if ours["whole"]["setting"]:
            self.notes.append(
                f"L + S scored more than {MOST_EXPORT_LOSS} nats worse than the trained weights, "
                "so it is refitted at a higher rank. For a smaller model, raise method.steps or "
                "method.rho."
            )
        saving.save(work.folder / "model.safetensors", storage.KIND, ours["model"])
        work.write(ALPHABET, stored_json.text({"bytes": trainer.text.alphabet}))
        for row in ours["history"]:
            work.record(row)

        curves: dict[str, Any] = {_OURS: ours["cuts"]}
        others = {"SALAAD, all of L + S": ours["whole"], "SALAAD's dense X": ours["dense"]}
        if options.baselines and (dense := tuning.baseline(("dense",))):
            others["Dense training"] = dense
            for name in POST_HOC:
                curves[name] = [
                    tuning.baseline(("dense",), name, n) for n in range(len(self.budgets))
                ]
        small = {f"Dense, width {w}": p for w in widths if (p := tuning.baseline(("small", w)))}
        if tuning.unfinished:
            self.notes.append(
                "A search ended with its best value at the edge, so that arm is not fully tuned. "
                "Move method.learning_rates or method.rho."
            )
        text = (
            f"Test loss in nats per {'token' if self.config.model.source else 'byte'}, after "
            f"{options.steps:,} steps from one seed. Bytes are the whole model's, with the sparse "
            f"indices. A setting with several values is chosen on validation text; SALAAD's one "
            f"run has the rate {rate:g} and rho {rho:g}."
        )
        metrics = {"loss": ours["whole"]["test"], "val_loss": ours["whole"]["validation"]}
        metrics |= {
            "bytes": ours["whole"]["bytes"],
            "loss_at_least_budget": ours["cuts"][0]["test"],
        }
        tables = self._tables(curves, others | small, ours)
        return Outcome(text, metrics, tables, self._charts(curves, others, small, ours))

    def _widths(self) -> list[int]:
        """Return the widths of the widest dense models that fit the smallest and largest budget."""
        if self.config.model.source or not self.config.method.baselines:
            return []
        widths = range(4, self.config.model.width, 4)
        sizes = {width: model_bytes(self.trainer.new_model(width)) for width in widths}
        fitting = (
            [w for w in widths if sizes[w] <= b] for b in (self.budgets[0], self.budgets[-1])
        )
        return sorted({max(each) for each in fitting if each})

    def _tables(
        self, curves: dict[str, list[Point]], others: dict[str, Point], ours: Any
    ) -> list[Table]:
        budgets = [f"{units.size(b)} ({b / self.dense_bytes:.0%})" for b in self.budgets]
        losses = [[name, *(f"{p['test']:.3f}" for p in own)] for name, own in curves.items()]
        settings = [[name, *(p["setting"] for p in own)] for name, own in curves.items()]
        whole = [
            [n, units.size(p["bytes"]), f"{p['test']:.3f}", p["setting"]] for n, p in others.items()
        ]
        measures = ("rank_share", "density", "residual")
        reached = [
            [n, str(m["rank"]), *(f"{m[k]:.3f}" for k in measures)]
            for n, m in ours["report"].items()
        ]
        return [
            Table("Loss within a budget", ["Method", *budgets], losses),
            Table("Whole models", ["Model", "Bytes", "Loss", "Setting"], whole),
            Table("Settings chosen", ["Method", *budgets], settings),
            Table(
                "What each matrix reached",
                ["Matrix", "Rank", "Of full rank", "Density", "|X - L - S| / |X|"],
                reached,
            ),
        ]

    def _charts(
        self,
        curves: dict[str, list[Point]],
        others: dict[str, Point],
        small: dict[str, Point],
        ours: Any,
    ) -> dict[str, str]:
        lines = curves | {_OURS: [*ours["cuts"], ours["whole"]]}
        lines |= {_SMALL: list(small.values())} if small else {}
        steps = [row["steps"] for row in ours["history"]]
        course = {
            k: (steps, [row[k] for row in ours["history"]])
            for k in ("rank_share", "density", "residual")
        }
        return {
            "Loss against bytes": _loss_against_bytes(lines, others.get("Dense training")),
            "The controller, over all matrices": plots.bands("step", "share", course, ylim=(0, 1)),
        }


@plots.as_svg
def _loss_against_bytes(lines: dict[str, list[Point]], dense: Point | None) -> Axes:
    axes = plots.new_axes("bytes of the whole model", "test loss", whole_numbers=False)
    for name, points in lines.items():
        axes.plot(
            *np.array(sorted((p["bytes"], p["test"]) for p in points)).T, "o-", ms=4, label=name
        )
    if dense:
        axes.axhline(
            dense["test"], color="grey", ls=":", label=f"Dense, {units.size(dense['bytes'])}"
        )
    axes.xaxis.set_major_formatter(EngFormatter(unit="B"))
    axes.grid(alpha=0.25)
    axes.locator_params("x", nbins=5)
    axes.legend(ncols=2, fontsize=7, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes
