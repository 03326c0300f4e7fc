"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010).

A random walk over a state-space model's parameters, with a filter's estimate for the likelihood.
The estimate is unbiased, so the draws are exact for any number of particles.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import kernels, streams
from bayesjax.arguments import whole_number
from bayesjax.arrays import Array
from bayesjax.cores import thread_pool
from bayesjax.diagnostics.judged import JudgedLazily, warn_if_untrusted
from bayesjax.diagnostics.problems import Problem
from bayesjax.diagnostics.summary import Summary, summarize
from bayesjax.diagnostics.verdict import judge
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.models.compiled import compile_once
from bayesjax.models.precision import FLOAT64, computing_in
from bayesjax.models.staging import Sizes, Stage, evaluate
from bayesjax.models.target import Target
from bayesjax.montecarlo import filtering, inputs, moves
from bayesjax.montecarlo.bridge import prior_target
from bayesjax.montecarlo.filtering import Plan
from bayesjax.montecarlo.moves import Moving
from bayesjax.montecarlo.state_space import Dynamics, prepare
from bayesjax.montecarlo.tuning import fit_metric

_CANDIDATES, _REPEATS = 64, 32
# Draws in each window of warm-up. Those that approach the posterior come first.
_WINDOWS, _APPROACHES = (20, 20, 30, 50, 80), 3
_FIRST_PARTICLES, _MAX_PARTICLES = 128, 2**14
# The best variance of the log likelihood's estimate is near 1 (Doucet et al. 2015).
_NOISE, _TOO_NOISY = 1.5, 4.0
_ACCEPTANCE = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class ParticleChains(JudgedLazily):
    """Draws of the parameters of a state-space model.

    Attributes:
        stats: (chain, draw) arrays of the estimated `log_density` and the mean `acceptance`.
        noise: The variance of the log likelihood's estimate, at the end of warm-up.
    """

    unconstrained: np.ndarray
    stats: dict[str, np.ndarray]
    num_particles: int
    noise: float
    target: Target

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """Leaves are (chain, draw, ...), on the natural scale."""
        return self.target.named(self.target.constrain(self.unconstrained))

    def summary(self, probs: Sequence[float] = (0.025, 0.5, 0.975)) -> Summary:
        return summarize(self.draws, probs)

    def _problems(self) -> Iterator[Problem]:
        mixing = judge(self.draws, {}, self.target.fixed)
        yield from (Problem(text, not mixing.converged) for text in mixing.problems)
        if not self.noise < _TOO_NOISY:
            text = (
                f"The log likelihood's estimate has a variance of {self.noise:.3g}, so chains "
                "stick. Raise num_particles, or give the model a proposal."
            )
            yield Problem(text, not mixing.converged)

    def __repr__(self) -> str:
        chains, draws, _ = self.unconstrained.shape
        return (
            f"Particle MCMC: {chains} chains of {draws:,} draws, {self.num_particles:,} particles"
            f"\n{self.verdict}"
        )


def particle_mcmc(
    model: Any,
    observations: Any,
    prior: Any,
    *,
    params: Mapping[str, Any] | None = None,
    key: Any = 0,
    num_chains: int = 4,
    num_draws: int = 1000,
    thin: int | None = None,
    num_particles: int | None = None,
) -> ParticleChains:
    """The posterior of the parameters of a `StateSpaceModel`.

    Args:
        prior: A dict of named distributions, or a `Model`, for the parameters to sample.
        params: The fixed ones.
        thin: Filter runs for each draw; by default 3, and 2 more for each sampled number.
        num_particles: By default, enough to bring the log likelihood's variance near 1.
    """
    shape = whole_number("num_chains", num_chains, 1), whole_number("num_draws", num_draws, 1)
    series, words = filtering.as_series(observations), inputs.key_argument(key)
    stage, target = filtering.open_stage(model, params, series, words), prior_target(prior)
    if stage.is_traced:
        raise ModelError("particle_mcmc tunes as it goes, so call it outside jit and vmap.")
    if target.discrete.any():
        raise ModelError(f"The parameter '{target.joint.discrete[0]}' is discrete. Sum it out.")
    thin = 3 + 2 * target.dimension if thin is None else whole_number("thin", thin, 1)
    dynamics = prepare(stage, model, params, series[0], stage.output_shapes(target.natural))
    count = _FIRST_PARTICLES if num_particles is None else num_particles
    density = _Estimator(target.log_prior, target.natural, dynamics, _plan(count), series)
    candidates = evaluate(
        moves.draw_prior, target.draw_prior, Sizes((_CANDIDATES * shape[0],)), words
    )
    with np.errstate(all="ignore"), thread_pool() as pool:
        chains = _Chains(density, np.random.default_rng(words.tolist()), pool)
        chains.start(candidates, shape[0], stage)
        noise = chains.warm_up(thin, adapts_particles=num_particles is None)
        positions, log_density, acceptance = chains.draw(shape[1], thin)
    stats = {"log_density": log_density, "acceptance": acceptance}
    return warn_if_untrusted(ParticleChains(positions, stats, chains.num_particles, noise, target))


def _plan(num_particles: int) -> Plan:
    return filtering.make_plan(num_particles, "systematic", 0.5, False)


