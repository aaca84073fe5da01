"""z(N, m) = a m + b + gamma N^(1 - alpha), with what can be said against the fit."""

import warnings
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from centralized.belief_dynamics import surfaces, tables
from centralized.belief_dynamics.surfaces import BELIEFS, INTERACTION, SURFACES, Array, Surface
from fedlab.core import saving
from fedlab.support import stored_json
from fedlab.support.errors import InputError

_KIND = "fit of beliefs"
_LEAST_EFFECT = 0.02  # in probability
_LEAST_INTERACTION = 0.01  # of the variance


@dataclass(frozen=True)
class Diagnostics:
    margins: dict[str, float]  # half of each parameter's 95% interval
    rmse: dict[str, float]  # by model, on held-out magnitudes
    r: dict[str, float | None]  # likewise; None if either side is constant
    interaction_share: float
    has_interaction: bool
    unidentified: list[str]  # the reasons, if any
    cautions: list[str]


@dataclass(frozen=True)
class BeliefFit:
    a: float
    b: float
    gamma: float
    alpha: float
    _diagnostics: Diagnostics = field(repr=False)

    @property
    def identified(self) -> bool:
        return not self._diagnostics.unidentified

    def diagnostics(self) -> Diagnostics:
        return self._diagnostics

    def predict(self, shots: ArrayLike, magnitude: ArrayLike) -> Any:
        """Return the probability of the answer that shows the concept."""
        return special.expit(self.a * np.asarray(magnitude) + self._unsteered(shots))

    def crossover(self, magnitude: ArrayLike) -> Any:
        """Return the number of shots at which the probability reaches a half.

        That is 0 if it starts at a half or above, and infinity if it never gets there.
        """
        deficit = -(self.a * np.asarray(magnitude, float) + self.b)
        if self.gamma <= 0:
            return np.where(deficit > 0, np.inf, 0)[()]
        with np.errstate(over="ignore"):
            return (np.maximum(deficit, 0) / self.gamma) ** (1 / (1 - self.alpha))

    def magnitude_for(self, shots: ArrayLike, probability: ArrayLike) -> Any:
        if not np.isfinite(wanted := special.logit(probability)).all():
            raise InputError("The probability should be above 0 and below 1.")
        if abs(self.a) <= self._diagnostics.margins["a"] or not self.a:
            raise InputError("Steering has no measured effect, so no magnitude can be named.")
        return (wanted - self._unsteered(shots)) / self.a

    def save(self, path: saving.File) -> None:
        stored_json.write(path, {name.lstrip("_"): v for name, v in asdict(self).items()}, _KIND)

    @classmethod
    def load(cls, path: saving.File) -> "BeliefFit":
        def build(diagnostics: dict[str, Any], **values: float) -> BeliefFit:
            return cls(**values, _diagnostics=Diagnostics(**diagnostics))

        return stored_json.read(path, build, _KIND)

    def _unsteered(self, shots: ArrayLike) -> Any:
        if (np.asarray(shots) < 0).any():
            raise InputError("The shots should be at least 0.")
        return self.b + self.gamma * np.asarray(shots, float) ** (1 - self.alpha)


def fit_beliefs(data: Any) -> BeliefFit:
    """Fit the belief model, and warn if the fit is not identified.

    `data` is a `BeliefGrid`, rows of (shots, magnitude, probability), or a table with those
    columns.
    """
    fit = fit_from(data, surfaces.LEAST_ALPHA)
    if reasons := fit.diagnostics().unidentified:
        warnings.warn(f"The fit is not identified. {' '.join(reasons)}", stacklevel=2)
    return fit


