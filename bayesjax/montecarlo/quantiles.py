"""Quantile functions from what is at hand: a CDF, a density on a grid, or a table."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arguments import in_range
from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.distributions.tails import search_quantile
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass, static
from bayesjax.models.staging import Stage
from bayesjax.montecarlo.inputs import as_log_weights, as_vector, require_all
from bayesjax.montecarlo.resampling import running_maximum, running_sum
from bayesjax.numerics.inputs import copied_floats

# A truncated CDF must keep this many distinct values between its ends.
_MIN_LEVELS = 1e4


class Quantile:
    """A quantile function of an array of probabilities."""

    def __call__(self, probs: Any) -> Array:
        probs = copied_floats("probs", probs)
        require_all("probs", probs, (probs >= 0) & (probs <= 1), "from 0 to 1")
        stage = Stage(None, probs, self)
        return stage.run(_invert, self.staged(stage), probs)

    def staged(self, stage: Stage) -> "Quantile":
        """This function as an argument of `stage.run`."""
        return self

    def invert(self, probs: jax.Array) -> jax.Array:
        raise NotImplementedError


def _invert(quantile: Quantile, probs: Array) -> jax.Array:
    return quantile.invert(jnp.asarray(probs))


@pytree_dataclass
class Table(Quantile):
    """`totals` rises to exactly 1, and stays level over an entry of probability zero."""

    totals: Array

    @classmethod
    def of(cls, weights: Array) -> "Table":
        xp = namespace(weights)
        totals = running_sum(weights)
        if xp is jnp:  # a sum taken in parallel can dip, or creep up over a zero
            totals = running_maximum(xp.where(weights > 0, totals, 0))
        return cls(xp.where(totals < totals[-1], totals / totals[-1], 1))

    def invert(self, probs: jax.Array) -> jax.Array:
        """The first index whose total exceeds each of `probs`, by bisection without branches."""
        totals = jnp.asarray(self.totals)
        probs = jnp.minimum(probs.astype(totals.dtype), 1 - np.finfo(totals.dtype).epsneg)
        depth = (len(totals) - 1).bit_length()

        def halve(level: jax.Array, index: jax.Array) -> jax.Array:
            further = index + (np.int32(1) << (depth - 1 - level).astype(np.int32))
            return jnp.where(jnp.take(totals, further - 1, mode="clip") <= probs, further, index)

        return lax.fori_loop(0, depth, halve, jnp.zeros(probs.shape, np.int32))


@pytree_dataclass
class Grid(Quantile):
    table: Table
    edges: Array
    midpoints: bool = static()

    def invert(self, probs: jax.Array) -> jax.Array:
        cell = self.table.invert(probs)
        totals, edges = jnp.asarray(self.table.totals), jnp.asarray(self.edges)
        before = jnp.where(cell > 0, totals[cell - 1], 0)
        share = 0.5 if self.midpoints else (probs - before) / (totals[cell] - before)
        return edges[cell] + share * (edges[cell + 1] - edges[cell])


@pytree_dataclass
class _Tails:
    """What `search_quantile` needs. It only compares tails, so their logs are spared."""

    both: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    batch_shape = ()
    is_discrete = False
    _dtype = float

    def log_tails(self, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Formulas overflow far out, where the tails are as good as 0 and 1."""
        below, above = jnp.vectorize(self.both)(value)
        is_lost = jnp.isinf(value) | jnp.isnan(below + above)
        below, above = jnp.where(is_lost, value > 0, below), jnp.where(is_lost, value <= 0, above)
        return jnp.clip(below, 0, 1), jnp.clip(above, 0, 1)


