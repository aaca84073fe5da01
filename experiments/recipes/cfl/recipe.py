"""CFL's monitor beside the usual ones, fault by fault."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from centralized.cfl import CFLMonitor, DetectionReport, detection_report, lasting
from centralized.cfl.charts import values_for_limits
from centralized.cfl.monitor import Readings
from centralized.cfl.options import DEFAULTS, MonitorOptions
from experiments.recipes.cfl import baselines, data, pictures, shift
from fedlab.composing.recipes import RecipeConfig
from fedlab.config.schema import Count, Section
from fedlab.core.findings import Table
from fedlab.core.intervals import estimate
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.notes import logged_notes
from fedlab.jobs.recipes.recipe import Outcome, Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError, listing
from fedlab.support.spreadsheets import csv_text

_MOST_CHARTED, _MOST_NAMED = 6, 3
_TIED = "several that cannot be told apart"
Reports = dict[str, dict[str, DetectionReport]]  # by monitor and fault


class Options(MonitorOptions):
    baselines: bool = True
    repeats: Count = 5  # draws of the shifted operating point


class ModelKeys(Section):
    components: Count = DEFAULTS.n_components
    lags: Count = DEFAULTS.n_lags


class ProcessMonitoring(Recipe):
    writes = ("alarms.csv",)

    class Keys(RecipeConfig):
        method: Options
        data: data.DataKeys
        model: ModelKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        if config.data.path is None or data.is_tennessee_eastman(config.data):
            keys = (f"data.{name}" for name in data.DataKeys.model_fields if name != "path")
            self.note_unused("it is for your own tables, in data.path", *keys)
        self.process = process = data.load(config.data, config.seed, self.notes, config.protocol)
        self.warm_up = max(config.model.lags, baselines.USUAL_WINDOW - 1)
        for name, run in process.monitored.items():
            if process.onset and not self.warm_up < process.onset < len(run):
                raise InputError(
                    f"data.onset={process.onset} should be above {self.warm_up}, and below the "
                    f"{len(run)} rows of {name}."
                )
        self.monitor = self._fitted()  # in closed form and quick, so its refusals come first
        if idle := listing(
            n for n in lasting.NAMES if n in {*config.method.statistics} - {*self.monitor.limits_}
        ):
            needed = values_for_limits(len(config.method.statistics), config.method.alpha)
            self.notes.append(
                f"The statistics {idle} are left out, so faint faults are missed. Their limits "
                f"take {needed + config.method.window + config.model.lags:,} rows to calibrate."
            )

    def run(self, work: Work) -> Outcome:
        process, monitor = self.process, self.monitor
        monitor.save(work.folder / "model.safetensors")
        readings = {name: monitor.read(run) for name, run in process.monitored.items()}
        work.write("alarms.csv", self._alarms_csv(readings))
        limits = [[name, f"{limit:.4g}"] for name, limit in monitor.limits_.items()]
        tables = [Table("Limits", ["Statistic", "Limit"], limits)]
        text = f"CFL on {process.about}, with {len(process.names)} variables."
        if len(monitor.shifts_):
            tables.append(self._ignored())
            text += (
                " It ignores the directions in which the training environments differ, so a "
                "lasting change along them counts as a new operating point, and not as a fault."
            )
        charts = {
            name or "The calibration run": pictures.control_chart(monitor, each, process.onset)
            for name, each in list(
                (readings or {"": monitor.read(max(process.calibration, key=len))}).items()
            )[:_MOST_CHARTED]
        }
        if not readings:
            return Outcome(
                text, {f"limit_{n}": v for n, v in monitor.limits_.items()}, tables, charts
            )
        tables.insert(0, self._diagnosis(readings))
        if not process.onset:
            alarms = np.concatenate([each.alarms[~each.warm_up] for each in readings.values()])
            rate = {"alarm_rate": alarms.mean()} if len(alarms) else {}
            return Outcome(text, rate, tables, charts)

        settings, reports = self._compete(readings)
        rates = {
            name: [r.detection_rate for r in own.values()]
            for name, own in reports.items()
            if name + baselines.WITH_LASTING not in reports  # one form of each fits in a chart
        }
        charts = {"Detection by fault": pictures.rates_by_fault(list(readings), rates)} | charts
        tables[:0] = [self._overview(settings, reports), self._by_fault(reports)]
        if self.config.method.baselines and sum(map(len, process.training.values())) == 1:
            own = self._scores(reports["CFL"])
            work.tell(
                f"CFL detects {own['detection_rate']:.1%} of the faulty rows, with "
                f"{own['false_alarm_rate']:.1%} false alarms"
            )
            tables.insert(2, self._shifted(work))
        text += (
            f" All limits are set for {monitor.alpha:.1%} false alarms on a normal run of their "
            "own, and baselines are tuned on sensor faults planted in that run. A delay counts the "
            "rows to the first of three alarms in a row."
        )
        return Outcome(text, self._scores(reports["CFL"]), tables, charts)

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        monitor = CFLMonitor.load(folder / "model.safetensors")
        with logged_notes() as notes:
            run = data.read_to_monitor(file, config.data, monitor.variables_, notes)
        readings = monitor.read(run.x)
        states = np.select([readings.warm_up, readings.alarms], ["warm-up", "alarm"], "normal")
        return Predictions(run.rows, states, details=_details(monitor, readings))

    def _fitted(self) -> CFLMonitor:
        process, config = self.process, self.config
        monitor = config.method.monitor(config.model, config.protocol)
        x, runs = shift.joined(run for each in process.training.values() for run in each)
        if constant := [name for name, column in zip(process.names, x.T) if not np.ptp(column)]:
            raise InputError(
                f"The column {constant[0]} is constant. Leave it out with data.ignore."
            )
        sites = np.array([site for site, each in process.training.items() for _ in each])[runs]
        monitor.fit(x, environments=sites if len(process.training) > 1 else None, runs=runs)
        monitor.variables_ = process.names
        try:
            return monitor.calibrate(*shift.joined(process.calibration))
        except InputError as error:
            hint = " Without data.calibration, those are the last third of each run."
            raise InputError(f"{error}{hint * (not config.data.calibration)}") from None

    def _compete(self, readings: dict[str, Readings]) -> tuple[dict[str, str], Reports]:
        process, monitor = self.process, self.monitor
        rows = monitor.n_lags + (monitor.window if monitor.limits_.keys() & lasting.NAMES else 1)
        own = f"{rows} rows, {len(monitor.learner_.components_)} features"
        settings, alarms = {"CFL": own}, {"CFL": {n: each.alarms for n, each in readings.items()}}
        training = [run for each in process.training.values() for run in each]
        onset, warm_ups = int(process.onset or 0), {"CFL": self.warm_up}
        rivals, longest = {}, onset if self.config.protocol > 1 else None
        if self.config.method.baselines:
            rngs = Stream.of(self.config.seed).child("planted").generator
            rivals = baselines.rivals(training, process.calibration, monitor, rngs, longest)
        for name, rival in rivals.items():
            if rival is None:
                self.notes.append(f"{name} is left out: its limits take more calibration rows.")
                continue
            settings[name], warm_ups[name] = rival.setting, max(self.warm_up, rival.window - 1)
            alarms[name] = {fault: rival.alarms(run) for fault, run in process.monitored.items()}
        return settings, {
            name: {f: detection_report(a, onset, warm_up=warm_ups[name]) for f, a in each.items()}
            for name, each in alarms.items()
        }

    def _scores(self, reports: dict[str, DetectionReport]) -> dict[str, float]:
        rates, faint = {f: each.detection_rate for f, each in reports.items()}, self.process.faint
        scores = {"detection_rate": list(rates.values())}
        if faint:
            scores["detection_rate_of_detectable"] = [v for f, v in rates.items() if f not in faint]
        scores["false_alarm_rate"] = [each.false_alarm_rate for each in reports.values()]
        return {name: float(np.mean(values)) for name, values in scores.items()}

    def _overview(self, settings: dict[str, str], reports: Reports) -> Table:
        count, faint = len(self.process.monitored), len(self.process.faint)
        columns = [f"Detected, all {count}", *[f"The {count - faint} detectable"] * bool(faint)]
        rows = [
            [name, settings[name], *(f"{100 * v:.1f}" for v in self._scores(own).values())]
            for name, own in reports.items()
        ]
        return Table(
            "Rows with an alarm, %", ["Monitor", "Setting", *columns, "False alarms"], rows
        )

    def _by_fault(self, reports: Reports) -> Table:
        def cell(report: DetectionReport) -> str:
            delay = "never" if report.delay is None else report.delay
            return f"{100 * report.detection_rate:.1f} ({delay})"

        rows = [[f, *(cell(own[f]) for own in reports.values())] for f in self.process.monitored]
        return Table("Detection in %, and the delay, by fault", ["Fault", *reports], rows)

    def _diagnosis(self, readings: dict[str, Readings]) -> Table:
        rows, start = [], self.process.onset or 0
        for name, each in readings.items():
            suspects = each.suspects[start:][each.alarms[start:]]
            leaders = Counter(
                self.process.names[own.argmax()] if own.sum() == 1 else _TIED for own in suspects
            )
            variables = ", ".join(
                f"{v} ({n / len(suspects):.0%})" for v, n in leaders.most_common(_MOST_NAMED)
            )
            rows.append([name, f"{len(suspects)} of {(~each.warm_up[start:]).sum()}", variables])
        columns = ["Run", "Alarms", "The variable that contributes most, by share of alarms"]
        return Table("CFL's alarms" + " after the onset" * bool(start), columns, rows)

    def _ignored(self) -> Table:
        runs = [run for each in self.process.training.values() for run in each]
        rows, spread = [], np.concatenate(runs).std(0)
        for number, direction in enumerate(self.monitor.shifts_, 1):
            leaders = np.argsort(-np.abs(direction) / spread)[:_MOST_NAMED]
            moves = (f"{self.process.names[v]} {direction[v]:+.3g}" for v in leaders)
            rows.append([str(number), ", ".join(moves)])
        columns = ["Direction", "The variables that move most, by a typical step in their units"]
        return Table("Changes of the operating point that raise no alarm", columns, rows)

    def _shifted(self, work: Work) -> Table:
        stream, longest = Stream.of(self.config.seed), self.process.onset
        move = partial(shift.at_a_new_operating_point, self.process, self.monitor)
        jobs = {
            n: partial(move, stream.child("shift", n).generator(), longest)
            for n in range(self.config.method.repeats)
        }
        found = list(work.parts("Moved operating points", jobs).values())
        rows = [
            [name, *map(estimate, 100 * np.array([own[name] for own in found]).T)]
            for name in found[0]
            if all(name in own for own in found)
        ]
        columns = ["Detected", "False alarms", "Detected, unmoved", "False alarms, unmoved"]
        return Table("After a made-up move of the operating point, %", ["Monitor", *columns], rows)

    def _alarms_csv(self, readings: dict[str, Readings]) -> str:
        lines: list[list[Any]] = [["run", "row", *self.monitor.limits_, "variables"]]
        for name, each in readings.items():
            rows = self.process.rows.get(name, range(1, len(each.alarms) + 1))
            columns = _details(self.monitor, each).values()
            lines += [[name, *line] for alarm, *line in zip(each.alarms, rows, *columns) if alarm]
        return csv_text(lines)


def _details(monitor: CFLMonitor, readings: Readings) -> dict[str, list[Any]]:
    """Return each statistic as a multiple of its limit, and the variables behind each alarm."""
    details: dict[str, list[Any]] = {
        name: ["" if np.isnan(v) else float(f"{v:.5g}") for v in values / monitor.limits_[name]]
        for name, values in readings.values.items()
    }
    leaders = np.argsort(-readings.contributions, 1, kind="stable")[:, :_MOST_NAMED]
    details["variables"] = [
        f"{_TIED}: {listing(np.array(monitor.variables_)[suspects])}"
        if suspects.sum() > 1
        else "; ".join(f"{monitor.variables_[v]} {shares[v]:.0%}" for v in own if shares[v])
        for own, shares, suspects in zip(leaders, readings.contributions, readings.suspects)
    ]
    return details
