"""Distributions of one count. Their draws are floats, so that an invalid parameter can give NaN."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array
from bayesjax.distributions import count_draws, ops, tails
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.bounded import Beta, draw_log_odds
from bayesjax.distributions.gamma_draws import log_gamma
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import (
    COUNT,
    LOG,
    NONNEGATIVE,
    NUMBER,
    POSITIVE,
    PROBABILITY,
    Domain,
    one_of,
)
from bayesjax.distributions.scalar_sets import Constraint, Integers, counts
from bayesjax.distributions.tails import Tails
from bayesjax.distributions.uniform_draws import split
from bayesjax.errors import ModelError

# The beta-binomial CDF is a sum over the support.
_LONGEST_SUM = 100_000


class Poisson(Distribution):
    """Counts with mean `rate`, or exp(`log_rate`)."""

    domains: ClassVar = {"rate": NONNEGATIVE, "log_rate": LOG}
    _self_checking = ("log_rate",)

    def __init__(self, rate: Any = None, *, log_rate: Any = None) -> None:
        super().__init__(**one_of("Poisson", rate=rate, log_rate=log_rate))

    @property
    def rate(self) -> Array:
        given = self.parameters
        return given["rate"] if "rate" in given else ops.exp(given["log_rate"])

    @property
    def log_rate(self) -> Array:
        given = self.parameters
        return given["log_rate"] if "log_rate" in given else ops.log(given["rate"])

    @property
    def support(self) -> Constraint:
        return counts

    def _log_density(self, value: Array) -> Array:
        if "rate" in self.parameters:
            power = ops.count_times_log(value, self.rate)
        else:
            power = ops.count_times(value, self.log_rate)
        return power - self.rate - ops.gammaln(value + 1)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return count_draws.poisson(key, self.rate, shape, self._dtype)

    def _moments(self) -> tuple[Array, Array]:
        return self.rate, self.rate

    def _log_tails(self, value: Array) -> Tails:
        above, below = tails.gamma_tails(value + 1, self.rate)
        return below, above


class Trials(Distribution):
    """Yes-or-no trials, whose chance of success is given as `probs` or as `logits`."""

    domains: ClassVar = {"total_count": COUNT, "probs": PROBABILITY, "logits": NUMBER}
    _self_checking: ClassVar[tuple[str, ...]] = ("logits",)

    @property
    def probs(self) -> Array:
        given = self.parameters
        return given["probs"] if "probs" in given else ops.sigmoid(self.logits)

    @property
    def logits(self) -> Array:
        given = self.parameters
        return (
            given["logits"] if "logits" in given else ops.log(self.probs) - ops.log1p(-self.probs)
        )

    @property
    def _failure_probs(self) -> Array:
        return 1 - self.probs if "probs" in self.parameters else ops.sigmoid(-self.logits)

    def _log_sequence(self, successes: Array, failures: Array) -> Array:
        """The log probability of one sequence with these counts."""
        if "probs" in self.parameters:
            return ops.count_times_log(successes, self.probs) + ops.count_times_log(
                failures, -self.probs, plus_one=True
            )
        # The likelier outcome has log probability -shared, and the other is lower by |logits|.
        logits = self.logits
        is_negative = logits < 0
        low_side = ops.where(is_negative, logits, -logits)
        shared = ops.log1p(ops.exp(low_side))
        unlikely = ops.where(is_negative, successes, failures)
        return ops.count_times(unlikely, low_side) - (successes + failures) * shared


class Binomial(Trials):
    """The successes in `total_count` trials."""

    def __init__(self, total_count: Any, probs: Any = None, *, logits: Any = None) -> None:
        super().__init__(total_count=total_count, **one_of("Binomial", probs=probs, logits=logits))

    @property
    def support(self) -> Constraint:
        return Integers(0.0, self.total_count)

    def _log_density(self, value: Array) -> Array:
        total = self.total_count
        return self._log_sequence(value, total - value) + ops.log_choose(total, value)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return count_draws.binomial(
            key, self.total_count, self.probs, self._failure_probs, shape, self._dtype
        )

    def _moments(self) -> tuple[Array, Array]:
        mean = self.total_count * self.probs
        return mean, mean * self._failure_probs

    def _log_tails(self, value: Array) -> Tails:
        failures = ops.maximum(self.total_count - value, 1.0)
        return tails.beta_tails(failures, value + 1, self._failure_probs, self.probs)


class NegativeBinomial(Trials):
    """The successes before failure number `total_count`, which need not be whole.

    With `mean` or `log_mean` it is the overdispersed Poisson of regression models, with variance
    mean + mean² / total_count.
    """

    domains: ClassVar = {
        "total_count": POSITIVE,
        "probs": Domain("at least 0 and below 1", lambda value: (value >= 0) & (value < 1)),
        "logits": LOG,
        "mean": NONNEGATIVE,
        "log_mean": LOG,
    }
    _self_checking = ("logits", "log_mean")

    def __init__(
        self,
        total_count: Any,
        probs: Any = None,
        *,
        logits: Any = None,
        mean: Any = None,
        log_mean: Any = None,
    ) -> None:
        given = one_of("NegativeBinomial", probs=probs, logits=logits, mean=mean, log_mean=log_mean)
        super().__init__(total_count=total_count, **given)

    @property
    def logits(self) -> Array:
        given = self.parameters
        if "mean" in given:
            return ops.safe_log(given["mean"]) - ops.log(self.total_count)
        if "log_mean" in given:
            return given["log_mean"] - ops.log(self.total_count)
        return super().logits

    @property
    def support(self) -> Constraint:
        return counts

    def _log_density(self, value: Array) -> Array:
        orders = ops.log_rising(self.total_count, value) - ops.gammaln(value + 1)
        return self._log_sequence(value, self.total_count) + orders

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        gamma_key, poisson_key = split(key)
        log_rate = log_gamma(gamma_key, self.total_count, shape, self._dtype) + self.logits
        return count_draws.poisson(poisson_key, jnp.exp(log_rate), shape, self._dtype)

    def _moments(self) -> tuple[Array, Array]:
        odds = ops.exp(self.logits)
        return self.total_count * odds, self.total_count * odds * (1 + odds)

    def _log_tails(self, value: Array) -> Tails:
        return tails.beta_tails(self.total_count, value + 1, self._failure_probs, self.probs)


class GammaPoisson(NegativeBinomial):
    """A Poisson count whose rate is drawn from Gamma(concentration, rate)."""

    domains: ClassVar = {"concentration": POSITIVE, "rate": POSITIVE}

    def __init__(self, concentration: Any, rate: Any = 1.0) -> None:
        Distribution.__init__(self, concentration=concentration, rate=rate)

    @property
    def total_count(self) -> Array:
        return self.concentration

    @property
    def logits(self) -> Array:
        return -ops.log(self.rate)


class BetaBinomial(Distribution):
    """The successes in `total_count` trials that share a chance drawn from Beta(a, b)."""

    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE, "total_count": COUNT}

    def __init__(self, a: Any, b: Any, total_count: Any) -> None:
        super().__init__(a=a, b=b, total_count=total_count)

    @property
    def support(self) -> Constraint:
        return Integers(0.0, self.total_count)

    def _log_density(self, value: Array) -> Array:
        a, b, total = self.a, self.b, self.total_count
        sequence = ops.log_rising(a, value) + ops.log_rising(b, total - value)
        return sequence - ops.log_rising(a + b, total) + ops.log_choose(total, value)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        beta_key, binomial_key = split(key)
        logits = draw_log_odds(beta_key, self.a, self.b, shape, self._dtype)
        return Binomial(self.total_count, logits=logits)._draw(binomial_key, shape)

    def _moments(self) -> tuple[Array, Array]:
        mean, variance = Beta(self.a, self.b)._moments()
        total = self.total_count
        return total * mean, total * variance * (self.a + self.b + total)

    def _log_tails(self, value: Array) -> Tails:
        if ops.in_jax(self.total_count) or np.max(self.total_count) > _LONGEST_SUM:
            raise ModelError(
                "The CDF of BetaBinomial sums over its support, so total_count must not be traced "
                f"and must be at most {_LONGEST_SUM:,}."
            )
        grid = np.arange(np.max(self.total_count) + 1)
        terms = BetaBinomial(*map(ops.with_axes, self.parameters.values())).log_prob(grid)
        return summed_tails(terms, value)


def summed_tails(log_masses: Array, value: Array) -> Tails:
    """The tails at `value` of the masses on 0, 1, 2, ... along the last axis."""
    xp, masses = ops.namespace_of(log_masses), ops.exp(log_masses)
    upwards, downwards = xp.cumsum(masses, axis=-1), xp.cumsum(masses[..., ::-1], axis=-1)
    last = masses.shape[-1] - 1
    index = ops.where(value == value, value, 0.0)
    sums = ops.pick(upwards, index), ops.pick(downwards, ops.maximum(last - 1 - index, 0.0))
    below, above = (ops.where(value == value, ops.safe_log(part), math.nan) for part in sums)
    return below, above
