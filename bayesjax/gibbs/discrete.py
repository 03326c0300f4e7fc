"""The blocks that update a discrete variable, all the elements of a turn at once."""

import abc
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arrays import Array
from bayesjax.errors import ModelError
from bayesjax.gibbs.point import Point
from bayesjax.gibbs.structure import Structure, shape_of, size_of
from bayesjax.gibbs.turns import find_turns
from bayesjax.kernels.base import pytree_dataclass, static
from bayesjax.kernels.blocks import Block, Outcome, block_fields
from bayesjax.kernels.finite import choose_value
from bayesjax.models.lifted import Lifted
from bayesjax.models.sites import Site

# A support is tried in full if it is short, or else if that takes no more multiply-adds than this.
ALWAYS_ENUMERATED, MAX_ENUMERATED, _MAX_ENUMERATION_WORK = 32, 4096, 1e8
MAX_TURNS = 5000
_MAX_UNROLLED, _WORK_PER_BATCH = 6, 2**24
_DEVIATIONS_PER_BRACKET, _BRACKET_WITHOUT_VARIANCE, _MAX_SHRINKS = 8, 1000.0, 200

Heights = Callable[[jax.Array], jax.Array]


@pytree_dataclass
class InTurns(Block):
    terms: Lifted
    turns: Array
    num_turns: int = static()
    is_held: Array
    """Warm-up sets it to let the other variables follow a value of its choice."""

    @property
    def is_discrete(self) -> bool:
        return True

    def update(self, joint: Any, position: jax.Array, known: Array, noise: Any) -> Outcome:
        def take_turn(turn: Any, value: jax.Array) -> jax.Array:
            is_due = np.True_ if self.num_turns == 1 else self.turns == turn

            def heights(candidate: jax.Array) -> jax.Array:
                return self.terms(position, candidate, turn)

            new = self.redraw(heights, position, value, is_due, turn, noise)
            return jnp.where(self.is_held, value, new)

        value = self.place.get(position)
        if self.num_turns == 1:
            return Outcome(self.place.put(position, take_turn(np.int32(0), value)))
        value = lax.fori_loop(np.int32(0), np.int32(self.num_turns), take_turn, value)
        return Outcome(self.place.put(position, value))

    @abc.abstractmethod
    def redraw(
        self, heights: Heights, x: jax.Array, value: jax.Array, is_due: Array, turn: Any, noise: Any
    ) -> jax.Array:
        """`value` with the elements that are due moved, under their conditional log densities."""


@pytree_dataclass
class Enumerated(InTurns):
    """Exact draws among the `width` whole numbers from `low`."""

    low: Array
    """None for zero, which lets XLA fold each candidate into its terms."""
    width: int = static()
    batch: int = static()

    def noise(self, position: jax.Array, key: jax.Array) -> jax.Array:
        return streams.uniform(key, 0, self.turns.shape, position.dtype)

    def redraw(
        self, heights: Heights, x: jax.Array, value: jax.Array, is_due: Array, turn: Any, noise: Any
    ) -> jax.Array:
        def at(offset: Any) -> jax.Array:
            candidate = jnp.broadcast_to(
                offset + (0 if self.low is None else self.low), value.shape
            )
            return candidate if self.num_turns == 1 else jnp.where(is_due, candidate, value)

        offsets = np.arange(self.width, dtype=value.dtype)
        if self.width <= _MAX_UNROLLED:
            rows: Any = [heights(at(offset)) for offset in offsets]
        else:
            rows = lax.map(lambda offset: heights(at(offset)), offsets, batch_size=self.batch)
        chosen, _, is_found = choose_value(rows, jnp.asarray(offsets)[:, None], noise)
        return jnp.where(is_found, at(chosen), value)


