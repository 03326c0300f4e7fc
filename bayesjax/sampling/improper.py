"""Improper posteriors: a coordinate that runs off, or a level ridge.

On a ridge, rounding halts the chains long before the distance that gives away the first, and
their draws may then pass for those of a proper posterior.
"""

from typing import NamedTuple, NoReturn

import numpy as np

from bayesjax.errors import ModelError
from bayesjax.models.explanations import evaluate_at
from bayesjax.models.target import Target

_RUNAWAY = {np.dtype(np.float64): 1e60, np.dtype(np.float32): 1e30}
_MAX_DIMENSION, _SPARE_ROWS, _LISTED = 1000, 32, 5
# A coordinate that is this many times wider than it is with the others held fixed.
_SUSPECT = 10
# Powers of the float's precision: gradients with less along a direction have none, and a probe
# may go this many conditional widths before rounding takes it off the ridge.
_NO_GRADIENT, _REACH = 0.6, -0.65
_LEVEL, _INVOLVED, _FAR = 1.0, 0.01, 1e30


def too_far(target: Target) -> float:
    """The size of a coordinate beyond which a chain has run off."""
    return _RUNAWAY[target.dtype] + 1e3 * np.abs(target.points).max()


def refuse_runaway(target: Target, coordinate: int, distance: float) -> NoReturn:
    raise ModelError(
        f"{target.coordinate_name(coordinate)} ran off to ±{distance:.0e} in warm-up, so the "
        "posterior is improper or flat there. Give it a proper prior, and check the sign: a log "
        "density is not a loss."
    )


class _Ridge(NamedTuple):
    step: np.ndarray
    bases: tuple[np.ndarray, np.ndarray]
    """A chain's position, and the same moved back along the ridge to where less is rounded."""


def refuse_level_ridge(
    target: Target, positions: np.ndarray, gradients: np.ndarray | None = None
) -> int:
    """Raises if the density stays level far along a line on which the chains have spread.

    The arguments are (chain, draw, dimension). Gradients are computed if they are not given, and
    the number of those is returned.
    """
    if target.dimension > _MAX_DIMENSION:
        return 0
    wanted = 2 * target.dimension + _SPARE_ROWS
    points = _some_rows(positions, wanted).astype(target.dtype)
    slopes = _gradients(target, points) if gradients is None else _some_rows(gradients, wanted)
    if slopes is None:
        return 0
    for coordinate in np.flatnonzero(~slopes.any(axis=0) & ~target.discrete)[:_LISTED].tolist():
        if _is_level(target, points[-1], _FAR * (np.arange(target.dimension) == coordinate)):
            raise ModelError(
                f"The log density does not depend on {target.coordinate_name(coordinate)}, so the "
                "posterior is improper. Give it a proper prior, or remove it."
            )
    found = _ridge(target, points.astype(np.float64), slopes)
    if found is None or not any(_is_level(target, base, found.step) for base in found.bases):
        return len(points) if gradients is None else 0
    size = np.abs(found.step) * np.sqrt(np.mean(np.square(slopes), axis=0))
    involved = np.flatnonzero(size > _INVOLVED * size.max()).tolist()
    names = list(dict.fromkeys(map(target.coordinate_name, involved)))
    others = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
    raise ModelError(
        f"The log density stays level when {', '.join(names[:_LISTED])}{others} move together by "
        f"{np.abs(found.step).max():.0e}, so the posterior is improper, or too vague for "
        f"{target.dtype}: the data fix only a combination of them. Give them proper priors, or "
        "remove a redundant parameter."
    )


def _some_rows(values: np.ndarray, count: int) -> np.ndarray:
    rows = values.reshape(-1, values.shape[-1])
    return rows[:: max(len(rows) // count, 1)]


def _gradients(target: Target, points: np.ndarray) -> np.ndarray | None:
    """None if JAX cannot differentiate the density, which it says in many ways."""
    try:
        return np.array([evaluate_at(target, x, differentiate=True)[1] for x in points], float)
    except Exception:
        return None


def _ridge(target: Target, points: np.ndarray, gradients: np.ndarray) -> _Ridge | None:
    """A line along which no gradient has any part, if the chains have spread that way."""
    pull = np.sqrt(np.mean(np.square(gradients), axis=0))
    free = (pull > 0) & np.isfinite(pull) & ~target.discrete
    # In these units, each coordinate has a width of 1 when the others are held fixed.
    units = np.where(free, pull, 1)
    offsets = (points - points.mean(axis=0)) * units * free
    if not _SUSPECT < np.abs(offsets).max() < np.inf:
        return None
    precision = np.finfo(target.trace.width).eps
    _, sizes, directions = np.linalg.svd((gradients / units)[:, free], full_matrices=False)
    is_unseen = sizes < precision**_NO_GRADIENT * sizes[0]
    unseen = np.zeros((is_unseen.sum(), target.dimension))
    unseen[:, free] = directions[is_unseen]
    along = offsets @ unseen.T @ unseen
    widest = along[np.abs(along).max(axis=1).argmax()]
    if np.abs(widest).max() < _SUSPECT:
        return None
    travelled = (points[-1] - target.points[0]) * units @ unseen.T @ unseen / units
    step = precision**_REACH * widest / np.abs(widest).max() / units
    return _Ridge(step, (points[-1], points[-1] - travelled))


def _is_level(target: Target, point: np.ndarray, step: np.ndarray) -> bool:
    """One side is enough, as a wall may close the other."""
    ends = (point, point + step, point - step)
    here, *far = (float(evaluate_at(target, x.astype(target.dtype))[0]) for x in ends)
    return any(abs(height - here) < _LEVEL for height in far)
