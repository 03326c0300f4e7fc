"""NumPyro's NUTS, through its kernel: `MCMC.run` would compile again on each call."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import hmc

from benchmarks.contestants.compiled import Chain, CompiledChains, Density

WARMUP_STEPS = 1000


def _run_chain(
    logdensity: Density, start: jax.Array, key: jax.Array, num_draws: int, *, dense_mass: bool
) -> Chain:
    init, kernel = hmc(lambda x: -logdensity(x), algo="NUTS")
    state = init(start, WARMUP_STEPS, dense_mass=dense_mass, trajectory_length=None, rng_key=key)

    # One loop for both phases compiles the kernel once. Warm-up draws all land in the first row.
    def draw(carry: tuple[Any, jax.Array], row: jax.Array) -> tuple[Any, jax.Array]:
        state, draws = carry
        state = kernel(state)
        return (state, draws.at[row].set(state.z)), state.num_steps

    rows = jnp.maximum(jnp.arange(-WARMUP_STEPS, num_draws), 0)
    empty = jnp.zeros((num_draws, len(start)), start.dtype)
    (_, draws), steps = jax.lax.scan(draw, (state, empty), rows)
    return Chain(draws, steps[:WARMUP_STEPS].sum(), steps[WARMUP_STEPS:].sum())


default = partial(CompiledChains, partial(_run_chain, dense_mass=False))
dense = partial(CompiledChains, partial(_run_chain, dense_mass=True))
