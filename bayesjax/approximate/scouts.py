"""Many rough climbs at once, one batch of gradients a step, to learn where else a density peaks."""

from collections import deque
from typing import NamedTuple

import numpy as np

from bayesjax.approximate.lbfgs import LONGEST_BOUNDED_STEP, two_loop
from bayesjax.approximate.objective import Surface

_MAX_STEPS, _MEMORY, _GROWTH = 32, 6, 4.0
# The square of the distance left, in standard deviations, at which a scout rests.
_ARRIVED = 1e-3
# A long first step would leave the start's own basin. This is a share of the distance from home.
_FIRST_REACH = 0.05


class Ends(NamedTuple):
    positions: np.ndarray
    values: np.ndarray
    has_arrived: np.ndarray


def climb_together(
    surface: Surface, starts: np.ndarray, factor: np.ndarray, distances: np.ndarray
) -> Ends:
    """L-BFGS from each row, within a trust region.

    `factor` is a square root of a guess at the inverse Hessian: a matrix, or its diagonal.
    `distances` are about how far each start has to go, in the standard deviations that it implies.
    """

    def times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return rows * matrix if matrix.ndim == 1 else rows @ matrix

    positions, (values, gradients) = starts.copy(), surface.at_many(starts)
    slopes = np.nan_to_num(times(gradients, factor))
    reach, unit = _FIRST_REACH * distances[:, None], np.ones((len(starts), 1))
    pairs: deque[tuple] = deque(maxlen=_MEMORY)
    for _ in range(_MAX_STEPS):
        moves = two_loop(slopes, pairs, lambda rows: unit * rows)  # noqa: B023
        is_active = np.vecdot(slopes, moves + slopes) > _ARRIVED
        if not is_active.any():
            break
        shifts, length = times(moves, factor.T), np.linalg.norm(moves, axis=1, keepdims=True)
        bounded = np.abs(shifts[:, surface.bounded]).max(axis=1, initial=0, keepdims=True)
        share = 1 / np.maximum(np.maximum(length / reach, bounded / LONGEST_BOUNDED_STEP), 1)
        trials, heights, ahead = positions + share * shifts, values.copy(), slopes.copy()
        heights[is_active], gradients = surface.at_many(trials[is_active])
        ahead[is_active] = times(gradients, factor)
        gains = (heights > values)[:, None]
        moves, change = (np.where(gains, x, 0) for x in (share * moves, slopes - ahead))
        bend = np.vecdot(moves, change)[..., None]
        pairs.append((moves, change, np.where(bend > 0, bend, np.inf)))
        fitted = bend / np.vecdot(change, change)[..., None]
        unit = np.where(bend > 0, fitted, np.where(gains, _GROWTH * unit, unit))
        reach = share * length * np.where(gains, _GROWTH, 1 / _GROWTH)
        positions, slopes = np.where(gains, trials, positions), np.where(gains, ahead, slopes)
        values = np.where(gains[:, 0], heights, values)
    return Ends(positions, values, ~is_active & np.isfinite(values))
