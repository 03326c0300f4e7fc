"""Sets of vectors and matrices. They act on the last one or two axes; any before are a batch."""

import math

import numpy as np

from bayesjax.arrays import Array, namespace
from bayesjax.distributions import ops
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.scalar_sets import Constraint, counts, is_unbounded, minus_abs, total
from bayesjax.errors import ModelError

# Loose enough for values that were normalised in float32.
_SUM_TOLERANCE = 1e-5


class _Vector(Constraint):
    event_ndim = 1

    def free_shape(self, shape: Shape) -> Shape:
        if not shape or not shape[-1]:
            raise ModelError(f"it needs a vector, and the shape is {shape}")
        return shape


class _Simplex(_Vector):
    """The isometric log-ratio map: a softmax of an orthonormal basis of the sum-zero plane.

    No entry is special, unlike in stick breaking. The basis is a Householder reflection, which
    costs one sum.
    """

    low, high = 0.0, 1.0

    def free_shape(self, shape: Shape) -> Shape:
        *batch, size = super().free_shape(shape)
        return (*batch, size - 1)

    def constrain(self, free: Array) -> Array:
        return free.__array_namespace__().exp(self._log_weights(free))

    def log_jacobian(self, free: Array) -> Array:
        log_volume = math.prod(free.shape[:-1]) * math.log(free.shape[-1] + 1) / 2
        return total(self._log_weights(free)) + log_volume

    def unconstrain(self, value: Array) -> Array:
        logits = ops.log(value)
        logits = logits - logits.mean(axis=-1, keepdims=True)
        return logits[..., :-1] - logits[..., -1:] / (math.sqrt(value.shape[-1]) + 1)

    def contains(self, value: Array) -> Array:
        return (value > 0).all(axis=-1) & sums_to_one(value)

    def fixed(self, shape: Shape) -> np.ndarray:
        return np.full(shape, shape[-1] == 1)

    @staticmethod
    def _log_weights(free: Array) -> Array:
        xp = free.__array_namespace__()
        root = math.sqrt(free.shape[-1] + 1)
        last = xp.sum(free, axis=-1, keepdims=True) * (-1 / root)
        logits = xp.concat([free + last / (root + 1), last], axis=-1)
        # The shift cancels, and `floor` keeps autodiff from following it.
        logits = logits - xp.floor(xp.max(logits, axis=-1, keepdims=True))
        return logits - xp.log(xp.sum(xp.exp(logits), axis=-1, keepdims=True))


class _Ordered(_Vector):
    """The first entry, then the logs of the gaps."""

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        steps = xp.concat([free[..., :1], xp.exp(free[..., 1:])], axis=-1)
        return xp.cumulative_sum(steps, axis=-1)

    def log_jacobian(self, free: Array) -> Array:
        return total(free[..., 1:])

    def unconstrain(self, value: Array) -> Array:
        xp = namespace(value)
        return xp.concat([value[..., :1], xp.log(xp.diff(value))], axis=-1)

    def contains(self, value: Array) -> Array:
        return (value[..., 1:] > value[..., :-1]).all(axis=-1) & ops.isfinite(value).all(axis=-1)


class _PositiveOrdered(_Vector):
    """The logs of the gaps, the first from zero."""

    low = 0.0

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        return xp.cumulative_sum(xp.exp(free), axis=-1)

    def log_jacobian(self, free: Array) -> Array:
        return total(free)

    def unconstrain(self, value: Array) -> Array:
        return ops.log(namespace(value).diff(value, prepend=0))

    def contains(self, value: Array) -> Array:
        return ordered.contains(value) & (value[..., 0] > 0)


class OrderedWithin(_Vector):
    """Increasing vectors inside a half line or an interval: `ordered`, then that set's own map."""

    def __init__(self, entries: Constraint) -> None:
        super().__init__(
            f"ordered within {entries}", f"{ordered.requirement}, and {entries.requirement}"
        )
        self.entries, self.low, self.high = entries, entries.low, entries.high
        # The map onto a half line below a bound decreases.
        self.direction = -1.0 if is_unbounded(entries.low) else 1.0

    def constrain(self, free: Array) -> Array:
        return self.entries.constrain(ops.times(self.direction, ordered.constrain(free)))

    def log_jacobian(self, free: Array) -> Array:
        inner = ops.times(self.direction, ordered.constrain(free))
        return ordered.log_jacobian(free) + self.entries.log_jacobian(inner)

    def unconstrain(self, value: Array) -> Array:
        return ordered.unconstrain(self.direction * self.entries.unconstrain(value))

    def contains(self, value: Array) -> Array:
        return ordered.contains(value) & self.entries.contains(value).all(axis=-1)


class RealVectors(_Vector):
    def contains(self, value: Array) -> Array:
        return ops.isfinite(value).all(axis=-1)


