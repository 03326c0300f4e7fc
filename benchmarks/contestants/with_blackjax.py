"""BlackJAX's NUTS with its two Fisher-divergence warm-ups, and its ChEES for many chains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import optax
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.adaptation.low_rank_adaptation import build_growing_window_schedule

from benchmarks.contestants.compiled import Chain, CompiledChains, CompiledEnsemble, Density

WARMUP_STEPS = 400
MAX_RANK = 30
CHEES_FIRST_STEP_SIZE, CHEES_LEARNING_RATE = 0.1, 0.25


def _low_rank_warmup(logdensity: Density, dimension: int) -> Any:
    return blackjax.window_adaptation_low_rank(
        blackjax.nuts,
        logdensity,
        max_rank=min(MAX_RANK, dimension),
        gradient_based_init=True,
        schedule_fn=build_growing_window_schedule,
    )


def _diagonal_warmup(logdensity: Density, dimension: int) -> Any:
    return blackjax.staged_adaptation(
        blackjax.nuts, logdensity, metric="fisher_diag", schedule_fn=build_growing_window_schedule
    )


def _run_chain(
    make_warmup: Callable[[Density, int], Any],
    logdensity: Density,
    start: jax.Array,
    key: jax.Array,
    num_draws: jax.Array,
    empty_draws: jax.Array,
) -> Chain:
    warmup_key, sampling_key = jax.random.split(key)
    warmup = make_warmup(logdensity, len(start))
    (state, tuning), history = warmup.run(warmup_key, start, WARMUP_STEPS)
    kernel = blackjax.nuts(logdensity, **tuning)
    keys = jax.random.split(sampling_key, len(empty_draws))

    def draw(row: jax.Array, carry: tuple[Any, Chain]) -> tuple[Any, Chain]:
        state, chain = carry
        state, info = kernel.step(keys[row], state)
        steps = chain.sampling_steps + info.num_integration_steps
        return state, Chain(chain.draws.at[row].set(state.position), chain.warmup_steps, steps)

    chain = Chain(empty_draws, history.info.num_integration_steps.sum(), jnp.array(0))
    return jax.lax.fori_loop(0, num_draws, draw, (state, chain))[1]


def _run_chees(
    logdensity: Density,
    starts: jax.Array,
    key: jax.Array,
    num_draws: jax.Array,
    empty_draws: jax.Array,
) -> Chain:
    """With the diagonal metric, which its documentation advises for dispersed starts."""
    (num_chains, room, _), (warmup_key, sampling_key) = empty_draws.shape, jax.random.split(key)
    warmup = blackjax.chees_adaptation(
        logdensity,
        num_chains,
        mass_matrix_estimation="diagonal",
        adaptation_info_fn=get_filter_adapt_info_fn(info_keys={"num_integration_steps"}),
    )
    optimiser = optax.adam(CHEES_LEARNING_RATE, b1=0, b2=0.95)
    (states, tuning), history = warmup.run(
        warmup_key, starts, CHEES_FIRST_STEP_SIZE, optimiser, WARMUP_STEPS, max_sampling_steps=room
    )
    step = jax.vmap(blackjax.dhmc(logdensity, **tuning).step)

    def draw(row: jax.Array, carry: tuple[Any, Chain]) -> tuple[Any, Chain]:
        states, chain = carry
        keys = jax.random.split(jax.random.fold_in(sampling_key, row), num_chains)
        states, info = step(keys, states)
        steps = chain.sampling_steps + info.num_integration_steps.sum()
        return states, Chain(chain.draws.at[:, row].set(states.position), chain.warmup_steps, steps)

    chain = Chain(empty_draws, history.info.num_integration_steps.sum(), jnp.array(0))
    return jax.lax.fori_loop(0, num_draws, draw, (states, chain))[1]


chees = partial(CompiledEnsemble, _run_chees)
low_rank = partial(CompiledChains, partial(_run_chain, _low_rank_warmup))
diagonal = partial(CompiledChains, partial(_run_chain, _diagonal_warmup))
