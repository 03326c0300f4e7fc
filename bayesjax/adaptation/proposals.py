"""Tuning the kernels that use no gradient: a walk's scale and covariance, and a slice's widths."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from bayesjax.adaptation.forms import choose_form
from bayesjax.adaptation.scheme import (
    Options,
    Tuning,
    filled,
    for_chains,
    geometric_mean,
    nudged,
    tuning_for,
)
from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.kernels.base import Leg, count_coordinates, pytree_dataclass, static
from bayesjax.kernels.metrics import Dense, Diagonal, LowRank
from bayesjax.kernels.metropolis import MetropolisHastings
from bayesjax.kernels.slicing import Slice
from bayesjax.kernels.walks import AxisWalk, RandomWalk

# For a Gaussian in d dimensions the best step is 2.38 / √d standard deviations, and yields about
# 0.3 / d effective draws (Gelman, Roberts and Gilks 1996).
_BEST_STEP, _EFFICIENCY = 2.38, 0.3
_INTEGER_ACCEPTANCE, _SMALLEST_INTEGER_SCALE = 0.35, 0.4
# Past this, a walk seldom has the draws to learn a covariance.
MAX_DENSE_DIMENSION = 200
# Chains in separate modes must not stretch the proposal by more than this variance ratio.
_MAX_BETWEEN = 4.0


def best_acceptance(dimension: int) -> float:
    return 0.234 + 0.206 / dimension**0.9


@pytree_dataclass
class ScaleTuning(Tuning):
    """Steers the kernel's `scale` to an acceptance rate, for each axis if it is a vector."""

    step: Array
    target: float = static()
    floor: float = static()

    def apply(self, kernel: Any) -> Any:
        return kernel.replace(scale=self.step)

    def update(self, info: Any, rate: Array) -> Self:
        acceptance = info.axis_acceptance if self.step.ndim else info.acceptance
        step = nudged(self.step, acceptance - self.target, rate)
        return self.replace(step=jnp.maximum(step, self.floor))

    def pooled(self) -> Self:
        return super().pooled().replace(step=geometric_mean(self.step))


@pytree_dataclass
class WalkTuning(ScaleTuning):
    """Also fits the metric, `diag(scale) · factor`, to the covariance of the draws.

    Acceptance keeps the step right for the narrowest direction. So the covariance that the step
    implies is a safe prior, and draws only have to show which directions are wider.
    """

    scale: Array
    factor: Array
    """None for a diagonal metric."""
    evidence: Array
    """The effective draws behind the metric."""

    def apply(self, kernel: Any) -> Any:
        metric = Diagonal(self.scale) if self.factor is None else Dense(self.scale, self.factor)
        return kernel.replace(scale=self.step, metric=metric)

    def observe(self, legs: Leg) -> Array:
        return ravel_pytree(legs.end.position)[0]

    def refit(self, rows: Array, is_settling: Array) -> Self:
        xp, old = namespace(rows), self.pooled()
        (chains, length, dimension), by_axis = rows.shape, old.step.ndim > 0
        moving = 1 if by_axis else dimension
        best_step, count = _BEST_STEP / math.sqrt(moving), chains * length * _EFFICIENCY / moving
        implied = old.step / best_step
        weight = count / (count + 2 * dimension + old.evidence)
        scale, factor = old._fitted(_deviations(rows) / old.scale, implied, weight, is_settling)
        is_sound = xp.all(xp.isfinite(scale) & (scale > 0))
        if by_axis and factor is None:
            # Along one coordinate, acceptance knows the conditional spread better than draws do.
            is_sound &= xp.logical_not(is_settling)
        # A chain that is still far out keeps the longer or shorter steps that it needs.
        lag = xp.exp(xp.mean(xp.log(self.step / old.step).reshape(chains, -1), axis=1))
        step = xp.where(is_settling, 1, lag).reshape((chains,) + (1,) * by_axis) * best_step
        evidence = xp.where(is_settling, 0.5 * (old.evidence + count), 0)
        new = for_chains(old.replace(scale=scale, factor=factor, evidence=evidence), chains)
        return jax.tree.map(
            lambda fresh, stale: xp.where(is_sound, fresh, stale).astype(stale.dtype),
            new.replace(step=step),
            self,
        )

    def _fitted(self, rows: Array, implied: Array, weight: Array, is_settling: Array) -> Any:
        xp = namespace(rows)
        if self.factor is None:
            variance = weight * xp.sum(rows**2, axis=0) + (1 - weight) * implied**2
            return self.scale * xp.sqrt(variance), None
        whitened = xp.linalg.solve(self.factor, rows.T).T / implied
        scatter = whitened.T @ whitened
        variances, axes = xp.linalg.eigh(xp.where(xp.isfinite(scatter).all(), scatter, 0))
        # Principal axes let each step size correct one direction, whatever the draws got wrong.
        factor = (
            self.factor * implied @ axes * xp.sqrt(weight * xp.maximum(variances, 0) + 1 - weight)
        )
        norms = xp.linalg.norm(factor, axis=1)
        factor = factor / norms[:, None]
        # In the end, axes near the coordinates suit skewed and heavy-tailed posteriors better.
        left, singular, _ = xp.linalg.svd(xp.where(xp.isfinite(factor), factor, 0))
        factor = xp.where(is_settling, left * singular @ left.T, factor)
        is_regular = singular[-1] > 100 * xp.finfo(singular.dtype).eps
        return xp.where(is_regular, self.scale * norms, np.nan), factor


