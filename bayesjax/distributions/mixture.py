"""Finite mixtures, with the label summed out."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array
from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution, require_distribution
from bayesjax.distributions.choices import Categorical
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.scalar_sets import Constraint, Integers, between
from bayesjax.distributions.shaped_sets import CountVectors
from bayesjax.distributions.tails import Tails
from bayesjax.distributions.uniform_draws import split
from bayesjax.errors import ModelError
from bayesjax.numerics.logs import log_sum

# XLA does not vectorise over a last axis this short, so such components are taken one by one.
_FEW_COMPONENTS = 4


class Mixture(Distribution):
    """One of `components`, chosen with `weights`: probabilities, or a Categorical.

    `components` is a list of distributions, or one whose last batch axis runs over them.
    """

    def __init__(self, weights: Any, components: Distribution | Sequence[Distribution]) -> None:
        label = weights if isinstance(weights, Categorical) else Categorical(weights)
        if isinstance(components, list | tuple):
            components = tuple(require_distribution("A component", part) for part in components)
            count: Any = len(components)
            if len(set(map(_kind, components))) > 1:
                raise ModelError(
                    f"Mixture's components are {components}; they must be all discrete or all "
                    "continuous, and any vectors or matrices must have one shape and one support."
                )
        else:
            components = require_distribution("Mixture's components", components)
            count = components.batch_shape[-1] if components.batch_shape else "no batch of"
        if count != label.num_categories:
            raise ModelError(
                f"Mixture has {label.num_categories} weights and {count} components. Give a list "
                "with one for each weight, or one distribution whose last batch axis is that long."
            )
        super().__init__(label=label, components=components)
        if self.event_shape and self.is_discrete:
            self._require_one_total()

    @property
    def weights(self) -> Array:
        return self.label.probs

    @property
    def support(self) -> Constraint:
        """The smallest interval that holds every component."""
        supports = [part.support for part in self._groups]
        if isinstance(supports[0], CountVectors):
            return CountVectors(self._extreme([supports[0].total_count], "max", math.inf))
        if self.event_shape or self._shares_support:
            return supports[0]
        lows, highs = [part.low for part in supports], [part.high for part in supports]
        low, high = self._extreme(lows, "min", -math.inf), self._extreme(highs, "max", math.inf)
        return Integers(low, high) if supports[0].is_discrete else between(low, high, closed=True)

    @property
    def event_shape(self) -> Shape:
        return self._groups[0].event_shape

    def responsibilities(self, value: Any) -> Array:
        """The probability of each component given `value`, along a last axis."""
        value = self._value(value)
        terms = self._each(lambda part, x: part.log_prob(x), value) + self.label.logits
        return ops.exp(terms - log_sum(terms)[..., None])

    @property
    def _is_list(self) -> bool:
        return isinstance(self.components, tuple)

    @property
    def _groups(self) -> tuple[Distribution, ...]:
        return self.components if self._is_list else (self.components,)

    @property
    def _shares_support(self) -> bool:
        """Fixed sets are single objects, while those with parameters are built on request."""
        support = self._groups[0].support
        return all(part.support is support for part in self._groups)

    @property
    def _can_pick(self) -> bool:
        part = self.components
        return not self._is_list and all(
            name in part.domains and not part.domains[name].ndim for name in part.parameters
        )

    def _require_one_total(self) -> None:
        first, *others = (part.total_count for part in self._groups)
        varies = not self._is_list and np.shape(first)[-1:] not in ((), (1,))
        if varies or any(not ops.in_jax(first, x) and np.any(first != x) for x in others):
            raise ModelError("The components of a Mixture of counts must share their total_count.")

    def _pick(self, label: Array) -> Distribution:
        """The components that `label` names, as one distribution."""
        picked = copy.copy(self.components)
        picked._sizes, picked._given = (), picked.parameters
        for name, table in picked.parameters.items():
            if np.ndim(table):
                index = 0 if table.shape[-1] == 1 else label
                is_fixed = isinstance(index, int)
                picked._given[name] = table[..., index] if is_fixed else ops.pick(table, index)
        return picked

    def _extreme(self, bounds: list[Array], which: str, endless: float) -> Array:
        if any(ops.is_constant(bound, endless) for bound in bounds):
            return endless
        if self._is_list:
            return functools.reduce(ops.minimum if which == "min" else ops.maximum, bounds)
        return getattr(bounds[0], which)(axis=-1) if np.ndim(bounds[0]) else bounds[0]

    def _each(self, function: Callable, value: Array) -> Array:
        """function(component, value), with the components along a last axis."""
        if self._is_list:
            return _stack([function(part, value) for part in self.components], -1)
        if np.ndim(value):
            value = value[..., None, *[slice(None)] * len(self.event_shape)]
        return function(self.components, value)

    def _batch_shapes(self) -> list[Shape]:
        end = None if self._is_list else -1
        return [self.label.batch_shape, *(part.batch_shape[:end] for part in self._groups)]

    def _log_density(self, value: Array) -> Array:
        is_inside, count = self._shares_support, self.label.num_categories
        density = Distribution.unchecked_log_prob if is_inside else Distribution.log_prob
        log_weights = self.label.logits
        if self._is_list or (self._can_pick and count <= _FEW_COMPONENTS):
            parts = self.components if self._is_list else map(self._pick, range(count))
            terms = [density(part, value) + log_weights[..., k] for k, part in enumerate(parts)]
            return self.label._void_invalid(ops.log_sum_of(terms))
        return self.label._void_invalid(log_sum(self._each(density, value) + log_weights))

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        label_key, *keys = split(key, 1 + len(self._groups))
        label = self.label._valid_draws(label_key, shape)
        chosen = ops.with_axes(label, len(self.event_shape))
        if self._is_list:
            draws = self.components[0]._valid_draws(keys[0], shape)
            for k, part in enumerate(self.components[1:], 1):
                draws = jnp.where(chosen == k, part._valid_draws(keys[k], shape), draws)
        elif self._can_pick:
            draws = self._pick(label)._valid_draws(keys[0], shape)
        else:
            every = self.components._valid_draws(keys[0], (*shape, self.label.num_categories))
            draws = ops.pick(jnp.moveaxis(every, len(shape), -1), chosen)
        return ops.void_unless(chosen >= 0, draws)

    def _moments(self) -> tuple[Array, Array]:
        axis = -1 - len(self.event_shape)
        means, variances = (
            [getattr(part, name) for part in self._groups] for name in ("mean", "variance")
        )
        mean, variance = (_stack(x, axis) if self._is_list else x[0] for x in (means, variances))
        weights = ops.with_axes(self.weights, len(self.event_shape))
        centre = ops.count_times(weights, mean).sum(axis=axis, keepdims=True)
        spread = ops.count_times(weights, variance + (mean - centre) ** 2)
        return centre.squeeze(axis), spread.sum(axis=axis)

    def _log_tails(self, value: Array) -> Tails:
        below, above = (
            log_sum(self._each(tail, value) + self.label.logits)
            for tail in (Distribution.log_cdf, Distribution.log_survival)
        )
        return below, above


def _kind(component: Distribution) -> tuple:
    """What components must have in common."""
    shape = component.event_shape
    return component.is_discrete, shape, type(component.support) if shape else None


def _stack(parts: list[Array], axis: int) -> Array:
    xp = ops.namespace_of(*parts)
    return xp.stack(xp.broadcast_arrays(*parts), axis=axis)
