"""Natural-gradient ascent of the ELBO, and the rule that stops it.

Each step is taken in the coordinates where the current fit is a standard normal, so one step size
suits every scale and correlation. The gradient leaves out the score term (Roeder et al., 2017),
and so has no noise at all where the fit is exact. The answer is an average of the iterates.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesjax.approximate.gaussian import Gaussian
from bayesjax.approximate.objective import BATCH, Objective
from bayesjax.approximate.opening import mirrored_noise, refuse_improper
from bayesjax.models.compiled import compile_once

_FIRST_RATE = 0.3
_LONGEST_CHANGE = 0.5
# A block of steps lasts this many times the memory of the iterates, which is 1 / rate.
_BLOCK_MEMORIES = 4
_LEAST_BLOCKS = 6
# Iterates that stray further than this, in standard deviations, would bias their average.
_MOST_JITTER = 0.15
# A fall of the ELBO by more than this shows that the steps have become unstable.
_MOST_FALL = 5.0


@functools.cache
def _optimizer() -> Any:
    import optax

    # With eps=1, Adam caps a large gradient and passes a small one on, which can then die away.
    # The clip keeps one wild gradient from lingering in Adam's memory.
    return optax.chain(optax.clip(30.0), optax.scale_by_adam(b1=0.5, b2=0.99, eps=1.0))


def _update(gradient: jax.Array, state: Any) -> Any:
    return _optimizer().update(gradient, state)


class Ascent:
    """The current fit, and steps from it. A full-rank factor stays lower triangular."""

    def __init__(
        self, objective: Objective, start: Gaussian, family: str, generator: np.random.Generator
    ) -> None:
        self.objective = objective
        self.dimension = len(start.mean)
        self._generator = generator
        fit, self._frame = _first_fit(start, family)
        # Any matrix with a unit diagonal is an unbiased control variate for a mean-field fit.
        self._coupling = None if self._frame is None else _inverse_square(self._frame)
        # How many times wider than this fit Laplace's marginals are, where they are known.
        self.understatement = None if self._frame is None else np.linalg.norm(self._frame, axis=1)
        self._lower = np.tril_indices(self.dimension if family == "full_rank" else 0, -1)
        self._zero = np.zeros(2 * self.dimension + len(self._lower[0]))
        self.restart(fit)
        self._update = compile_once(_update, self._zero, self._state)
        # Each batch sees a full factor in a few directions only, and overshoots along those.
        self.rate = min(_FIRST_RATE, BATCH / 2 / self.dimension if fit.factor.ndim == 2 else 1)

    def restart(self, fit: Gaussian) -> None:
        self.fit = fit
        shapes = jax.eval_shape(_optimizer().init, self._zero)
        self._state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def step(self) -> tuple[float, np.ndarray]:
        """Moves the fit. Gives its ELBO up to a constant, and the squares of the moves."""
        mean, factor = self.fit
        elbo, gradient = self._estimate()
        direction, self._state = self._update(gradient, self._state)
        move = self.rate * np.asarray(direction)
        if factor.ndim == 2:
            move /= max(1.0, np.linalg.norm(move[self.dimension :]) / _LONGEST_CHANGE)
        shift, stretch = move[: self.dimension], move[self.dimension : 2 * self.dimension] / 2
        squares = np.stack([shift, stretch]) ** 2
        if factor.ndim == 1:
            shift = factor * (shift if self._frame is None else self._frame @ shift)
            self.fit = Gaussian(mean + shift, factor * np.exp(stretch))
        else:
            change = np.diag(np.exp(stretch))
            change[self._lower] = move[2 * self.dimension :]
            self.fit = Gaussian(mean + factor @ shift, factor @ change)
        return elbo, squares

    def _estimate(self) -> tuple[float, np.ndarray]:
        """The ELBO, and its gradient in the standardised fit's shift, log stretch and shear."""
        factor = self.fit.factor
        noise = mirrored_noise(self._generator, self.dimension)
        values, gradients = self.objective.at_many(self.fit.place(noise))
        pull = noise if self._coupling is None else noise @ self._coupling
        residuals = pull + (gradients * factor if factor.ndim == 1 else gradients @ factor)
        is_valid = np.isfinite(values)
        residuals[~is_valid] = 0
        shift = residuals.sum(axis=0)
        parts = [shift if self._frame is None else shift @ self._frame, (residuals * noise).sum(0)]
        if factor.ndim == 2:
            parts.append((residuals.T @ noise)[self._lower])
        heights = (values + (pull * noise).sum(axis=1) / 2)[is_valid]
        entropy = np.log(factor if factor.ndim == 1 else factor.diagonal()).sum()
        return heights.mean() + entropy if heights.size else -np.inf, np.concat(parts) / BATCH


