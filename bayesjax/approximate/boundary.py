"""Maxima on the edge of a constraint, which lie infinitely far out on the unconstrained scale.

Out there the density has no curvature, no fall further out, and a fall on the way back in.
"""

from typing import NamedTuple

import numpy as np

from bayesjax.approximate.curvature import response
from bayesjax.approximate.lbfgs import Point, rounding
from bayesjax.approximate.objective import Objective

# On a log or logit scale: worth a test, and all but at the bound.
_FAR_OUT, EDGE = 5.0, 15.0
NO_CHANGE = 1e-7
# A standard deviation of 100 on a log or logit scale.
_NO_CURVATURE = 1e-4
_NO_SLOPE = 1e-6
_WAY_BACK = np.linspace(0, 2, 41)[1:]
_MAX_SUSPECTS = 1000


class Boundary(NamedTuple):
    coordinates: np.ndarray  # a mask of those on the edge
    directions: np.ndarray  # orthonormal columns, along which the density has levelled off
    higher: Point | None = None  # further in, if the climb had only strayed onto the plateau

    @classmethod
    def none(cls, dimension: int) -> "Boundary":
        return cls(np.zeros(dimension, bool), np.zeros((dimension, 0)))


def step_back(objective: Objective, point: Point) -> Point:
    """Retreats where that is free, since just further out a value may round onto its bound."""
    is_far = objective.bounded & (np.abs(point.position) > EDGE)
    floor = point.value - NO_CHANGE
    for coordinate in np.flatnonzero(is_far)[:_MAX_SUSPECTS]:
        position = point.position.copy()
        position[coordinate] -= np.sign(position[coordinate])
        if (trial := objective(position)).value >= floor:
            point = trial
    return point


def find_boundary(objective: Objective, point: Point, scale: np.ndarray) -> Boundary:
    found = Boundary.none(len(scale))
    tolerance = NO_CHANGE + 100 * rounding(point.value)
    for group in _suspects(objective, point.position):
        level = _level_directions(objective, point.position, scale, group)
        outward = level @ (point.position @ level)
        if (distance := np.abs(outward).max()) < 1:
            continue
        inside = point.position - _WAY_BACK[:, None] * outward
        gains = objective.at_many(inside)[0] - point.value
        if gains.max() > tolerance:
            return found._replace(higher=objective(inside[np.argmax(gains)]))
        # Further out, a value may round onto its bound and be invalid.
        fall = point.value - objective(point.position + outward / distance).value
        is_level = abs(point.gradient @ outward) / distance < _NO_SLOPE
        if is_level and gains.min() < -0.01 and not tolerance < fall < np.inf:
            found.coordinates[group] = True
            found = found._replace(directions=np.hstack([found.directions, level]))
    return found


def _suspects(objective: Objective, position: np.ndarray) -> list[list[int]]:
    """The coordinates of each constrained number, vector or matrix that lies far out."""
    is_far = objective.bounded & (np.abs(position) > _FAR_OUT)
    if not is_far.any():
        return []
    groups: dict[str, list[int]] = {}
    for coordinate in np.flatnonzero(objective.bounded).tolist():
        groups.setdefault(objective.target.coordinate_name(coordinate), []).append(coordinate)
    return [group for group in groups.values() if is_far[group].any()][:_MAX_SUSPECTS]


def _level_directions(
    objective: Objective, position: np.ndarray, scale: np.ndarray, group: list[int]
) -> np.ndarray:
    axes = np.zeros((len(group), len(position)))
    axes[np.arange(len(group)), group] = 1
    step = objective.difference_step * scale[group].min()
    block = np.nan_to_num(response(objective, position, axes, step)[:, group])
    eigenvalues, vectors = np.linalg.eigh((block + block.T) / 2)
    return axes.T @ vectors[:, np.abs(eigenvalues) < _NO_CURVATURE]
