"""Looking beyond the first mode, for a better one and for others that hold comparable mass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesjax.approximate.boundary import EDGE
from bayesjax.approximate.lbfgs import Point
from bayesjax.approximate.mode import Mode, find_mode, find_modes
from bayesjax.approximate.objective import BATCH, Objective
from bayesjax.approximate.scouts import climb_together
from bayesjax.errors import ModelError

# A peak counts if its log mass is within this of the best one's: about 2%.
_COMPARABLE = 4.0
# Width might make up for this much height, and for one more in each dimension.
_DEPTH = 10.0
_TIE = 1e-3
# In multiply-adds, for one gradient of every scout.
_SCOUTING_WORK, _FEWEST_SCOUTS, _MOST_SCOUTS = 6e6, 4, BATCH
_SEARCHES, _ROUNDS, _SPARE_GRADIENTS = 3, 4, 1000
# Of starts around `init`, in units of the way to the mode; and around the mode, in its own widths.
_FROM_INIT, _FROM_MODE, _WIDEST_BOUNDED = (1.0, 50.0), (4.0, 100.0), 2.0
_ON_THE_WAY = np.array([[0.02], [0.1], [0.3], [0.5], [0.8], [0.95]])


@dataclass(frozen=True)
class Peaks:
    best: Mode
    rivals: tuple[Mode, ...]
    """The others of comparable mass, the heaviest first."""

    def faults(self, objective: Objective) -> tuple[str, ...]:
        if not self.rivals:
            return ()
        ratios = np.exp([_log_mass_ratio(rival, self.best) for rival in self.rivals])
        apart = (self.rivals[0].point.position - self.best.point.position) / self.best.sd
        count = "another peak" if len(ratios) == 1 else f"{len(ratios)} other peaks or more"
        return (
            f"The density has {count}, apart in {objective.names(apart)}, with about "
            f"{ratios.sum() / (1 + ratios.sum()):.0%} of the mass, and this result describes one "
            "peak alone. If the peaks are relabellings, order the parameters; otherwise use "
            'bj.smc or bj.sample with method="tempering", which weigh them.',
        )


def find_peaks(objective: Objective, *, is_exact: bool, hessian: bool, by_mass: bool) -> Peaks:
    """From the target's starting points and, unless they are exact, from dispersed ones."""
    modes = find_modes(objective, is_exact=is_exact, hessian=hessian)
    if is_exact or modes[0].failure:
        return _ranked(objective, modes, by_mass)
    return look_around(objective, modes[0], by_mass=by_mass)


def look_around(objective: Objective, first: Mode, *, by_mass: bool, effort: int = 1) -> Peaks:
    """The best peak is the highest, or `by_mass` the heaviest. `first` wins a tie.

    `effort` multiplies the number of starts.
    """
    modes, peaks = [first], Peaks(first, ())
    allowance = objective.num_gradients + _SPARE_GRADIENTS
    generator = np.random.default_rng(0)
    for _ in range(_SEARCHES):
        home = peaks.best
        candidates = _scout(objective, home, effort, generator)
        limit = objective.num_gradients + allowance
        for position in candidates:
            is_new = objective.num_gradients < limit and not any(_is_at(m, position) for m in modes)
            if is_new and _has_valley(objective, start := objective(position), home.point):
                modes += _confirmed(objective, start, first.factor is not None, by_mass)
        if (peaks := _ranked(objective, modes, by_mass)).best is home:
            break
    return peaks


def _scout(
    objective: Objective, home: Mode, effort: int, generator: np.random.Generator
) -> np.ndarray:
    """Where climbs from dispersed starts end high enough to matter, the likeliest peaks first."""
    affordable = _SCOUTING_WORK / max(objective.target.density.program.work, 1)
    count = effort * int(np.clip(affordable, _FEWEST_SCOUTS, _MOST_SCOUTS))
    starts = _dispersed(objective, home, count, generator)
    distances = 1 + np.linalg.norm((starts - home.point.position) / home.sd, axis=1)
    factor = home.factor if _has_volume(home) else home.scale
    ends = climb_together(objective, starts, factor, distances)  # type: ignore[arg-type]
    is_high = ends.values > home.point.value - _DEPTH - len(home.scale)
    # Those that are still rising at the edge of a range have met a pole, which holds no mass.
    is_lost = ~ends.has_arrived & (np.abs(ends.positions[:, objective.bounded]) > EDGE).any(axis=1)
    order = np.lexsort([-ends.values, ~ends.has_arrived])
    return ends.positions[order[(is_high & ~is_lost)[order]]]