@pytree_dataclass
class _Estimator:
    log_prior: Any
    natural: Any
    dynamics: Dynamics
    plan: Plan
    series: Array

    def __call__(self, x: jax.Array, key: jax.Array) -> jax.Array:
        filtered = filtering.run_filter(self.dynamics, self.plan, self.series, key, self.natural(x))
        return self.log_prior(x) + filtered.log_likelihood


class _Link(NamedTuple):
    position: Array
    log_density: Array
    acceptance: Array


def _walk(
    density: _Estimator, metric: Any, scale: Array, steps: Array, words: Array, link: _Link
) -> _Link:
    kernel = kernels.random_walk(density, metric=metric, takes_key=True).replace(scale=scale)

    def step(index: jax.Array, link: _Link) -> _Link:
        key = streams.fold(inputs.unwrap_key(words), index)
        state = kernel(kernel.resume(link.position, link.log_density), key)
        return _Link(*state[:2], link.acceptance + state.info.acceptance / steps)

    return lax.fori_loop(0, steps, step, link._replace(acceptance=jnp.zeros(())))


class _Chains:
    """One program serves throughout: a step of length zero from a density of zero evaluates."""

    def __init__(self, density: _Estimator, rng: np.random.Generator, pool: Any) -> None:
        self.density, self.rng, self.map = density, rng, pool.map if pool else map

    @property
    def num_particles(self) -> int:
        return self.density.plan.resampler.count

    def start(self, candidates: np.ndarray, num_chains: int, stage: Stage) -> None:
        self._fit(candidates)
        self.scale /= 4
        estimates = self._estimate(candidates)
        best = np.argsort(-estimates)[:num_chains]
        if estimates[best[0]] == -np.inf:
            raise ModelError(
                f"The filter found no likelihood at any of {len(candidates)} draws of the prior."
                f"{stage.describe_gaps()} Run particle_filter at plausible values to see why."
            )
        best = np.where(np.isfinite(estimates[best]), best, best[0])
        self.positions, self.estimates = candidates[best], estimates[best]

    def warm_up(self, thin: int, adapts_particles: bool) -> float:
        """Tunes the walk and the particles, and returns the variance of the estimate."""
        for window, length in enumerate(_WINDOWS):
            visited = []
            for _ in range(length):
                if window < _APPROACHES:  # a lucky estimate must not hold a chain back
                    self.estimates = self._estimate(self.positions)
                positions, _, acceptance = self.draw(1, thin)
                gain = 1.5 if window < _APPROACHES else 0.2
                self.scale *= math.exp(gain * (acceptance.mean() - _ACCEPTANCE))
                visited.append(positions[:, 0])
            late = np.array(visited[length // 3 :])
            self._fit(
                (late - late.mean(axis=0) + late.mean(axis=(0, 1))).reshape(-1, late.shape[2])
            )
            if window >= _APPROACHES - 1:
                noise = self._noise()
            while adapts_particles and window >= _APPROACHES - 1 and noise > _NOISE:
                if self.num_particles >= _MAX_PARTICLES:
                    break
                wanted = self.num_particles << math.ceil(math.log2(min(noise, 16)))
                self.density = replace(self.density, plan=_plan(min(wanted, _MAX_PARTICLES)))
                self.estimates, noise = self._estimate(self.positions), self._noise()
        return noise

    def draw(self, count: int, thin: int) -> _Link:
        """Leaves are (chain, draw, ...)."""
        links = self._run(self.positions, self.estimates, self.scale, count, thin)
        self.positions, self.estimates = links.position[:, -1], links.log_density[:, -1]
        return links

    def _fit(self, positions: np.ndarray) -> None:
        dimension = positions.shape[1]
        self.metric = fit_metric(Moving(positions, None, None), np.zeros(dimension, bool))[0]
        self.scale = 2.38 / math.sqrt(dimension)

    def _estimate(self, positions: np.ndarray) -> np.ndarray:
        return self._run(positions, np.full(len(positions), -np.inf), 0.0, 1, 1).log_density[:, 0]

    def _noise(self) -> float:
        repeats = self._estimate(np.repeat(self.positions, _REPEATS, axis=0))
        variances = np.nan_to_num(repeats.reshape(-1, _REPEATS).var(axis=1, ddof=1), nan=np.inf)
        return float(np.median(variances))

    def _run(self, positions: Any, estimates: Any, scale: float, count: int, thin: int) -> _Link:
        keys = self.rng.integers(2**32, size=(len(positions), count, 2), dtype=np.uint32)
        starts = list(map(_Link, positions, estimates, np.zeros(len(positions))))
        with computing_in(FLOAT64):
            fixed = jax.device_put((self.density, self.metric, np.float64(scale), np.int32(thin)))
            walk = compile_once(_walk, *fixed, keys[0, 0], starts[0])

        def run_chain(link: _Link, chain_keys: np.ndarray) -> list[np.ndarray]:
            links = []
            with computing_in(FLOAT64):
                for words in chain_keys:
                    links.append(link := _Link(*map(np.asarray, walk(*fixed, words, link))))
            return list(map(np.array, zip(*links, strict=True)))

        return _Link(*map(np.array, zip(*self.map(run_chain, starts, keys), strict=True)))
