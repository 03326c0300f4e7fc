"""The Gibbs block that finds its conditional by trying every value of a finite support."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.arguments import function
from bayesjax.kernels.base import LogDensity, evaluate, float_width, pytree_dataclass
from bayesjax.kernels.blocks import Block, Outcome, block_fields
from bayesjax.kernels.metropolis import MoveInfo, conform

# Values are tried side by side in batches of this many, which bounds the memory.
_BATCH = 128
# Up to this many values, sums that are written out fuse into one pass over the elements.
_MAX_UNROLLED = 12


def choose_value(log_weights: Any, values: jax.Array, uniform: Array) -> tuple[Array, Array, Array]:
    """A draw along the first axis, its log weight, and whether any value had weight."""
    is_short = len(log_weights) <= _MAX_UNROLLED
    if is_short:
        rows = [jnp.where(jnp.isfinite(row), row, -np.inf) for row in log_weights]
        top = [*itertools.accumulate(rows, jnp.maximum)][-1]
        totals = [*itertools.accumulate(jnp.exp(row - top) for row in rows)]
        value, chosen = values[0], rows[0]
        for index in range(1, len(rows)):
            is_past = totals[index - 1] < uniform * totals[-1]
            value, chosen = (
                jnp.where(is_past, values[index], value),
                jnp.where(is_past, rows[index], chosen),
            )
    else:
        table = jnp.where(jnp.isfinite(log_weights), log_weights, -np.inf)
        running = jnp.cumsum(jnp.exp(table - table.max(axis=0)), axis=0)
        picked = jnp.sum(running[:-1] < uniform * running[-1], axis=0)[None]
        value, chosen = (jnp.take_along_axis(a, picked, axis=0)[0] for a in (values, table))
    return value, chosen, jnp.isfinite(chosen)


def _at_each(function: Callable[[jax.Array], jax.Array], values: jax.Array) -> jax.Array:
    if len(values) <= _BATCH:
        return jax.vmap(function)(values)
    return lax.map(function, values, batch_size=_BATCH)


@pytree_dataclass
class Enumeration(Block):
    support: Array
    logdensity: LogDensity | None
    terms: Callable[[PyTree], jax.Array] | None

    @property
    def uses_joint(self) -> bool:
        return self.logdensity is None and self.terms is None

    @property
    def is_discrete(self) -> bool:
        return True

    def blank_info(self, joint: LogDensity, position: PyTree) -> MoveInfo:
        return MoveInfo.blank(float_width(position))

    def noise(self, position: PyTree, key: jax.Array) -> jax.Array:
        return streams.uniform(key, 0, self._current(position).shape, float_width(position))

    def update(self, joint: LogDensity, position: PyTree, known: Array, noise: Array) -> Outcome:
        old, dtype = self._current(position), float_width(position)
        values, log_density = self._values(old), None
        if self.terms is None:
            density = joint if self.logdensity is None else self.logdensity
            new, log_density, found = self._one_by_one(density, position, values, noise)
        else:
            log_weights = _at_each(lambda value: self._terms_at(position, value), values)
            new, _, found = choose_value(log_weights.astype(dtype), values, noise)
            new = jnp.where(found, new, old)
        count = np.int32(len(values) * (old.size if self.terms is None else 1))
        info = MoveInfo(np.ones((), dtype), jnp.any(new != old), count, ~found.all(), np.False_)
        return Outcome(
            self.place.put(position, new), log_density if self.uses_joint else None, info
        )

    def _one_by_one(
        self, density: LogDensity, position: PyTree, values: jax.Array, uniforms: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        old = self._current(position)
        elements = jnp.arange(old.size).reshape(old.shape)

        def draw_element(current: jax.Array, inputs: Any) -> Any:
            element, options, uniform = inputs

            def with_value(value: jax.Array) -> jax.Array:
                return jnp.where(elements == element, value, current)

            heights = _at_each(
                lambda value: evaluate(density, self.place.put(position, with_value(value))),
                options,
            )
            value, height, found = choose_value(heights, options, uniform)
            return jnp.where(found, with_value(value), current), (height, found)

        inputs = elements.ravel(), values.reshape(len(values), -1).T, uniforms.ravel()
        new, (heights, found) = lax.scan(draw_element, old, inputs, unroll=old.size == 1)
        return new, heights[-1], found

    def _terms_at(self, position: PyTree, value: jax.Array) -> jax.Array:
        terms = jnp.asarray(self.terms(self.place.put(position, value)))  # type: ignore[misc]
        if terms.shape != value.shape:
            raise ModelError(
                f"The terms of {self.name!r} have shape {terms.shape}, and the block has shape "
                f"{value.shape}. Return one log term for each element, without summing them."
            )
        return terms

    def _current(self, position: PyTree) -> jax.Array:
        value = self.place.get(position)
        if not isinstance(value, jax.Array):
            raise ModelError(f"The block {self.name!r} must be one array to be enumerated.")
        return value

    def _values(self, like: jax.Array) -> jax.Array:
        """The support with the axes (value, *element)."""
        support = jnp.asarray(self.support)
        if support.shape[1:] not in ((), like.shape):
            raise ModelError(
                f"The support of {self.name!r} has shape {support.shape}. List numbers, or "
                f"arrays of the block's shape, {like.shape}."
            )
        support = support.reshape(support.shape + (1,) * (1 + like.ndim - support.ndim))
        support = conform(f"The support of {self.name!r}", support, support.astype(like.dtype))
        return jnp.broadcast_to(support, (len(support), *like.shape))


def enumeration(
    where: Any,
    support: Any,
    *,
    terms: Callable[[PyTree], jax.Array] | None = None,
    logdensity: LogDensity | None = None,
    name: str | None = None,
) -> Enumeration:
    """A Gibbs block of discrete elements, each drawn exactly by trying all its values.

    Elements take turns, at one evaluation for each element and value.

    Args:
        where: As for `conditional`, and so is `name`. The block must be one array.
        support: The distinct values that an element can take, such as `range(1, 6)`.
        terms: For elements that are independent given the rest, `terms(position)` returns an
            array like the block, where each entry sums the log terms in which that element
            appears. All are then drawn at once, at one evaluation for each value.
        logdensity: As for `block`.
    """
    if not isinstance(support, jax.core.Tracer):
        values = np.asarray(support)
        is_valid = values.ndim and len(values) and values.dtype.kind in "biuf"
        if not is_valid or np.any((ordered := np.sort(values, axis=0))[1:] == ordered[:-1]):
            raise ModelError(f"support is {support!r}; list at least one number, and none twice.")
        support = values
    if terms is not None and logdensity is not None:
        raise ModelError("An enumeration takes terms or logdensity, and got both. Leave one out.")
    return Enumeration(
        *block_fields(where, name),
        support,
        None if logdensity is None else function("logdensity", logdensity),
        None if terms is None else function("terms", terms),
    )