@pytree_dataclass
class Root(Quantile):
    low: Array
    high: Array
    tails: _Tails

    def masses(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The probability under `low`, over `high`, and between them."""
        below, above = self.tails.log_tails(jnp.asarray([self.low, self.high], float))
        between = jnp.where(below[0] < 0.5, below[1] - below[0], above[0] - above[1])
        return below[0], above[1], between

    def invert(self, probs: jax.Array) -> jax.Array:
        under, over, between = self.masses()
        targets = under + probs * between, over + (1 - probs) * between
        root = search_quantile(*lax.stop_gradient((self.tails, *targets)))
        root = jnp.where(abs(root) < np.finfo(root.dtype).tiny, 0, root)
        root = jnp.clip(root, self.low, self.high)
        is_valid = (between > 0) & ~jnp.isnan(jnp.vectorize(self.tails.both)(root)[0])
        return jnp.where(is_valid | (probs == 0) | (probs == 1), root, np.nan)


@pytree_dataclass
class Search(Quantile):
    low: Array
    high: Array
    cdf: Callable[..., Any] = static()
    survival: Callable[..., Any] | None = static()

    def staged(self, stage: Stage) -> Quantile:
        def both(_: Any, value: jax.Array) -> tuple[jax.Array, jax.Array]:
            below = jnp.asarray(self.cdf(value), value.dtype)
            if below.shape:
                raise ModelError(f"cdf returned shape {below.shape} for one number. Return one.")
            above = 1 - below if self.survival is None else self.survival(value)
            return below, jnp.asarray(above, value.dtype)

        lifted = stage.lift(both, self.cdf, 0.5)
        root = Root(self.low, self.high, _Tails(lifted))
        if not stage.is_traced:
            self._require_resolved(*stage.run(Root.masses, root))
        return root

    def _require_resolved(self, under: float, over: float, between: float) -> None:
        rounded = under if self.survival is None else min(under, over)
        if not between > _MIN_LEVELS * np.finfo(np.float64).eps * rounded:
            raise ModelError(
                f"cdf rises by {between:.3g} between low={self.low} and high={self.high}, which "
                "is lost in rounding. Check that it increases there. Far in an upper tail, also "
                "pass `survival`, a function that gives 1 - cdf without subtracting."
            )


def quantile_from_cdf(
    cdf: Callable[..., Any],
    low: Any = -np.inf,
    high: Any = np.inf,
    *,
    survival: Callable[..., Any] | None = None,
) -> Quantile:
    """The smallest x at which `cdf` reaches a probability, by root finding.

    Bisection on the bits of x needs no bracket, and is exact at the jumps of a discrete law. It
    costs one evaluation for each bit.

    Args:
        cdf: A JAX function of one number.
        low: With `high`, truncates the distribution to low < x <= high.
        survival: 1 - cdf. Needed far in the upper tail, where `cdf` rounds to 1.
    """
    for name, function in (("cdf", cdf), ("survival", survival or cdf)):
        if not callable(function):
            raise ModelError(f"{name} is {function!r:.60}; it must be a function of one number.")
    low = in_range("low", low, -np.inf, np.inf, "a number")
    high = in_range("high", high, -np.inf, np.inf, "a number")
    if not is_traced((low, high)) and not low < high:
        raise ModelError(f"low is {low} and high is {high}; low must be the smaller.")
    return Search(low, high, cdf, survival)


def quantile_from_grid(logdensity: Any, edges: Any, *, midpoints: bool = False) -> Quantile:
    """Quantiles of a density that is taken to be level within each cell of a grid.

    Args:
        logdensity: A JAX function of one number, or its values at the midpoints of the cells. It
            needs no normalising.
        edges: Of the cells, rising. They need not be evenly spaced. Mass outside them is dropped.
        midpoints: Return the middle of the cell, rather than interpolate within it.
    """
    edges = as_vector("edges", edges, 2)
    widths = edges[1:] - edges[:-1]
    require_all("edges", edges, abs(edges) < np.inf, "finite")
    require_all("edges", edges, widths > 0, "below the next edge")
    if callable(logdensity):
        stage = Stage(None, edges)
        lifted = stage.lift_density(logdensity, 0.5)
        logdensity = stage.run(_at_each, lifted, edges[:-1] + widths / 2)
    heights = as_log_weights("logdensity", logdensity)
    if heights.shape != widths.shape:
        raise ModelError(
            f"logdensity has {len(heights)} values, and the {len(edges)} edges make {len(widths)} "
            "cells. Give one value for each cell."
        )
    masses = namespace(heights).exp(heights - heights.max()) * widths
    return Grid(Table.of(masses), edges, bool(midpoints))


def quantile_from_table(probs: Any = None, *, logits: Any = None) -> Quantile:
    """The first index, from 0, whose cumulative probability exceeds a given one.

    Neither `probs` nor `logits` needs normalising. A look-up costs log2(entries) steps.
    """
    if (probs is None) == (logits is None):
        raise ModelError("Give either probs or logits, and not both.")
    if probs is None:
        logits = as_log_weights("logits", logits)
        return Table.of(namespace(logits).exp(logits - logits.max()))
    probs = as_vector("probs", probs)
    require_all("probs", probs, (probs >= 0) & (probs < np.inf), "finite and not negative")
    if not is_traced(probs) and not probs.any():
        raise ModelError("All of probs are zero. At least one must be positive.")
    return Table.of(probs / probs.max())


def _at_each(function: Callable[..., Any], points: jax.Array) -> jax.Array:
    return jax.vmap(function)(points)
