"""Monte Carlo EM, for models whose hidden values can be drawn but not summed out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayesjax import diagnostics
from bayesjax.approximate.lbfgs import Point, climb, has_run_off
from bayesjax.approximate.mode import first_scale, rescale
from bayesjax.approximate.objective import one_by_one
from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import PyTree
from bayesjax.diagnostics.judged import Judged, warn_if_untrusted
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.distributions.constraints import real
from bayesjax.errors import ModelError
from bayesjax.models.compiled import compile_once
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target, build_target

_STEPS_A_CHECK = 20
_LEAST_ESS = 25
_STILL = 1e-5  # in standard deviations given the hidden values
_MAX_CLIMB = 200
_EDGE = 15.0  # on a log or logit scale


@dataclass(frozen=True)
class MonteCarloEstimate(Judged):
    estimate: PyTree
    """The average of the later half of the steps, on the natural scale."""
    monte_carlo_error: PyTree
    """Of that average. It says nothing of the estimate's sampling error."""
    history: PyTree
    """The parameters after each step, along a leading axis."""
    verdict: Verdict


def monte_carlo_em(
    log_joint: Callable[..., Any],
    init: PyTree,
    *,
    draw_hidden: Callable[..., Any],
    data: Any = None,
    key: Any = 0,
    constraints: Any = None,
    num_draws: int = 100,
    max_steps: int = 1000,
) -> MonteCarloEstimate:
    """Maximises a likelihood with the hidden values integrated out. The search is local.

    Each step draws the hidden values `num_draws` times and maximises the mean of `log_joint`. Noise
    keeps the steps moving, and one may lower the likelihood, so they run until they are stationary.

    Args:
        log_joint: `(params, hidden)`, or `(params, hidden, data)`: log p(data, hidden | params).
        draw_hidden: `(key, params)`, or `(key, params, data)`: one draw given data and params.
    """
    num_draws = whole_number("num_draws", num_draws, 1)
    max_steps = whole_number("max_steps", max_steps, 1)
    for name, function in (("log_joint", log_joint), ("draw_hidden", draw_hidden)):
        if not callable(function):
            raise ModelError(f"{name} is {function!r:.60}; it must be a function.")

    def at_one_draw(params: PyTree, *data: Any) -> Any:
        return log_joint(params, draw_hidden(jax.random.key(0), params, *data), *data)

    target = build_target(at_one_draw, init, data=data, constraints=constraints, gradient=False)
    with computing_in(target.dtype), np.errstate(all="ignore"):
        surface = _Expectation(target, log_joint, draw_hidden, as_key(key), num_draws)
        path, problem = _iterate(surface, target, max_steps)
    later = path[len(path) // 2 :]
    errors = jax.tree.map(_error_of_mean, target.constrain(later))
    estimate = target.constrain(later.mean(0))
    verdict = Verdict(not problem, (problem,) if problem else ())
    return warn_if_untrusted(MonteCarloEstimate(estimate, errors, target.constrain(path), verdict))


class _Expectation:
    """The mean log joint density over the latest draws, as a surface to climb."""

    difference_step = 1e-3

    def __init__(
        self, target: Target, log_joint: Callable, draw_hidden: Callable, key: jax.Array, count: int
    ) -> None:
        layout, start = target.layout, target.points[0]
        self.bounded = np.concat(
            [np.full(p.size, p.constraint is not real) for p in layout.parameters]
        )

        def arguments(data: Any, x: jax.Array) -> tuple[PyTree, tuple]:
            return layout.constrain(layout.split(x)), () if target.data is None else (data,)

        def draw(data: Any, x: jax.Array, key: jax.Array, step: jax.Array) -> PyTree:
            params, given = arguments(data, x)
            keys = jax.random.split(jax.random.fold_in(key, step), count)
            return jax.vmap(lambda key: draw_hidden(key, params, *given))(keys)

        def mean(data: Any, x: jax.Array, hidden: PyTree) -> jax.Array:
            params, given = arguments(data, x)
            return jax.vmap(lambda one: log_joint(params, one, *given))(hidden).mean()

        self._key, self._draw = key, target.lift(draw, start, key, np.int32(0))
        self._drawer = compile_once(_call, self._draw, start, key, np.int32(0))
        self.redraw(start, 0)
        self._mean = target.lift(mean, start, self._hidden)
        self._climber = compile_once(_with_gradient, self._mean, start, self._hidden)

    def redraw(self, position: np.ndarray, step: int) -> None:
        self._hidden = self._drawer(self._draw, position, self._key, np.int32(step))

    def __call__(self, position: np.ndarray) -> Point:
        value, gradient = map(np.asarray, self._climber(self._mean, position, self._hidden))
        is_valid = np.isfinite(value) and np.isfinite(gradient).all()
        return Point(position, float(value) if is_valid else -np.inf, gradient)

    def at_many(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return one_by_one(self, positions)


def _iterate(
    surface: _Expectation, target: Target, max_steps: int
) -> tuple[np.ndarray, str | None]:
    position, path = target.points[0], []
    for step in range(1, max_steps + 1):
        if (point := surface(position)).value == -np.inf:
            raise ModelError(
                f"log_joint or its gradient is not finite at the draws of step {step}. Check the "
                "data for NaN, that draw_hidden suits log_joint, and the constraints."
            )
        if step == 1:
            scale = first_scale(surface, position)
        elif step.bit_count() == 1:
            scale = rescale(surface, position, scale)
        position = climb(surface, point, scale, surface.bounded, _MAX_CLIMB).position
        if (lost := has_run_off(position, surface.bounded)).any():
            raise ModelError(
                f"{target.coordinate_name(int(lost.argmax()))} ran off to the end of its range at "
                f"step {step}: the likelihood has no maximum. Add a log prior to log_joint."
            )
        path.append(position)
        if step % _STEPS_A_CHECK == 0 and not _is_moving(np.array(path), scale).any():
            return np.array(path), _edge_problem(surface, target, position, scale)
        surface.redraw(position, step)
    name = target.coordinate_name(int(_is_moving(np.array(path), scale).argmax()))
    return np.array(path), (
        f"After {max_steps} steps {name} has not settled. Raise max_steps, or check that the data "
        "pin it down and that its maximum is not on a boundary."
    )


def _edge_problem(
    surface: _Expectation, target: Target, position: np.ndarray, scale: np.ndarray
) -> str | None:
    """One unlucky set of draws can send a weight to 0, and no later draw brings it back."""
    is_flat = rescale(surface, position, scale) >= 1
    if not (stuck := surface.bounded & is_flat & (abs(position) > _EDGE)).any():
        return None
    return (
        f"{target.coordinate_name(int(stuck.argmax()))} ended on the boundary of its range, which "
        "EM cannot leave. Raise num_draws, start elsewhere, or add a log prior to log_joint."
    )


def _is_moving(path: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """A drift lowers the ESS of the later steps, since that compares their two halves."""
    later = path[len(path) // 2 :]
    if len(later) < _STEPS_A_CHECK // 2:
        return np.ones(len(scale), bool)
    return ~((np.ptp(later, 0) < _STILL * scale) | (diagnostics.ess_bulk(later[None]) > _LEAST_ESS))


def _error_of_mean(steps: np.ndarray) -> np.ndarray:
    if len(steps) < _STEPS_A_CHECK // 2:
        return np.full(steps.shape[1:], np.nan)[()]
    return np.where(np.ptp(steps, 0) > 0, diagnostics.mcse_mean(steps[None]), 0)[()]


def _call(function: Callable, *args: Any) -> Any:
    return function(*args)


def _with_gradient(function: Callable, x: jax.Array, hidden: PyTree) -> Any:
    return jax.value_and_grad(lambda x: function(x, hidden))(x)
