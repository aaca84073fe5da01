"""Key views: each stretch of the camera's path gets a share, by its size and relevance."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from centralized.arguments import require
from fedlab.config.schema import Count, NonNegative, Positive
from fedlab.support.errors import InputError

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Convention = Literal["w2c", "c2w"]
_ROUNDING = 1e-6  # of poses in float32, so that a camera on a tripod has not moved


def as_array(values: Any, what: str) -> Array:
    try:
        if isinstance(values, torch.Tensor):
            values = values.detach().cpu().double()
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{what} should be an array of numbers.") from None


def is_rigid(poses: Array) -> NDArray[np.bool_]:
    """Whether each is finite, with a rotation in its first three columns."""
    finite: Any = np.isfinite(poses).all((1, 2))
    turns = np.where(finite[:, None, None], poses[:, :3, :3], 0)
    errors = np.abs(turns @ turns.mT - np.eye(3)).max((1, 2))
    is_affine = (np.abs(poses[:, 3:, :3]) < 1e-3).all((1, 2))  # and so not transposed
    return (errors < 0.02) & (np.linalg.det(turns) > 0) & is_affine


def cameras(poses: ArrayLike, convention: Convention = "w2c") -> tuple[Array, Array]:
    """Each one's world-to-camera rotation R, and its centre c = -R^T t."""
    require(Convention, convention=convention)
    poses = as_array(poses, "The poses")
    if poses.shape[1:] not in ((3, 4), (4, 4)) or not len(poses):
        raise InputError(f"The poses should be [views, 4, 4] or [views, 3, 4], not {poses.shape}.")
    if not (sound := is_rigid(poses)).all():
        raise InputError(f"Pose {sound.argmin()} is not a finite rotation and translation [R t].")
    turns, shifts = poses[:, :3, :3], poses[:, :3, 3]
    if convention == "c2w":
        return turns.mT, shifts
    return turns, -np.einsum("nji,nj->ni", turns, shifts)


def distances(
    poses: ArrayLike, convention: Convention = "w2c", translation_weight: float | None = None
) -> Array:
    """D_i = w |c_i - c_0| + the angle between R_i and R_0.

    By default w follows the size of the camera's path, so the unit of length does not matter.
    """
    require(NonNegative | None, translation_weight=translation_weight)
    turns, centres = cameras(poses, convention)
    between = turns[0].T @ turns
    # arccos((trace - 1) / 2), by a formula that keeps its digits near 0 and pi.
    sines = np.linalg.norm(between - between.mT, axis=(1, 2)) / np.sqrt(2)
    angles = np.arctan2(sines, np.trace(between, axis1=1, axis2=2) - 1)
    lengths = np.linalg.norm(centres - centres[0], axis=1)
    if translation_weight is None:
        moved = lengths[lengths > _ROUNDING * np.abs(centres).max()]
        # A far view counts as much as half a turn. The quantile passes over a misplaced camera.
        translation_weight = np.pi / np.quantile(moved, 0.9, method="lower") if len(moved) else 0
    return translation_weight * lengths + angles


def segments(away: Array, bin_width: float = 1) -> list[Indices]:
    """Runs of views whose D is in one bin. A run of one view joins its neighbour."""
    require(Positive, bin_width=bin_width)
    bins, found = np.floor(np.round(away / bin_width, 1)), list[Indices]()
    for run in np.split(np.arange(len(away)), np.flatnonzero(np.diff(bins)) + 1):
        if found and 1 in (len(run), len(found[-1])):
            found[-1] = np.append(found[-1], run)
        else:
            found.append(run)
    return found


def select_views(
    poses: ArrayLike,
    relevance: ArrayLike,
    k: int,
    convention: Convention = "w2c",
    *,
    translation_weight: float | None = None,
    bin_width: float = 1,
) -> Indices:
    """min(k, views) indices, in order. Poses are in the order of capture."""
    require(Count, k=k)
    parts = segments(away := distances(poses, convention, translation_weight), bin_width)
    scores = as_array(relevance, "The relevance")
    if scores.shape != away.shape or not np.isfinite(scores).all():
        raise InputError(f"The relevance should be {len(away)} finite numbers, one for each pose.")
    k, is_flat = min(k, len(away)), not np.ptp(scores)
    scores = np.ones(len(away)) if is_flat else (scores - scores.min()) / np.ptp(scores)
    weights = np.array([(scores[p].max() + scores[p].mean()) * np.sqrt(len(p)) for p in parts])
    quotas, fractions = np.divmod(k * weights / weights.sum(), 1)
    quotas[np.argsort(-fractions, kind="stable")[: k - int(quotas.sum())]] += 1
    chosen = np.zeros(len(away), bool)
    for part, quota in zip(parts, quotas.astype(int)):
        best = np.argsort(-scores[part], kind="stable")[:quota]
        chosen[part[evenly(len(part), quota) if is_flat else best]] = True
    unused = [view for view in np.argsort(-scores, kind="stable") if not chosen[view]]
    chosen[unused[: k - chosen.sum()]] = True
    return np.flatnonzero(chosen)


def evenly(count: int, wanted: int) -> Indices:
    """The middles of as many equal stretches."""
    wanted = min(wanted, count)
    return (2 * np.arange(wanted) + 1) * count // (2 * max(wanted, 1))
