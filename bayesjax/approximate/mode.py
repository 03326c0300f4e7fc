"""Finding a maximum, and proving that it is one.

Rounds of L-BFGS alternate with measurements of the curvature, which precondition the next round
and tell how many standard deviations are left to go. A small gradient alone proves nothing.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesjax.approximate.boundary import EDGE, NO_CHANGE, Boundary, find_boundary, step_back
from bayesjax.approximate.curvature import Curvature, find_scale, measure, misfit
from bayesjax.approximate.lbfgs import Point, climb, has_run_off, rounding
from bayesjax.approximate.objective import Objective, Surface
from bayesjax.errors import ModelError

MAX_DENSE = 4000
MAX_ROUNDS = 30
_MOST_ROUNDS_AT_EDGE = 6
# Distances from the maximum in standard deviations: the aim, and enough if rounding bars more.
_EXACT, _NEAR = 1e-5, 0.02
# Relative errors of the curvature: the aim, and enough after a second measurement.
_SHARP, _USABLE = 1e-4, 0.05
_CLEARLY_CURVED = 1e-6
_WIDEST = 1e15

_SINGULAR = (
    "The Hessian is singular at the highest point found: the density is flat, or keeps rising, "
    "along {names}. The model does not pin that down, so it has no standard error and no normal "
    "approximation there. Add a proper prior, or remove a redundant parameter."
)
_UNBOUNDED = (
    "The density has no maximum: it keeps rising as {names} runs off to infinity. Add a proper "
    "prior, or declare the bounds in `constraints`."
)
_POLE = (
    "The density keeps rising as {names} nears the edge of its range, so it has no proper mode. "
    "This is usual for the scale of a centred hierarchy or of a mixture component. Non-centre the "
    "model, give that parameter a prior that vanishes at the edge, or use bj.sample."
)
_ROUGH = (
    "The density has a kink, a cliff or a spike in {names} at the highest point found, so no "
    "maximum is confirmed there. Look for abs, a bound that is missing from `constraints`, or a "
    "centred hierarchy whose scale collapses; or use bj.sample."
)
_UNFINISHED = (
    "The search ended short of a maximum, with the density still rising in {names}. Start nearer "
    "to the answer, check that the density is smooth and the posterior proper, or use bj.sample."
)


@dataclass(frozen=True)
class Mode:
    point: Point
    scale: np.ndarray  # about the standard deviation of each coordinate, given the others
    boundary: Boundary
    factor: np.ndarray | None = None  # times its transpose, the inverse of minus the Hessian
    failure: str | None = None  # why this is not known to be a maximum

    @property
    def sd(self) -> np.ndarray:
        """The best guess at the standard deviation of each coordinate."""
        if self.factor is None:
            return self.scale
        return np.where(self.boundary.coordinates, self.scale, np.linalg.norm(self.factor, axis=1))


def find_modes(objective: Objective, *, is_exact: bool, hessian: bool) -> list[Mode]:
    """Where the target's starting points lead, for those that lead anywhere."""
    starts = [objective.valid_start(x, is_exact=is_exact) for x in objective.target.points]
    modes, errors = [], []
    for start in starts:
        try:
            modes.append(find_mode(objective, start, hessian=hessian))
        except ModelError as error:
            errors.append(error)
    if not modes:
        raise errors[0]
    return modes


def first_scale(surface: Surface, position: np.ndarray) -> np.ndarray:
    """Units for the first round. The curvature far from the mode cannot justify wide ones."""
    limit = np.where(surface.bounded, 1, np.maximum(1, np.abs(position)))
    return find_scale(surface, position, np.ones(len(position)), limit)


