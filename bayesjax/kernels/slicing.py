"""Slice sampling: along each coordinate in turn, or around an ellipse of a Gaussian prior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from bayesjax import streams
from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, PyTree
from bayesjax.kernels.accept import select
from bayesjax.kernels.arguments import function, per_coordinate, require_fit
from bayesjax.kernels.base import (
    Kernel,
    LogDensity,
    State,
    as_arrays,
    count_coordinates,
    evaluate,
    pytree_dataclass,
)
from bayesjax.kernels.gaussian import Gaussian, gaussian
from bayesjax.kernels.metropolis import MoveInfo
from bayesjax.numerics import series

# Enough to narrow a bracket by 1e20. A chain that runs out stays put, which is exact too.
_MAX_SHRINKS = 100

Line = Callable[[jax.Array], jax.Array]


class Search(NamedTuple):
    """A bracket of offsets about the current point, and the last offset tried in it."""

    low: Array
    high: Array
    offset: Array
    height: Array
    found: Array
    num_steps: Array
    out_of_support: Array
    hit_pole: Array


def _is_above(height: jax.Array, level: jax.Array) -> jax.Array:
    return jnp.isfinite(height) & (height > level)


def shrink(line: Line, level: jax.Array, low: jax.Array, high: jax.Array, key: jax.Array) -> Search:
    """Tries uniform offsets until `line` is above `level`, narrowing the bracket towards zero."""

    def attempt(search: Search) -> Search:
        low, high = search.low, search.high
        offset = low + (high - low) * streams.uniform(key, search.num_steps, (), level.dtype)
        height = line(offset)
        return Search(
            jnp.where(offset < 0, offset, low),
            jnp.where(offset < 0, high, offset),
            offset,
            height,
            _is_above(height, level),
            search.num_steps + 1,
            search.out_of_support | ~jnp.isfinite(height),
            search.hit_pole | (height == np.inf),
        )

    start = Search(low, high, low, level, np.False_, np.int32(0), np.False_, np.False_)
    return lax.while_loop(lambda s: ~s.found & (s.num_steps < _MAX_SHRINKS), attempt, start)


def step_out(
    line: Line, level: jax.Array, width: jax.Array, max_steps: jax.Array, uniforms: jax.Array
) -> tuple[Array, Array, Array]:
    """A bracket that ends below `level` or at `max_steps` widths, and the evaluations it took."""
    # Dividing the allowance at random is what keeps a bracket that hits it reversible.
    leftwards = jnp.minimum((max_steps * uniforms[1]).astype(np.int32), max_steps - 1)
    ends = width * jnp.stack([-uniforms[0], 1 - uniforms[0]])

    # One loop for both sides, so that the density is compiled once for them.
    def extend(carry: Any) -> Any:
        ends, allowed, count = carry
        is_side = jnp.arange(2) == jnp.where(allowed[0] > 0, 0, 1)
        grows = _is_above(line(jnp.where(is_side[0], ends[0], ends[1])), level)
        ends += jnp.where(is_side & grows, jnp.stack([-width, width]), 0)
        return ends, jnp.where(is_side, jnp.where(grows, allowed - 1, 0), allowed), count + 1

    start = ends, jnp.stack([leftwards, max_steps - 1 - leftwards]), np.int32(0)
    ends, _, count = lax.while_loop(lambda carry: jnp.any(carry[1] > 0), extend, start)
    return ends[0], ends[1], count


def _describe(searches: Search, dtype: Any) -> MoveInfo:
    return MoveInfo(
        jnp.mean(searches.found, dtype=dtype),
        jnp.any(searches.found),
        jnp.sum(searches.num_steps, dtype=np.int32),
        jnp.any(searches.out_of_support),
        jnp.any(searches.hit_pole),
    )


@pytree_dataclass
class Slicing(Kernel):
    """A kernel that needs an unbounded supply of uniform numbers, so that its noise is a key."""

    def init(self, position: PyTree) -> State:
        position = as_arrays(position)
        self.check_fits(count_coordinates(position))
        return self.resume(position, evaluate(self.logdensity, position))

    def check_fits(self, dimension: int) -> None:
        """Refuses tuning that was made for another position."""

    def resume(self, position: PyTree, log_density: jax.Array) -> State:
        return State(as_arrays(position), log_density, None, MoveInfo.blank(log_density.dtype))

    def noise(self, state: State, key: jax.Array) -> jax.Array:
        return key


@pytree_dataclass
class Slice(Slicing):
    width: Array
    max_steps: Array

    def check_fits(self, dimension: int) -> None:
        require_fit("width", self.width, dimension)

    def step(self, state: State, noise: jax.Array) -> State:
        flat, unravel = ravel_pytree(state.position)
        axes, max_steps = jnp.arange(flat.size), jnp.asarray(self.max_steps, np.int32)

        def along(carry: Any, inputs: Any) -> Any:
            (flat, log_density), (axis, width, uniforms) = carry, inputs

            def shifted(offset: jax.Array) -> jax.Array:
                return flat + jnp.where(axes == axis, offset, 0)

            def line(offset: jax.Array) -> jax.Array:
                return evaluate(self.logdensity, unravel(shifted(offset)))

            level = log_density + jnp.log(uniforms[2])
            low, high, count = step_out(line, level, width, max_steps, uniforms)
            search = shrink(line, level, low, high, streams.fold(noise, axis + 1))
            flat = shifted(jnp.where(search.found, search.offset, 0))
            log_density = jnp.where(search.found, search.height, log_density)
            return (flat, log_density), search._replace(num_steps=search.num_steps + count)

        widths = jnp.broadcast_to(jnp.asarray(self.width, flat.dtype), flat.shape)
        inputs = axes, widths, streams.uniform(noise, 0, (flat.size, 3), flat.dtype)
        (flat, log_density), searches = lax.scan(along, (flat, state.log_density), inputs)
        return State(unravel(flat), log_density, None, _describe(searches, flat.dtype))


@pytree_dataclass
class WithPrior:
    """A log likelihood plus the log of a Gaussian prior, without its constant."""

    loglikelihood: LogDensity
    prior: Gaussian

    def __call__(self, position: PyTree) -> jax.Array:
        return evaluate(self.loglikelihood, position) + self.prior.log_kernel(position)


@pytree_dataclass
class EllipticalSlice(Slicing):
    """Slices `logdensity` less the Gaussian, so it is exact for any density it is retargeted to."""

    prior: Gaussian

    def check_fits(self, dimension: int) -> None:
        self.prior.check_fits(dimension)

    def step(self, state: State, noise: jax.Array) -> State:
        flat, unravel = ravel_pytree(state.position)
        fresh = streams.normal(noise, 0, flat.shape, flat.dtype)
        for_level, for_bracket = streams.uniform(noise, 1, (2,), flat.dtype)
        centre, whitened = self.prior.centre(flat.dtype), self.prior.whiten(flat)
        axis = self.prior.colour(fresh)

        def at(turns: jax.Array) -> tuple[PyTree, jax.Array]:
            """The position, and the log of the prior there."""
            # Otherwise XLA works them out again for each coordinate.
            cos, sin = lax.optimization_barrier(series.on_circle(turns))
            position = unravel(centre + (flat - centre) * cos + axis * sin)
            return position, -0.5 * jnp.sum((whitened * cos + fresh * sin) ** 2)

        def line(turns: jax.Array) -> jax.Array:
            position, log_prior = at(turns)
            if isinstance(self.logdensity, WithPrior):
                return evaluate(self.logdensity.loglikelihood, position)
            return evaluate(self.logdensity, position) - log_prior

        level = state.log_density + 0.5 * jnp.sum(whitened**2) + jnp.log(for_level)
        search = shrink(line, level, for_bracket - 1, for_bracket, streams.fold(noise, 2))
        position, log_prior = at(search.offset)
        found = position, search.height + log_prior
        return State(*select(search.found, found, state[:2]), None, _describe(search, flat.dtype))


def slice_sampler(logdensity: LogDensity, width: Any = 1.0, *, max_steps: int = 20) -> Slice:
    """Slice sampling by coordinate, stepping out and shrinking (Neal 2003).

    Preserves `logdensity`, needs no gradient and takes about five evaluations a coordinate.

    Args:
        logdensity: A function of any pytree of floats.
        width: Of the first bracket: a number, or one for each coordinate.
        max_steps: The most widths that a bracket may span.
    """
    return Slice(
        function("logdensity", logdensity),
        per_coordinate("width", width),
        whole_number("max_steps", max_steps, 1),
    )


def elliptical_slice(
    loglikelihood: LogDensity, mean: Any = 0.0, covariance: Any = 1.0
) -> EllipticalSlice:
    """Elliptical slice sampling (Murray, Adams and MacKay 2010), which has nothing to tune.

    Preserves the likelihood times a Gaussian prior. In `gibbs` and after `retarget`, the density
    that it is given is the whole posterior, and the Gaussian only shapes the ellipses.

    Args:
        loglikelihood: A function of any pytree of floats, without the prior.
        mean: Of the prior: a number, a flat vector or a pytree like the position.
        covariance: Of the prior: a matrix over the flattened position, or variances as for `mean`.
    """
    prior = gaussian(mean, covariance)
    return EllipticalSlice(WithPrior(function("loglikelihood", loglikelihood), prior), prior)