def _dispersed(
    objective: Objective, home: Mode, count: int, generator: np.random.Generator
) -> np.ndarray:
    """First the mode's images under the usual symmetries, of sign and of labels."""
    mode, init = home.point.position, objective.target.points[0]
    blocks = [np.arange(at.start, at.stop) for at in objective.target.layout.slices.values()]
    swapped = mode.copy()
    for size in {len(block) for block in blocks}:
        alike = np.array(
            [b for b in blocks if len(b) == size and not objective.bounded[b].any()], int
        )
        swapped[alike] = mode[alike[::-1]]
    reverse = np.concat([mode[block[::-1]] for block in blocks])
    images = [np.where(objective.bounded, mode, -mode), reverse, swapped, 2 * init - mode]
    images = [image for image in images if not np.array_equal(image, mode)]
    way = np.maximum(1, np.abs(mode - init))
    nearest, furthest = np.transpose([_FROM_INIT, _FROM_MODE])
    radii = np.geomspace(nearest, furthest, max(count // 4 - 1, 2))
    widths = radii[:, :, None] * np.stack([way, home.sd])
    widths = np.where(objective.bounded, np.minimum(widths, _WIDEST_BOUNDED), widths)
    offsets = widths * generator.standard_normal(widths.shape)
    scattered = np.stack([init, mode]) + np.stack([offsets, -offsets], axis=1)
    return np.vstack([*images, scattered.reshape(-1, len(mode))])[:count]


def _confirmed(objective: Objective, start: Point, hessian: bool, needs_volume: bool) -> list[Mode]:
    try:
        mode = find_mode(objective, start, hessian=hessian, max_rounds=_ROUNDS)
    except ModelError:
        return []
    return [] if mode.failure or (needs_volume and hessian and not _has_volume(mode)) else [mode]


def _ranked(objective: Objective, modes: Sequence[Mode], by_mass: bool) -> Peaks:
    modes = [mode for mode in modes if not mode.failure] or modes
    best = modes[0]
    for mode in modes:
        lead = _log_mass_ratio(mode, best) if by_mass else mode.point.value - best.point.value
        best = mode if lead > _TIE else best
    kept = [best]
    for mode in sorted(modes, key=lambda mode: -_log_mass_ratio(mode, best)):
        is_heavy = _log_mass_ratio(mode, best) > -_COMPARABLE
        if is_heavy and all(_are_apart(objective, mode, other) for other in kept):
            kept.append(mode)
    return Peaks(best, tuple(kept[1:]))


def _has_volume(mode: Mode) -> bool:
    return mode.factor is not None and not mode.boundary.coordinates.any()


def _log_mass_ratio(mode: Mode, other: Mode) -> float:
    """By Laplace's formula, or by height alone where a curvature is unknown."""
    ratio = mode.point.value - other.point.value
    if mode is other or not (_has_volume(mode) and _has_volume(other)):
        return ratio
    own, others = (np.linalg.slogdet(m.factor / other.sd[:, None])[1] for m in (mode, other))
    return ratio + own - others


def _is_at(mode: Mode, position: np.ndarray) -> bool:
    apart = np.abs(position - mode.point.position) / mode.sd
    return bool(apart[~mode.boundary.coordinates].max(initial=0) < 1)


def _are_apart(objective: Objective, mode: Mode, other: Mode) -> bool:
    is_same = _is_at(other, mode.point.position) and _is_at(mode, other.point.position)
    return not is_same and _has_valley(objective, mode.point, other.point)


def _has_valley(objective: Objective, start: Point, end: Point) -> bool:
    """Whether the density dips between them, as it does not on one slope or one level ridge."""
    between = objective.at_many(start.position + _ON_THE_WAY * (end.position - start.position))[0]
    return bool(between.min() < min(start.value, end.value) - _TIE)
