"""Sets that parameters live in, each with a smooth map from unconstrained space onto it.

The maps use the array API, so JAX traces them inside a density and NumPy runs them on the draws.
Vector and matrix constraints act on the last one or two axes; any axes before are a batch.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from bayesjax.arrays import Array
from bayesjax.errors import ModelError

__all__ = [
    "Constraint",
    "corr_cholesky",
    "cov_cholesky",
    "greater_than",
    "interval",
    "less_than",
    "ordered",
    "positive",
    "positive_ordered",
    "real",
    "simplex",
    "unit_interval",
]

Shape = tuple[int, ...]

# Loose enough for values that were normalised in float32.
_SUM_TOLERANCE = 1e-5


class Constraint:
    """An open set, and a bijection onto it from "free" values. The base class is the real line."""

    event_ndim = 0

    def __init__(self, name: str, requirement: str) -> None:
        self.name = name
        self.requirement = requirement

    def __repr__(self) -> str:
        return self.name

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the free values behind a parameter. Raises if `shape` does not suit."""
        return shape

    def constrain(self, free: Array) -> Array:
        """Map free values into the set."""
        return free

    def log_jacobian(self, free: Array) -> Array:
        """The log absolute determinant of `constrain`, summed over any batch."""
        return 0.0

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `constrain`."""
        return value

    def contains(self, value: np.ndarray) -> np.ndarray:
        """Whether each entry, vector or matrix of the finite `value` lies in the set."""
        return np.ones(value.shape, bool)

    def fixed(self, shape: Shape) -> np.ndarray:
        """The entries that are the same throughout the set."""
        return np.zeros(shape, bool)


class _HalfLine(Constraint):
    def __init__(self, name: str, bound: np.ndarray, *, above: bool) -> None:
        side = "greater" if above else "less"
        super().__init__(name, f"strictly {side} than {_show(bound)}")
        self.bound = bound
        self.above = above

    def free_shape(self, shape: Shape) -> Shape:
        return _check_bounds_fit(self.bound.shape, shape)

    def constrain(self, free: Array) -> Array:
        gap = free.__array_namespace__().exp(free)
        bound = self.bound.astype(free.dtype)
        if not self.above:
            return bound - gap
        return gap + bound if bound.any() else gap

    def log_jacobian(self, free: Array) -> Array:
        return _total(free)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.abs(value - self.bound))

    def contains(self, value: np.ndarray) -> np.ndarray:
        return value > self.bound if self.above else value < self.bound


class _Interval(Constraint):
    def __init__(self, name: str, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(name, f"strictly between {_show(low)} and {_show(high)}")
        self.low = low
        self.high = high
        self.width = np.asarray(high - low)

    def free_shape(self, shape: Shape) -> Shape:
        return _check_bounds_fit(self.width.shape, shape)

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        low, high, width = (part.astype(free.dtype) for part in (self.low, self.high, self.width))
        # Measuring from the nearer end keeps full precision at both, and never crosses either.
        odds = xp.exp(_minus_abs(free))
        gap = width * (odds / (1 + odds))
        return xp.where(free < 0, low + gap, high - gap)

    def log_jacobian(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        log_odds = _minus_abs(free)
        log_width = np.log(self.width).astype(free.dtype)
        return _total(log_odds - 2 * xp.log1p(xp.exp(log_odds)) + log_width)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return np.log(value - self.low) - np.log(self.high - value)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (value > self.low) & (value < self.high)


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

    def free_shape(self, shape: Shape) -> Shape:
        *batch, size = super().free_shape(shape)
        return (*batch, size - 1)

    def constrain(self, free: Array) -> Array:
        return free.__array_namespace__().exp(self._log_weights(free))

    def log_jacobian(self, free: Array) -> Array:
        log_volume = math.prod(free.shape[:-1]) * math.log(free.shape[-1] + 1) / 2
        return _total(self._log_weights(free)) + log_volume

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        logits = np.log(value)
        logits -= logits.mean(axis=-1, keepdims=True)
        return logits[..., :-1] - logits[..., -1:] / (math.sqrt(value.shape[-1]) + 1)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (value > 0).all(axis=-1) & (np.abs(value.sum(axis=-1) - 1) < _SUM_TOLERANCE)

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
        return _total(free[..., 1:])

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return np.concat([value[..., :1], np.log(np.diff(value))], axis=-1)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (np.diff(value) > 0).all(axis=-1)


class _PositiveOrdered(_Vector):
    """The logs of the gaps, the first from zero."""

    def constrain(self, free: Array) -> Array:
        xp = free.__array_namespace__()
        return xp.cumulative_sum(xp.exp(free), axis=-1)

    def log_jacobian(self, free: Array) -> Array:
        return _total(free)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.diff(value, prepend=0))

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (np.diff(value, prepend=0) > 0).all(axis=-1)


class _Cholesky(Constraint):
    event_ndim = 2

    def contains(self, value: np.ndarray) -> np.ndarray:
        is_lower = (np.triu(value, 1) == 0).all(axis=(-2, -1))
        return is_lower & (np.linalg.diagonal(value) > 0).all(axis=-1)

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
        return _total(_log_sech(free) * (rows - columns + 1).astype(free.dtype))

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        rows, columns = np.tril_indices(value.shape[-1], -1)
        length_from = np.sqrt(np.cumsum(value[..., ::-1] ** 2, axis=-1)[..., ::-1])
        return np.asinh(value[..., rows, columns] / length_from[..., rows, columns + 1])

    def contains(self, value: np.ndarray) -> np.ndarray:
        has_unit_rows = (np.abs((value**2).sum(axis=-1) - 1) < _SUM_TOLERANCE).all(axis=-1)
        return super().contains(value) & has_unit_rows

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
        return _total(free * on_diagonal.astype(free.dtype))

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        rows, columns = np.tril_indices(value.shape[-1])
        free = value[..., rows, columns]
        return np.log(free, out=free, where=rows == columns)


def greater_than(low: ArrayLike) -> Constraint:
    """Values above `low`: a number, or an array that broadcasts to the parameter."""
    bound = _as_bound(low)
    return _HalfLine(f"greater_than({_show(bound)})", bound, above=True)


def less_than(high: ArrayLike) -> Constraint:
    """Values below `high`: a number, or an array that broadcasts to the parameter."""
    bound = _as_bound(high)
    return _HalfLine(f"less_than({_show(bound)})", bound, above=False)


def interval(low: ArrayLike, high: ArrayLike) -> Constraint:
    """Values between `low` and `high`: numbers, or arrays that broadcast to the parameter."""
    lower, upper = _as_bound(low), _as_bound(high)
    name = f"interval({_show(lower)}, {_show(upper)})"
    try:
        has_room = (lower < upper).all()
    except ValueError:
        raise ModelError(f"The bounds of {name} have shapes that do not broadcast.") from None
    if not has_room:
        raise ModelError(f"{name} is empty. Every lower bound must be below its upper bound.")
    return _Interval(name, lower, upper)


def _as_bound(value: ArrayLike) -> np.ndarray:
    bound = np.array(value, dtype=np.float64)
    if not np.isfinite(bound).all():
        raise ModelError(
            f"A bound must be finite, and this one is {_show(bound)}. For a parameter bounded on "
            "one side only, use greater_than(low) or less_than(high)."
        )
    return bound


def _show(bound: np.ndarray) -> str:
    return np.array2string(bound, threshold=6, formatter={"float_kind": "{:.12g}".format})


def _check_bounds_fit(bounds: Shape, shape: Shape) -> Shape:
    pairs = zip(reversed(bounds), reversed(shape), strict=False)
    if len(bounds) > len(shape) or any(bound not in (1, size) for bound, size in pairs):
        raise ModelError(f"bounds of shape {bounds} do not broadcast to the shape {shape}")
    return shape


def _total(terms: Array) -> Array:
    return terms.sum() if terms.ndim else terms


def _minus_abs(free: Array) -> Array:
    """-|free|, whose slope at zero agrees with the branch that `free < 0` picks."""
    return free.__array_namespace__().where(free < 0, free, -free)


def _log_sech(free: Array) -> Array:
    xp = free.__array_namespace__()
    minus_abs = _minus_abs(free)
    return minus_abs - xp.log1p(xp.exp(2 * minus_abs)) + math.log(2)


def _triangle_side(entries: Array) -> int:
    return math.isqrt(2 * entries.shape[-1])


def _lower_triangle(entries: Array, side: int, offset: int) -> Array:
    """Matrices with `entries` on and below the diagonal `offset`, and zeros above."""
    xp = entries.__array_namespace__()
    sources = np.zeros((side, side), int)
    sources[np.tril_indices(side, offset)] = np.arange(entries.shape[-1]) + 1
    zero = xp.zeros((*entries.shape[:-1], 1), dtype=entries.dtype)
    return xp.concat([zero, entries], axis=-1)[..., sources]


real = Constraint("real", "finite")
positive = _HalfLine("positive", np.zeros(()), above=True)
unit_interval = _Interval("unit_interval", np.zeros(()), np.ones(()))
simplex = _Simplex("simplex", "strictly positive, with a sum of 1 along the last axis")
ordered = _Ordered("ordered", "strictly increasing along the last axis")
positive_ordered = _PositiveOrdered(
    "positive_ordered", "strictly positive and strictly increasing along the last axis"
)
corr_cholesky = _CorrCholesky(
    "corr_cholesky", "lower triangular, with a positive diagonal and rows of length 1"
)
cov_cholesky = _CovCholesky("cov_cholesky", "lower triangular, with a positive diagonal")
