"""Symmetric distributions on the real line, and their halves."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from bayesjax.arrays import Array
from bayesjax.distributions import ops, tails
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.gamma_draws import log_gamma
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import FINITE, POSITIVE
from bayesjax.distributions.scalar_sets import Constraint, minus_abs, nonnegative, positive
from bayesjax.distributions.tails import Tails
from bayesjax.distributions.uniform_draws import open_uniform, split, standard_normal

_LOG_TWO = math.log(2)
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _Symmetric(Distribution):
    """loc + scale * z. A subclass describes z, a variable that is symmetric about zero."""

    domains: ClassVar = {"df": POSITIVE, "loc": FINITE, "scale": POSITIVE}
    _self_checking = ("loc", "scale")

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        super().__init__(loc=loc, scale=scale)

    def _standard_density(self, z: Array) -> tuple[Array, Array]:
        """The log density, as a term in z and a term without it."""
        raise NotImplementedError

    def _standard_variance(self) -> Array:
        """NaN if there is no mean."""
        raise NotImplementedError

    def _standard_tails(self, z: Array) -> Tails:
        raise NotImplementedError

    def _distance(self, log_tail: Array) -> Array:
        """The z >= 0 that leaves this much beyond it."""
        raise NotImplementedError

    def _standard_draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        signed = 2 * open_uniform(key, shape, self._dtype) - 1
        return jnp.sign(signed) * self._distance(jnp.log(abs(signed) / 2))

    def _log_density(self, value: Array) -> Array:
        terms = self._standard_density(ops.standardise(value, self.loc, self.scale))
        return ops.plus(*terms, -ops.log(self.scale))

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return ops.plus(self.loc, ops.times(self.scale, self._standard_draw(key, shape)))

    def _moments(self) -> tuple[Array, Array]:
        variance = self._standard_variance()
        return ops.where(variance == variance, self.loc, math.nan), self.scale**2 * variance

    def _log_tails(self, value: Array) -> Tails:
        return self._standard_tails(ops.standardise(value, self.loc, self.scale))

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        z = tails.symmetric_quantile(self._distance, log_below, log_above)
        return self.loc + self.scale * z


class Normal(_Symmetric):
    """`scale` is the standard deviation."""

    def _standard_density(self, z: Array) -> tuple[Array, Array]:
        return -0.5 * z**2, -_LOG_ROOT_TWO_PI

    def _standard_variance(self) -> Array:
        return 1.0

    def _standard_tails(self, z: Array) -> Tails:
        return tails.symmetric_tails(z, tails.log_normal_below(minus_abs(z)))

    def _distance(self, log_tail: Array) -> Array:
        return tails.normal_distance(log_tail)

    def _standard_draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return standard_normal(key, shape, self._dtype)


class Cauchy(_Symmetric):
    """`scale` is half the interquartile range."""

    def _standard_density(self, z: Array) -> tuple[Array, Array]:
        return -ops.log1p(z**2), -math.log(math.pi)

    def _standard_variance(self) -> Array:
        return math.nan

    def _standard_tails(self, z: Array) -> Tails:
        return ops.log(ops.arctan2(1.0, -z) / math.pi), ops.log(ops.arctan2(1.0, z) / math.pi)

    def _distance(self, log_tail: Array) -> Array:
        return abs(1 / ops.tan(math.pi * ops.exp(log_tail)))


class Laplace(_Symmetric):
    """`scale` is the mean distance from `loc`."""

    def _standard_density(self, z: Array) -> tuple[Array, Array]:
        return -abs(z), -_LOG_TWO

    def _standard_variance(self) -> Array:
        return 2.0

    def _standard_tails(self, z: Array) -> Tails:
        return tails.symmetric_tails(z, minus_abs(z) - _LOG_TWO)

    def _distance(self, log_tail: Array) -> Array:
        return -log_tail - _LOG_TWO


class Logistic(_Symmetric):
    """The CDF is the sigmoid of (value - loc) / scale."""

    def _standard_density(self, z: Array) -> tuple[Array, Array]:
        low_side = minus_abs(z)
        return low_side - 2 * ops.log1p(ops.exp(low_side)), 0.0

    def _standard_variance(self) -> Array:
        return math.pi**2 / 3

    def _standard_tails(self, z: Array) -> Tails:
        return -ops.softplus(-z), -ops.softplus(z)

    def _distance(self, log_tail: Array) -> Array:
        return ops.log1p(-ops.exp(log_tail)) - log_tail


class StudentT(_Symmetric):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        Distribution.__init__(self, df=df, loc=loc, scale=scale)

    def _standard_density(self, z: Array) -> tuple[Array, Array]:
        df = self.df
        constant = ops.log_rising(df / 2, 0.5) - 0.5 * ops.log(df * math.pi)
        return (-0.5 * df - 0.5) * ops.log1p(z**2 * (1 / df)), constant

    def _standard_variance(self) -> Array:
        unbounded = ops.where(self.df > 1, math.inf, math.nan)
        return ops.where(self.df > 2, ops.divide(self.df, self.df - 2), unbounded)

    def _standard_tails(self, z: Array) -> Tails:
        ratio = z**2 / self.df
        share = 1 / (1 + ratio)
        both = tails.beta_tails(
            self.df / 2, 0.5, share, ops.where(ratio < 1, ratio * share, 1 - share)
        )
        # The incomplete beta function has a cusp at z = 0, where the tangent line is exact.
        centre = ops.log1p(
            2 * ops.exp(self._standard_density(0.0)[1]) * minus_abs(z) * (ratio == 0)
        )
        return tails.symmetric_tails(z, ops.where(ratio == 0, centre, both[0]) - _LOG_TWO)

    def _distance(self, log_tail: Array) -> Array:
        if not ops.in_jax(log_tail, self.df):
            return -ops.special("stdtrit")(self.df, ops.exp(log_tail))
        return tails.search_quantile(StudentT(self.df), ops.log_complement(log_tail), log_tail)

    def _standard_draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        normal_key, gamma_key = split(key)
        spread = student_spread(gamma_key, self.df, shape, self._dtype)
        return standard_normal(normal_key, shape, self._dtype) * spread


def student_spread(key: jax.Array, df: Array, shape: Shape, dtype: Any) -> jax.Array:
    """The random factors that turn normal draws into Student's."""
    return jnp.exp(0.5 * (ops.log(df / 2) - log_gamma(key, df / 2, shape, dtype)))


