"""A JAX peer at its best: warm-up and sampling of all chains as one program, compiled once."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.contestants.interface import Outcome, Setup
from benchmarks.posteriors import Posterior
from benchmarks.posteriors.posterior import Data

Density = Callable[[jax.Array], jax.Array]


class Chain(NamedTuple):
    draws: jax.Array
    warmup_steps: jax.Array
    sampling_steps: jax.Array


RunChain = Callable[[Density, jax.Array, jax.Array, jax.Array, jax.Array], Chain]


class CompiledChains:
    """Maps `run_chain(logdensity, start, key, num_draws, empty_draws)` over chains.

    `num_draws` is traced, so that one program serves short and long runs.
    """

    def __init__(self, run_chain: RunChain, posterior: Posterior, setup: Setup) -> None:
        self._run_chain = run_chain
        self._posterior = posterior
        self._setup = setup
        self._program: Any = None

    def compile(self, starts: np.ndarray) -> None:
        if self._program is None:
            self._program = self._over_chains().lower(*self._arguments(starts, 0, 1)).compile()

    def _arguments(self, starts: np.ndarray, seed: int, num_draws: int) -> tuple[Any, ...]:
        # Keys are made inside the program: each eager JAX call would be a compile of its own.
        seeds = np.random.SeedSequence(seed).generate_state(len(starts))
        return starts.astype(self._setup.dtype), seeds, num_draws, self._posterior.data

    def sample(self, starts: np.ndarray, seed: int, num_draws: int, check: bool) -> Outcome:
        if num_draws > self._setup.max_draws:
            raise ValueError(f"There is room for {self._setup.max_draws} draws, not {num_draws}.")
        arguments, began = self._arguments(starts, seed, num_draws), time.perf_counter()
        self.compile(starts)
        compile_seconds = time.perf_counter() - began
        chains = jax.device_get(self._program(*arguments))
        warmup_gradients = int(chains.warmup_steps.sum()) + len(starts)  # one at each start
        gradients = warmup_gradients + int(chains.sampling_steps.sum())
        return Outcome(chains.draws[:, :num_draws], gradients, warmup_gradients, compile_seconds)

    def _over_chains(self) -> Any:
        in_axes = (0, 0, None, None)
        if self._setup.vectorised:
            return jax.jit(jax.vmap(self._one_chain, in_axes=in_axes))
        return jax.pmap(self._one_chain, in_axes=in_axes)

    def _one_chain(
        self, start: jax.Array, seed: jax.Array, num_draws: jax.Array, data: Data
    ) -> Chain:
        def logdensity(x: jax.Array) -> jax.Array:
            return self._posterior.logdensity(x, data)

        empty_draws = jnp.zeros(
            (*start.shape[:-1], self._setup.max_draws, start.shape[-1]), start.dtype
        )
        return self._run_chain(logdensity, start, jax.random.key(seed), num_draws, empty_draws)


class CompiledEnsemble(CompiledChains):
    """`run_chain` takes every chain's start and draws at once, and one key."""

    def _over_chains(self) -> Any:
        return jax.jit(lambda starts, seeds, *rest: self._one_chain(starts, seeds[0], *rest))
