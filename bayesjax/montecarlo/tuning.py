"""What SMC reads from its particles: the next temperature, a metric, a step and when to stop."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesjax.adaptation.fisher import fit_scale, fit_spectrum
from bayesjax.adaptation.forms import choose_form
from bayesjax.diagnostics.weights import ess_of_weights
from bayesjax.kernels.metrics import Metric
from bayesjax.montecarlo.moves import Moving

MAX_STEPS = 32
_QUARTER_TURN = math.pi / 2
# Estimates that only tune need no more rows than this, or than this many for each coordinate.
_ROWS, _ROWS_PER_COORDINATE, _WATCHED_ROWS = 256, 8, 1000
# A particle this many robust standard deviations out has its pull on an estimate cut back.
_FAR = 6.0
_WEAKEST_STRETCH = 0.15
# On a log scale. Beyond this, rescaling an earlier stage's metric will not do.
_MOST_STRETCH = 0.4
# By the steps in a path. Rejections undo the even spread of momenta, so while paths are short it
# pays to have few.
_HMC_ACCEPTANCE = (3, 16), (0.95, 0.75)
_WALK_ACCEPTANCE, _STUCK_SHARE, _SHARE_INSIDE = 0.3, 0.08, 0.6


def next_rise(log_likelihoods: np.ndarray, room: float, target: float) -> float:
    """The rise in temperature, up to `room`, whose weights have `target` times the highest ESS.

    The search is on the log of the rise, which may be anything from 1e-300 to 1.
    """
    values = log_likelihoods[log_likelihoods > -np.inf]
    values = values - values.max()

    def is_enough(rise: float) -> bool:
        return ess_of_weights(np.exp(rise * values)) >= target * len(values)

    if is_enough(room):
        return room
    # Weights within a factor of 1/target of each other have at least that ESS.
    low, high = math.log(-math.log(target)) - math.log(-values.min()), math.log(room)
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if is_enough(math.exp(middle)) else (low, middle)
    return math.exp(low)


def robust_frame(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a spread for each column that outliers and heavy tails do not sway."""
    ordered, tenth = np.sort(rows, axis=0), len(rows) // 10
    spread = (ordered[-1 - tenth] - ordered[tenth]) / 2.56
    return ordered[len(rows) // 2], np.where(spread > 0, spread, (ordered[-1] - ordered[0]) / 4)


class Fitted(NamedTuple):
    """What `fit_metric` gave for some particles, kept while their spreads change little."""

    metric: Metric
    integer_scale: np.ndarray
    gauge: np.ndarray

    @classmethod
    def to(cls, particles: Moving, is_discrete: np.ndarray) -> "Fitted":
        return cls(*fit_metric(particles, is_discrete), _gauge(particles, is_discrete))

    def stretched_to(self, particles: Moving, is_discrete: np.ndarray) -> "Fitted | None":
        """With its scales brought up to date, or None if that would not be enough."""
        ratios = _gauge(particles, is_discrete) / self.gauge
        if not np.abs(np.log(ratios)).max() < _MOST_STRETCH:
            return None
        return self._replace(metric=replace(self.metric, scale=self.metric.scale * ratios))


def _gauge(particles: Moving, is_discrete: np.ndarray) -> np.ndarray:
    """A quick scale for each coordinate. The gradients show a direction that is growing stiff."""
    every = max(1, len(particles.position) // _ROWS)
    spread = particles.position[::every].std(axis=0)
    if particles.gradient is None:
        return spread
    return np.where(is_discrete, spread, np.sqrt(spread / particles.gradient[::every].std(axis=0)))


def fit_metric(particles: Moving, is_discrete: np.ndarray) -> tuple[Metric, np.ndarray]:
    """A metric for the continuous coordinates, and step lengths for the discrete ones."""
    count, dimension = particles.position.shape
    every = max(1, count // max(_ROWS, _ROWS_PER_COORDINATE * dimension))
    positions = particles.position[::every]
    has_gradient = particles.gradient is not None
    rows = np.hstack([positions, particles.gradient[::every]]) if has_gradient else positions
    centre, spread = robust_frame(rows)
    rows = rows - centre
    # Scaling a whole row keeps the linear relation of a Gaussian's positions and gradients.
    reach = np.max(np.abs(rows) / np.where(spread > 0, spread, np.inf), axis=1, keepdims=True)
    pulls = _FAR / np.maximum(reach, _FAR)
    rows = pulls * (rows - (pulls * rows).sum(axis=0) / pulls.sum())
    positions = np.where(is_discrete, 0, rows[:, :dimension])
    deviation = np.sqrt(np.mean(positions**2, axis=0))
    gradients = rows[:, dimension:] if has_gradient else _gaussian_gradients(positions, deviation)
    # Particles that have all collapsed onto one value say nothing of the scale.
    unknown = 1e-3 * (1e-3 + np.abs(centre[:dimension]))
    scale = fit_scale(positions, gradients, deviation, 2 * deviation, unknown)
    form = choose_form("auto", dimension)
    capacity = min(form.capacity, dimension) if len(rows) > 2 * dimension > 2 else 0
    spectrum = fit_spectrum(positions, gradients, scale, capacity)
    if not form.is_dense:  # directions are paid for, and the strongest come first
        spectrum = spectrum.keeping(np.abs(np.log(spectrum.stretch)) > _WEAKEST_STRETCH)
    metric = form.metric(spectrum._replace(scale=np.where(is_discrete, 0, scale)))
    return metric, np.maximum(2 * spread[:dimension][is_discrete] - 1, 0.5)


def _gaussian_gradients(positions: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Of the Gaussian with the rows' covariance, for which the metric is that covariance."""
    units = np.where(deviation > 0, deviation, 1)
    standard = positions / units
    if len(positions) <= 2 * len(units):
        return -standard / units
    correlation = standard.T @ standard / len(standard) + 1e-12 * np.eye(len(units))
    return -np.linalg.solve(correlation, standard.T).T / units


class Pace(NamedTuple):
    """The step, and for HMC the angle of a whole path, that the acceptance so far calls for."""

    step: float
    uses_gradient: bool
    dimension: int
    angle: float = _QUARTER_TURN

    @classmethod
    def first(cls, uses_gradient: bool, dimension: int) -> "Pace":
        step = _QUARTER_TURN if uses_gradient else 2.38 / math.sqrt(dimension)
        return cls(step, uses_gradient, dimension)

    def steps(self) -> tuple[float, int]:
        """The size and number for one move. A quarter turn of HMC gives a nearly fresh draw."""
        if not self.uses_gradient:
            return self.step, 2 + 2 * self.dimension
        count = min(math.ceil(self.angle / self.step - 0.2), MAX_STEPS)
        return min(self.angle / count, self.step / 0.8), count

    def after(self, acceptance: np.ndarray) -> "Pace":
        """NaN marks a path that met a wall, which calls for shorter paths, not finer ones."""
        if not self.uses_gradient:
            gain = math.exp(3 * (acceptance.mean() - _WALK_ACCEPTANCE))
            return self._replace(step=self.step * gain)
        inside = acceptance[~np.isnan(acceptance)]
        angle = self.angle * math.exp(2 * (len(inside) / len(acceptance) - _SHARE_INSIDE))
        angle = min(max(angle, 1e-12), _QUARTER_TURN)
        if not len(inside):
            return self._replace(step=min(self.step, angle), angle=angle)
        wanted = np.interp(self.steps()[1], *_HMC_ACCEPTANCE)
        factor = min(((1 - wanted) / max(1 - inside.mean(), 1e-3)) ** 0.5, 1.3)
        # A fair mean can hide a narrow region, such as one mode, where nothing moves.
        stuck = float(np.mean(inside < 1e-6))
        factor = min(factor, 1 + _STUCK_SHARE - stuck) if stuck > _STUCK_SHARE else factor
        return self._replace(step=float(np.clip(self.step * factor, 1e-12, angle)), angle=angle)


class Memory:
    """How much the particles still remember of where a stage's moves began."""

    def __init__(self, start: Moving) -> None:
        self._every = max(1, len(start.position) // _WATCHED_ROWS)
        rows = self._rows(start)
        self._centre, spread = robust_frame(rows[:: max(1, len(rows) // _ROWS)])
        self._unit = np.where(spread > 1e-12 * np.abs(self._centre), spread, np.inf)
        self._start = self._standardised(rows)
        # The largest of many correlations is this far above zero by chance.
        self._noise = math.sqrt(2 * math.log(rows.shape[1]) / len(rows))

    def correlations(self, now: Moving) -> np.ndarray:
        """Of each coordinate and the log density, with their values at the start."""
        return np.einsum("ij,ij->j", self._start, self._standardised(self._rows(now))) - self._noise

    def _rows(self, particles: Moving) -> np.ndarray:
        every = self._every
        return np.column_stack([particles.position[::every], particles.log_density[::every]])

    def _standardised(self, rows: np.ndarray) -> np.ndarray:
        rows = np.clip((rows - self._centre) / self._unit, -3, 3)
        rows -= rows.mean(axis=0)
        return rows / (np.sqrt(np.einsum("ij,ij->j", rows, rows)) + 1e-300)
