"""The family behind `method="gibbs"`, and behind "auto" where a variable is discrete."""

import math
from typing import Any

import numpy as np

from bayesjax.gibbs import plan_sweep
from bayesjax.sampling.sweeps.sweep_sampler import Plan, SweepSampler

_RESCATTERS, _WATCHED_PER_VARIABLE = 16, 16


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
