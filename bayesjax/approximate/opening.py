"""Where a variational fit starts, so that its stochastic steps have only a short way to go."""

import contextlib

import numpy as np

from bayesjax.approximate.gaussian import Gaussian
from bayesjax.approximate.lbfgs import Point, climb
from bayesjax.approximate.mode import find_mode, first_scale, rescale
from bayesjax.approximate.objective import BATCH, Objective, one_by_one
from bayesjax.approximate.peaks import look_around
from bayesjax.errors import ModelError

_MAX_LAPLACE_DIMENSION = 1000
_LAPLACE_ROUNDS, _SMOOTHED_ROUNDS, _SMOOTHED_STEPS = 8, 6, 60
# A round of the smoothed climb that gains less, for each dimension, leaves the rest to the steps.
_SMALL_GAIN = 0.05
_IMPROPER_SD, _IMPROPER_IF_UNSETTLED = 1e25, 1e15


def mirrored_noise(generator: np.random.Generator, dimension: int) -> np.ndarray:
    """Normal rows in opposite pairs, which cancel the linear part of a gradient."""
    half = generator.standard_normal((BATCH // 2, dimension))
    return np.concat([half, -half])


def opening(
    objective: Objective, generator: np.random.Generator
) -> tuple[Gaussian, tuple[str, ...]]:
    """Laplace's approximation if it is good, else the better of it and a rough mean-field fit.

    Also gives the fault, if the density has several peaks.
    """
    start = objective.valid_start(objective.target.points[0], is_exact=False)
    dimension = len(start.position)
    noise = generator.standard_normal((2 * BATCH, dimension))
    at_mode, bound = None, -np.inf
    faults: tuple[str, ...] = ()
    if dimension <= _MAX_LAPLACE_DIMENSION:
        with contextlib.suppress(ModelError):
            mode = find_mode(objective, start, hessian=True, max_rounds=_LAPLACE_ROUNDS)
            if mode.factor is not None and not mode.boundary.coordinates.any():
                peaks = look_around(objective, mode, by_mass=True)
                start = start if peaks.best is mode else peaks.best.point
                mode, faults = peaks.best, peaks.faults(objective)
                at_mode = Gaussian(mode.point.position, mode.factor)  # type: ignore[arg-type]
                bound = at_mode.weigh(objective, noise).mean()
                # For an exact fit, the ELBO equals Laplace's evidence.
                if abs(mode.point.value + at_mode.log_volume - bound) < 1 + dimension / 20:
                    return at_mode, faults
    smoothed = _smoothed_fit(objective, start, generator)
    if at_mode is not None and bound > smoothed.weigh(objective, noise).mean():
        return at_mode, faults
    return smoothed, faults


def refuse_improper(objective: Objective, sd: np.ndarray, never_settled: bool = False) -> None:
    if (is_wild := ~(sd < (_IMPROPER_IF_UNSETTLED if never_settled else _IMPROPER_SD))).any():
        raise ModelError(
            f"The posterior looks improper: the spread of {objective.names(is_wild)} grows without "
            "limit. Add a proper prior, or remove a redundant parameter."
        )


class _FixedDrawBound:
    """The mean-field ELBO over one fixed set of draws, as a function of (mean, log sd).

    Its entropy keeps it out of a funnel's neck, where the density itself has no maximum.
    """

    def __init__(self, objective: Objective, noise: np.ndarray) -> None:
        self.objective = objective
        self.noise = noise / np.sqrt(np.mean(noise**2, axis=0))
        self.bounded = np.concat([objective.bounded, np.ones_like(objective.bounded)])
        self.difference_step = objective.difference_step

    def __call__(self, position: np.ndarray) -> Point:
        mean, log_sd = np.split(position, 2)
        moves = np.exp(log_sd) * self.noise
        values, gradients = self.objective.at_many(mean + moves)
        gradient = np.concat([gradients.mean(axis=0), np.mean(gradients * moves, axis=0) + 1])
        return Point(position, values.mean() + log_sd.sum(), gradient)

    def at_many(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return one_by_one(self, positions)


def _smoothed_fit(objective: Objective, start: Point, generator: np.random.Generator) -> Gaussian:
    dimension = len(start.position)
    bound = _FixedDrawBound(objective, mirrored_noise(generator, dimension))
    sd = first_scale(objective, start.position)
    for shrink in 10.0 ** -np.arange(8):
        point = bound(np.concat([start.position, np.log(shrink * sd)]))
        if point.value > -np.inf:
            break
    else:
        return Gaussian(start.position, shrink * sd)
    scale = np.concat([sd, np.ones(dimension)])
    for _ in range(_SMOOTHED_ROUNDS):
        before = point.value
        point = climb(bound, point, scale, bound.bounded, _SMOOTHED_STEPS)
        mean, log_sd = np.split(point.position, 2)
        refuse_improper(objective, np.exp(log_sd))
        if point.value - before < _SMALL_GAIN * dimension:
            break
        scale = rescale(bound, point.position, np.concat([np.exp(log_sd), np.ones(dimension)]))
    return Gaussian(mean, np.exp(log_sd))