@pytree_dataclass
class IntegerSlice(InTurns):
    """Slice sampling by shrinkage (Neal 2003), of a density that is constant between integers."""

    brackets: Lifted
    """The width of each element's first bracket. It must not depend on the variable itself."""
    vector_size: int = static()
    """For vectors of counts, whose total each move keeps. Otherwise zero."""

    def noise(self, position: jax.Array, key: jax.Array) -> jax.Array:
        return key

    def redraw(
        self, heights: Heights, x: jax.Array, value: jax.Array, is_due: Array, turn: Any, noise: Any
    ) -> jax.Array:
        key, width = streams.fold(noise, turn), self.brackets(x)
        uniform = functools.partial(streams.uniform, key, shape=value.shape, dtype=value.dtype)
        level, here = heights(value) + jnp.log(uniform(0)), uniform(1)

        def moved(steps: jax.Array) -> jax.Array:
            if not self.vector_size:
                return value + steps
            distance = 1 + (uniform(2)[0] * (self.vector_size - 1)).astype(np.int32)
            return (
                value + steps - jnp.roll(steps.reshape(-1, self.vector_size), distance, 1).ravel()
            )

        def shrink(state: tuple) -> tuple:
            trip, left, right, steps, is_open = state
            tried = left + (right - left) * uniform(trip + 4)
            steps = jnp.where(is_open, jnp.floor(tried), steps)
            is_open &= ~(heights(moved(steps)) > level) & (steps != 0)
            left, right = (
                jnp.where(tried < here, tried, left),
                jnp.where(tried < here, right, tried),
            )
            return trip + 1, left, right, steps, is_open

        left = here - width * uniform(3)
        is_open = jnp.broadcast_to(is_due, value.shape)
        start = np.int32(0), left, left + width, jnp.zeros_like(value), is_open
        *_, steps, is_open = lax.while_loop(
            lambda state: state[-1].any() & (state[0] < _MAX_SHRINKS), shrink, start
        )
        return moved(jnp.where(is_open, 0, steps))


def discrete_block(structure: Structure, site: Site) -> tuple[Block, str]:
    """The update of a discrete variable, and what to call it."""
    (low, high), target = structure.bounds(site), structure.target
    if site.event_shape and high is None:
        raise ModelError(
            f"The total count of '{site.name}' depends on another variable, and the two cannot be "
            "updated in turn. Write the counts as independent Poisson variables, or fix the total."
        )
    turns = find_turns(structure, site)
    if turns.num_turns > MAX_TURNS:
        raise ModelError(
            f"The {turns.num_turns:,} elements of '{site.block}' may depend on one another, so "
            f"each needs a pass over the model, and the limit is {MAX_TURNS:,}. Leave the terms "
            "of a Factor unsummed, or sum the variable out with dist.Mixture or bj.exact."
        )
    fields = (*block_fields(site.slice, site.block), *turns, np.False_)
    width = np.inf if low is None or high is None or site.event_shape else np.max(high - low) + 1
    if site.constraint is None and ALWAYS_ENUMERATED < width < np.inf:
        # Bounds from other data then seldom need another program.
        width = 2 ** np.ceil(np.log2(width))
    work = max(turns.terms.program.work, 1)
    affordable = min(MAX_ENUMERATED, _MAX_ENUMERATION_WORK / (work * turns.num_turns))
    if width <= max(ALWAYS_ENUMERATED, affordable):
        lows = np.broadcast_to(low, shape_of(site)).ravel().astype(target.dtype)
        batch = int(np.clip(_WORK_PER_BATCH // work, 1, width))
        block = Enumerated(*fields, lows if lows.any() else None, int(width), batch)
        return block, f"enumeration{turns.description}"
    brackets = target.lift(functools.partial(_brackets, structure, site), target.points[0])
    size = site.event_shape[0] if site.event_shape else 0
    return IntegerSlice(*fields, brackets, size), f"integer slice{turns.description}"


def holding_discrete(sweep: Any) -> Any:
    """The same program as `sweep`, but one that moves only the continuous variables."""
    blocks = (replace(b, is_held=np.True_) if isinstance(b, InTurns) else b for b in sweep.blocks)
    return sweep.replace(blocks=tuple(blocks))


def _brackets(structure: Structure, site: Site, data: Any, x: jax.Array) -> jax.Array:
    try:
        variance = Point.at(structure.joint, data, x).distributions[site.name].variance
    except (ModelError, NotImplementedError):
        variance = np.inf
    width = _DEVIATIONS_PER_BRACKET * (1 + jnp.sqrt(jnp.broadcast_to(variance, site.shape))).ravel()
    width = width[data[site.name].order[: size_of(site)]] if site.num_imputed else width
    return jnp.where(jnp.isfinite(width), width, _BRACKET_WITHOUT_VARIANCE)
