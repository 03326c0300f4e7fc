"""The gamma family, the beta, the uniform, and flat priors."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import whole_number
from bayesjax.arrays import Array
from bayesjax.distributions import ops, tails
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.gamma_draws import exp_above_zero, gamma, log_gamma
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import FINITE, POSITIVE
from bayesjax.distributions.scalar_sets import (
    Constraint,
    Interval,
    nonnegative,
    positive,
    real,
    unit_interval,
)
from bayesjax.distributions.tails import Tails
from bayesjax.distributions.uniform_draws import open_uniform
from bayesjax.errors import ModelError


class Exponential(Distribution):
    """The mean is 1 / rate."""

    domains: ClassVar = {"rate": POSITIVE}
    _self_checking = ("rate",)

    def __init__(self, rate: Any = 1.0) -> None:
        super().__init__(rate=rate)

    @property
    def support(self) -> Constraint:
        return nonnegative

    def _log_density(self, value: Array) -> Array:
        return ops.plus(ops.log(self.rate), -self.rate * value)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.log(open_uniform(key, shape, self._dtype)) * (-1 / self.rate)

    def _moments(self) -> tuple[Array, Array]:
        return 1 / self.rate, 1 / self.rate / self.rate

    def _log_tails(self, value: Array) -> Tails:
        return ops.log_complement(-self.rate * value), -self.rate * value

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        return -log_above / self.rate


class Lomax(Distribution):
    """An exponential whose rate is drawn from Gamma(concentration, rate=scale)."""

    domains: ClassVar = {"concentration": POSITIVE, "scale": POSITIVE}
    _self_checking = ("concentration", "scale")

    def __init__(self, concentration: Any, scale: Any = 1.0) -> None:
        super().__init__(concentration=concentration, scale=scale)

    @property
    def support(self) -> Constraint:
        return nonnegative

    def _log_density(self, value: Array) -> Array:
        a, scale = self.concentration, self.scale
        return ops.plus(ops.log(a), -ops.log(scale), (-1 - a) * ops.log1p(value / scale))

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return self.scale * jnp.expm1(Exponential(self.concentration)._draw(key, shape))

    def _moments(self) -> tuple[Array, Array]:
        mean, spread = InverseGamma(self.concentration, self.scale)._moments()
        return mean, spread * self.concentration

    def _log_tails(self, value: Array) -> Tails:
        return Exponential(self.concentration)._log_tails(ops.log1p(value / self.scale))

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        return self.scale * ops.expm1(-log_above / self.concentration)


class _GammaFamily(Distribution):
    """A gamma variable or its reciprocal."""

    domains: ClassVar = {"concentration": POSITIVE, "rate": POSITIVE}
    _self_checking = ("rate",)

    def __init__(self, concentration: Any, rate: Any = 1.0) -> None:
        super().__init__(concentration=concentration, rate=rate)

    @property
    def support(self) -> Constraint:
        return positive

    def _normaliser(self) -> tuple[Array, Array]:
        """The terms of the log density that hold no value."""
        return ops.times(ops.log(self.rate), self.concentration), -ops.gammaln(self.concentration)


class Gamma(_GammaFamily):
    """The mean is concentration / rate."""

    def _log_density(self, value: Array) -> Array:
        power = ops.times(self.concentration - 1, ops.log(value))
        return ops.plus(*self._normaliser(), power, -self.rate * value)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return gamma(key, self.concentration, shape, self._dtype, rate=self.rate)

    def _moments(self) -> tuple[Array, Array]:
        mean = self.concentration / self.rate
        return mean, mean / self.rate

    def _log_tails(self, value: Array) -> Tails:
        return tails.gamma_tails(self.concentration, self.rate * value)

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        a = self.concentration
        if ops.in_jax(a, log_below, log_above):
            return tails.search_quantile(Gamma(a), log_below, log_above) / self.rate
        inverses = (ops.special("gammaincinv"), ops.special("gammainccinv"))
        return tails.invert_smaller_tail(inverses, (a,), log_below, log_above) / self.rate


class InverseGamma(_GammaFamily):
    """1 / Gamma(concentration, rate). The mean is rate / (concentration - 1)."""

    def _log_density(self, value: Array) -> Array:
        power = (-1 - self.concentration) * ops.log(value)
        return ops.plus(*self._normaliser(), power, -self.rate / value)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        logs = log_gamma(key, self.concentration, shape, self._dtype)
        return exp_above_zero(ops.log(self.rate) - logs)

    def _moments(self) -> tuple[Array, Array]:
        a = self.concentration
        mean = ops.where(a > 1, ops.divide(self.rate, a - 1), math.inf)
        return mean, ops.where(a > 2, ops.divide(mean * mean, a - 2), math.inf)

    def _log_tails(self, value: Array) -> Tails:
        above, below = tails.gamma_tails(self.concentration, self.rate / value)
        return below, above

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        return ops.divide(self.rate, Gamma(self.concentration)._quantile(log_above, log_below))


class Beta(Distribution):
    """The mean is a / (a + b)."""

    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE}

    def __init__(self, a: Any, b: Any) -> None:
        super().__init__(a=a, b=b)

    @property
    def support(self) -> Constraint:
        return unit_interval

    def _log_density(self, value: Array) -> Array:
        return ops.plus(
            ops.times(self.a - 1, ops.log(value)),
            ops.times(self.b - 1, ops.log1p(-value)),
            -ops.log_beta(self.a, self.b),
        )

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        limits = np.finfo(self._dtype)
        log_odds = draw_log_odds(key, self.a, self.b, shape, self._dtype)
        return jnp.clip(ops.sigmoid(log_odds), limits.tiny, 1 - limits.epsneg)

    def _moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, self.a / total * self.b / total / (total + 1)

    def _log_tails(self, value: Array) -> Tails:
        return tails.beta_tails(self.a, self.b, value, 1 - value)

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        if ops.in_jax(self.a, self.b, log_below, log_above):
            return super()._quantile(log_below, log_above)
        inverses = (ops.special("betaincinv"), ops.special("betainccinv"))
        return tails.invert_smaller_tail(inverses, (self.a, self.b), log_below, log_above)


def draw_log_odds(key: jax.Array, a: Array, b: Array, shape: Shape, dtype: Any) -> jax.Array:
    """The log odds of Beta(a, b) draws, from one call of the gamma sampler."""
    batch = np.broadcast_shapes(np.shape(a), np.shape(b), (1,) * len(shape))
    pair = ops.namespace_of(a, b).stack([ops.broadcast(a, batch), ops.broadcast(b, batch)])
    logs = log_gamma(key, pair, (2, *shape), dtype)
    return logs[0] - logs[1]


class Uniform(Distribution):
    """Constant density from `low` to `high`."""

    domains: ClassVar = {"low": FINITE, "high": FINITE}

    def __init__(self, low: Any = 0.0, high: Any = 1.0) -> None:
        super().__init__(low=low, high=high)

    @property
    def support(self) -> Constraint:
        return Interval(self.low, self.high, closed=True)

    def _requirement(self, name: str) -> tuple[Array, str]:
        wanted = "finite and below high" if name == "low" else "finite and above low"
        return ops.isfinite(self.parameters[name]) & (self.low < self.high), wanted

    def _log_density(self, value: Array) -> Array:
        return -ops.log(self.high - self.low)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return self.low + (self.high - self.low) * open_uniform(key, shape, self._dtype)

    def _moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self.high - self.low) ** 2 / 12

    def _log_tails(self, value: Array) -> Tails:
        width = self.high - self.low
        return ops.log((value - self.low) / width), ops.log((self.high - value) / width)

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        return self.low * ops.exp(log_above) + self.high * ops.exp(log_below)


class Flat(Distribution):
    """An improper prior: log density 0 on `support`. It has no draws, and so gives no evidence.

    A support of vectors or matrices needs the shape of one of them as `event_shape`.
    """

    def __init__(self, support: Constraint = real, event_shape: Shape | int = ()) -> None:
        if not isinstance(support, Constraint):
            raise ModelError(
                f"Flat's support is {support!r:.60}. Use one from bayesjax.constraints, such as "
                "positive. For several values, write Flat().iid(n)."
            )
        sizes = event_shape if isinstance(event_shape, tuple | list) else (event_shape,)
        self._support = support
        self._event_shape = tuple(whole_number("A size in event_shape", n, 1) for n in sizes)
        if len(sizes) != support.event_ndim:
            raise ModelError(
                f"Flat's event_shape is {self._event_shape}; for the support {support} it must "
                f"have {support.event_ndim} sizes. For independent values, use .iid(n)."
            )
        super().__init__()

    def __repr__(self) -> str:
        return super().__repr__().replace("()", f"({self._support})", 1)

    @property
    def support(self) -> Constraint:
        return self._support

    @property
    def event_shape(self) -> Shape:
        return self._event_shape

    def _batch_shapes(self) -> list[Shape]:
        return [np.shape(self._support.low), np.shape(self._support.high)]

    def _log_density(self, value: Array) -> Array:
        points = np.shape(value)[: np.ndim(value) - len(self.event_shape)]
        return jnp.zeros(points, value.dtype) if ops.in_jax(value) else np.zeros(points)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        raise ModelError(
            "Flat is improper, so it has no draws. Use a proper prior, such as Normal."
        )
