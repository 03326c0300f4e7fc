"""A function to maximise, as NumPy sees it: one compiled gradient, called from the host."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import jax
import numpy as np
from jax.tree_util import Partial

from bayesjax.approximate.lbfgs import Point
from bayesjax.distributions.constraints import real
from bayesjax.errors import ModelError
from bayesjax.models.compiled import compile_once
from bayesjax.models.density import Density
from bayesjax.models.lifted import Lifted
from bayesjax.models.recording import map_points
from bayesjax.models.target import Target

BATCH = 16
# In multiply-adds: the overhead of one call, and about what a second compile costs.
_CALL_WORK, _COMPILE_WORK = 3e5, 1e9
_WORK_PER_MATRIX_ENTRY = 6
_SEARCH_RADII = np.repeat([1e-3, 0.1, 0.5, 1.0, 2.0, 5.0, 20.0, 100.0], 32)
_MAX_NAMES = 4


class Surface(Protocol):
    """What the search for a mode needs of a function."""

    bounded: np.ndarray  # which coordinates lie behind a constraint
    difference_step: float  # for differences of the gradient, in standard deviations

    def __call__(self, position: np.ndarray) -> Point: ...

    def at_many(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class Objective:
    """A function of the unconstrained vector with its gradient. Use it inside `computing_in`.

    `kind` is "unconstrained" for the posterior with its Jacobian, "natural" for the one without,
    or "likelihood". A plain function has no prior to leave out, so there the last two agree.
    """

    def __init__(self, target: Target, kind: str = "unconstrained") -> None:
        self.target = target
        self.num_gradients = 0
        self.bounded = _bounded_coordinates(target)
        program = target.density.program
        self.difference_step = 0.05 if program.input.dtype == np.float32 else 1e-3
        if kind == "likelihood" and target.log_likelihood is not None:
            self._function = Partial(_with_gradient, target.log_likelihood)
        elif kind != "unconstrained" and self.bounded.any():
            self._function = Partial(_without_jacobian, target.density, target.log_jacobian)
        else:
            self._function = Partial(Density.value_and_grad, target.density)
        # A batch saves calls, and passes over a design matrix. Elementwise work only fills memory.
        entries = sum(constant.size for constant in target.density.constants)
        is_worthwhile = program.work < 10 * _CALL_WORK + _WORK_PER_MATRIX_ENTRY * entries
        self._can_batch = is_worthwhile and program.is_shared  # the others hold callbacks
        # For a cheap density a batch costs no more than one call, so one program serves all.
        self._always_batches = self._can_batch and program.work < _CALL_WORK
        self._work_asked_together = 0.0

    def __call__(self, position: np.ndarray) -> Point:
        self.num_gradients += 1
        if self._always_batches:
            row = np.asarray(self._many(self._function, np.tile(position, (BATCH, 1))))[0]
        else:
            row = np.asarray(self._one(self._function, position))
        if np.isfinite(row).all():
            return Point(position, float(row[-1]), row[:-1])
        return Point(position, -np.inf, np.full_like(position, np.nan))

    def at_many(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients of rows. A batched program is compiled once it would pay."""
        count = len(positions)
        self._work_asked_together += count * (_CALL_WORK + self.target.density.program.work)
        pays = self._work_asked_together > _COMPILE_WORK and count >= BATCH // 2
        if not (self._always_batches or (self._can_batch and pays)):
            return one_by_one(self, positions)
        self.num_gradients += count
        return in_batches(lambda rows: self._many(self._function, rows), positions)

    def log_densities(self, positions: np.ndarray) -> np.ndarray:
        """The target's own values at rows, with no gradients unless they come free."""
        if self._always_batches or not self.target.density.program.is_shared:
            return self.at_many(positions)[0]
        values = map_points(self._log_density, positions)
        return np.where(np.isfinite(values), values, -np.inf)

    def valid_start(self, position: np.ndarray, *, is_exact: bool) -> Point:
        """`position`, or else a point nearby where the value and the gradient are finite."""
        point = self(position)
        generator = np.random.default_rng(0)
        for radius in () if is_exact else _SEARCH_RADII:
            if point.value > -np.inf:
                break
            point = self(position + generator.uniform(-radius, radius, position.shape))
        if point.value > -np.inf:
            return point
        problem = (
            "A point in `starts` is not valid, and exact starts are never moved."
            if is_exact
            else f"No valid start was found at `init` or at {len(_SEARCH_RADII)} points around it."
        )
        raise ModelError(f"{problem} {self.target.explain_bad_start(position)}")

    def names(self, weights: np.ndarray) -> str:
        """The parameters that take a large part in a direction, or that a mask marks."""
        size = np.nan_to_num(np.abs(weights).astype(float), nan=0.0)
        involved = np.flatnonzero(size >= 0.1 * size.max())
        largest = involved[np.argsort(-size[involved], stable=True)[:_MAX_NAMES]]
        names = dict.fromkeys(map(self.target.coordinate_name, sorted(largest.tolist())))
        return ", ".join(names) + " and others" * (len(involved) > _MAX_NAMES)

    @cached_property
    def _log_density(self) -> Lifted:
        return self.target.lift(self.target.joint.log_density, self.target.points[0])

    @cached_property
    def _one(self) -> Callable:
        return compile_once(_apply, self._function, self.target.points[0])

    @cached_property
    def _many(self) -> Callable:
        rows = np.zeros((BATCH, self.target.dimension))
        return compile_once(_apply_to_rows, self._function, rows)


def in_batches(program: Callable, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values and gradients, from a program that gives `BATCH` rows of gradient and value."""
    count = len(positions)
    padded = positions[np.minimum(np.arange(count + -count % BATCH), count - 1)]
    rows = np.concat([program(batch) for batch in padded.reshape(-1, BATCH, padded.shape[1])])[
        :count
    ]
    invalid = ~np.isfinite(rows).all(axis=1)
    rows[invalid, -1], rows[invalid, :-1] = -np.inf, np.nan
    return rows[:, -1], rows[:, :-1]


def one_by_one(surface: Surface, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points = [surface(position) for position in positions]
    return np.array([p.value for p in points]), np.array([p.gradient for p in points])


def _bounded_coordinates(target: Target) -> np.ndarray:
    """Those on a log or logit scale, which are the ones that the Jacobian depends on."""
    is_real = all(parameter.constraint is real for parameter in target.layout.parameters)
    if is_real and target.joint.recorded is None:
        return np.zeros(target.dimension, bool)
    x = target.points[0] + np.random.default_rng(0).uniform(-0.1, 0.1, target.dimension)
    slope = target.lift(jax.grad(target.joint.log_jacobian, argnums=1), x)
    return map_points(slope, x) != 0


def _apply(function: Callable, x: jax.Array) -> jax.Array:
    """The gradient and then the value. One array comes back to the host sooner than two."""
    value, gradient = function(x)
    return jax.lax.concatenate([gradient, value[None]], 0)


def _apply_to_rows(function: Callable, rows: jax.Array) -> jax.Array:
    return jax.vmap(lambda x: _apply(function, x))(rows)


def _with_gradient(function: Callable, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(lambda x: function(x))(x)


def _without_jacobian(
    density: Density, log_jacobian: Callable, x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    value, gradient = density.value_and_grad(x)
    volume, volume_gradient = _with_gradient(log_jacobian, x)
    return value - volume, gradient - volume_gradient
