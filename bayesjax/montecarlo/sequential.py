"""Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006): the posterior and its evidence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bayesjax.arguments import in_range, whole_number
from bayesjax.cores import thread_pool
from bayesjax.diagnostics.judged import JudgedLazily, warn_if_untrusted
from bayesjax.diagnostics.precision import ess_bulk
from bayesjax.diagnostics.problems import Problem
from bayesjax.diagnostics.summary import Summary, summarize
from bayesjax.errors import ModelError, citing
from bayesjax.models.failures import not_differentiable
from bayesjax.models.precision import FLOAT64, computing_in
from bayesjax.models.staging import Sizes, evaluate
from bayesjax.models.target import Target
from bayesjax.montecarlo import inputs, jumps, moves, tempering
from bayesjax.montecarlo.bridge import (
    Batch,
    Bridge,
    read_batch,
    require_no_local_variables,
    require_same_prior,
)
from bayesjax.montecarlo.lost_modes import Lost, find_lost, guided_start
from bayesjax.montecarlo.mover import Mover
from bayesjax.montecarlo.moves import Recipe
from bayesjax.montecarlo.resampling import Resampler
from bayesjax.montecarlo.tempering import Families, Population, Schedule, Step
from bayesjax.montecarlo.tuning import Pace

MAX_DISCRETE = 200
MIN_ESS, MAX_ERROR = 100, 0.5
_PARTICLES, _SECOND_RUN_FACTOR = 4000, 4
_MIN_PARTICLES, _NUM_RUNS, _COPIES_IN_MEMORY = 16, 4, 8


@dataclass(frozen=True, eq=False, repr=False)
class Particles(JudgedLazily):
    """Posterior draws of equal weight, the evidence, and whether to trust them."""

    _source: Any
    _prior: Any
    _batches: tuple[Batch, ...]
    _recipe: Recipe
    _schedule: Schedule
    _population: Population
    _seed: tuple[int, ...]
    _lost: tuple[Lost, ...] = ()

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of all the data so far."""
        return self._population.log_evidence

    @property
    def log_evidence_se(self) -> float:
        """The Monte Carlo error of `log_evidence`."""
        return math.sqrt(self._population.families.variance)

    @property
    def target(self) -> Target:
        """With the latest batch of data, if the source is a model."""
        return self._batches[-1].target

    @property
    def targets(self) -> tuple[Target, ...]:
        """One for each batch."""
        return tuple(batch.target for batch in self._batches)

    @property
    def unconstrained(self) -> np.ndarray:
        """(chain, draw, dimension). Relatives lie side by side, as a chain's similar draws do."""
        count, dimension = self._population.positions.shape
        return self._population.positions.reshape(math.gcd(count, _NUM_RUNS), -1, dimension)

    @property
    def draws(self) -> Any:
        """The particles on the natural scale, cut into runs: leaves are (chain, draw, ...)."""
        return self._batches[-1].unwrap(self._named)

    @cached_property
    def stages(self) -> dict[str, np.ndarray]:
        """For each stage: batch, temperature, ess, num_moves, acceptance and correlation."""
        columns = map(np.array, zip(*self._population.steps, strict=True))
        return dict(zip(Step._fields, columns, strict=True))

    def summary(self, probs: Sequence[float] = (0.025, 0.5, 0.975)) -> Summary:
        """Mean, spread, quantiles and diagnostics. The ESS allows for shared ancestors."""
        return summarize(self._named, probs)

    def update(self, data: Any) -> "Particles":
        """The posterior after one more batch, independent of the others given the parameters."""
        batch = read_batch(self._source, self._prior, data)
        require_no_local_variables(self._source, batch.target)
        require_same_prior(self._batches[0].target, batch.target, self._population.positions)
        batches = (*self._batches, batch)
        return warn_if_untrusted(_advance(replace(self, _batches=batches), _bridge(batches)))

    @cached_property
    def _named(self) -> dict[str, np.ndarray]:
        return self.target.named(self.target.constrain(self.unconstrained))

    def _problems(self) -> Iterator[Problem]:
        yield from (Problem(text) for batch in self._batches for text in batch.warnings)
        ess, count = self.stages["ess"], len(self._population.positions)
        if ess.min() < MIN_ESS:
            yield Problem(
                f"The weights collapsed at stage {ess.argmin()}: their ESS was {ess.min():.1f} of "
                f"{count:,}. Raise num_particles, or leave `temperatures` to be chosen."
            )
        if self.log_evidence_se > MAX_ERROR:
            yield Problem(
                f"The log evidence has an error of {self.log_evidence_se:.2g} or more, and the "
                "weights of any separate modes are as uncertain. Raise num_particles, narrow a "
                "vague prior, or reparameterise the model so that the moves mix."
            )
        yield from self._diversity_problems()
        if self._lost:
            yield Problem(
                f"The particles missed a mode that holds {self._lost[0].share:.0%} of the mass "
                "or more, so the evidence is too low. Fit all the data at once with the default "
                "temperatures and moves, raise num_particles, or narrow a vague prior."
            )
        if share := self._population.undefined_share:
            text = f"The density was NaN at {share:.2%} of the particles, and taken to be zero."
            yield Problem(text, is_fatal=False)
        yield from (Problem(note, is_fatal=False) for note in self.target.notes)

    def _diversity_problems(self) -> Iterator[Problem]:
        positions = self.unconstrained
        # A discrete variable may rightly have one value. NaN stands for a continuous one that has.
        is_judged = ~self._recipe.mask | (np.ptp(positions, axis=(0, 1)) > 0)
        ess = np.where(is_judged, np.nan_to_num(ess_bulk(positions)), np.inf)
        if ess.min() < MIN_ESS:
            yield Problem(
                f"The particles descend from too few ancestors: the ESS of "
                f"{self.target.coordinate_name(int(ess.argmin()))} is {ess.min():.0f}. Raise "
                "num_particles or num_moves, or reparameterise the model."
            )

    def __repr__(self) -> str:
        count, dimension = self._population.positions.shape
        return (
            f"SMC: {count:,} particles in {dimension:,} dimensions, {len(self._population.steps)} "
            f"stages; log evidence {self.log_evidence:.3f} ± {self.log_evidence_se:.3f}\n"
            f"{self.verdict}"
        )


