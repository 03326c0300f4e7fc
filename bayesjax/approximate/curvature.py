"""Second derivatives from central differences of the gradient, so that nothing more is compiled.

Each step is a small share of a standard deviation along its own direction. That keeps about seven
digits whatever the scales and correlations, and a probe at a longer step confirms them.
"""

from typing import NamedTuple

import numpy as np

from bayesjax.approximate.objective import Surface

# An eigenvalue below this, where the diagonal is about 1, may be rounding.
_LEAST_EIGENVALUE = 1e-10
_NUM_PROBES, _MAX_PASSES, _MAX_CHANGE = 4, 12, 1e3
_LONGER = 4.0


class Curvature(NamedTuple):
    """Minus the Hessian is `eigenvalues`' signs in the coordinates z of `x + factor @ z`."""

    factor: np.ndarray  # (dimension, free directions), the least curved first
    eigenvalues: np.ndarray  # in the coordinates that it was measured in


def response(surface: Surface, position: np.ndarray, moves: np.ndarray, step: float) -> np.ndarray:
    """Minus the Hessian times each row of `moves`. NaN where a step left the support."""
    ends = np.concat([position - step * moves, position + step * moves])
    before, after = np.split(surface.at_many(ends)[1], 2)
    return (before - after) / (2 * step)


def find_scale(
    surface: Surface, position: np.ndarray, scale: np.ndarray, limit: np.ndarray
) -> np.ndarray:
    """Units, up to `limit`, in which each row of the Hessian has a length of about 1.

    This is Ruiz's equilibration from a few random products, so its cost ignores the dimension.
    """
    probes = _probes(len(position))
    for _ in range(_MAX_PASSES):
        rows = scale * response(surface, position, scale * probes, surface.difference_step)
        if not np.isfinite(rows).all():
            scale = scale / 10
            limit = np.minimum(limit, scale)
            continue
        change = np.clip(np.mean(rows**2, axis=0) ** -0.25, 1 / _MAX_CHANGE, _MAX_CHANGE)
        previous, scale = scale, np.minimum(scale * change, limit)
        if np.abs(np.log(scale / previous)).max() < 1:
            break
    return scale


def measure(surface: Surface, position: np.ndarray, frame: np.ndarray) -> Curvature | None:
    """The curvature within the columns of `frame`, or None if a step left the support."""
    matrix = response(surface, position, frame.T, surface.difference_step) @ frame
    if not np.isfinite(matrix).all():
        return None
    eigenvalues, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    widths = np.maximum(np.abs(eigenvalues), _LEAST_EIGENVALUE) ** -0.5
    return Curvature(frame @ (vectors * widths), eigenvalues)


class Misfit(NamedTuple):
    """How far the curvature over a longer step is from the measured one."""

    size: float
    direction: np.ndarray
    is_flatter: bool  # as it is across a kink


def misfit(surface: Surface, position: np.ndarray, factor: np.ndarray) -> Misfit:
    probes = _probes(factor.shape[1])
    step = _LONGER * surface.difference_step
    errors = response(surface, position, probes @ factor.T, step) @ factor - probes
    if not np.isfinite(errors).all():
        return Misfit(np.inf, factor[:, 0], False)
    worst = errors[np.argmax(np.abs(errors).max(axis=1))]
    return Misfit(np.abs(worst).max(), factor @ worst, bool(np.vdot(errors, probes) < 0))


def _probes(size: int) -> np.ndarray:
    rows = np.random.default_rng(0).standard_normal((_NUM_PROBES, size))
    return rows / np.sqrt(np.mean(rows**2, axis=0))
