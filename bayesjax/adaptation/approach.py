"""The first phase of warm-up: each chain finds the typical set on its own.

Short leapfrog paths with fresh momenta shed energy like a quasi-Newton method, yet cannot sink
into the neck of a funnel as an optimiser would. The metric comes from the chain's recent moves
and the changes of gradient across them.
"""

import math

from bayesjax.adaptation.fisher import Spectrum, fit_scale, fit_spectrum
from bayesjax.adaptation.window import Window
from bayesjax.arrays import Array, namespace
from bayesjax.kernels.base import LogDensity
from bayesjax.kernels.hmc import HMC, hmc
from bayesjax.kernels.metrics import Metric

WINDOW = 8
FIRST_STEP_SIZE = 0.5
_NUM_STEPS, _SURE_GAIN = 3, 30.0
# In units of the range just covered: the largest scale, and the longest slide of one step.
_REACH, _SLIDE = 100.0, 10.0
_MAX_POOLED_CHAINS = 8
# A small gradient may only mean a start near the mode, and too small a scale is soon outgrown.
_MAX_FIRST_SCALE = 100.0
# The last steps were taken under other metrics, so they are only a hint.
_HANDED_STEPS = (0.05, 0.8)
# Each move counts this much less than the next, since the curvature changes along the way.
_FORGETTING = 0.7
# Few, noisy moves show spurious correlations, so only strong ones are kept.
_MIN_STRETCH, _MAX_STRETCH = 1.5, 1e6


def memory(dimension: int) -> int:
    """How many recent states of a chain its metric is fitted to."""
    return min(max(2 * WINDOW, 2 * dimension), 96) if dimension <= 512 else 2 * WINDOW


def approach_kernel(logdensity: LogDensity, metric: Metric) -> HMC:
    """Short leapfrog paths that keep any rise far larger than a settled chain would see.

    On a convex slope, such as that of log x far below its mode, every climb has a large energy
    error. An exact kernel would reject them all, and crawl.
    """
    kernel = hmc(logdensity, FIRST_STEP_SIZE, _NUM_STEPS, metric=metric, jitter=0.5)
    return kernel.replace(sure_gain=_SURE_GAIN + metric.scale.shape[-1])


def first_spectrum(gradient: Array) -> Spectrum:
    """A scale of 1/√|gradient|: exact for a Gaussian that is started one unit from its mean."""
    xp = namespace(gradient)
    size = xp.abs(gradient)
    return Spectrum.diagonal(xp.where(size > 0, xp.maximum(size, _MAX_FIRST_SCALE**-2), 1) ** -0.5)


def refit(recent: Window, old_scale: Array, capacity: int, cautious: bool = True) -> Spectrum:
    """A metric for each chain. A `cautious` one does not send it far beyond where it has been."""
    moves, changes = _weighted_moves(recent, old_scale)
    spread, limit = _spread_and_limit(recent)
    scale = fit_scale(moves, changes, spread, limit if cautious else math.inf, old_scale)
    return _with_strong_directions(moves, changes, scale, capacity)


def hand_over(recent: Window, old_scale: Array, capacity: int) -> tuple[Spectrum, Array]:
    """One metric and step size, with which all the chains enter the next phase."""
    xp = namespace(old_scale)
    recent, old_scale = recent.of_chains(slice(_MAX_POOLED_CHAINS)), old_scale[:_MAX_POOLED_CHAINS]
    moves, changes = (x.reshape(-1, x.shape[-1]) for x in _weighted_moves(recent, old_scale))
    spread, limit = (x.max(axis=0) for x in _spread_and_limit(recent))
    scale = fit_scale(moves, changes, spread, limit, xp.exp(xp.mean(xp.log(old_scale), axis=0)))
    step_size = xp.clip(xp.exp(xp.mean(xp.log(recent.step_size[:, -WINDOW:]))), *_HANDED_STEPS)
    return _with_strong_directions(moves, changes, scale, capacity), step_size


def _spread_and_limit(recent: Window) -> tuple[Array, Array]:
    """The range that each coordinate has just covered, and the largest scale that it supports.

    On a straight slope the fitted scale is boundless, and one step slides scale² · gradient.
    """
    xp = namespace(recent.position)
    latest = recent.position[:, -WINDOW:]
    spread = latest.max(axis=1) - latest.min(axis=1)
    sliding = xp.sqrt(_SLIDE * spread / xp.abs(recent.gradient[:, -1]))
    return spread, xp.fmin(_REACH * spread, sliding)


def _with_strong_directions(moves: Array, changes: Array, scale: Array, capacity: int) -> Spectrum:
    xp = namespace(scale)
    spectrum = fit_spectrum(moves, changes, scale, capacity)
    stretch = xp.clip(spectrum.stretch, 1 / _MAX_STRETCH, _MAX_STRETCH)
    is_strong = xp.maximum(stretch, 1 / stretch) > _MIN_STRETCH
    return spectrum._replace(stretch=stretch).keeping(is_strong)


def next_step_size(step_size: Array) -> Array:
    """A new metric has probably removed some of what kept the step from its natural size."""
    xp = namespace(step_size)
    return xp.clip(2 * step_size, max=FIRST_STEP_SIZE)


def _weighted_moves(recent: Window, scale: Array) -> tuple[Array, Array]:
    """Differences of position and gradient, each pair brought to one size and then aged.

    Otherwise the first moves, which may be 1e10 times larger, would drown the rest.
    """
    xp = namespace(scale)
    moves, changes = xp.diff(recent.position, axis=1), xp.diff(recent.gradient, axis=1)
    lengths = xp.max(xp.abs(moves / scale[:, None]), axis=-1)
    responses = xp.max(xp.abs(changes * scale[:, None]), axis=-1)
    size = xp.sqrt(lengths) * xp.sqrt(xp.where(responses > 0, responses, lengths))
    count = moves.shape[1]
    age = xp.arange(count - 1, -1, -1, dtype=moves.dtype)
    fading = _FORGETTING ** (age * 4 / memory(moves.shape[-1]))
    weight = xp.where(size > 0, fading / size, 0)[..., None]
    return weight * moves, weight * changes
