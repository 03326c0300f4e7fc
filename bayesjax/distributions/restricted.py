"""A distribution restricted to an interval, or to increasing order."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, is_traced
from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution, require_distribution
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import NUMBER, require
from bayesjax.distributions.scalar_sets import (
    Constraint,
    Integers,
    between,
    is_unbounded,
    nonnegative,
    positive,
    real,
)
from bayesjax.distributions.shaped_sets import OrderedWithin, ordered, positive_ordered
from bayesjax.distributions.tails import Tails
from bayesjax.distributions.uniform_draws import open_uniform
from bayesjax.errors import ModelError

_MOST_TERMS = 10**7


class Truncated(Distribution):
    """`base`, given that its value is from `low` to `high`, both included.

    The normaliser and the support follow traced bounds and parameters. All work is in the log of
    the smaller tail, so an interval far out in a tail keeps its precision.
    """

    domains: ClassVar = {"low": NUMBER, "high": NUMBER}

    def __init__(self, base: Distribution, low: Any = None, high: Any = None) -> None:
        require_distribution("Truncated's base", base)._require_scalar("a truncated form")
        bounds = {"low": low, "high": high}
        super().__init__(base=base, **{k: v for k, v in bounds.items() if v is not None})
        if not is_traced(self) and not is_traced(log_mass := self._log_mass()):
            has_mass = np.isfinite(log_mass)
            wanted = "positive. Move low and high to where the base has mass"
            require(f"The mass of a truncated {type(base).__name__}", 0.0, has_mass, wanted)

    @property
    def low(self) -> Array:
        return self.parameters.get("low", -math.inf)

    @property
    def high(self) -> Array:
        return self.parameters.get("high", math.inf)

    @property
    def support(self) -> Constraint:
        outer = self.base.support
        low = self.low if is_unbounded(outer.low) else ops.maximum(self.low, outer.low)
        high = self.high if is_unbounded(outer.high) else ops.minimum(self.high, outer.high)
        if outer.is_discrete:
            return Integers(0 - ops.floor(-low), ops.floor(high))
        return between(low, high, closed=True)

    def _batch_shapes(self) -> list[Shape]:
        return [self.base.batch_shape, *super()._batch_shapes()]

    def _requirement(self, name: str) -> tuple[Array, str]:
        holds = self.low <= self.high if self.base.is_discrete else self.low < self.high
        return holds, "below high" if name == "low" else "above low"

    def _edges(self) -> tuple[Tails, Tails]:
        """The base's tails just below the interval, and at its top."""
        start = -ops.floor(-self.low) - 1 if self.base.is_discrete else self.low
        tails = self.base.log_tails
        return (
            tails(start) if "low" in self.parameters else (-math.inf, 0.0),
            tails(self.high) if "high" in self.parameters else (0.0, -math.inf),
        )

    def _log_mass(self) -> Array:
        with np.errstate(all="ignore"):
            start, end = self._edges()
            if "high" not in self.parameters:
                mass = start[1]
            else:
                mass = _log_between(start, end) if "low" in self.parameters else end[0]
        # An empty interval must not turn into an infinite density.
        return ops.where(mass > -math.inf, mass, math.nan)

    def _log_density(self, value: Array) -> Array:
        return self.base.log_prob(value) - self._log_mass()

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        uniforms = open_uniform(key, shape, self._dtype)
        return self._quantile(jnp.log(uniforms), jnp.log1p(-uniforms))

    def _log_tails(self, value: Array) -> Tails:
        (start, end), here, mass = self._edges(), self.base.log_tails(value), self._log_mass()
        return _log_between(start, here) - mass, _log_between(here, end) - mass

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        (start, end), mass, support = self._edges(), self._log_mass(), self.support
        value = self.base._quantile(
            ops.logaddexp(start[0], log_below + mass), ops.logaddexp(end[1], log_above + mass)
        )
        inside = ops.minimum(ops.maximum(value, support.low), support.high)
        return ops.where(mass == mass, inside, math.nan)

    def _moments(self) -> tuple[Array, Array]:
        values, weights = self._sum_rule() if self.is_discrete else self._quadrature_rule()
        mean = (weights * values).sum(axis=0)
        variance = (weights * (values - mean) ** 2).sum(axis=0)
        # A quadrature is finite even where a heavy tail makes the moment infinite.
        has_low, has_high = ops.isfinite(self.support.low), ops.isfinite(self.support.high)
        endless = ops.where(has_low, math.inf, ops.where(has_high, -math.inf, math.nan))
        is_bounded = has_low & has_high
        return (
            ops.where(is_bounded | ops.isfinite(self.base.mean), mean, endless),
            ops.where(is_bounded | ops.isfinite(self.base.variance), variance, math.inf),
        )

    def _quadrature_rule(self) -> tuple[Array, Array]:
        """Tanh-sinh nodes on the scale of probabilities, along a first axis."""
        steps = ops.with_axes(np.linspace(-3.75, 3.75, 241), len(self.batch_shape))
        log_odds = math.pi * np.sinh(steps)
        log_below, log_above = -ops.softplus(-log_odds), -ops.softplus(log_odds)
        weights = np.cosh(steps) * np.exp(log_below + log_above)
        return self._quantile(log_below, log_above), weights / weights.sum()

    def _sum_rule(self) -> tuple[Array, Array]:
        """All but a negligible share of the support, and its masses, along a first axis."""
        if is_traced(self):
            raise ModelError(
                "The moments of a truncated count need parameters that are not traced."
            )
        first, last = self.icdf(1e-15), self.icdf(1 - 1e-15)
        length = np.max(last - first) + 1
        if length * np.size(first) > _MOST_TERMS:
            raise ModelError(f"The moments of {self} need over {_MOST_TERMS:,} terms. Use draws.")
        values = first + ops.with_axes(np.arange(length), len(self.batch_shape))
        return values, np.exp(self.log_prob(values))


