"""What one site, the reader, adds to the sufficient statistics of a variable that it reads.

Each function assumes a form that `conjugacy` has proved. Sums by element are then the transposed
derivative of the reader's parameter, whatever indexing lies between the two. Shared factors stay
outside the sums, so that a sum of data alone can be taken once.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import distributions as dist
from bayesjax.distributions import ops
from bayesjax.gibbs.point import Point

Pair = tuple[jax.Array, jax.Array]


class Rate(NamedTuple):
    """A density ∝ t^count exp(-exposure t), where t = parameter ** exponent."""

    parameter: str
    exponent: float
    amounts: Callable[[Any, jax.Array], tuple[Any, Any]]
    """The count and the exposure, from the distribution and its value."""


RATES: dict[Any, Rate] = {
    dist.Poisson: Rate("rate", 1, lambda _, y: (y, 1.0)),
    dist.Exponential: Rate("rate", 1, lambda _, y: (1.0, y)),
    dist.Gamma: Rate("rate", 1, lambda law, y: (law.concentration, y)),
    dist.InverseGamma: Rate("rate", 1, lambda law, y: (law.concentration, 1 / y)),
    dist.Normal: Rate("scale", -2, lambda law, y: (0.5, (y - law.loc) ** 2 / 2)),
    dist.LogNormal: Rate("scale", -2, lambda law, y: (0.5, (jnp.log(y) - law.loc) ** 2 / 2)),
    dist.HalfNormal: Rate("scale", -2, lambda _, y: (0.5, y**2 / 2)),
}
LOCATIONS = (dist.Normal, dist.LogNormal, dist.MultivariateNormal)
TRIALS = (dist.Bernoulli, dist.Binomial)
CATEGORIES = (dist.Categorical, dist.Multinomial)
FAMILIES = (*RATES, *LOCATIONS, *TRIALS, *CATEGORIES)


def of_rate(point: Point, name: str, reader: str, power: float, exposure: Any = None) -> Pair:
    """Counts and exposures, where the parameter is a multiple of element ** power."""
    site, law = point.joint.site[reader], point.distributions[reader]
    rate = RATES[site.family]
    unit, pull = _linearised(point, name, reader, rate.parameter, 1.0)
    counts, exposures = (
        _sum_to(point.where_seen(reader, amounts), unit.shape)
        for amounts in rate.amounts(law, point.value(reader))
    )
    exposures = exposures if exposure is None else exposure.reshape(unit.shape)
    # The derivative is power * unit, and dividing by that leaves plain sums.
    inverse = jnp.where(unit == 0, 0, 1 / unit)
    scaled = exposures if rate.exponent == 1 else exposures * inverse * inverse * inverse
    return pull(counts * inverse) / power, pull(scaled) / power


def of_trials(point: Point, name: str, reader: str) -> Pair:
    """Successes and failures."""
    probs, pull = _linearised(point, name, reader, "probs", 0.5)
    total, y = point.distributions[reader].parameters.get("total_count", 1.0), point.value(reader)
    successes, failures = (
        pull(_sum_to(point.where_seen(reader, x), probs.shape)) for x in (y, total - y)
    )
    return successes, failures


def of_categories(point: Point, name: str, reader: str) -> tuple[jax.Array]:
    """The count in each category."""
    site, y = point.joint.site[reader], point.value(reader)
    probs, pull = _linearised(point, name, reader, "probs", 1 / point.value(name).shape[-1])
    if site.family is dist.Multinomial:
        return (pull(_sum_to(point.where_seen(reader, y), probs.shape)),)
    _, tally = jax.vjp(lambda table: ops.pick(table, y), probs)
    return (pull(*tally(point.where_seen(reader, 1.0))),)


def of_mean(point: Point, name: str, reader: str, scale: Any = None) -> Pair:
    """Precisions and weighted sums, where each entry's location reads one element."""
    zeros = jnp.zeros_like(point.value(name))
    scale = point.distributions[reader].scale if scale is None else scale
    shared, weights = _weights(point, reader, scale)

    def locations(value: jax.Array) -> jax.Array:
        return location(point, {name: value}, reader)

    offsets, pull = jax.vjp(locations, zeros)
    _, slopes = jax.jvp(locations, (zeros,), (jnp.ones_like(zeros),))
    (precision,), (weighted_sum,) = (
        pull(weights * slopes),
        pull(weights * errors(point, reader, offsets)),
    )
    return shared * precision, shared * weighted_sum


def of_coefficients(point: Point, names: list[str], reader: str) -> Pair:
    """The precision matrix and weighted sum of all elements of `names`, as one vector."""
    shapes = [point.joint.site[name].shape for name in names]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    size, law = int(ends[-1]), point.distributions[reader]

    def locations(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
        parts = zip(names, jnp.split(vector, ends[:-1]), shapes, strict=True)
        result = location(point, {name: x.reshape(shape) for name, x, shape in parts}, reader)
        return result, result

    design, offsets = jax.jacfwd(locations, has_aux=True)(jnp.zeros(size, point.dtype))
    if isinstance(law, dist.MultivariateNormal):
        seen = point.where_seen(reader, 1.0)[..., None]
        shared, weighted = 1.0, jnp.asarray(law.precision_matrix) @ (seen * design)
    else:
        shared, weights = _weights(point, reader, law.scale)
        weighted = weights[..., None] * design
    design, weighted = design.reshape(-1, size), weighted.reshape(-1, size)
    gaps = errors(point, reader, offsets).ravel()
    return shared * (design.T @ weighted), shared * (gaps @ weighted)


def location(point: Point, changes: dict[str, jax.Array], reader: str) -> jax.Array:
    """Of each entry of `reader`, if some variables had other values."""
    loc = jnp.asarray(point.given(changes, reader).loc, point.dtype)
    return jnp.broadcast_to(loc, point.joint.site[reader].shape)


def errors(point: Point, reader: str, locations: jax.Array) -> jax.Array:
    """The distance of each entry that is seen from its location."""
    y = point.value(reader)
    y = jnp.log(y) if point.joint.site[reader].family is dist.LogNormal else y
    return point.where_seen(reader, y - locations)


def _weights(point: Point, reader: str, scale: Any) -> tuple[Any, jax.Array]:
    """1 / scale², as a factor that all entries share and one for each."""
    precision = 1 / jnp.square(jnp.asarray(scale, point.dtype))
    if precision.size == 1:
        return precision.reshape(()), point.where_seen(reader, 1.0)
    return 1.0, point.where_seen(reader, precision)


def _linearised(
    point: Point, name: str, reader: str, parameter: str, at: float
) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    def read(value: jax.Array) -> jax.Array:
        return jnp.asarray(point.given({name: value}, reader).parameters[parameter], point.dtype)

    result, pull = jax.vjp(read, jnp.full(point.joint.site[name].shape, at, point.dtype))
    return result, lambda amounts: pull(amounts)[0]


def _sum_to(amounts: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    padded = (1,) * (amounts.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size != amounts.shape[axis]]
    return (amounts.sum(axis=axes) if axes else amounts).reshape(shape)