class _Half(Distribution):
    """The absolute value of a symmetric variable that is centred on zero."""

    domains: ClassVar = {"df": POSITIVE, "scale": POSITIVE}
    _self_checking = ("scale",)
    _family: ClassVar[type[_Symmetric]]

    def __init__(self, scale: Any = 1.0) -> None:
        super().__init__(scale=scale)

    @property
    def support(self) -> Constraint:
        return nonnegative

    @property
    def _whole(self) -> _Symmetric:
        return self._family(**self.parameters)

    def _log_density(self, value: Array) -> Array:
        terms = self._whole._standard_density(ops.standardise(value, 0.0, self.scale))
        return ops.plus(*terms, _LOG_TWO, -ops.log(self.scale))

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return abs(self._whole._draw(key, shape))

    def _moments(self) -> tuple[Array, Array]:
        mean = self.scale * self._standard_mean()
        return mean, self._whole._moments()[1] - mean**2

    def _standard_mean(self) -> Array:
        raise NotImplementedError

    def _log_tails(self, value: Array) -> Tails:
        whole = self._whole
        above = whole._log_tails(value)[1] + _LOG_TWO
        # Near zero the complement has lost its digits, and the density is flat.
        z = value / self.scale
        linear = ops.log(2 * z) + whole._standard_density(z / math.sqrt(3))[0]
        linear = linear + whole._standard_density(z)[1]
        return ops.where(z < 1e-3, linear, ops.log_complement(above)), above

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        return self.scale * abs(self._whole._distance(log_above - _LOG_TWO))


class HalfNormal(_Half):
    """|Normal(0, scale)|."""

    _family = Normal

    def _standard_mean(self) -> Array:
        return math.sqrt(2 / math.pi)


class HalfCauchy(_Half):
    """|Cauchy(0, scale)|."""

    _family = Cauchy

    def _standard_mean(self) -> Array:
        return math.inf


class HalfStudentT(_Half):
    """|StudentT(df, 0, scale)|."""

    _family = StudentT

    def __init__(self, df: Any, scale: Any = 1.0) -> None:
        Distribution.__init__(self, df=df, scale=scale)

    def _standard_mean(self) -> Array:
        peak = ops.exp(self._whole._standard_density(0.0)[1])
        return ops.where(self.df > 1, 2 * peak * ops.divide(self.df, self.df - 1), math.inf)


class LogNormal(Distribution):
    """exp(Normal(loc, scale))."""

    domains: ClassVar = {"loc": FINITE, "scale": POSITIVE}
    _self_checking = ("loc", "scale")

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        super().__init__(loc=loc, scale=scale)

    @property
    def support(self) -> Constraint:
        return positive

    @property
    def _logged(self) -> Normal:
        return Normal(self.loc, self.scale)

    def _log_density(self, value: Array) -> Array:
        logs = ops.log(value)
        return self._logged._log_density(logs) - logs

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.exp(self._logged._draw(key, shape))

    def _moments(self) -> tuple[Array, Array]:
        mean = ops.exp(self.loc + self.scale**2 / 2)
        return mean, mean * mean * ops.expm1(self.scale**2)

    def _log_tails(self, value: Array) -> Tails:
        return self._logged._log_tails(ops.log(value))

    def _quantile(self, log_below: Array, log_above: Array) -> Array:
        return ops.exp(self._logged._quantile(log_below, log_above))
