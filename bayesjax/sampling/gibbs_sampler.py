"""The family behind `method="gibbs"`, and behind "auto" where a variable is discrete."""

import numpy as np

from bayesjax.gibbs import plan_sweep
from bayesjax.sampling.sweeps import Plan, SweepSampler


class GibbsSampler(SweepSampler):
    def make_plan(self) -> Plan:
        kernel, updates, self._bounds = plan_sweep(self.target)
        kinds = dict.fromkeys(update.split(",")[0].split()[0] for update in updates.values())
        return Plan(kernel, f"Gibbs ({', '.join(kinds)})", updates)

    def _place(self, positions: np.ndarray) -> np.ndarray:
        # Among many scattered labels some would leave their support, and spoil the whole start.
        (low, high), whole = self._bounds, np.round(positions)
        is_finite = np.isfinite(high - low)
        first, count = np.where(is_finite, low, 0), np.where(is_finite, high - low + 1, 1)
        inside = np.where(is_finite, first + (whole - first) % count, np.clip(whole, low, high))
        return super()._place(np.where(self.target.discrete, inside, positions))
