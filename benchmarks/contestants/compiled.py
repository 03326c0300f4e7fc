"""A JAX peer at its best: warm-up and sampling of all chains as one program, compiled once."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.contestants.interface import Outcome, Setup
from benchmarks.posteriors import Posterior
from benchmarks.posteriors.posterior import Data

Density = Callable[[jax.Array], jax.Array]


class Chain(NamedTuple):
    draws: jax.Array
    warmup_steps: jax.Array
    sampling_steps: jax.Array


RunChain = Callable[[Density, jax.Array, jax.Array, int], Chain]


class CompiledChains:
    """Maps `run_chain(logdensity, start, key, num_draws)` over chains."""

    def __init__(self, run_chain: RunChain, posterior: Posterior, setup: Setup) -> None:
        self._run_chain = run_chain
        self._posterior = posterior
        self._setup = setup
        self._programs: dict[int, Any] = {}

    def sample(self, starts: np.ndarray, seed: int, num_draws: int, check: bool) -> Outcome:
        began = time.perf_counter()
        self.prepare(starts, num_draws)
        compile_seconds = time.perf_counter() - began
        chains = jax.device_get(self._programs[num_draws](*self._arguments(starts, seed)))
        warmup_gradients = int(chains.warmup_steps.sum()) + len(starts)  # one at each start
        gradients = warmup_gradients + int(chains.sampling_steps.sum())
        return Outcome(chains.draws, gradients, warmup_gradients, compile_seconds)

    def prepare(self, starts: np.ndarray, num_draws: int) -> None:
        if num_draws not in self._programs:
            program = self._over_chains(partial(self._one_chain, num_draws=num_draws))
            self._programs[num_draws] = program.lower(*self._arguments(starts, 0)).compile()

    def _over_chains(self, one_chain: Callable[..., Chain]) -> Any:
        if self._setup.vectorised:
            return jax.jit(jax.vmap(one_chain, in_axes=(0, 0, None)))
        return jax.pmap(one_chain, in_axes=(0, 0, None))

    def _arguments(self, starts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, Data]:
        # Keys are made inside the program: each eager JAX call would be a compile of its own.
        seeds = np.random.SeedSequence(seed).generate_state(len(starts))
        return starts.astype(self._setup.dtype), seeds, self._posterior.data

    def _one_chain(self, start: jax.Array, seed: jax.Array, data: Data, num_draws: int) -> Chain:
        def logdensity(x: jax.Array) -> jax.Array:
            return self._posterior.logdensity(x, data)

        return self._run_chain(logdensity, start, jax.random.key(seed), num_draws)
