"""The real line, half lines, intervals and ranges of integers. Bounds may be traced."""

import math

import jax
import numpy as np

from bayesjax.arrays import Array
from bayesjax.distributions import ops
from bayesjax.distributions.ops import Shape
from bayesjax.errors import ModelError


class Constraint:
    """A set, and a bijection onto its interior from "free" values. The base class is the real line.

    `low` and `high` bound every entry of a member.
    """

    event_ndim = 0
    is_discrete = False
    low: Array = -math.inf
    high: Array = math.inf

    def __init__(self, name: str, requirement: str) -> None:
        self._name = name
        self._requirement = requirement

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self._name.format(low=show(self.low), high=show(self.high))

    @property
    def requirement(self) -> str:
        """What a member is, in words that complete "it must be"."""
        return self._requirement.format(low=show(self.low), high=show(self.high))

    @property
    def is_traced(self) -> bool:
        """Whether a bound is traced, so that membership is known only at run time."""
        return any(isinstance(bound, jax.core.Tracer) for bound in (self.low, self.high))

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the free values behind a parameter. Raises if `shape` does not suit."""
        return shape

    def constrain(self, free: Array) -> Array:
        """Map free values into the set."""
        return free

    def log_jacobian(self, free: Array) -> Array:
        """The log absolute determinant of `constrain`, summed over any batch."""
        return 0.0

    def unconstrain(self, value: Array) -> Array:
        """The inverse of `constrain`."""
        return value

    def contains(self, value: Array) -> Array:
        """Whether each entry, vector or matrix of `value` lies in the set."""
        return ops.isfinite(value)

    def fixed(self, shape: Shape) -> np.ndarray:
        """The entries that are the same throughout the set."""
        return np.zeros(shape, bool)

    def member(self, event_shape: Shape) -> Array:
        """Some value in the set, to stand in for those outside it."""
        if not self.event_ndim:
            return 0.0
        return self.constrain(np.zeros(self.free_shape(event_shape)))


class _Bounded(Constraint):
    """`closed` admits the bounds themselves, which data may touch but a sampler never reaches."""

    closed = False

    def free_shape(self, shape: Shape) -> Shape:
        bounds = np.broadcast_shapes(np.shape(self.low), np.shape(self.high))
        pairs = zip(reversed(bounds), reversed(shape), strict=False)
        if len(bounds) > len(shape) or any(bound not in (1, size) for bound, size in pairs):
            raise ModelError(f"bounds of shape {bounds} do not broadcast to the shape {shape}")
        for bound in (self.low, self.high):
            if not (ops.in_jax(bound) or is_unbounded(bound) or np.isfinite(bound).all()):
                raise ModelError(f"its bounds {show(bound)} are infinite for some entries only")
        return shape

    def contains(self, value: Array) -> Array:
        if self.closed:
            return (value >= self.low) & (value <= self.high) & ops.isfinite(value)
        return (value > self.low) & (value < self.high)

    def member(self, event_shape: Shape) -> Array:
        has_low, has_high = ops.isfinite(self.low), ops.isfinite(self.high)
        low = ops.where(has_low, self.low, ops.where(has_high, self.high - 2, -1.0))
        return (low + ops.where(has_high, self.high, low + 2)) / 2


class HalfLine(_Bounded):
    """The log of the distance from the bound."""

    def __init__(self, bound: Array, *, above: bool, closed: bool = False, name: str = "") -> None:
        side, slot = ("greater", "{low}") if above else ("less", "{high}")
        requirement = f"{slot} or {side}" if closed else f"strictly {side} than {slot}"
        super().__init__(name or f"{side}_than({slot})", requirement)
        self.low, self.high = (bound, math.inf) if above else (-math.inf, bound)
        self.bound, self.above, self.closed = bound, above, closed

    def constrain(self, free: Array) -> Array:
        gap, bound = ops.exp(free), _like(self.bound, free)
        return ops.plus(gap, bound) if self.above else bound - gap

    def log_jacobian(self, free: Array) -> Array:
        return total(free)

    def unconstrain(self, value: Array) -> Array:
        return ops.log(value - self.bound if self.above else self.bound - value)


class Interval(_Bounded):
    """The log odds of the position between the bounds."""

    def __init__(self, low: Array, high: Array, *, closed: bool = False, name: str = "") -> None:
        requirement = "from {low} to {high}" if closed else "strictly between {low} and {high}"
        super().__init__(name or "interval({low}, {high})", requirement)
        self.low, self.high, self.closed = low, high, closed

    def constrain(self, free: Array) -> Array:
        low, high, width = (_like(x, free) for x in (self.low, self.high, self.high - self.low))
        # Measuring from the nearer end keeps full precision at both, and never crosses either.
        odds = ops.exp(minus_abs(free))
        gap = ops.times(width, odds / (1 + odds))
        return ops.where(free < 0, ops.plus(low, gap), high - gap)

    def log_jacobian(self, free: Array) -> Array:
        log_odds = minus_abs(free)
        log_width = _like(ops.log(self.high - self.low), free)
        return total(ops.plus(log_odds - 2 * ops.log1p(ops.exp(log_odds)), log_width))

    def unconstrain(self, value: Array) -> Array:
        return ops.log(value - self.low) - ops.log(self.high - value)


class Integers(Constraint):
    """The whole numbers from `low` to `high`, both included. They are their own free values."""

    is_discrete = True

    def __init__(self, low: Array, high: Array = math.inf) -> None:
        span = "of at least {low}" if is_unbounded(high) else "from {low} to {high}"
        super().__init__("integers({low}, {high})", f"a whole number {span}")
        self.low, self.high = low, high

    def contains(self, value: Array) -> Array:
        return is_whole(value) & (value >= self.low) & (value <= self.high)

    def member(self, event_shape: Shape) -> Array:
        return self.low


def between(low: Array, high: Array, *, closed: bool) -> Constraint:
    """The line, half line or interval, according to which bounds are known to be infinite."""
    if is_unbounded(high):
        return real if is_unbounded(low) else HalfLine(low, above=True, closed=closed)
    if is_unbounded(low):
        return HalfLine(high, above=False, closed=closed)
    return Interval(low, high, closed=closed)


def is_unbounded(bound: Array) -> bool:
    return not ops.in_jax(bound) and bool(np.isinf(bound).all())


def is_whole(value: Array) -> Array:
    return (ops.floor(value) == value) & ops.isfinite(value)


def show(value: Array) -> str:
    if isinstance(value, jax.core.Tracer):
        return "a traced value"
    formatter = {"float_kind": "{:.12g}".format}
    return np.array2string(np.asarray(value), threshold=6, formatter=formatter)  # type: ignore


def total(terms: Array) -> Array:
    return terms.sum() if terms.ndim else terms


def minus_abs(free: Array) -> Array:
    """-|free|, whose slope at zero agrees with the branch that `free < 0` picks."""
    return ops.where(free < 0, free, -free)


def _like(bound: Array, free: Array) -> Array:
    return bound if type(bound) is float else bound.astype(free.dtype)


real = Constraint("real", "finite")
positive = HalfLine(0.0, above=True, name="positive")
nonnegative = HalfLine(0.0, above=True, closed=True, name="nonnegative")
unit_interval = Interval(0.0, 1.0, name="unit_interval")
probability = Interval(0.0, 1.0, closed=True, name="probability")
counts = Integers(0.0)
