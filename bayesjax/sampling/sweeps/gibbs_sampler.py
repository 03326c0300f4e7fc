"""The family behind `method="gibbs"`, and behind "auto" where a variable is discrete."""

import math
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import jax
import numpy as np

from bayesjax.adaptation.scheme import Gain
from bayesjax.gibbs import plan_sweep
from bayesjax.gibbs.discrete import holding_discrete
from bayesjax.sampling.sweeps import schedule
from bayesjax.sampling.sweeps.lanes import Chain, Lanes, Rows
from bayesjax.sampling.sweeps.probing import Unvisited, Visit, comparable_within
from bayesjax.sampling.sweeps.stats import GRADIENTS, unpack
from bayesjax.sampling.sweeps.sweep_sampler import Plan, SweepSampler

_RESCATTERS, _WATCHED_PER_VARIABLE = 16, 16
# The sweeps of a probe: held, then free to come back, and then weighed if it has not.
_HELD, _FREE, _WEIGHED = 20, 10, 120
_MOST_PROBINGS, _MOST_WEIGHED_CHAINS = 3, 16


class GibbsSampler(SweepSampler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The slowest is often a hyperparameter, which a stride over all coordinates would skip.
        coordinates = [
            np.arange(at.start, at.stop, math.ceil((at.stop - at.start) / _WATCHED_PER_VARIABLE))
            for at in self.target.layout.slices.values()
            if at.stop > at.start
        ]
        self._watched = (*self._watched[:2], np.concat(coordinates))  # type: ignore[assignment]
        is_open = self.target.discrete.any() and not self.settings.exact_starts
        self._probings_left = _MOST_PROBINGS if is_open else 0

    def make_plan(self) -> Plan:
        kernel, updates, self._bounds = plan_sweep(self.target)
        return Plan(kernel, "Gibbs", updates)

    def _place(self, positions: np.ndarray) -> np.ndarray:
        target, generator = self.target, np.random.default_rng(self.settings.seed)
        heights = super()._place(self._within_bounds(positions))
        # Chains that all fell back on one start could be stuck there and seem to agree.
        for _ in range(_RESCATTERS if target.discrete.any() else 0):
            if self.settings.exact_starts or np.isfinite(heights).all():
                break
            others = target.points[0] + generator.uniform(-1, 1, positions.shape)
            is_redrawn = np.isinf(heights)[:, None] & target.discrete
            positions = np.where(is_redrawn, others, positions)
            heights = super()._place(self._within_bounds(positions))
        return heights

    def _within_bounds(self, positions: np.ndarray) -> np.ndarray:
        """Among many scattered labels, some would leave their support and spoil the start."""
        (low, high), whole = self._bounds, np.round(positions)
        is_finite = np.isfinite(high - low)
        first, count = np.where(is_finite, low, 0), np.where(is_finite, high - low + 1, 1)
        inside = np.where(is_finite, first + (whole - first) % count, np.clip(whole, low, high))
        return np.where(self.target.discrete, inside, positions)

    def _window(self, stage: schedule.Stage) -> float:
        rate = super()._window(stage)
        may_arrive = not stage.is_settling and schedule.has_mixed(rate, stage.length)
        return 0.0 if self._probings_left and may_arrive and self._probe() else rate

    def _warm(self, count: int, thin: int, gain: Gain) -> tuple[Rows, Any]:
        rows, stats = super()._warm(count, thin, gain)
        self._heights = stats["log_density"]
        return rows, stats

    def _restart_stragglers(self, log_densities: np.ndarray) -> None:
        """Also those that a discrete value traps in a region of negligible mass."""
        discrete, restarted = self.target.discrete, self.counts.restarted
        super()._restart_stragglers(log_densities)
        visits = list(map(Visit, self._last_window, log_densities))
        if self.counts.restarted > restarted or not discrete.any():
            return
        masses = np.array([visit.log_mass(discrete) for visit in visits])
        best, is_light = masses.argmax(), masses < masses.max() - comparable_within(len(discrete))
        light = np.flatnonzero(is_light).tolist()
        lost = [i for i in light if visits[i].is_apart_from(visits[best], discrete)]
        self._move(lost, _rows(self._chains, [best]))
        self._add(restarted=len(lost))

    def _probe(self) -> bool:
        """Moves chains to any cut-off region that matters, so that the verdict sees it."""
        discrete, count = self.target.discrete, self.settings.num_chains
        some = slice(_MOST_WEIGHED_CHAINS)
        home = Visit(np.concat(self._last_window[some]), self._heights[some].ravel())
        unvisited = Unvisited(home.positions, discrete, self._bounds)
        generator = np.random.default_rng([*self.settings.seed, self._probings_left])
        left, self._probings_left = self._probings_left - 1, 0
        found = self._stray(unvisited.together(generator), home, generator)
        if not found:
            return False
        margin, own = comparable_within(len(discrete)), home.log_mass(discrete)
        if all(mass < own - margin for mass, _ in found):
            found += self._stray(unvisited.alone(generator), home, generator)
        mass, chain = max(found, key=lambda pair: pair[0])
        if mass < own - margin:
            return False
        is_dominant = mass > own + margin
        self._move(range(0 if is_dominant else (count + 1) // 2, count), chain)
        self._probings_left = left * is_dominant
        return True

    def _stray(
        self, changes: Iterable[np.ndarray], home: Visit, generator: np.random.Generator
    ) -> list[tuple[float, Chain]]:
        """The log mass and the last state of each probe that does not come back `home`."""
        discrete, count, rows = self.target.discrete, self.settings.num_chains, list(changes)
        seed, found = generator.integers(2**32, size=2).tolist(), []
        options = count, seed, self.target.dtype, bool(self.settings.num_devices)
        kernels = holding_discrete(self.plan.kernel), self.plan.kernel
        with (
            closing(Lanes(kernels[0], *options)) as held,
            closing(Lanes(kernels[1], *options)) as free,
        ):
            for first in range(0, len(rows), count):
                chains, is_valid = self._changed(np.resize(rows[first:], (count, len(discrete))))
                clock = first * (_HELD + _FREE + _WEIGHED)
                chains, _ = self._visits(held, chains, clock, _HELD)
                for length in (_FREE, _WEIGHED):
                    chains, visits = self._visits(free, chains, clock := clock + _HELD, length)
                    away = [
                        index
                        for index, visit in enumerate(visits[:_MOST_WEIGHED_CHAINS])
                        if is_valid[index]
                        and visit.is_apart_from(home, discrete)
                        and not visit.is_relabelling_of(home, discrete)
                    ]
                    if not away:
                        break
                found += [(visits[i].log_mass(discrete), _rows(chains, [i])) for i in away]
                # A change that the model forbids outright is a trap like any other.
                found += [(-np.inf, chains)] * (not is_valid.all())
        return found

    def _changed(self, changes: np.ndarray) -> tuple[Chain, np.ndarray]:
        """Copies of the chains with these values, and which are valid. The others stay put."""
        own = self._chains
        heights = super()._place(np.where(np.isnan(changes), own.state.position, changes))
        is_valid, placed, self._chains = np.isfinite(heights), self._chains.state, own
        return own._replace(state=_either(is_valid, placed, own.state)), is_valid

    def _visits(self, lanes: Lanes, chains: Chain, clock: int, length: int) -> tuple[Chain, list]:
        """The chains after `length` sweeps, and each one's visit during the last two thirds."""
        chains, rows = lanes.run(chains, clock, length, 1, Gain.of(False))
        stats, late = unpack(rows.stats, self._types, 1), np.s_[:, length // 3 :]
        self._add(gradients=stats[GRADIENTS].sum(dtype=np.int64))
        return chains, list(map(Visit, rows.position[late], stats["log_density"][late]))

    def _move(self, indices: Iterable[int], chain: Chain) -> None:
        is_moved = np.isin(np.arange(self.settings.num_chains), list(indices))
        self._chains = _either(is_moved, chain, self._chains)


def _rows(chains: Chain, indices: list[Any]) -> Chain:
    return jax.tree.map(lambda leaf: leaf[indices], chains)


def _either(is_first: np.ndarray, first: Any, second: Any) -> Any:
    """For each chain, its part of one pytree or of the other."""
    return jax.tree.map(lambda a, b: np.where(is_first, a.T, b.T).T.copy(), first, second)
