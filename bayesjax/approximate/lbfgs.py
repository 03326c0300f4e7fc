"""L-BFGS in NumPy, around a compiled gradient. It maximises, and backs away from invalid points."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_MEMORY = 20
# The square of the distance left, in standard deviations, at which a climb ends.
_ARRIVED = 1e-14
_SUFFICIENT_GAIN, _SUFFICIENT_BEND = 1e-4, 0.9
_MAX_TRIALS = 60
# Noise or a cliff can defeat the Wolfe conditions, and a finer bracket would gain nothing.
_FINEST_BRACKET = 0.01
# A longer step on a log or logit scale could land on the plateau beside a bound.
LONGEST_BOUNDED_STEP = 4.0
_FARTHEST, _FARTHEST_BOUNDED = 1e50, 200.0


class Point(NamedTuple):
    position: np.ndarray
    value: float  # -inf wherever the value or the gradient is not finite
    gradient: np.ndarray


Evaluate = Callable[[np.ndarray], Point]


def climb(
    evaluate: Evaluate, point: Point, factor: np.ndarray, bounded: np.ndarray, max_steps: int
) -> Point:
    """The highest point reached within `max_steps`.

    `factor` is a square root of a guess at the inverse Hessian: a matrix, or its diagonal.
    `bounded` marks the coordinates behind constraints.
    """
    pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    values = deque([point.value], maxlen=_MEMORY // 2)
    for _ in range(max_steps):
        direction = _direction(point.gradient, pairs, factor)
        if not point.gradient @ direction > _ARRIVED or has_run_off(point.position, bounded).any():
            break
        reach = np.abs(direction[bounded]).max(initial=0.0)
        found = _search(evaluate, point, direction, LONGEST_BOUNDED_STEP / reach)
        if found is point:
            break
        move, change = found.position - point.position, point.gradient - found.gradient
        if (bend := move @ change) > 1e-8 * (move @ point.gradient):
            pairs.append((move, change, bend))
        point = found
        values.append(point.value)
        if len(values) == values.maxlen and point.value - values[0] <= rounding(point.value):
            break
    return point


def has_run_off(position: np.ndarray, bounded: np.ndarray) -> np.ndarray:
    return np.abs(position) > np.where(bounded, _FARTHEST_BOUNDED, _FARTHEST)


def rounding(value: float) -> float:
    """The change in a log density that may be rounding alone."""
    return 1e-14 * (1 + abs(value))


def two_loop(gradient: np.ndarray, pairs: Sequence[tuple], first_guess: Callable) -> np.ndarray:
    """The inverse Hessian times one gradient, or times each row of several."""
    direction, shares = gradient, []
    for move, change, bend in reversed(pairs):
        shares.append(np.vecdot(move, direction)[..., None] / bend)
        direction = direction - shares[-1] * change
    direction = first_guess(direction)
    for (move, change, bend), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - np.vecdot(change, direction)[..., None] / bend) * move
    return direction


def _direction(gradient: np.ndarray, pairs: Sequence[tuple], factor: np.ndarray) -> np.ndarray:
    def precondition(vector: np.ndarray) -> np.ndarray:
        return factor * factor * vector if factor.ndim == 1 else factor @ (vector @ factor)

    unit = 1.0
    if pairs:
        _, change, bend = pairs[-1]
        unit = bend / (change @ precondition(change))
    return two_loop(gradient, pairs, lambda vector: unit * precondition(vector))


def _search(evaluate: Evaluate, start: Point, direction: np.ndarray, longest: float) -> Point:
    """A step that meets the weak Wolfe conditions, else the longest that gains, else `start`."""
    slope = start.gradient @ direction
    best, low, high, step = start, 0.0, np.inf, min(1.0, longest)
    for _ in range(_MAX_TRIALS):
        position = start.position + step * direction
        if np.array_equal(position, best.position):
            break
        trial = evaluate(position)
        gain, new_slope = trial.value - start.value, trial.gradient @ direction
        # Near the top, rounding hides the gain, and the slope has to vouch for the step.
        is_level = abs(gain) <= 100 * rounding(start.value) and abs(new_slope) < slope
        if gain >= _SUFFICIENT_GAIN * step * slope or is_level:
            best, low = trial, step
            if new_slope <= _SUFFICIENT_BEND * slope or step >= longest:
                break
        else:
            high = step
        if high == np.inf:
            step = min(4 * step, longest)
        elif high - low < _FINEST_BRACKET * high:
            break
        elif low:
            step = (low + high) / 2
        else:
            # The top of the parabola through the two values.
            step *= np.clip(0.5 / (1 - gain / (step * slope)), 0.1, 0.5)
    return best
