"""Proportions of a whole, and counts in categories."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array
from bayesjax.distributions import count_draws, ops
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.choices import Categories
from bayesjax.distributions.gamma_draws import log_gamma
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import COUNT, POSITIVE_VECTOR, one_of
from bayesjax.distributions.scalar_sets import Constraint
from bayesjax.distributions.shaped_sets import CountVectors, simplex
from bayesjax.distributions.uniform_draws import split


class Dirichlet(Distribution):
    """Proportions whose mean is `concentration`, normalised along its last axis."""

    domains: ClassVar = {"concentration": POSITIVE_VECTOR}

    def __init__(self, concentration: Any) -> None:
        super().__init__(concentration=concentration)

    @property
    def support(self) -> Constraint:
        return simplex

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _log_density(self, value: Array) -> Array:
        a = self.concentration
        constant = ops.gammaln(a.sum(axis=-1)) - ops.gammaln(a).sum(axis=-1)
        return ((a - 1) * ops.log(value)).sum(axis=-1) + constant

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        logs = log_gamma(key, self.concentration, shape + self.event_shape, self._dtype)
        return jnp.maximum(jax.nn.softmax(logs), np.finfo(self._dtype).tiny)

    def _moments(self) -> tuple[Array, Array]:
        total = self.concentration.sum(axis=-1, keepdims=True)
        mean = self.concentration / total
        return mean, mean * (1 - mean) / (total + 1)


class Multinomial(Categories):
    """How many of `total_count` categorical draws fall in each category."""

    def __init__(self, total_count: Any, probs: Any = None, *, logits: Any = None) -> None:
        given = one_of("Multinomial", probs=probs, logits=logits)
        super().__init__(total_count=total_count, **given)

    @property
    def support(self) -> Constraint:
        return CountVectors(self.total_count)

    @property
    def event_shape(self) -> Shape:
        return (self.num_categories,)

    def _log_density(self, value: Array) -> Array:
        return ops.count_times(value, self.logits).sum(axis=-1) + _log_orders(self, value)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return count_draws.multinomial(key, self.total_count, self.probs, shape, self._dtype)

    def _moments(self) -> tuple[Array, Array]:
        mean = ops.with_axes(self.total_count) * self.probs
        return mean, mean * (1 - self.probs)


class DirichletMultinomial(Distribution):
    """Multinomial counts whose probabilities are drawn from Dirichlet(concentration)."""

    domains: ClassVar = {"concentration": POSITIVE_VECTOR, "total_count": COUNT}

    def __init__(self, concentration: Any, total_count: Any) -> None:
        super().__init__(concentration=concentration, total_count=total_count)

    @property
    def support(self) -> Constraint:
        return CountVectors(self.total_count)

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _log_density(self, value: Array) -> Array:
        a = self.concentration
        sequence = ops.log_rising(a, value).sum(axis=-1)
        return (
            sequence - ops.log_rising(a.sum(axis=-1), self.total_count) + _log_orders(self, value)
        )

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        dirichlet_key, counts_key = split(key)
        probs = Dirichlet(self.concentration)._draw(dirichlet_key, shape)
        return count_draws.multinomial(counts_key, self.total_count, probs, shape, self._dtype)

    def _moments(self) -> tuple[Array, Array]:
        mean, variance = Dirichlet(self.concentration)._moments()
        total = ops.with_axes(self.total_count)
        weight = self.concentration.sum(axis=-1, keepdims=True)
        return total * mean, total * variance * (weight + total)


def _log_orders(distribution: Distribution, value: Array) -> Array:
    """The log of the number of sequences with these counts."""
    return ops.gammaln(distribution.total_count + 1) - ops.gammaln(value + 1).sum(axis=-1)
