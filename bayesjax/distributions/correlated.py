"""Correlated normal and Student vectors, and the LKJ prior for their correlations."""

import math
from typing import Any, ClassVar

import jax
import numpy as np

from bayesjax.arguments import whole_number
from bayesjax.arrays import Array
from bayesjax.distributions import matrices, ops
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.bounded import draw_log_odds
from bayesjax.distributions.location_scale import StudentT, student_spread
from bayesjax.distributions.matrices import LOWER_FACTOR, POSITIVE_DEFINITE
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.parameters import FINITE_VECTOR, POSITIVE, as_floats, one_of
from bayesjax.distributions.scalar_sets import Constraint
from bayesjax.distributions.shaped_sets import corr_cholesky, real_vector
from bayesjax.distributions.uniform_draws import split, standard_normal
from bayesjax.errors import ModelError


class _Elliptical(Distribution):
    """loc + L z, for a spherical z. One of three matrices sets L."""

    domains: ClassVar = {
        "df": POSITIVE,
        "loc": FINITE_VECTOR,
        "covariance_matrix": POSITIVE_DEFINITE,
        "precision_matrix": POSITIVE_DEFINITE,
        "scale_tril": LOWER_FACTOR,
    }
    _self_checking = ("loc",)

    def __init__(self, loc: Any, alternatives: dict[str, Any], **others: Any) -> None:
        owner = type(self).__name__
        ((name, matrix),) = one_of(owner, **alternatives).items()
        loc, matrix = as_floats(f"{owner}'s loc", loc), as_floats(f"{owner}'s {name}", matrix)
        shape = np.shape(matrix)
        if len(shape) < 2 or shape[-1] != shape[-2] or np.shape(loc)[-1:] not in ((), shape[-1:]):
            raise ModelError(
                f"{owner}'s {name} has shape {shape} and its loc {np.shape(loc)}; it must be a "
                "square matrix with a row for each entry of loc."
            )
        if not np.ndim(loc):
            loc = loc + np.zeros(shape[-1], matrix.dtype)
        super().__init__(**others, loc=loc, **{name: matrix})

    @property
    def support(self) -> Constraint:
        return real_vector

    @property
    def event_shape(self) -> Shape:
        return self.loc.shape[-1:]

    @property
    def scale_tril(self) -> Array:
        if "precision_matrix" in self.parameters:
            return matrices.cholesky(self.covariance_matrix)
        return self._factor

    @property
    def covariance_matrix(self) -> Array:
        return self._matrix("covariance_matrix", invert="precision_matrix" in self.parameters)

    @property
    def precision_matrix(self) -> Array:
        return self._matrix("precision_matrix", invert="precision_matrix" not in self.parameters)

    @property
    def _factor(self) -> Array:
        """The Cholesky factor of the precision if that was given, else of the covariance."""
        *_, (name, matrix) = self.parameters.items()
        return matrix if name == "scale_tril" else matrices.cholesky(matrix)

    def _matrix(self, name: str, *, invert: bool) -> Array:
        if name in self.parameters:
            return self.parameters[name]
        factor = matrices.invert(self._factor).mT if invert else self._factor
        return factor @ factor.mT

    def _whiten(self, value: Array) -> tuple[Array, Array]:
        """The squared length of z, and the log determinant of the map from `value` to z."""
        factor, centred = self._factor, value - self.loc
        log_volume = ops.log(matrices.diagonal(factor)).sum(axis=-1)
        if "precision_matrix" in self.parameters:
            return (matrices.multiply(factor.mT, centred) ** 2).sum(axis=-1), log_volume
        return (matrices.solve(factor, centred) ** 2).sum(axis=-1), -log_volume

    def _normal_offsets(self, key: jax.Array, shape: Shape) -> jax.Array:
        z = standard_normal(key, shape + self.event_shape, self._dtype)
        if "precision_matrix" in self.parameters:
            return matrices.solve(self._factor, z, transposed=True)
        return matrices.multiply(self._factor, z)