def rescale(surface: Surface, position: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return find_scale(surface, position, scale, np.where(surface.bounded, 1, _WIDEST))


def find_mode(
    objective: Objective, start: Point, *, hessian: bool, max_rounds: int = MAX_ROUNDS
) -> Mode:
    """Climbs from `start`. Without `hessian`, memory stays linear in the dimension.

    Raises:
        ModelError: If the density is unbounded, or its Hessian singular at the maximum.
    """
    scale = factor = first_scale(objective, start.position)
    point = _off_symmetry(objective, start, scale)
    # A round costs about as much as the Hessian that follows it.
    max_steps = 50 + 2 * len(scale) if hessian else 500
    rounds_at_edge = 0
    for count in range(max_rounds):
        before = point.value
        point = climb(objective, point, factor, objective.bounded, max_steps)
        point = step_back(objective, point)
        is_stuck = count > 0 and point.value - before <= 1e-9 + 100 * rounding(before)
        if has_run_off(point.position, objective.bounded).any():
            break
        scale = factor = rescale(objective, point.position, scale)
        boundary = find_boundary(objective, point, scale)
        mode = Mode(point, scale, boundary)
        rounds_at_edge += _presses_on_edge(objective, mode)
        if rounds_at_edge == _MOST_ROUNDS_AT_EDGE:
            break
        if boundary.higher is not None:
            point = boundary.higher
        elif not hessian:
            if is_stuck:
                return _judge_by_slope(objective, mode)
        elif boundary.directions.shape[1] == len(scale):
            return replace(mode, factor=np.zeros((len(scale), 0)))
        elif (curvature := measure(objective, point.position, _free_frame(mode))) is None:
            return _failed(objective, mode, _ROUGH)
        else:
            factor = curvature.factor
            distance = np.linalg.norm(point.gradient @ factor)
            if distance > _EXACT and not is_stuck:
                continue
            if (point := _off_saddle(objective, point, curvature)) is mode.point:
                return _confirm(objective, mode, curvature)
    return _failed(objective, Mode(point, scale, Boundary.none(len(scale))), _UNFINISHED)


def _off_symmetry(objective: Objective, start: Point, scale: np.ndarray) -> Point:
    """A nudge, since gradients alone never separate two components that start out equal."""
    noise = np.random.default_rng(0).standard_normal(len(scale))
    nudged = objective(start.position + 1e-3 * scale * noise)
    return nudged if nudged.value > -np.inf else start


def _off_saddle(objective: Objective, point: Point, curvature: Curvature) -> Point:
    if curvature.eigenvalues[0] > -_CLEARLY_CURVED:
        return point
    steps = np.outer([1, -1], [1, 0.1, 0.01]).ravel()
    tried = (objective(point.position + step * curvature.factor[:, 0]) for step in steps)
    best = max(tried, key=lambda trial: trial.value)
    return best if best.value > point.value + NO_CHANGE + 100 * rounding(point.value) else point


def _free_frame(mode: Mode) -> np.ndarray:
    """Columns of about one standard deviation that span all but the boundary's directions."""
    held = mode.boundary.directions
    if not held.size:
        return np.diag(mode.scale)
    basis = np.linalg.qr(held / mode.scale[:, None], mode="complete")[0]
    return mode.scale[:, None] * basis[:, held.shape[1] :]


def _confirm(objective: Objective, mode: Mode, curvature: Curvature) -> Mode:
    """`mode` with its covariance, if the density really is a parabola around it."""
    position, factor = mode.point.position, curvature.factor
    is_far = np.linalg.norm(mode.point.gradient @ factor) > _NEAR
    # Deep in a funnel, rounding can shrink `factor` until any slope looks small.
    if (is_far and _at_edge(objective, mode).any()) or _presses_on_edge(objective, mode):
        return _failed(objective, mode, _POLE)
    first = error = misfit(objective, position, factor)
    if first.size > _SHARP and (second := measure(objective, position, factor)):
        factor, error = second.factor, misfit(objective, position, second.factor)
    if error.size > max(_USABLE, 4 * objective.difference_step):
        names = objective.names(first.direction / mode.scale)
        # Beside a kink or a cliff the slope persists, where on a plateau it has died away.
        slope = np.linalg.norm(mode.point.gradient * mode.scale)
        is_sharp = curvature.eigenvalues[0] > _CLEARLY_CURVED and first.is_flatter
        if slope > (_EXACT if is_sharp else _NEAR) or (first.size == np.inf and slope > 0):
            return _failed(objective, mode, _ROUGH, names)
        raise ModelError(_SINGULAR.format(names=names))
    newton_step = mode.point.gradient @ factor
    if np.linalg.norm(newton_step) > _NEAR:
        return _failed(objective, mode, _ROUGH)
    last = objective(position + factor @ newton_step)
    return replace(mode, point=last if last.value > -np.inf else mode.point, factor=factor)


def _judge_by_slope(objective: Objective, mode: Mode) -> Mode:
    """With no Hessian, a maximum is where a round in fresh units finds no slope and no gain."""
    is_level = np.abs(mode.point.gradient * mode.scale).max() < _NEAR
    return mode if is_level else _failed(objective, mode, _ROUGH)


def _at_edge(objective: Objective, mode: Mode) -> np.ndarray:
    is_far = objective.bounded & (np.abs(mode.point.position) > EDGE)
    return is_far & ~mode.boundary.coordinates


def _presses_on_edge(objective: Objective, mode: Mode) -> bool:
    is_outward = mode.point.gradient * np.sign(mode.point.position) > 0.1
    return bool((_at_edge(objective, mode) & is_outward).any())


def _failed(objective: Objective, mode: Mode, otherwise: str, names: str = "") -> Mode:
    runaways = has_run_off(mode.point.position, objective.bounded) & ~objective.bounded
    if runaways.any():
        raise ModelError(_UNBOUNDED.format(names=objective.names(runaways)))
    if (edge := _at_edge(objective, mode)).any():
        return replace(mode, failure=_POLE.format(names=objective.names(edge)))
    names = names or objective.names(mode.point.gradient * mode.scale)
    return replace(mode, failure=otherwise.format(names=names))