def _deviations(positions: Array) -> Array:
    """Rows whose scatter is the covariance within the chains and a bounded part of that between."""
    xp = namespace(positions)
    chains, length, dimension = positions.shape
    means = positions.mean(axis=1, keepdims=True)
    within = (positions - means).reshape(-1, dimension) / math.sqrt(chains * length)
    between = (means[:, 0] - means[:, 0].mean(axis=0)) / math.sqrt(chains)
    ratio = xp.sum(between**2, axis=0) / (xp.sum(within**2, axis=0) + xp.finfo(within.dtype).tiny)
    return xp.concat([within, between / xp.sqrt(xp.maximum(xp.max(ratio) / _MAX_BETWEEN, 1))])


@pytree_dataclass
class WidthTuning(Tuning):
    width: Array

    def apply(self, kernel: Any) -> Any:
        return kernel.replace(width=self.width)

    def observe(self, legs: Leg) -> Array:
        return jnp.abs(ravel_pytree(legs.end.position)[0] - ravel_pytree(legs.start.position)[0])

    def refit(self, rows: Array, is_settling: Array) -> Self:
        xp = namespace(rows)
        # Two uniform points of a slice lie a third of its length apart.
        width = 3 * xp.where(is_settling, rows.mean(axis=(0, 1)), rows.mean(axis=1))
        return self.replace(width=xp.where(xp.isfinite(width) & (width > 0), width, self.width))

    def pooled(self) -> Self:
        return self.replace(width=geometric_mean(self.width))


def _full_factor(metric: Any, dimension: int) -> Array:
    if isinstance(metric, LowRank):
        return np.eye(dimension) + metric.directions.T * (metric.stretch - 1) @ metric.directions
    return metric.factor if isinstance(metric, Dense) else np.eye(dimension)


@tuning_for.register
def _for_walk(kernel: RandomWalk, position: PyTree, options: Options) -> Tuning:
    dimension, dtype = count_coordinates(position), options.dtype
    step, scale = (filled(x, (dimension,), dtype) for x in (kernel.scale, kernel.metric.scale))
    if kernel.integer:
        return ScaleTuning(step, _INTEGER_ACCEPTANCE, _SMALLEST_INTEGER_SCALE)
    choose_form(options.metric, dimension)
    by_axis, factor = isinstance(kernel, AxisWalk), None
    is_learnable = dimension <= MAX_DENSE_DIMENSION and not by_axis
    is_dense = is_learnable or options.metric == "dense" or not isinstance(kernel.metric, Diagonal)
    if is_dense and options.metric != "diagonal" and dimension > 1:
        factor = filled(_full_factor(kernel.metric, dimension), (dimension, dimension), dtype)
    if not by_axis:
        scale, factor = scale * step, None if factor is None else factor * step / step[:, None]
        step = np.ones((), dtype)
    target = best_acceptance(1 if by_axis else dimension)
    return WalkTuning(step, target, 0.0, scale, factor, np.zeros((), dtype))


@tuning_for.register
def _for_proposal(kernel: MetropolisHastings, position: PyTree, options: Options) -> Tuning:
    if kernel.scale is None:
        return Tuning()
    target = best_acceptance(count_coordinates(position))
    return ScaleTuning(filled(kernel.scale, (), options.dtype), target, 0.0)


@tuning_for.register
def _for_slice(kernel: Slice, position: PyTree, options: Options) -> Tuning:
    return WidthTuning(filled(kernel.width, (count_coordinates(position),), options.dtype))