class CountVectors(_Vector):
    """Vectors of counts with a given sum. They are their own free values."""

    is_discrete = True
    low = 0.0

    def __init__(self, total_count: Array) -> None:
        super().__init__("counts that sum to {high}", "whole numbers from 0 up that sum to {high}")
        self.total_count, self.high = total_count, ops.with_axes(total_count)

    def contains(self, value: Array) -> Array:
        return counts.contains(value).all(axis=-1) & (value.sum(axis=-1) == self.total_count)

    def member(self, event_shape: Shape) -> Array:
        return self.high * np.eye(1, event_shape[-1], dtype=bool)[0]


class _Cholesky(Constraint):
    event_ndim = 2

    def contains(self, value: Array) -> Array:
        xp = namespace(value)
        is_lower = (xp.triu(value, 1) == 0).all(axis=(-2, -1))
        return is_lower & (xp.linalg.diagonal(value) > 0).all(axis=-1)

    def fixed(self, shape: Shape) -> np.ndarray:
        return np.triu(np.ones(shape, bool), 1)

    @staticmethod
    def _side(shape: Shape) -> int:
        if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
            raise ModelError(f"it needs a square matrix, and the shape is {shape}")
        return shape[-1]


class _CorrCholesky(_Cholesky):
    """Inverse tanh of the canonical partial correlations, which are independent under LKJ."""

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], math.comb(self._side(shape), 2))

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        side = _triangle_side(free) + 1
        # Each entry takes a share of the length that the entries to its left have not used.
        shares = _lower_triangle(xp.tanh(free), side, -1) + np.eye(side, dtype=free.dtype)
        to_the_left = np.triu(np.ones((side, side), free.dtype), 1)
        return shares * xp.exp(_lower_triangle(_log_sech(free), side, -1) @ to_the_left)

    def log_jacobian(self, free: Array) -> Array:
        rows, columns = np.tril_indices(_triangle_side(free) + 1, -1)
        return total(_log_sech(free) * (rows - columns + 1).astype(free.dtype))

    def unconstrain(self, value: Array) -> Array:
        rows, columns = np.tril_indices(value.shape[-1], -1)
        xp = namespace(value)
        length_from = xp.sqrt(xp.cumsum(value[..., ::-1] ** 2, axis=-1)[..., ::-1])
        return xp.asinh(value[..., rows, columns] / length_from[..., rows, columns + 1])

    def contains(self, value: Array) -> Array:
        return super().contains(value) & sums_to_one(value**2).all(axis=-1)

    def fixed(self, shape: Shape) -> np.ndarray:
        mask = super().fixed(shape)
        mask[..., 0, 0] = True
        return mask


class _CovCholesky(_Cholesky):
    """The lower triangle, row by row, with the log of the diagonal."""

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], math.comb(self._side(shape) + 1, 2))

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        side = _triangle_side(free)
        on_diagonal = np.equal(*np.tril_indices(side))
        # Large entries off the diagonal must not reach `exp`: they would spoil the gradient.
        diagonal = xp.exp(xp.where(on_diagonal, free, 0))
        return _lower_triangle(xp.where(on_diagonal, diagonal, free), side, 0)

    def log_jacobian(self, free: Array) -> Array:
        on_diagonal = np.equal(*np.tril_indices(_triangle_side(free)))
        return total(free * on_diagonal.astype(free.dtype))

    def unconstrain(self, value: Array) -> Array:
        rows, columns = np.tril_indices(value.shape[-1])
        free = value[..., rows, columns]
        return ops.where(rows == columns, ops.log(ops.where(rows == columns, free, 1.0)), free)


def sums_to_one(value: Array) -> Array:
    return abs(value.sum(axis=-1) - 1) < _SUM_TOLERANCE


def _log_sech(free: Array) -> Array:
    xp = free.__array_namespace__()
    low_side = minus_abs(free)
    return low_side - xp.log1p(xp.exp(2 * low_side)) + math.log(2)


def _triangle_side(entries: Array) -> int:
    return math.isqrt(2 * entries.shape[-1])


def _lower_triangle(entries: Array, side: int, offset: int) -> Array:
    """Matrices with `entries` on and below the diagonal `offset`, and zeros above."""
    xp = entries.__array_namespace__()
    sources = np.zeros((side, side), int)
    sources[np.tril_indices(side, offset)] = np.arange(entries.shape[-1]) + 1
    zero = xp.zeros((*entries.shape[:-1], 1), dtype=entries.dtype)
    return xp.concat([zero, entries], axis=-1)[..., sources]


real_vector = RealVectors("real_vector", "finite")
simplex = _Simplex("simplex", "strictly positive, with a sum of 1 along the last axis")
ordered = _Ordered("ordered", "strictly increasing along the last axis")
positive_ordered = _PositiveOrdered(
    "positive_ordered", "strictly positive and strictly increasing along the last axis"
)
corr_cholesky = _CorrCholesky(
    "corr_cholesky", "lower triangular, with a positive diagonal and rows of length 1"
)
cov_cholesky = _CovCholesky("cov_cholesky", "lower triangular, with a positive diagonal")
