"""The families behind `method="metropolis"` and `method="tempering"`."""

import contextlib
import math

import numpy as np

from bayesjax import kernels
from bayesjax.adaptation.proposals import MAX_DENSE_DIMENSION
from bayesjax.approximate.mode import Mode, find_modes
from bayesjax.approximate.objective import Objective
from bayesjax.approximate.peaks import look_around
from bayesjax.errors import ModelError
from bayesjax.kernels.base import Kernel, LogDensity
from bayesjax.kernels.metrics import Dense
from bayesjax.models.explanations import is_differentiable
from bayesjax.models.target import Target
from bayesjax.sampling.sampler import Arrays, Report
from bayesjax.sampling.sweeps.sweep_sampler import Plan, SweepSampler

_RUNGS_PER_ROOT_DIMENSION, _MIN_RUNGS, _MAX_RUNGS = 6, 10, 64
# In the model's own units, and in the standard deviations of any mode.
_FIRST_REFERENCE_WIDTH, _COVER = 10.0, 3.0
_MIN_ROUND_TRIPS = 50
_MAX_SEARCHED_DIMENSION, _SEARCH_EFFORT = 200, 16


def learning_walk(logdensity: LogDensity, dimension: int) -> Kernel:
    """A walk along axes that warm-up aligns with the posterior.

    It mixes about as fast for each evaluation as a joint walk, and each axis has an acceptance
    rate of its own, from which warm-up finds scales that are many orders of magnitude apart.
    """
    is_dense = dimension <= MAX_DENSE_DIMENSION
    metric = Dense(np.ones(dimension), np.eye(dimension)) if is_dense else None  # type: ignore[arg-type]
    return kernels.random_walk(logdensity, metric=metric, by="coordinate")


def _by_variable(target: Target, continuous: str, discrete: str = "") -> dict[str, str]:
    slices = target.layout.slices
    return {
        name: discrete if target.discrete[at].any() else continuous for name, at in slices.items()
    }


class MetropolisSampler(SweepSampler):
    def make_plan(self) -> Plan:
        density, discrete = self.target.density, self.target.discrete
        for site in self.target.sites:
            if site.block and site.discrete and site.event_shape:
                raise ModelError(
                    f"'{site.name}' holds counts with a fixed total, which method='metropolis' "
                    "cannot move one at a time. Use method='auto'."
                )
        kernel = learning_walk(density, int(np.sum(~discrete)) or 1)
        if discrete.all():
            kernel = kernels.integer_walk(density)
        elif discrete.any():
            blocks = [
                kernels.block(~discrete, kernel, name="continuous"),
                kernels.block(discrete, kernels.integer_walk, name="discrete"),
            ]
            kernel = kernels.gibbs(density, blocks)
        updates = _by_variable(self.target, "random-walk Metropolis", "integer random walk")
        return Plan(kernel, "random-walk Metropolis", updates)

    def advance(self, positions: np.ndarray) -> Arrays:
        stats = super().advance(positions)
        if self.target.discrete.any():
            # A count that steps off its support is no sign of a missing constraint.
            del stats["out_of_support"]
        return stats


class TemperingSampler(SweepSampler):
    def make_plan(self) -> Plan:
        target = self.target
        if target.discrete.any():
            raise ModelError(
                f"{target.coordinate_name(int(target.discrete.argmax()))} is discrete, and "
                "method='tempering' needs continuous variables. Sum it out, or use method='auto'."
            )
        modes: list[Mode] = []
        if is_differentiable(target.density, target.points[0]):
            modes = [] if self.settings.exact_starts else _modes_of(target)
            name, inner = "HMC", kernels.split_hmc(target.density, step_size=0.5)
        else:
            # Draws from several modes say little about the shape of one, so no axes are fitted.
            name, inner = "Metropolis", kernels.random_walk(target.density, by="coordinate")  # type: ignore[assignment]
        count = int(
            np.clip(_RUNGS_PER_ROOT_DIMENSION * math.sqrt(target.dimension), _MIN_RUNGS, _MAX_RUNGS)
        )
        self._peaks = np.reshape([mode.point.position for mode in modes], (-1, target.dimension))
        points = self._peaks if modes else target.points
        width = np.max(
            [
                np.full(target.dimension, _FIRST_REFERENCE_WIDTH),
                *(_COVER * mode.sd for mode in modes),
            ],
            axis=0,
        )
        reference = points.mean(axis=0), width + points.std(axis=0)
        kernel = kernels.tempering(inner, count, reference=reference).replace(keeps_reference=False)
        updates = _by_variable(target, f"tempered {name}")
        return Plan(kernel, f"{name} at {count} temperatures", updates)

    def _place(self, positions: np.ndarray) -> np.ndarray:
        """Chains start on each peak in turn, and one in each round stays where it was put.

        If replicas cannot reach some peak, the chains that start there disagree with the rest.
        """
        turns, placed = np.arange(len(positions)) % (len(self._peaks) + 1), positions.copy()
        on_peak = turns < len(self._peaks)
        placed[on_peak] = self._peaks[turns[on_peak]]
        return super()._place(placed)

    def efficiency(self, positions: np.ndarray, stats: Arrays, with_tails: bool) -> float:
        # Chains that share one mode look well mixed, so only trips from the hot end count.
        trips = float(stats["round_trips"].mean())
        return min(super().efficiency(positions, stats, with_tails), trips)

    def report(self) -> Report:
        report, trips = super().report(), self.counts.round_trips
        fault = (
            f"Replicas made only {trips} round trips between the hottest temperature and the "
            f"posterior, and the weights of its modes need over {_MIN_ROUND_TRIPS}. Raise "
            "num_draws, or use bj.smc."
        )
        return report._replace(
            description=f"{report.description}, {trips:,} round trips",
            faults=(fault,) if trips < _MIN_ROUND_TRIPS else (),
        )


def _modes_of(target: Target) -> list[Mode]:
    """The smooth modes of comparable mass that climbs from dispersed starts reach."""
    if target.dimension <= _MAX_SEARCHED_DIMENSION:
        with contextlib.suppress(ModelError):
            objective = Objective(target)
            (first,) = find_modes(objective, is_exact=False, hessian=True)
            if not first.failure:
                peaks = look_around(objective, first, by_mass=True, effort=_SEARCH_EFFORT)
                return [peaks.best, *peaks.rivals]
    return []
