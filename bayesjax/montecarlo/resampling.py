"""The one resampler, in four schemes (Douc, Cappé and Moulines 2005), for NumPy and JAX.

A scheme says at which slot of the output each particle's copies start, and one pass then fills the
slots. So systematic and stratified resampling need no search and no sort.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, namespace
from bayesjax.errors import ModelError
from bayesjax.models.staging import evaluate
from bayesjax.montecarlo.inputs import as_log_weights, key_argument, unwrap_key

SCHEMES = ("systematic", "stratified", "residual", "multinomial")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Resampler:
    """Chooses `count` particles, each as often on average as its share of the weight says."""

    scheme: str
    count: int

    def __post_init__(self) -> None:
        if not isinstance(self.scheme, str) or self.scheme not in SCHEMES:
            raise ModelError(f"resampling is {self.scheme!r}; choose from {', '.join(SCHEMES)}.")

    @property
    def num_uniforms(self) -> int:
        return 1 if self.scheme == "systematic" else self.count + 1

    def __call__(self, weights: Array, key: jax.Array, stream: Any = 0) -> jax.Array:
        uniforms = streams.uniform(key, stream, (self.num_uniforms,), weights.dtype)
        return self.choose(weights, uniforms)

    def choose(self, weights: Array, uniforms: Array) -> Array:
        """Rising indices, from weights of any sum. A weight of zero is never chosen."""
        xp, count = namespace(weights), self.count
        if self.scheme == "residual":
            expected = weights * (count / xp.sum(weights))
            sure = xp.floor(expected)
            rest = xp.maximum(count - xp.sum(sure), 0).astype(np.int32)
            starts = running_sum(sure) - sure + _count_draws_before(expected - sure, uniforms, rest)
        elif self.scheme == "multinomial":
            starts = _count_draws_before(weights, uniforms, count)
        elif self.scheme == "systematic":
            starts = xp.ceil(count * _share_before(weights) - uniforms[0])
        else:
            position = count * _share_before(weights)
            stratum = position.astype(np.int32)
            starts = stratum + (uniforms[stratum] < position - stratum)
        return _fill(xp.where(weights > 0, starts, count).astype(np.int32), count)


def resample(
    log_weights: Any, *, key: Any = 0, num_draws: int | None = None, resampling: str = "systematic"
) -> Array:
    """Indices into a vector of log weights, in rising order. The weights need no normalising.

    Args:
        log_weights: A vector; -inf is a weight of zero, and is never chosen.
        key: An integer or a JAX key.
        num_draws: By default, as many as there are weights.
        resampling: "systematic", "stratified", "residual" or "multinomial".
    """
    log_weights = as_log_weights("log_weights", log_weights)
    count = len(log_weights) if num_draws is None else whole_number("num_draws", num_draws, 1)
    return evaluate(_resample, Resampler(resampling, count), log_weights, key_argument(key))


def _resample(resampler: Resampler, log_weights: jax.Array, key: jax.Array) -> jax.Array:
    return resampler(jnp.exp(log_weights - jnp.max(log_weights)), unwrap_key(key))


def running_sum(values: Array) -> Array:
    if namespace(values) is np:
        return np.cumsum(values)
    # Added one by one, a million float32 numbers lose their last terms.
    if values.dtype == np.float32 or jax.default_backend() != "cpu":
        return jnp.cumsum(values)
    return _in_sequence(jnp.add, values)


def running_maximum(values: Array) -> Array:
    """Of numbers that are not negative."""
    if namespace(values) is np:
        return np.maximum.accumulate(values)
    is_cpu = jax.default_backend() == "cpu"
    return _in_sequence(jnp.maximum, values) if is_cpu else lax.cummax(values)


def _in_sequence(combine: Any, values: jax.Array) -> jax.Array:
    """On a CPU a plain loop is several times faster than XLA's cumulative operations."""

    def step(total: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = combine(total, value)
        return total, total

    return lax.scan(step, jnp.zeros((), values.dtype), values)[1]


def _share_before(weights: Array) -> Array:
    xp, totals = namespace(weights), running_sum(weights)
    return xp.minimum((totals - weights) / xp.where(totals[-1] > 0, totals[-1], 1), 1)


def _count_draws_before(weights: Array, uniforms: Array, count: Any) -> Array:
    """Of `count` independent draws, how many fall before each particle."""
    xp = namespace(weights)
    # Running sums of exponential numbers, over their total, are uniform numbers ready sorted.
    points = running_sum(-xp.log1p(-uniforms))
    return xp.minimum(xp.searchsorted(points, _share_before(weights) * points[count]), count)


def _fill(starts: Array, count: int) -> Array:
    """Each slot gets the last particle to start at or before it, so rounding leaves no gap."""
    particles = namespace(starts).arange(len(starts), dtype=np.int32)
    if namespace(starts) is np:
        marks = np.zeros(count + 1, np.int32)
        np.maximum.at(marks, np.clip(starts, 0, count), particles)
        return running_maximum(marks[:count])
    places = jnp.maximum(starts, 0)
    return running_maximum(jnp.zeros(count, np.int32).at[places].max(particles, mode="drop"))