def smc(
    model: Any,
    prior: Any = None,
    *,
    data: Any = None,
    key: Any = 0,
    num_particles: int | None = None,
    temperatures: Sequence[float] | None = None,
    target_ess: float = 0.85,
    num_moves: int | None = None,
    resampling: str = "systematic",
    method: str = "auto",
) -> Particles:
    """Carries draws of the prior to the posterior, by raising the likelihood to growing powers.

    Args:
        model: A `Model`, or `log_likelihood(params)`, or `log_likelihood(params, data)`.
        prior: With a log likelihood: a distribution, a dict of named ones, or a `Model`.
        num_particles: By default 4000, and four times that in a second run if the first fails.
        temperatures: Rising powers that end at 1; `[1]` is one step from the prior. By default
            each is the highest that keeps `target_ess`, a share of the particles.
        num_moves: At each stage. By default, until the particles have forgotten where they were.
        resampling: "systematic", "stratified", "residual" or "multinomial".
        method: Of the continuous moves: "hmc" or "random_walk". "auto" is HMC if JAX can
            differentiate the model.
    """
    count = _PARTICLES if num_particles is None else num_particles
    count = whole_number("num_particles", count, _MIN_PARTICLES)
    schedule = Schedule(
        _checked_temperatures(temperatures),
        in_range("target_ess", target_ess, 0.01, 0.99, "a share from 0.01 to 0.99"),
        None if num_moves is None else whole_number("num_moves", num_moves, 0),
        Resampler(resampling, count),
    )
    words = inputs.key_argument(key)
    if inputs.is_traced((words, data, prior)):
        raise ModelError("bj.smc decides its stages as it goes, so call it outside jit and vmap.")
    batch = read_batch(model, prior, data)
    setup = (model, prior, (batch,), _choose_recipe(batch, method))
    with citing(batch.warnings):
        result = _from_prior(setup, schedule, words)
    is_automatic, guide = temperatures is None and num_moves is None, None
    if is_automatic and result._lost:
        guide = result
        result = _from_prior(setup, schedule, words ^ 1, guide)
    if is_automatic and num_particles is None and not result.converged and not batch.warnings:
        larger = Resampler(resampling, _SECOND_RUN_FACTOR * count)
        result = _from_prior(setup, replace(schedule, resampler=larger), ~words, guide)
    return warn_if_untrusted(result)


