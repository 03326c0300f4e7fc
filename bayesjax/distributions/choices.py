"""Choices among a few whole numbers. Their draws are integers, ready to index an array."""

import itertools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array
from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.counts import Trials, summed_tails
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import COUNT, LOGITS, PROBABILITIES, WHOLE, one_of, require
from bayesjax.distributions.scalar_sets import Constraint, Integers
from bayesjax.distributions.tails import Tails
from bayesjax.distributions.uniform_draws import open_uniform
from bayesjax.numerics.logs import log_sum

# XLA does not vectorise over a last axis this short, so such categories are taken one by one.
_FEW_CATEGORIES = 8


class Bernoulli(Trials):
    """1 with probability `probs`, or sigmoid(`logits`); otherwise 0."""

    def __init__(self, probs: Any = None, *, logits: Any = None) -> None:
        super().__init__(**one_of("Bernoulli", probs=probs, logits=logits))

    @property
    def support(self) -> Constraint:
        return Integers(0.0, 1.0)

    def _log_density(self, value: Array) -> Array:
        if "logits" in self.parameters:
            return -ops.softplus((1 - 2 * value) * self.logits)
        if np.size(self.probs) < np.size(value):
            return self._log_sequence(value, 1 - value)
        return ops.log(ops.where(value == 1, self.probs, 1 - self.probs))

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return (open_uniform(key, shape, self._dtype) < self.probs).astype(int)

    def _moments(self) -> tuple[Array, Array]:
        return self.probs, self.probs * self._failure_probs

    def _log_tails(self, value: Array) -> Tails:
        return 0 * value + ops.safe_log(self._failure_probs), 0 * value + ops.safe_log(self.probs)


class Categories(Distribution):
    """Categories along the last axis of `probs`, or of `logits`, which need no normalising."""

    domains: ClassVar = {"total_count": COUNT, "probs": PROBABILITIES, "logits": LOGITS}
    _self_checking = ("logits",)

    @property
    def probs(self) -> Array:
        given = self.parameters
        return given["probs"] if "probs" in given else ops.exp(self.logits)

    @property
    def logits(self) -> Array:
        """The logs of `probs`."""
        given = self.parameters
        if "probs" in given:
            return ops.safe_log(given["probs"])
        return given["logits"] - log_sum(given["logits"])[..., None]

    @property
    def num_categories(self) -> int:
        return self.parameters["probs" if "probs" in self.parameters else "logits"].shape[-1]


class Categorical(Categories):
    """One of 0, 1, ..., k - 1."""

    def __init__(self, probs: Any = None, *, logits: Any = None) -> None:
        super().__init__(**one_of("Categorical", probs=probs, logits=logits))

    @property
    def support(self) -> Constraint:
        return Integers(0.0, self.num_categories - 1.0)

    def _log_density(self, value: Array) -> Array:
        return ops.pick(self.logits, value)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        probs, level = self.probs, open_uniform(key, shape, self._dtype)
        if self.num_categories <= _FEW_CATEGORIES:
            *ends, whole = itertools.accumulate(probs[..., k] for k in range(self.num_categories))
            return sum((end < level * whole for end in ends), jnp.zeros(shape, int))
        # Rounding in a parallel sum must not open a gap for a category of probability zero.
        totals = jnp.where(probs > 0, jnp.cumsum(probs, axis=-1), 0)
        totals = jax.lax.cummax(totals, axis=totals.ndim - 1)
        level = level * totals[..., -1]
        if totals.ndim == 1:
            return jnp.searchsorted(totals, level).astype(int)
        return (totals[..., :-1] < level[..., None]).sum(axis=-1, dtype=int)

    def _moments(self) -> tuple[Array, Array]:
        values = np.arange(self.num_categories, dtype=self.probs.dtype)
        mean = (self.probs * values).sum(axis=-1)
        return mean, (self.probs * (values - mean[..., None]) ** 2).sum(axis=-1)

    def _log_tails(self, value: Array) -> Tails:
        return summed_tails(self.logits, value)


class DiscreteUniform(Distribution):
    """The whole numbers from `low` to `high`, both included."""

    domains: ClassVar = {"low": WHOLE, "high": WHOLE}

    def __init__(self, low: Any, high: Any) -> None:
        super().__init__(low=low, high=high)

    @property
    def support(self) -> Constraint:
        return Integers(self.low, self.high)

    def sample(self, key: Any, shape: Shape | int = ()) -> jax.Array:
        limit = 2 / np.finfo(self._dtype).eps
        for name, bound in self.parameters.items():
            wanted = f"within ±{limit:,.0f} for draws to be exact in {self._dtype}"
            require(f"DiscreteUniform's {name}", bound, abs(bound) <= limit, wanted)
        return super().sample(key, shape)

    @property
    def _size(self) -> Array:
        return self.high - self.low + 1

    def _requirement(self, name: str) -> tuple[Array, str]:
        side = "at most high" if name == "low" else "at least low"
        holds = WHOLE.holds(self.parameters[name]) & (self.low <= self.high)
        return holds, f"a whole number that is {side}"

    def _log_density(self, value: Array) -> Array:
        return -ops.log(self._size)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        low, high = (jnp.asarray(bound).astype(int) for bound in (self.low, self.high))
        return jax.random.randint(key, shape, low, high + 1)

    def _moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self._size**2 - 1) / 12

    def _log_tails(self, value: Array) -> Tails:
        below, above = value - self.low + 1, self.high - value
        return ops.log(below / self._size), ops.safe_log(above / self._size)
