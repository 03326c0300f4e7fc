"""NumPyro's NUTS, through its kernel: `MCMC.run` would compile again on each call."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import hmc

from benchmarks.contestants.compiled import Chain, CompiledChains, Density

WARMUP_STEPS = 1000


def _run_chain(
    logdensity: Density,
    start: jax.Array,
    key: jax.Array,
    num_draws: jax.Array,
    empty_draws: jax.Array,
    *,
    dense_mass: bool,
) -> Chain:
    init, kernel = hmc(lambda x: -logdensity(x), algo="NUTS")
    state = init(start, WARMUP_STEPS, dense_mass=dense_mass, trajectory_length=None, rng_key=key)

    # One loop for both phases compiles the kernel once. Warm-up draws all land in the first row.
    def draw(row: jax.Array, carry: tuple[Any, Chain]) -> tuple[Any, Chain]:
        state, chain = carry
        state = kernel(state)
        return state, Chain(
            chain.draws.at[jnp.maximum(row, 0)].set(state.z),
            chain.warmup_steps + (row < 0) * state.num_steps,
            chain.sampling_steps + (row >= 0) * state.num_steps,
        )

    chain = Chain(empty_draws, jnp.array(0), jnp.array(0))
    return jax.lax.fori_loop(-WARMUP_STEPS, num_draws, draw, (state, chain))[1]


default = partial(CompiledChains, partial(_run_chain, dense_mass=False))
dense = partial(CompiledChains, partial(_run_chain, dense_mass=True))