def fit_from(data: Any, least_alpha: float) -> BeliefFit:
    """Fit as `fit_beliefs` does, with alpha at or above `least_alpha`, and without a warning."""
    rows = tables.rows_of(data)
    models = {name: replace(each, least_alpha=least_alpha) for name, each in SURFACES.items()}
    samples = tables.jackknife(data, rows)
    values, margins = _estimate(models[BELIEFS], ("a", "gamma", "b"), rows, samples, 0.95)
    predicted = {name: surfaces.held_out(surface, rows) for name, surface in models.items()}
    # Of whole cells, or the noise among a cell's trials would count as misfit and as interaction.
    cells, members = tables.cells_of(rows)
    predicted = {name: p[members] for name, p in predicted.items()}
    rmse = {name: float(np.sqrt(np.mean((p - cells[:, 2]) ** 2))) for name, p in predicted.items()}
    share, cautions = surfaces.interaction_share(cells), _monotonicity_cautions(rows)
    term, doubt = _estimate(models[INTERACTION], ("a", "gamma", "both", "b"), rows, samples, 0.99)
    if interacts := bool(share >= _LEAST_INTERACTION and abs(term["both"]) > doubt["both"]):
        cautions.append(f"Shots and steering interact, by {share:.1%} of the log-odds' variance.")
    if values["alpha"] < -margins["alpha"] - 1e-4:
        cautions.append(
            "alpha is below 0: the evidence grows faster than the shots, which is outside the "
            "paper's model."
        )
    if values["gamma"] < -margins["gamma"]:
        cautions.append(
            "The shots lower the probability, and a crossover is where it rises to a half. For "
            "where it falls to a half, fit one minus the probability."
        )
    r = {name: _correlation(p, cells[:, 2]) for name, p in predicted.items()}
    reasons = _unidentified(rows, values, margins, rmse)
    return BeliefFit(
        **values, _diagnostics=Diagnostics(margins, rmse, r, share, interacts, reasons, cautions)
    )


def _estimate(
    surface: Surface, names: tuple[str, ...], rows: Array, samples: list[Array], level: float
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the parameters, and the half-widths of their jackknife Student intervals."""
    whole, *others = (np.append(*surface.fit(each)) for each in (rows, *samples))
    errors = np.sqrt(len(others) - 1) * np.std(others, 0)
    margins = stats.t.ppf((1 + level) / 2, len(others) - 1) * errors
    names = (*names, "alpha")
    return dict(zip(names, whole.tolist())), dict(zip(names, margins.tolist()))


def _unidentified(
    rows: Array, values: dict[str, float], margins: dict[str, float], rmse: dict[str, float]
) -> list[str]:
    shots, magnitudes = np.unique(rows[:, 0]), np.unique(rows[:, 1])
    evidence = values["gamma"] * shots[:, None] ** (1 - values["alpha"])
    surface = special.expit(values["a"] * magnitudes + values["b"] + evidence)

    def acts(name: str, axis: int, without: str) -> bool:
        is_large = np.ptp(surface, axis).max() >= _LEAST_EFFECT
        return is_large and abs(values[name]) > margins[name] and rmse[BELIEFS] < rmse[without]

    reasons = []
    if not acts("a", 1, surfaces.SHOTS_ONLY):
        reasons.append("Steering has no clear linear effect.")
    if not acts("gamma", 0, surfaces.STEERING_ONLY):
        reasons.append("The shots have no clear effect, so alpha and the crossover mean nothing.")
    elif len(shots) < 4:
        reasons.append("alpha needs four different numbers of shots.")
    elif margins["alpha"] > 0.35 or surfaces.is_at_a_bound(values["alpha"]):
        reasons.append("The data do not settle alpha within its range.")
    if np.isin(rows[:, 2], (0, 1)).all() and np.abs(special.logit(surface)).min() > 8:
        reasons.append("Every cell is 0 or 1, which no finite slope fits best.")
    return reasons


def _monotonicity_cautions(rows: Array) -> list[str]:
    """Return a caution if the response is not monotone in the magnitude.

    That happens when strong steering breaks a model, and its answers fall back to chance.
    """
    x = np.hstack([column[:, None] == np.unique(column) for column in rows.T[1::-1]])
    effects = np.linalg.lstsq(x, rows[:, 2])[0][: len(np.unique(rows[:, 1]))]
    fall, rise = ((np.maximum.accumulate(e) - e).max() for e in (effects, -effects))
    turns = min(fall, rise) > _LEAST_EFFECT
    return ["The response is not monotone in the magnitude. Fit a narrower range."] if turns else []


def _correlation(first: Array, second: Array) -> float | None:
    return (
        float(np.corrcoef(first, second)[0, 1]) if min(first.std(), second.std()) > 1e-12 else None
    )