class MultivariateNormal(_Elliptical):
    """Give the covariance, its inverse, or its lower Cholesky factor `scale_tril`."""

    def __init__(
        self,
        loc: Any = 0.0,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
    ) -> None:
        alternatives = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        super().__init__(loc, alternatives)

    def _log_density(self, value: Array) -> Array:
        square, log_volume = self._whiten(value)
        return ops.plus(-0.5 * square, log_volume, -self.event_shape[0] * math.log(math.tau) / 2)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        return self.loc + self._normal_offsets(key, shape)

    def _moments(self) -> tuple[Array, Array]:
        return self.loc, matrices.diagonal(self.covariance_matrix)


class MultivariateStudentT(_Elliptical):
    """A multivariate normal, stretched about `loc` by one random factor.

    The matrices are those of that normal, so the covariance is df / (df - 2) times as large.
    """

    def __init__(
        self, df: Any, loc: Any = 0.0, scale_tril: Any = None, *, precision_matrix: Any = None
    ) -> None:
        alternatives = {"scale_tril": scale_tril, "precision_matrix": precision_matrix}
        super().__init__(loc, alternatives, df=df)

    def _log_density(self, value: Array) -> Array:
        square, log_volume = self._whiten(value)
        df, half_size = self.df, self.event_shape[0] / 2
        constant = ops.log_rising(df / 2, half_size) - half_size * ops.log(df * math.pi)
        return ops.plus((-df / 2 - half_size) * ops.log1p(square / df), log_volume, constant)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        normal_key, gamma_key = split(key)
        spread = student_spread(gamma_key, self.df, shape, self._dtype)
        return self.loc + self._normal_offsets(normal_key, shape) * spread[..., None]

    def _moments(self) -> tuple[Array, Array]:
        scale = ops.sqrt(matrices.diagonal(self.covariance_matrix))
        return StudentT(ops.with_axes(self.df), self.loc, scale)._moments()


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix R with density ∝ det(R)^(concentration - 1).

    The density is with respect to the entries below the diagonal. Everything follows from the
    partial correlations, which are independent symmetric betas (Lewandowski, Kurowicka and Joe,
    2009).
    """

    domains: ClassVar = {"concentration": POSITIVE}

    def __init__(self, dimension: int, concentration: Any = 1.0) -> None:
        self.dimension = whole_number("LKJCholesky's dimension", dimension, 2)
        super().__init__(concentration=concentration)

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"({self.dimension}, ", 1)

    @property
    def support(self) -> Constraint:
        return corr_cholesky

    @property
    def event_shape(self) -> Shape:
        return (self.dimension, self.dimension)

    def _beta_shapes(self, columns: np.ndarray) -> Array:
        """Of the partial correlations in these columns."""
        return ops.with_axes(self.concentration) + (self.dimension - 2 - columns) / 2

    def _log_density(self, value: Array) -> Array:
        columns = np.arange(self.dimension - 1, dtype=value.dtype)
        shapes = self._beta_shapes(columns)
        log_areas = math.log(math.pi) / 2 - ops.log_rising(shapes, 0.5)
        powers = (2 * shapes - 2) * ops.log(matrices.diagonal(value)[..., 1:])
        return powers.sum(axis=-1) - (log_areas * (self.dimension - 1 - columns)).sum(axis=-1)

    def _draw(self, key: jax.Array, shape: Shape) -> jax.Array:
        columns = np.tril_indices(self.dimension, -1)[1]
        shapes = self._beta_shapes(columns.astype(self._dtype))
        log_odds = draw_log_odds(key, shapes, shapes, shape + columns.shape, self._dtype)
        # Past this limit a diagonal entry would underflow, and the factor be singular.
        limit = -math.log(np.finfo(self._dtype).tiny) / self.dimension
        return corr_cholesky.constrain((log_odds / 2).clip(-limit, limit))

    def _moments(self) -> tuple[Array, Array]:
        size = self.dimension
        shapes = self._beta_shapes(np.minimum(np.arange(size), size - 2.0))
        to_the_left, identity = np.triu(np.ones((size, size)), 1), np.eye(size)
        # An entry is its partial correlation r, times sqrt(1 - r²) for each entry to its left.
        log_roots = 2 * ops.log_rising(shapes, 0.5) - ops.log(shapes)
        log_squares = -ops.log1p(0.5 / shapes)
        mean = identity * ops.exp(log_roots @ to_the_left)[..., None, :]
        shares = identity + to_the_left.T / (2 * shapes[..., None, :] + 1)
        return mean, shares * ops.exp(log_squares @ to_the_left)[..., None, :] - mean**2