def _first_fit(start: Gaussian, family: str) -> tuple[Gaussian, np.ndarray | None]:
    """The fit to begin with and, for a mean-field one, a frame for the moves of its mean."""
    mean, factor = start
    if factor.ndim == 1:
        return Gaussian(mean, np.diag(factor) if family == "full_rank" else factor), None
    sd = start.sd
    if family == "full_rank":
        lower = np.linalg.qr((factor / sd[:, None]).T, mode="r").T
        return Gaussian(mean, sd[:, None] * lower * np.sign(np.diag(lower))), None
    # The best factorised fit to a normal has the conditional standard deviations. Its mean would
    # crawl along a ridge without the correlations.
    conditional = sd / np.sqrt(np.diag(_inverse_square(factor / sd[:, None])))
    return Gaussian(mean, conditional), factor / conditional[:, None]


def _inverse_square(factor: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(factor)
    return inverse.T @ inverse


class _Block(NamedTuple):
    fit: Gaussian  # the average over its steps
    elbo: float  # the median over its steps
    noise: Any  # the spread of one step's direction, for each mean and each log spread


def settle(ascent: Ascent, tolerance: float, max_steps: int) -> tuple[Gaussian, tuple[str, ...]]:
    """Steps until the average of the later blocks is known to `tolerance`. Also gives any fault."""
    fits: list[Gaussian] = []
    best = _Block(ascent.fit, -np.inf, 0.0)
    merged, steps = 1, 0
    while True:
        length = min(merged * round(_BLOCK_MEMORIES / ascent.rate), max_steps - steps)
        block = _run_block(ascent, length)
        steps += length
        if has_fallen := block.elbo < best.elbo - _MOST_FALL - ascent.dimension / 20:
            block = best
            ascent.restart(best.fit)
        refuse_improper(ascent.objective, block.fit.sd)
        best = max(best, block, key=lambda block: block.elbo)
        fits.append(block.fit)
        later = fits[len(fits) // 3 :]
        errors = _errors(later) if len(fits) >= _LEAST_BLOCKS else np.full((1, 1), np.inf)
        # A few blocks can agree by chance, which the noise of the steps gives away.
        errors = np.maximum(errors, block.noise / np.sqrt(length * len(later)))
        if errors.max() < tolerance and np.mean(errors**2) < tolerance**2 / 4 and not has_fallen:
            return _average(later), ()
        if steps >= max_steps:
            refuse_improper(ascent.objective, block.fit.sd, never_settled=True)
            return _average(later), (_unsettled(ascent.objective, errors, steps),)
        jitter = np.sqrt(ascent.rate * np.mean(block.noise**2))
        if has_fallen or (jitter > _MOST_JITTER and len(fits) > 1):
            ascent.rate, fits, merged = ascent.rate / 2, [], 1
        elif len(fits) == 4 * _LEAST_BLOCKS:
            fits = [_average(fits[i : i + 2]) for i in range(0, len(fits), 2)]
            merged *= 2


def _run_block(ascent: Ascent, length: int) -> _Block:
    first = ascent.fit
    mean, factor = np.zeros_like(first.mean), np.zeros_like(first.factor)
    elbos, squares = np.empty(length), np.zeros((2, ascent.dimension))
    for step in range(length):
        elbos[step], latest = ascent.step()
        squares += latest
        mean += ascent.fit.mean - first.mean
        factor += ascent.fit.factor
    average = Gaussian(first.mean + mean / length, factor / length)
    return _Block(average, float(np.median(elbos)), np.sqrt(squares / length) / ascent.rate)


def _differences(fit: Gaussian, other: Gaussian, sd: np.ndarray) -> np.ndarray:
    return np.stack([fit.mean - other.mean, fit.sd - other.sd]) / sd


def _average(fits: list[Gaussian]) -> Gaussian:
    return Gaussian(*(np.mean(parts, axis=0) for parts in zip(*fits, strict=True)))


def _errors(blocks: list[Gaussian]) -> np.ndarray:
    """Of the average's means and spreads: their standard error, or any drift that exceeds it."""
    average = _average(blocks)
    rows = np.array([_differences(block, average, average.sd) for block in blocks])
    half = len(rows) // 2
    drift = np.abs(rows[-half:].mean(axis=0) - rows[:half].mean(axis=0)) / 2
    # Over many coordinates, chance alone makes the largest drift several standard errors.
    drift /= max(1, np.sqrt(np.log(drift.size) / 2))
    return np.maximum(rows.std(axis=0, ddof=1) / np.sqrt(len(rows)), drift)


def _unsettled(objective: Objective, errors: np.ndarray, steps: int) -> str:
    where = (
        f", least of all for {objective.names(errors.max(axis=0))}"
        if np.isfinite(errors).all()
        else ""
    )
    return (
        f"The fit had not settled after {steps:,} steps{where}. Raise max_steps or tolerance, "
        "check that the posterior is proper, or use bj.sample."
    )
