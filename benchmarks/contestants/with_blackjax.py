"""BlackJAX's NUTS with its two Fisher-divergence warm-ups."""

from collections.abc import Callable
from functools import partial
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
from blackjax.adaptation.low_rank_adaptation import build_growing_window_schedule

from benchmarks.contestants.compiled import Chain, CompiledChains, Density

WARMUP_STEPS = 400
MAX_RANK = 30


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


low_rank = partial(CompiledChains, partial(_run_chain, _low_rank_warmup))
diagonal = partial(CompiledChains, partial(_run_chain, _diagonal_warmup))
