"""Carrying a population of particles across one bridge: weight, resample, move, and again."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesjax.diagnostics.weights import ess_of_weights
from bayesjax.errors import ModelError
from bayesjax.montecarlo.bridge import Terms, usable_force
from bayesjax.montecarlo.mover import Mover, Outcome, rows_of
from bayesjax.montecarlo.moves import Moved, Moving, Recipe
from bayesjax.montecarlo.resampling import Resampler
from bayesjax.montecarlo.tuning import Pace, next_rise

MAX_STAGES = 2000
_NUM_FAMILIES = 32
# At this variance only about eight families still count, so they are dealt afresh.
_REDEAL = 0.1
# The correlation that a stage's moves may leave, by the share of the ESS that its weights kept.
_CORRELATION, _LAST_CORRELATION = ((0.6, 0.85), (0.2, 0.6)), 0.1


class Families(NamedTuple):
    """The error of the evidence, from the descendants of separate groups of starting particles.

    Each family's share of the evidence is nearly an independent estimate of it, so their spread
    takes in the effect of poor mixing too (Chan and Lai 2013).
    """

    labels: np.ndarray
    shares: np.ndarray
    earlier_variance: float = 0.0

    @classmethod
    def dealt(cls, count: int) -> "Families":
        labels = np.arange(count) * min(_NUM_FAMILIES, count) // count
        return cls(labels, np.bincount(labels) / count)

    @property
    def variance(self) -> float:
        return self.earlier_variance + self._spread

    @property
    def _spread(self) -> float:
        count, first = len(self.shares), Families.dealt(len(self.labels)).shares
        return float(np.sum((self.shares - first) ** 2)) * count / (count - 1)

    def after(self, weights: np.ndarray, chosen: np.ndarray) -> "Families":
        totals, sizes = (np.bincount(self.labels, w, len(self.shares)) for w in (weights, None))
        shares = self.shares * totals / np.maximum(sizes, 1)
        new = Families(self.labels[chosen], shares / shares.sum(), self.earlier_variance)
        if new._spread < _REDEAL:
            return new
        return Families.dealt(len(weights))._replace(earlier_variance=new.variance)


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

    def after(self, stage: int, temperature: float, log_likelihoods: np.ndarray) -> float:
        if self.temperatures is not None:
            return self.temperatures[stage]
        rise = next_rise(log_likelihoods, 1 - temperature, self.target_ess)
        return 1.0 if rise == 1 - temperature else temperature + rise


def cross(
    population: Population, terms: Terms, mover: Mover, schedule: Schedule, gaps: str
) -> Population:
    """The population at temperature 1. `gaps` is what to say of the data if nothing fits them."""
    temperature, batch = 0.0, population.steps[-1].batch + 1 if population.steps else 0
    terms, undefined = _usable(terms, gaps)
    population = replace(population, undefined_share=max(population.undefined_share, undefined))
    for stage in range(MAX_STAGES):
        warmer = schedule.after(stage, temperature, terms.likelihood)
        if not _is_precise(terms, warmer - temperature, temperature):
            terms = _usable(mover.terms(population.positions), gaps)[0]
            warmer = schedule.after(stage, temperature, terms.likelihood)
        if warmer == temperature:
            break
        population, terms = _stage(population, mover, schedule, terms, temperature, warmer, batch)
        if (temperature := warmer) == 1:
            return population
        terms = terms or _usable(mover.terms(population.positions), gaps)[0]
    raise ModelError(
        f"Tempering stalled at a temperature of {temperature:.3g}, after {stage + 1:,} stages. The "
        "likelihood may have a pole, as a mixture does when a scale can shrink to zero. Give "
        "such a scale a prior that vanishes there, or lower target_ess."
    )


def _stage(
    population: Population,
    mover: Mover,
    schedule: Schedule,
    terms: Terms,
    temperature: float,
    warmer: float,
    batch: int,
) -> tuple[Population, Any]:
    """The next population, and its terms if they are known without evaluating the likelihood."""
    top = terms.likelihood.max()
    weights = np.exp((warmer - temperature) * (terms.likelihood - top))
    ess = float(ess_of_weights(weights))
    gain = (warmer - temperature) * top + math.log(weights.mean())
    chosen = schedule.resampler.choose(weights, mover.rng.random(schedule.resampler.num_uniforms))
    if mover.num_moves == 0:
        positions, known = population.positions[chosen], rows_of(terms, chosen)
        pace, outcome = population.pace, Outcome(0, np.nan, 1.0)
    else:
        particles = rows_of(_at(warmer, population.positions, terms, mover.recipe), chosen)
        enough = _LAST_CORRELATION if warmer == 1 else np.interp(ess / len(weights), *_CORRELATION)
        moved, pace, outcome = mover.refresh(
            particles, warmer, enough, population.pace, population.positions
        )
        positions, known = moved.particles.position, _taken_apart(moved, warmer)
    return replace(
        population,
        positions=positions,
        families=population.families.after(weights, chosen),
        pace=pace,
        log_evidence=population.log_evidence + float(gain),
        steps=(*population.steps, Step(batch, warmer, ess, *outcome)),
    ), known


def _taken_apart(moved: Moved, temperature: float) -> Terms | None:
    """The likelihood is what the prior leaves of the density. That saves a gradient a stage."""
    if moved.prior is None:
        return None
    (_, log_density, force), (base, slope) = moved.particles, moved.prior
    # No force stands for an undefined gradient, which stays so at every temperature.
    gradient = np.where(force == 0, np.nan, (force - slope) / temperature)
    return Terms(base, (log_density - base) / temperature, slope, gradient)


def _is_precise(terms: Terms, rise: float, temperature: float) -> bool:
    """Whether the rounding of `_taken_apart` stays out of the weights."""
    return temperature == 0 or rise * (1 + np.abs(terms.base).max()) < 1e8 * temperature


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
