"""Carrying a population of particles across one bridge: weight, resample, move, and again."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesjax.diagnostics.weights import ess_of_weights
from bayesjax.errors import ModelError
from bayesjax.montecarlo.bridge import Terms, usable_force
from bayesjax.montecarlo.mover import Mover, rows_of
from bayesjax.montecarlo.moves import Moving, Recipe
from bayesjax.montecarlo.resampling import Resampler
from bayesjax.montecarlo.tuning import Pace, next_rise

MAX_STAGES = 2000
_NUM_FAMILIES = 32
# At this variance only about eight families still count, so they are dealt afresh.
_REDEAL = 0.1


class Families(NamedTuple):
    """The error of the evidence, from the descendants of separate groups of starting particles.

    Each family's share of the evidence is nearly an independent estimate of it, so their spread
    takes in the effect of poor mixing too (Chan and Lai 2013).
    """

    labels: np.ndarray
    shares: np.ndarray
    earlier_variance: float = 0.0
    least_variance: float = 0.0
    """What independent particles would have given."""

    @classmethod
    def dealt(cls, count: int) -> "Families":
        labels = np.arange(count) * min(_NUM_FAMILIES, count) // count
        return cls(labels, np.bincount(labels) / count)

    @property
    def variance(self) -> float:
        return max(self.earlier_variance + self._spread, self.least_variance)

    @property
    def _spread(self) -> float:
        count, first = len(self.shares), Families.dealt(len(self.labels)).shares
        return float(np.sum((self.shares - first) ** 2)) * count / (count - 1)

    def after(self, weights: np.ndarray, chosen: np.ndarray) -> "Families":
        totals, sizes = (np.bincount(self.labels, w, len(self.shares)) for w in (weights, None))
        shares = self.shares * totals / np.maximum(sizes, 1)
        least = self.least_variance + 1 / ess_of_weights(weights) - 1 / len(weights)
        new = Families(self.labels[chosen], shares / shares.sum(), self.earlier_variance, least)
        if new._spread < _REDEAL:
            return new
        variance = new.earlier_variance + new._spread
        return Families.dealt(len(weights))._replace(
            earlier_variance=variance, least_variance=least
        )


class Step(NamedTuple):
    """One stage. Its `correlation` is the largest that the moves left with their start."""

    batch: int
    temperature: float
    ess: float
    num_moves: int
    acceptance: float
    correlation: float


@dataclass(frozen=True)
class Population:
    """Particles of equal weight, with relatives side by side, and how they came to be."""

    positions: np.ndarray
    families: Families
    pace: Pace
    log_evidence: float = 0.0
    steps: tuple[Step, ...] = ()
    undefined_share: float = 0.0


@dataclass(frozen=True)
class Schedule:
    temperatures: tuple[float, ...] | None
    target_ess: float
    num_moves: int | None
    resampler: Resampler


def cross(
    population: Population,
    mover: Mover,
    recipe: Recipe,
    schedule: Schedule,
    rng: np.random.Generator,
    gaps: str,
) -> Population:
    """The population at temperature 1. `gaps` is what to say of the data if nothing fits them."""
    temperature, batch = 0.0, population.steps[-1].batch + 1 if population.steps else 0
    for stage in range(MAX_STAGES):
        terms, undefined = _usable(mover.terms(population.positions), gaps)
        if schedule.temperatures is not None:
            warmer = schedule.temperatures[stage]
        else:
            rise = next_rise(terms.likelihood, 1 - temperature, schedule.target_ess)
            warmer = 1.0 if rise == 1 - temperature else temperature + rise
        if warmer == temperature:
            break
        top = terms.likelihood.max()
        weights = np.exp((warmer - temperature) * (terms.likelihood - top))
        gain = (warmer - temperature) * top + math.log(weights.mean())
        chosen = schedule.resampler.choose(weights, rng.random(schedule.resampler.num_uniforms))
        particles = rows_of(_at(warmer, population.positions, terms, recipe), chosen)
        positions, pace, outcome = mover.refresh(
            particles, warmer, population.pace, rng, schedule.num_moves
        )
        step = Step(batch, warmer, float(ess_of_weights(weights)), *outcome)
        population = replace(
            population,
            positions=positions,
            families=population.families.after(weights, chosen),
            pace=pace,
            log_evidence=population.log_evidence + float(gain),
            steps=(*population.steps, step),
            undefined_share=max(population.undefined_share, undefined),
        )
        if (temperature := warmer) == 1:
            return population
    raise ModelError(
        f"Tempering stalled at a temperature of {temperature:.3g}, after {stage + 1:,} stages. The "
        "likelihood may have a pole, as a mixture does when a scale can shrink to zero. Give "
        "such a scale a prior that vanishes there, or lower target_ess."
    )


def _usable(terms: Terms, gaps: str) -> tuple[Terms, float]:
    """With a likelihood of zero wherever the density is undefined, and the share of those."""
    if np.any(terms.likelihood == np.inf):
        raise ModelError("The log likelihood is +inf at some particles. Look for a pole.")
    is_undefined = np.isnan(terms.likelihood) | ~np.isfinite(terms.base)
    likelihood = np.where(is_undefined, -np.inf, terms.likelihood)
    if likelihood.max() == -np.inf:
        raise ModelError(
            f"The log likelihood is NaN or -inf at all {len(likelihood):,} particles.{gaps} Check "
            "the data against the support of their distribution, and that the prior covers the "
            "values that could explain them."
        )
    return terms._replace(likelihood=likelihood), float(is_undefined.mean())


def _at(temperature: float, positions: np.ndarray, terms: Terms, recipe: Recipe) -> Moving:
    """The density and gradient at any temperature follow from the terms, with no evaluation."""
    log_density = terms.base + temperature * terms.likelihood
    if not recipe.uses_gradient:
        return Moving(positions, log_density, None)
    gradient = terms.base_gradient + temperature * terms.likelihood_gradient
    return Moving(positions, log_density, usable_force(gradient, recipe.mask, np))