def _from_prior(
    setup: tuple[Any, Any, tuple[Batch], Recipe],
    schedule: Schedule,
    words: np.ndarray,
    guide: Particles | None = None,
) -> Particles:
    """With a `guide`, most particles start at the modes which that run found or lost."""
    _, _, (batch,), recipe = setup
    count, draw = schedule.resampler.count, batch.target.draw_prior
    numbers = _COPIES_IN_MEMORY * count * batch.target.dimension
    inputs.require_memory(f"{count:,} particles", numbers, "Lower num_particles")
    positions = evaluate(moves.draw_prior, draw, Sizes((count,)), words)
    bridge = _bridge((batch,))
    if guide is not None:
        rng, found = np.random.default_rng(words), guide._population.positions
        bridge, positions = guided_start(bridge, positions, found, guide._lost, rng)
    pace = Pace.first(recipe.uses_gradient, max(1, int(np.sum(~recipe.mask))))
    population = Population(positions, Families.dealt(count), pace)
    return _advance(Particles(*setup, schedule, population, tuple(words.tolist())), bridge)


def _bridge(batches: Sequence[Batch]) -> Bridge:
    log_prior: Any = batches[0].target.log_prior
    return Bridge.to_last_of(log_prior, [batch.likelihood for batch in batches])


def _advance(run: Particles, bridge: Bridge) -> Particles:
    """Takes in the last of the batches."""
    starts, recipe, schedule = run._population.positions, run._recipe, run._schedule
    rng, lost = np.random.default_rng([*run._seed, len(run._batches)]), run._lost
    can_climb = recipe.uses_gradient and not any(recipe.is_discrete)
    with computing_in(FLOAT64), np.errstate(all="ignore"), thread_pool() as pool:
        bridge = jax.device_put(bridge)
        mover = Mover(bridge, recipe, len(starts), schedule.num_moves, rng, pool)
        terms = mover.terms(starts)
        end = tempering.cross(run._population, terms, mover, schedule, run._batches[-1].gaps)
        if can_climb and starts.shape[1] <= jumps.MAX_DIMENSION:
            lost += find_lost(bridge, starts, terms, end.positions, end.log_evidence)
    return replace(run, _population=end, _lost=lost)


def _checked_temperatures(temperatures: Any) -> tuple[float, ...] | None:
    if temperatures is None:
        return None
    values = inputs.as_vector("temperatures", temperatures)
    values = values[1:] if values[0] == 0 and len(values) > 1 else values
    is_rising = np.all(np.diff(values, prepend=0) > 0) and values[-1] == 1
    if not is_rising or len(values) > tempering.MAX_STAGES:
        raise ModelError(
            f"temperatures is {temperatures!r:.60}; give at most {tempering.MAX_STAGES:,} that "
            "rise from above 0 to exactly 1."
        )
    return tuple(values.tolist())


def _choose_recipe(batch: Batch, method: Any) -> Recipe:
    if not isinstance(method, str) or method not in ("auto", "hmc", "random_walk"):
        raise ModelError(f"method is {method!r}; choose 'auto', 'hmc' or 'random_walk'.")
    target = batch.target
    if target.discrete.sum() > MAX_DISCRETE:
        raise ModelError(
            f"SMC moves at most {MAX_DISCRETE} discrete values, one at a time, and "
            f"{', '.join(map(repr, target.joint.discrete))} hold {target.discrete.sum():,}. Sum "
            "them out, as a Mixture does, or use bj.sample."
        )
    uses_gradient = method != "random_walk" and not target.discrete.all()
    if uses_gradient and (fault := _gradient_fault(batch)):
        if method == "hmc":
            raise ModelError(not_differentiable(fault)) from fault
        uses_gradient = False
    return Recipe(tuple(target.discrete.tolist()), uses_gradient)


def _gradient_fault(batch: Batch) -> Exception | None:
    try:
        with computing_in(FLOAT64):
            _trace_gradient.eval_shape(_bridge([batch]), batch.target.points[0])
    except Exception as error:
        return error
    return None


_trace_gradient = jax.jit(jax.grad(Bridge.__call__, argnums=1))