def _log_between(start: Tails, end: Tails) -> Array:
    """The log of the mass between two points, from whichever tails are smaller."""
    from_below = end[0] < start[1]
    larger, smaller = (
        ops.where(from_below, end[0], start[1]),
        ops.where(from_below, start[0], end[1]),
    )
    ratio = ops.where(larger > -math.inf, smaller - larger, 0.0)
    return larger + ops.log_complement(ops.minimum(ratio, 0.0))


class Ordered(Distribution):
    """The sorted values of `base`, which is a continuous distribution with `.iid(n)`.

    Its density is n! times that of `base`, on increasing vectors.
    """

    def __init__(self, base: Distribution) -> None:
        require_distribution("Ordered's base", base)._require_scalar("an ordered form")
        shared = np.broadcast_shapes(*base._batch_shapes())[-1:] in ((), (1,))
        if base.is_discrete or not base.batch_shape or not shared:
            raise ModelError(
                f"Ordered's base is {base}; it must be continuous, with identical entries along "
                "its last axis, as in Normal(0, 2).iid(3). Unequal entries have no known "
                "normaliser: use Flat(constraints.ordered, n) and add their density as a term."
            )
        super().__init__(base=base)

    @property
    def support(self) -> Constraint:
        entries = self.base.support
        if entries is real:
            return ordered
        return positive_ordered if entries in (positive, nonnegative) else OrderedWithin(entries)

    @property
    def event_shape(self) -> Shape:
        return self.base.batch_shape[-1:]

    def _batch_shapes(self) -> list[Shape]:
        return [self.base.batch_shape[:-1]]

    def _log_density(self, value: Array) -> Array:
        terms = self.base.unchecked_log_prob(value)
        return terms.sum(axis=-1) + math.lgamma(self.event_shape[0] + 1)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.sort(self.base._valid_draws(key, shape + self.event_shape), axis=-1)
