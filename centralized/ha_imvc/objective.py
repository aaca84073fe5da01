"""The objective, and the steps that lower it. The rows of Z lie on the simplex.

J = sum_v a_v [sum_i s_i M_iv |x_iv - z_i U_v|^2 + mu |U_v - U0_v|^2]
    + lambda_graph tr(Z^T L Z) + lambda_ridge |Z|^2
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from centralized.ha_imvc.anchors import edge_means, smoothness
from centralized.ha_imvc.views import Array, Views

_MU, FISTA_STEPS = 1.0, 10
BLOCK = 1024  # samples whose codes fit the cache


def onto_simplex(points: Array) -> Array:
    falling = np.sort(points)[:, ::-1]
    thresholds = (falling.cumsum(1) - 1) / np.arange(1, points.shape[1] + 1)
    return np.maximum(points - thresholds.max(1, keepdims=True), 0)


@dataclass
class Objective:
    views: Views
    sample_weights: Array  # s
    view_weights: Array  # a
    anchors: list[Array]  # U
    graph: float
    ridge: float

    def value(self, codes: Array, edges: sparse.csr_array, start: list[Array]) -> float:
        drift = [np.square(now - then).sum() for now, then in zip(self.anchors, start)]
        fit = self.view_weights @ (self._errors(codes) + _MU * np.array(drift))
        return float(
            fit + self.graph * smoothness(edges, codes) + self.ridge * np.vdot(codes, codes)
        )

    def better_codes(
        self,
        codes: Array,
        edges: sparse.csr_array,
        means: Array | None = None,
        steps: int = FISTA_STEPS,
        step_size: float = 1.0,
    ) -> Array:
        """FISTA, with a step for each row from a bound on its curvature. The first step has no
        momentum. Given the hyperedges' `means`, each row is solved on its own.
        """
        grams = [own @ own.T for own in self.anchors]
        weights = self.views.mask * self.view_weights * self.sample_weights[:, None]
        curvature = weights @ [np.linalg.eigvalsh(gram)[-1] for gram in grams]
        rates = step_size / np.maximum(curvature + self.graph + self.ridge, 1e-12)[:, None]
        pull = np.zeros_like(codes)
        for (rows, x), own, weight in zip(self.views, self.anchors, weights.T):
            pull[rows] += weight[rows, None] * (x @ own.T)

        codes, ahead, pace = codes.copy(), codes.copy(), 1.0
        for _ in range(steps):
            centres = edge_means(edges, ahead) if means is None else means
            earlier, pace = pace, (1 + math.sqrt(1 + 4 * pace**2)) / 2
            for first in range(0, len(codes), BLOCK):
                z = ahead[these := slice(first, first + BLOCK)]
                slope = (self.graph + self.ridge) * z - self.graph * (edges[these] @ centres)
                for gram, weight in zip(grams, weights[these].T):
                    rows = np.flatnonzero(weight)
                    slope[rows] += weight[rows, None] * (z[rows] @ gram)
                new = onto_simplex(z - rates[these] * (slope - pull[these]))
                ahead[these], codes[these] = new + (earlier - 1) / pace * (new - codes[these]), new
        return codes

    def best_anchors(self, codes: Array, start: list[Array]) -> list[Array]:
        anchors = []
        for (rows, x), first in zip(self.views, start):
            weighted = (own := codes[rows]).T * self.sample_weights[rows]
            gram = weighted @ own + _MU * np.eye(len(first))
            anchors.append(linalg.solve(gram, weighted @ x + _MU * first, assume_a="pos"))
        return anchors

    def _errors(self, codes: Array) -> Array:
        errors = np.zeros(len(self.anchors))
        for these, block in self.views.blocks(BLOCK):
            for view, ((rows, x), own) in enumerate(zip(block, self.anchors)):
                squares = np.square(x - codes[these][rows] @ own).sum(1)
                errors[view] += self.sample_weights[these][rows] @ squares
        return errors
