"""Monte Carlo integration, plain or with importance weights, in constant memory."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, PyTree
from bayesjax.diagnostics.judged import JudgedLazily, warn_if_untrusted
from bayesjax.diagnostics.problems import Problem
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.models.staging import Sizes, Stage, batch_size
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.direct import lift_simulation
from bayesjax.montecarlo.inputs import key_argument, unwrap_key
from bayesjax.montecarlo.proposals import is_model, propose

# With an infinite variance, a few draws hold most of the squares however many are taken.
_MIN_SUPPORT = 10


@pytree_dataclass
class Estimate(JudgedLazily):
    """An expectation with its Monte Carlo error. Each has the shape of the integrand's value.

    Attributes:
        support: The effective number of draws behind the standard error (Owen 2013, chapter 9):
            (Σd²)² / Σd⁴ for deviations d. It is 0 if every term was zero.
    """

    value: Array
    standard_error: Array
    support: Array

    def _problems(self) -> Iterator[Problem]:
        if not np.all(np.isfinite(self.value)):
            yield Problem(
                "The integrand or its weight is NaN or infinite at some draws. Look for the log "
                "of a negative number, an overflow, or missing data."
            )
        elif np.min(self.support) == 0:
            yield Problem(
                "The integrand was zero at every draw, so the error is unknown. For a rare "
                "event, give a proposal that makes it common."
            )
        elif np.min(self.support) < _MIN_SUPPORT:
            yield Problem(
                f"The standard error rests on about {np.min(self.support):.1f} draws, so the "
                "variance is infinite or its main part unseen. Raise num_draws, or give a "
                "proposal with more mass where the integrand times the density is large."
            )

    def __repr__(self) -> str:
        return f"Estimate: {self.value} ± {self.standard_error}"


def integrate(
    function: Callable[[PyTree], Any],
    distribution: Any,
    *,
    num_draws: int = 100_000,
    proposal: Any = None,
    data: Any = None,
    key: Any = 0,
) -> Estimate:
    """The mean of `function` under `distribution`, without bias, and its standard error.

    Args:
        function: A JAX function of one draw, which returns a number or an array.
        distribution: A distribution, a dict of independent ones, or a `Model`, which is simulated.
            With a proposal it may be a log density, which must then be normalised.
        proposal: Draw from this, and weight by the ratio of densities: plain importance sampling.
            It must cover every point where `function` times the density is not zero.
        data: For a `Model` or a log density.
    """
    count, words = whole_number("num_draws", num_draws, 2), key_argument(key)
    stage = Stage(data, words, distribution, proposal)
    if proposal is not None:
        if is_model(distribution):
            raise ModelError("A model's density is not normalised. Use `importance` for it.")
        source: Any = propose(stage, distribution, proposal, data, is_prior=False)
        example = laws.example_of(proposal)
    elif hasattr(distribution, "simulate"):
        source = _Simulation(lift_simulation(stage, distribution))
        example = stage.output_shapes(source.simulate)
    else:
        source = _Plain(laws.checked_law("distribution", distribution))
        example = laws.example_of(distribution)
    integrand = lift_integrand(stage, function, example)
    sizes = Sizes((count, batch_size((source, integrand), count)))
    return warn_if_untrusted(stage.run(_integrate, source, integrand, sizes, words))


def lift_integrand(stage: Stage, function: Any, example: PyTree) -> Callable[..., jax.Array]:
    if not callable(function):
        raise ModelError(f"function is {function!r:.60}; it must be a function of one draw.")
    return stage.lift(lambda _, draw: jnp.asarray(function(draw), float), function, example)


@pytree_dataclass
class _Plain:
    law: PyTree

    def draw(self, key: jax.Array, count: int) -> tuple[PyTree, None]:
        return laws.draw_many(self.law, key, count), None


@pytree_dataclass
class _Simulation:
    simulate: Callable[[jax.Array], PyTree]

    def draw(self, key: jax.Array, count: int) -> tuple[PyTree, None]:
        return jax.vmap(self.simulate)(laws.many_keys(key, count)), None


def weighted(weights: jax.Array, values: jax.Array) -> jax.Array:
    """Products along the first axis. A weight of zero hides a value that is not finite."""
    return jax.vmap(lambda weight, value: jnp.where(weight == 0, 0, weight * value))(
        weights, values
    )


def _integrate(source: Any, integrand: Any, sizes: Sizes, words: jax.Array) -> Estimate:
    count, batch = sizes

    def summarise(index: jax.Array) -> tuple[jax.Array, ...]:
        draws, log_ratios = source.draw(streams.fold(unwrap_key(words), index), batch)
        terms = jax.vmap(integrand)(draws)
        terms = terms if log_ratios is None else weighted(jnp.exp(log_ratios), terms)
        size = jnp.minimum(count - index * jnp.asarray(batch, int), batch)
        is_used = (jnp.arange(batch) < size).reshape(-1, *[1] * (terms.ndim - 1))
        mean = jnp.sum(jnp.where(is_used, terms, 0), axis=0) / size
        return size * 1.0, mean, *spread_of(jnp.where(is_used, terms - mean, 0))

    counts, means, scales, squares, fourths = lax.map(summarise, jnp.arange(-(-count // batch)))
    counts = counts.reshape(-1, *[1] * (means.ndim - 1))
    value = jnp.sum(counts * means, axis=0) / count
    scale = jnp.max(jnp.maximum(scales, abs(means - value)), axis=0)
    unit = jnp.where(scale > 0, scale, 1)
    shares, gaps = (scales / unit) ** 2, ((means - value) / unit) ** 2
    add = functools.partial(jnp.sum, axis=0)
    square = add(shares * squares + counts * gaps)
    fourth = add(shares**2 * fourths + counts * gaps**2)
    return estimate(value, scale, square, fourth, count, count * (count - 1.0))


def spread_of(deviations: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The largest deviation and, in that unit, the sums of squares and of fourth powers."""
    scale = jnp.max(abs(deviations), axis=0)
    squares = (deviations * (1 / jnp.where(scale > 0, scale, 1))) ** 2
    return scale, jnp.sum(squares, axis=0), jnp.sum(squares * squares, axis=0)


def estimate(
    value: Array, scale: Array, square: Array, fourth: Array, count: int, divisor: float
) -> Estimate:
    """From what `spread_of` gives. The variance of `value` is the sum of squares over `divisor`."""
    is_constant = scale <= 100 * np.finfo(value.dtype).eps * abs(value)
    support = jnp.where(is_constant, (value != 0) * float(count), square**2 / fourth)
    return Estimate(value, scale * jnp.sqrt(square / divisor), support)
