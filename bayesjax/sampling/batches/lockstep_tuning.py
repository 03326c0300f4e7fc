"""Warm-up of a group of data sets at once, from the estimates that `sample` uses.

It has one plain schedule and no remedies. A data set that does not settle on it is given up, and
`sample`'s own warm-up takes over.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesjax.adaptation import approach, readiness, settle
from bayesjax.adaptation.fisher import Spectrum
from bayesjax.adaptation.forms import Form
from bayesjax.adaptation.pooled import relative_steps
from bayesjax.adaptation.settle import Geometry
from bayesjax.adaptation.step_size import Reflex, estimate_step_size
from bayesjax.adaptation.window import Window
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC, split_hmc, with_halvings
from bayesjax.kernels.nuts import nuts
from bayesjax.models.compiled import compile_once
from bayesjax.sampling.batches.lockstep import Lockstep
from bayesjax.sampling.hamiltonian.approaching import capacity_after
from bayesjax.sampling.hamiltonian.rows import Row
from bayesjax.sampling.hamiltonian.tuning import holds_steady, max_halvings
from bayesjax.sampling.sampler import Settings
from bayesjax.sampling.starts import HOPELESS

_RADII = (1.0, 0.5, 0.125, 0.03)
_MAX_APPROACH_WINDOWS, _MAX_SETTLE_WINDOWS = 24, 8
_WINDOW_DRAWS, _LEAST_WINDOW = 150, 16
_USUAL_APPROACH = 5 * approach.WINDOW
# A chain this far below the best of its data set, plus the dimension, has not arrived.
_LAG = 15
_SMALL_GAIN, _NEARLY_GAUSSIAN, _LEAST_ESS_PER_DRAW = 1.1, 0.3, 0.15
_SETS_PER_REFIT = 16
# XLA spreads a batch of factorisations over its own threads, which callers must not exhaust.
_refitting = threading.Lock()


def window_length(settings: Settings, dimension: int, form: Form) -> int:
    """Zero if `num_warmup` leaves no room for three useful windows."""
    chains, draws = settings.num_chains, max(_WINDOW_DRAWS, 4 * min(dimension, form.capacity))
    length = max(math.ceil(draws / chains), _LEAST_WINDOW)
    if settings.num_warmup is not None:
        length = min(length, (settings.num_warmup - _USUAL_APPROACH) // 3)
    return length if length >= _LEAST_WINDOW and 3 * chains * length >= draws else 0


class LockstepTuner:
    """`alive` marks the data sets that are still being fitted here."""

    def __init__(self, lanes: Lockstep, alive: np.ndarray, form: Form, settings: Settings) -> None:
        self._lanes, self.alive, self._form, self._settings = lanes, alive, form, settings
        self._budget = math.inf if settings.num_warmup is None else settings.num_warmup

    def tune(self, points: np.ndarray) -> Hamiltonian:
        """A frozen kernel with a data set axis, from `points` of shape (set, 1 or chain, ...)."""
        lanes = self._lanes
        self._place(points)
        kernel = self._settle(*self._approach())
        if self._settings.num_warmup is not None:
            left = (self._settings.num_warmup - lanes.num_transitions) * self.alive
            lanes.advance(lanes.by_lane(kernel), Reflex.frozen(), left)
        return kernel

    def _place(self, points: np.ndarray) -> None:
        """As in `Chains.place`, a step of size zero evaluates the starts."""
        lanes, wanting = self._lanes, self.alive.copy()
        ones = Spectrum.diagonal(np.ones((lanes.num_lanes, lanes.dimension)))
        probe = split_hmc(lanes.density, metric=self._form.metric(ones)).replace(step_size=0.0)
        rows = Row.of(lanes.by_set(lanes.rows))
        is_invalid = np.ones((lanes.num_sets, lanes.num_chains), bool)
        for radius in (0.0,) if self._settings.exact_starts else _RADII:
            for index in np.flatnonzero(wanting):
                jitter = lanes.generators[index].uniform(-radius, radius, rows.position.shape[1:])
                moved = is_invalid[index]
                rows.position[index, moved] = (points[index] + jitter)[moved]
            rows.column("log_density")[wanting] = -np.finfo(lanes.dtype).max / 2
            lanes.advance(probe, Reflex.frozen(), wanting.astype(int))
            is_invalid = ~(rows.column("log_density") > HOPELESS)
            wanting &= is_invalid.any(axis=1)
        self.alive &= ~wanting
        lanes.num_transitions[:] = 0

    def _window(self, kernel: Hamiltonian, reflex: Reflex, sets: np.ndarray, length: int) -> Window:
        rows = self._lanes.advance(kernel, reflex, length * sets, parts=2)
        rows = Row(*(part.astype(np.float64, copy=False) for part in rows))
        scalars = rows.column("log_density"), rows.column("step_size")
        return Window(rows.position, rows.gradient, *scalars, rows.info())

    def _approach(self) -> tuple[Spectrum, np.ndarray]:
        """Each data set's first shared metric and step size."""
        lanes, form, climbing = self._lanes, self._form, self.alive.copy()
        spectrum = self._full(approach.first_spectrum(lanes.current.gradient.astype(np.float64)))
        handed = self._full(Spectrum.diagonal(np.ones((lanes.num_sets, lanes.dimension))))
        handed_steps = np.full(lanes.num_sets, approach.FIRST_STEP_SIZE)
        heights = lanes.current.column("log_density").astype(np.float64)
        step_sizes, recent = lanes.by_lane(handed_steps), None
        for count in range(int(min(_MAX_APPROACH_WINDOWS, self._budget / 2 / approach.WINDOW))):
            if not climbing.any():
                break
            kernel = approach.approach_kernel(lanes.density, form.metric(spectrum))
            kernel = kernel.replace(step_size=step_sizes)
            window = self._window(kernel, Reflex.searching(), climbing, approach.WINDOW)
            step_sizes = approach.next_step_size(lanes.current.column("next_step_size"))
            recent = window if recent is None else recent.then(window)
            recent = recent.last(approach.memory(lanes.dimension))
            capacity = capacity_after(count, lanes.dimension, form)
            heights, has_arrived = self._arrival(window, heights)
            for index in np.flatnonzero(climbing & has_arrived):
                own = slice(index * lanes.num_chains, (index + 1) * lanes.num_chains)
                found = approach.hand_over(recent.of_chains(own), spectrum.scale[own], capacity)
                _put((handed, handed_steps), index, (self._full(found[0]), found[1]))
            climbing &= ~has_arrived
            if (chosen := lanes.by_lane(climbing)).any():
                refitted = approach.refit(
                    recent.of_chains(chosen), spectrum.scale[chosen], capacity
                )
                _put(spectrum, chosen, self._full(refitted))
        self.alive &= ~climbing
        return handed, handed_steps

    def _arrival(self, window: Window, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each lane's height, and which data sets' chains are all level, together and moving."""
        lanes, late = self._lanes, window.last(window.length // 2)
        heights = late.log_density.mean(axis=1)
        is_calm = (heights - before < 3 + 0.7 * lanes.dimension) & (window.info.moved.sum(1) > 1)
        is_calm &= (late.step_size.max(axis=1) > 1e-3) & (late.step_size.min(axis=1) < 2)
        is_together = np.ptp(lanes.by_set(heights), axis=1) < _LAG + lanes.dimension
        return heights, lanes.by_set(is_calm).all(axis=1) & is_together

    def _settle(self, spectrum: Spectrum, step_size: np.ndarray) -> Hamiltonian:
        lanes, form, tuning = self._lanes, self._form, self.alive.copy()
        is_nuts = self._settings.method == "nuts"
        first = nuts(lanes.density, split=True) if is_nuts else split_hmc(lanes.density)
        first = first.replace(logdensity=None)
        geometry = Geometry(spectrum, *np.ones((2, lanes.num_sets)))
        length, previous = window_length(self._settings, lanes.dimension, form), None
        for count in range(_MAX_SETTLE_WINDOWS):
            self.alive &= ~tuning | (lanes.num_transitions + length <= self._budget)
            if not (tuning := tuning & self.alive).any():
                break
            max_steps = math.ceil(settle.FIRST_MAX_STEPS * 1.5**count)
            kernel = settle.retuned(first, geometry, form, step_size, max_steps)
            guard = lanes.by_lane(Reflex.guarding(kernel.step_size))
            window = lanes.by_set(self._window(lanes.by_lane(kernel), guard, tuning, length))
            history, is_steady = _history(previous, window)
            old_residual = self._refit(np.flatnonzero(tuning), history, geometry, step_size)
            proposed = settle.retuned(first, geometry, form, step_size, max_steps)
            is_ready = holds_steady(np.fmin(step_size, proposed.step_size), kernel.step_size)
            is_ready &= (rate := _rate(history)) > _LEAST_ESS_PER_DRAW
            is_ready &= _has_its_metric(old_residual, geometry.residual, count)
            is_last = lanes.num_transitions + length > self._budget
            is_settled = tuning & is_steady & (is_ready | is_last)
            for index in np.flatnonzero(is_settled):
                geometry.spread[index] *= readiness.path_extension(rate[index])
                if not isinstance(kernel, HMC) or kernel.num_steps[index] > 2:
                    tested = settle.LAST_GROWTH * kernel.step_size[index]
                    step_size[index] = min(step_size[index], tested)
            tuning, previous = tuning & ~is_settled, window
        self.alive &= ~tuning
        kernel = settle.retuned(first, geometry, form, step_size, settle.MAX_STEPS)
        return with_halvings(kernel, max_halvings(lanes.side_by_side))

    def _refit(
        self, sets: np.ndarray, history: Window, geometry: Geometry, step_size: np.ndarray
    ) -> np.ndarray:
        """Updates the geometry and step size of `sets`. Returns the old metrics' residuals."""
        lanes, old_residual = self._lanes, np.ones_like(step_size)
        size = lanes.num_sets if lanes.side_by_side else _SETS_PER_REFIT
        # The program is mostly calls to libraries, so optimising it only slows the compile.
        options = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else None
        function = _refit_program(self._form, self._settings.target_acceptance)
        for start in range(0, len(sets), size):
            chosen = np.resize(sets[start : start + size], size)
            arguments = _take((history, geometry.spectrum), chosen)
            with _refitting, jax.enable_x64(True):
                program = compile_once(function, *arguments, compiler_options=options)
                fitted, *rest = jax.device_get(program(*arguments))
            fitted = fitted._replace(spectrum=self._full(fitted.spectrum))
            _put((geometry, step_size, old_residual), chosen, (fitted, *rest))
        return old_residual

    def _full(self, spectrum: Spectrum) -> Spectrum:
        """With idle directions up to the capacity, so that every fit has one shape."""
        scale, directions, stretch = spectrum
        *batch, dimension = scale.shape
        spare = min(self._form.capacity, dimension) - stretch.shape[-1]
        return Spectrum(
            scale,
            np.concat([directions, np.zeros((*batch, spare, dimension))], axis=-2),
            np.concat([stretch, np.ones((*batch, spare))], axis=-1),
        )


@functools.cache
def _refit_program(form: Form, target_acceptance: float) -> Callable[..., Any]:
    def refit(history: Window, old: Spectrum) -> Any:
        step_size = estimate_step_size(history.last(history.length // 2), True, target_acceptance)
        geometry = settle.fit_geometry(history, old.scale, form)
        return geometry, step_size, settle.residual_under(old, history)

    return jax.vmap(refit)


def _history(previous: Window | None, window: Window) -> tuple[Window, np.ndarray]:
    """The last two windows, or the last one twice for a data set that was still on its way."""
    is_steady = np.zeros(len(window.position), bool)
    if previous is not None:
        change = (window.log_density - previous.log_density).mean(axis=(1, 2))
        is_steady = np.abs(change) <= 1 + window.log_density.std(axis=(1, 2))

    def join(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        is_kept = is_steady.reshape(-1, *[1] * (later.ndim - 1))
        return np.concat([np.where(is_kept, earlier, later), later], axis=2)

    return jax.tree.map(join, previous or window, window), is_steady


def _has_its_metric(old_residual: np.ndarray, residual: np.ndarray, count: int) -> np.ndarray:
    """The last refit gained little. Far from a Gaussian, two windows may have missed a corner."""
    gain = relative_steps(old_residual) / relative_steps(residual)
    return (gain < _SMALL_GAIN) & ((count > 1) | (residual < _NEARLY_GAUSSIAN))


def _rate(history: Window) -> np.ndarray:
    """Each data set's `readiness.rough_ess_per_draw`."""
    series = np.concat([history.position, history.log_density[..., None]], axis=-1)
    sets, chains, length, _ = series.shape
    side_by_side = np.moveaxis(series, 0, 2).reshape(chains, length, -1)
    jumps = readiness.decorrelation(side_by_side).reshape(sets, -1)
    slowest = np.fmin(np.nan_to_num(jumps[:, :-1]).min(axis=1, initial=1), jumps[:, -1])
    return slowest / (2 - slowest)


def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _put(tree: Any, index: Any, values: Any) -> None:
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[index] = value
